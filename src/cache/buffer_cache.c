/* Private buffers for arguments and results, with the large ones cached for reuse. */
#include "cache/buffer_cache.h"

#include "base/inlining.h"
#include "linux/memory.h"
#include "linux/pages.h"
#include "linux/sync.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>

/* From here up, malloc() would go to the kernel for most buffers, or never give them back. */
#define LARGE ((size_t)128 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define MOST_KEPT 16

/* What precedes every buffer. */
struct header {
    alignas(max_align_t) size_t mapped; /* the length of its mapping, or 0 if from malloc() */
    struct covey__buffer_cache *cache;  /* holds a reference; may be NULL */
};

struct covey__buffer_cache {
    atomic_size_t references; /* its owner, and each large buffer in use */
    atomic_bool in_use;       /* written under `lock` */
    covey__mutex lock;        /* guards the rest */
    bool asked;               /* for a buffer, since the last trim */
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

static struct header *remove_kept(struct covey__buffer_cache *cache, int index)
{
    struct header *header = cache->kept[index];
    cache->unneeded -= index < cache->unneeded;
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
    while (cache->unneeded > 0) {
        struct header *header = remove_kept(cache, 0);
        munmap(header, header->mapped);
    }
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
        if (cache->kept[i]->mapped >= length && cache->kept[i]->mapped / 2 <= length)
            found = remove_kept(cache, i);
    }
    covey__unlock(&cache->lock);
    return found;
}

/* Keeps a buffer if it can. Returns the one to unmap: it, one that it displaces, or NULL. */
static struct header *keep(struct covey__buffer_cache *cache, struct header *header)
{
    covey__lock(&cache->lock);
    if (atomic_load(&cache->in_use)) {
        struct header *displaced = cache->count == MOST_KEPT ? remove_kept(cache, 0) : NULL;
        cache->kept[cache->count++] = header;
        header = displaced;
    }
    covey__unlock(&cache->lock);
    return header;
}

static struct header *map_new(size_t length)
{
    struct header *header =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (header == MAP_FAILED)
        return NULL;
    if (length >= 2 * HUGE_PAGE)
        covey__pages_prefer_huge(header, length);
    header->mapped = length;
    return header;
}

COVEY__OUT_OF_LINE void *covey__buffer_new(struct covey__buffer_cache *cache, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    if (size < LARGE) {
        struct header *header = malloc(sizeof *header + size);
        if (!header)
            return NULL;
        *header = (struct header){0};
        return header + 1;
    }
    size_t length = covey__round_up(sizeof(struct header) + size, COVEY__PAGE);
    struct header *header = cache ? take(cache, length) : NULL;
    if (!header)
        header = map_new(length);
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
    if (header->mapped == 0) {
        free(header);
        return;
    }
    struct covey__buffer_cache *cache = header->cache;
    if (cache) {
        header = keep(cache, header);
        release(cache);
    }
    if (header)
        munmap(header, header->mapped);
}
