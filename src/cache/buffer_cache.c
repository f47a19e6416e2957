/* Private buffers for arguments and results, with all but small ones cached for reuse. */
#include "cache/buffer_cache.h"

#include "base/inlining.h"
#include "linux/memory.h"
#include "linux/pages.h"
#include "linux/sync.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>

/* A few dozen buffers of this size, freed together, make malloc() give their pages back. */
#define LEAST_CACHED ((size_t)8 << 10)
/* From here up, malloc() would go to the kernel for most buffers, or never give them back. */
#define LARGE ((size_t)128 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
/* It keeps a few buffers of any size, and more while all of them together are within a budget. */
#define FEW_KEPT 16
#define MOST_KEPT 128
#define BUDGET ((size_t)128 << 20)

/* What precedes every buffer. */
struct header {
    alignas(max_align_t) size_t length; /* with this header; from LARGE up, it is a mapping */
    struct covey__buffer_cache *cache;  /* holds a reference; may be NULL */
};

struct covey__buffer_cache {
    atomic_size_t references; /* its owner, and each buffer in use that it may keep */
    atomic_bool in_use;       /* written under `lock` */
    covey__mutex lock;        /* guards the rest */
    bool asked;               /* for a buffer, since the last trim */
    size_t bytes;             /* of those that it keeps */
    int count;
    int unneeded; /* so many of the first have been unused since the last trim */
    struct header *kept[MOST_KEPT];
};

struct covey__buffer_cache *covey__buffer_cache_new(void)
{
    struct covey__buffer_cache *cache = calloc(1, sizeof *cache);
    if (cache)
        atomic_init(&cache->references, 1);
    return cache;
}

static void release(struct covey__buffer_cache *cache)
{
    if (covey__unreference(&cache->references))
        free(cache);
}

bool covey__buffer_cache_in_use(struct covey__buffer_cache *cache)
{
    return atomic_load(&cache->in_use);
}

static void destroy(struct header *header)
{
    if (header->length >= LARGE)
        munmap(header, header->length);
    else
        free(header);
}

static struct header *remove_kept(struct covey__buffer_cache *cache, int index)
{
    struct header *header = cache->kept[index];
    cache->unneeded -= index < cache->unneeded;
    cache->bytes -= header->length;
    cache->count--;
    for (int i = index; i < cache->count; i++)
        cache->kept[i] = cache->kept[i + 1];
    return header;
}

void covey__buffer_cache_trim(struct covey__buffer_cache *cache, bool all)
{
    covey__lock(&cache->lock);
    if (all || !cache->asked) {
        atomic_store(&cache->in_use, false);
        cache->unneeded = cache->count;
    }
    while (cache->unneeded > 0)
        destroy(remove_kept(cache, 0));
    cache->unneeded = cache->count;
    cache->asked = false;
    covey__unlock(&cache->lock);
}

void covey__buffer_cache_free(struct covey__buffer_cache *cache)
{
    if (cache) {
        covey__buffer_cache_trim(cache, true);
        release(cache);
    }
}

/* Takes the latest kept buffer that fits without wasting more than half of itself. */
static struct header *take(struct covey__buffer_cache *cache, size_t length)
{
    struct header *found = NULL;
    covey__lock(&cache->lock);
    atomic_store(&cache->in_use, true);
    cache->asked = true;
    for (int i = cache->count - 1; i >= 0 && !found; i--) {
        if (cache->kept[i]->length >= length && cache->kept[i]->length / 2 <= length)
            found = remove_kept(cache, i);
    }
    covey__unlock(&cache->lock);
    return found;
}

/* Keeps a buffer if it can. Returns the one to destroy: it, one that it displaces, or NULL. */
static struct header *keep(struct covey__buffer_cache *cache, struct header *header)
{
    covey__lock(&cache->lock);
    if (atomic_load(&cache->in_use)) {
        while (cache->count > FEW_KEPT && cache->bytes + header->length > BUDGET)
            destroy(remove_kept(cache, 0));
        bool is_full = cache->count == MOST_KEPT ||
                       (cache->count == FEW_KEPT && cache->bytes + header->length > BUDGET);
        struct header *displaced = is_full ? remove_kept(cache, 0) : NULL;
        cache->kept[cache->count++] = header;
        cache->bytes += header->length;
        header = displaced;
    }
    covey__unlock(&cache->lock);
    return header;
}

static struct header *allocate(size_t length)
{
    struct header *header = length < LARGE ? malloc(length) : covey__new_sparse(length);
    if (!header)
        return NULL;
    if (length >= 2 * HUGE_PAGE)
        covey__pages_prefer_huge(header, length);
    header->length = length;
    return header;
}

COVEY__OUT_OF_LINE void *covey__buffer_new(struct covey__buffer_cache *cache, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size_t length = sizeof(struct header) + size;
    if (length >= LARGE)
        length = covey__round_up(length, COVEY__PAGE);
    if (size < LEAST_CACHED)
        cache = NULL;
    struct header *header = cache ? take(cache, length) : NULL;
    if (!header)
        header = allocate(length);
    if (!header)
        return NULL;
    header->cache = cache;
    if (cache)
        atomic_fetch_add(&cache->references, 1);
    return header + 1;
}

COVEY__OUT_OF_LINE void covey__buffer_free(void *buffer)
{
    if (!buffer)
        return;
    struct header *header = (struct header *)buffer - 1;
    struct covey__buffer_cache *cache = header->cache;
    if (cache) {
        header = keep(cache, header);
        release(cache);
    }
    if (header)
        destroy(header);
}
