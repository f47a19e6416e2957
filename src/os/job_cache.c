/* Small blocks, kept for reuse while pools are busy. */
#include "os/job_cache.h"

#include "os/sync.h"
#include "os/thread.h"

#include <malloc.h>
#include <stdalign.h>
#include <stdlib.h>

#define SHARDS 16
#define CLASSES ((COVEY__LARGEST_CACHED_JOB + 7) / 16 + 1)
/* A thread that finds its list empty looks at the others' once in this many times. */
#define MISSES_PER_SEARCH 64

/* After so many blocks have been freed with no pool busy, the heap is asked to shrink. */
#define FREES_PER_SHRINK 16384

/* A block that is reused would hide a use after free from the sanitizer. */
#ifdef __has_feature
#define UNDER_ASAN __has_feature(address_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define UNDER_ASAN 1
#else
#define UNDER_ASAN 0
#endif

struct free_block {
    struct free_block *next;
};

struct free_list {
    struct free_block *top;
    size_t count;
    size_t unneeded; /* the lowest `count` since the last trim */
};

/*
 * Each thread uses one shard. Whoever finds a shard `locked` goes to malloc() instead, which
 * also makes it harmless for a fork to copy one in that state.
 */
struct shard {
    alignas(COVEY__LINE) atomic_bool locked; /* guards the rest */
    unsigned misses;
    struct free_list lists[CLASSES];
};

static struct shard shards[SHARDS];

static alignas(COVEY__LINE) atomic_int demand;

enum {
    NONE, /* nothing is kept, and no trim is due */
    IDLE, /* no block has been asked for since the last trim */
    ACTIVE
};

/* Acquire pairs with the release in unlock(). */
static bool try_lock(struct shard *shard)
{
    if (atomic_exchange_explicit(&shard->locked, true, memory_order_acquire))
        return false;
    covey__note_acquire(shard);
    return true;
}

static void unlock(struct shard *shard)
{
    covey__note_release(shard);
    atomic_store_explicit(&shard->locked, false, memory_order_release);
}

static struct shard *own_shard(void)
{
    return &shards[covey__thread_number() % SHARDS];
}

/* Where one thread submits and another frees, the blocks come back a list at a time. */
static void steal_list(struct free_list *own, uint8_t size_class)
{
    for (int i = 0; i < SHARDS && !own->top; i++) {
        if (try_lock(&shards[i])) {
            *own = shards[i].lists[size_class];
            shards[i].lists[size_class] = (struct free_list){0};
            unlock(&shards[i]);
        }
    }
}

void *covey__job_cache_get(uint8_t size_class)
{
    if (atomic_load(&demand) != ACTIVE)
        atomic_store(&demand, ACTIVE);
    struct shard *shard = own_shard();
    struct free_block *cached = NULL;
    if (try_lock(shard)) {
        struct free_list *list = &shard->lists[size_class];
        if (!list->top && ++shard->misses % MISSES_PER_SEARCH == 0)
            steal_list(list, size_class);
        if ((cached = list->top)) {
            list->top = cached->next;
            if (--list->count < list->unneeded)
                list->unneeded = list->count;
            for (size_t offset = 0; list->top && offset < (size_t)size_class * 16; offset += 64)
                covey__prefetch((char *)list->top + offset);
        }
        unlock(shard);
    }
    /* glibc's blocks are 8 bytes past a multiple of 16, so this size wastes none. */
    return cached ? cached : malloc((size_t)size_class * 16 + 8);
}

/* glibc gives back only the top of its heap, which any later allocation keeps in place. */
static void count_frees(size_t count)
{
#ifdef __GLIBC__
    static atomic_size_t freed;
    if (atomic_fetch_add(&freed, count) + count >= FREES_PER_SHRINK) {
        atomic_store(&freed, 0);
        malloc_trim(0);
    }
#else
    (void)count;
#endif
}

/* `demand` is read under the shard's lock, so a trim that ends it either finds this block or stops
 * it. */
void covey__job_cache_put(void *block, uint8_t size_class)
{
    struct shard *shard = own_shard();
    if (!UNDER_ASAN && size_class != 0 && try_lock(shard)) {
        if (atomic_load(&demand) != NONE) {
            struct free_list *list = &shard->lists[size_class];
            struct free_block *cached = block;
            cached->next = list->top;
            list->top = cached;
            list->count++;
            block = NULL;
        }
        unlock(shard);
    }
    if (block) {
        free(block);
        if (size_class != 0 && atomic_load(&demand) == NONE)
            count_frees(1);
    }
}

bool covey__job_cache_in_use(void)
{
    return atomic_load(&demand) != NONE;
}

/* Returns how many blocks it has freed. */
static size_t trim_list(struct free_list *list, bool all)
{
    size_t surplus = all ? list->count : list->unneeded;
    for (size_t i = 0; i < surplus; i++) {
        struct free_block *cached = list->top;
        list->top = cached->next;
        free(cached);
    }
    list->count -= surplus;
    list->unneeded = list->count;
    return surplus;
}

/* A shard is locked for nanoseconds, unless by another trim or a thread that was preempted. */
static bool lock_or_give_up(struct shard *shard)
{
    for (struct covey__spin spin = {0}; !try_lock(shard);) {
        if (!covey__spin(&spin))
            return false;
    }
    return true;
}

void covey__job_cache_trim(bool all)
{
    int active = ACTIVE;
    if (all || !atomic_compare_exchange_strong(&demand, &active, IDLE)) {
        all = true;
        atomic_store(&demand, NONE);
    }
    size_t freed = 0;
    for (int i = 0; i < SHARDS; i++) {
        if (lock_or_give_up(&shards[i])) {
            for (int size_class = 0; size_class < CLASSES; size_class++)
                freed += trim_list(&shards[i].lists[size_class], all);
            unlock(&shards[i]);
        }
    }
    count_frees(freed);
}
