/* Private buffers for arguments and results, with the large ones kept warm for reuse. */
#include "os/buffer_cache.h"

#include "os/memory.h"
#include "os/sync.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>

/* From here up, malloc() would go to the kernel for most buffers, or never give them back. */
#define LARGE ((size_t)128 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define MOST_KEPT 16

/* What precedes every buffer. */
struct header {
    alignas(max_align_t) size_t mapped;       /* the length of its mapping, or 0 if from malloc() */
    struct covey__buffer_cache *buffer_cache; /* holds a reference; may be NULL */
};

struct covey__buffer_cache {
    atomic_size_t references; /* its owner, and each large buffer that is out */
    atomic_bool in_use;       /* written under `lock` */
    covey__mutex lock;        /* guards the rest */
    bool asked;               /* for a buffer, since the last trim */
    int count;
    int unneeded; /* so many of the first have lain here since the last trim */
    struct header *kept[MOST_KEPT];
};

struct covey__buffer_cache *covey__buffer_cache_new(void)
{
    struct covey__buffer_cache *buffer_cache = calloc(1, sizeof *buffer_cache);
    if (buffer_cache)
        atomic_init(&buffer_cache->references, 1);
    return buffer_cache;
}

static void release(struct covey__buffer_cache *buffer_cache)
{
    if (atomic_fetch_sub(&buffer_cache->references, 1) == 1)
        free(buffer_cache);
}

bool covey__buffer_cache_in_use(struct covey__buffer_cache *buffer_cache)
{
    return atomic_load(&buffer_cache->in_use);
}

static struct header *remove_kept(struct covey__buffer_cache *buffer_cache, int index)
{
    struct header *header = buffer_cache->kept[index];
    buffer_cache->unneeded -= index < buffer_cache->unneeded;
    buffer_cache->count--;
    for (int i = index; i < buffer_cache->count; i++)
        buffer_cache->kept[i] = buffer_cache->kept[i + 1];
    return header;
}

void covey__buffer_cache_trim(struct covey__buffer_cache *buffer_cache, bool all)
{
    covey__lock(&buffer_cache->lock);
    if (all || !buffer_cache->asked) {
        atomic_store(&buffer_cache->in_use, false);
        buffer_cache->unneeded = buffer_cache->count;
    }
    while (buffer_cache->unneeded > 0) {
        struct header *header = remove_kept(buffer_cache, 0);
        munmap(header, header->mapped);
    }
    buffer_cache->unneeded = buffer_cache->count;
    buffer_cache->asked = false;
    covey__unlock(&buffer_cache->lock);
}

void covey__buffer_cache_free(struct covey__buffer_cache *buffer_cache)
{
    if (buffer_cache) {
        covey__buffer_cache_trim(buffer_cache, true);
        release(buffer_cache);
    }
}

/* Takes the latest kept buffer that fits without wasting more than half of itself. */
static struct header *take(struct covey__buffer_cache *buffer_cache, size_t length)
{
    struct header *found = NULL;
    covey__lock(&buffer_cache->lock);
    atomic_store(&buffer_cache->in_use, true);
    buffer_cache->asked = true;
    for (int i = buffer_cache->count - 1; i >= 0 && !found; i--) {
        if (buffer_cache->kept[i]->mapped >= length && buffer_cache->kept[i]->mapped / 2 <= length)
            found = remove_kept(buffer_cache, i);
    }
    covey__unlock(&buffer_cache->lock);
    return found;
}

/* Keeps a buffer if it can. Returns the one to unmap: it, one that it displaces, or NULL. */
static struct header *keep(struct covey__buffer_cache *buffer_cache, struct header *header)
{
    covey__lock(&buffer_cache->lock);
    if (atomic_load(&buffer_cache->in_use)) {
        struct header *displaced =
            buffer_cache->count == MOST_KEPT ? remove_kept(buffer_cache, 0) : NULL;
        buffer_cache->kept[buffer_cache->count++] = header;
        header = displaced;
    }
    covey__unlock(&buffer_cache->lock);
    return header;
}

static struct header *map_new(size_t length)
{
    struct header *header =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (header == MAP_FAILED)
        return NULL;
    if (length >= 2 * HUGE_PAGE)
        madvise(header, length, MADV_HUGEPAGE);
    header->mapped = length;
    return header;
}

void *covey__buffer_new(struct covey__buffer_cache *buffer_cache, size_t size)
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
    struct header *header = buffer_cache ? take(buffer_cache, length) : NULL;
    if (!header)
        header = map_new(length);
    if (!header)
        return NULL;
    header->buffer_cache = buffer_cache;
    if (buffer_cache)
        atomic_fetch_add(&buffer_cache->references, 1);
    return header + 1;
}

void covey__buffer_free(void *buffer)
{
    if (!buffer)
        return;
    struct header *header = (struct header *)buffer - 1;
    if (header->mapped == 0) {
        free(header);
        return;
    }
    struct covey__buffer_cache *buffer_cache = header->buffer_cache;
    if (buffer_cache) {
        header = keep(buffer_cache, header);
        release(buffer_cache);
    }
    if (header)
        munmap(header, header->mapped);
}
