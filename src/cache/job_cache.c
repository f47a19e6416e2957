/* Small blocks, kept for reuse while pools are busy. */
#include "cache/job_cache.h"

#include "base/inlining.h"
#include "base/this_thread.h"
#include "linux/sync.h"
#include "linux/thread.h"

#include <malloc.h>
#include <stdalign.h>
#include <stdlib.h>

#define SHARDS 16
/* Blocks pass between a thread and its shard this many at a time, which saves most locking. */
#define BATCH 32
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

struct covey__free_block {
    struct covey__free_block *next;       /* in its batch */
    struct covey__free_block *next_batch; /* in the first block of a batch that a shard has */
};

/* Of whole batches. */
struct free_list {
    struct covey__free_block *top;
    size_t count;
    size_t unneeded; /* the lowest `count` since the last trim */
};

static pthread_key_t exit_key;
static atomic_bool has_exit_key;

/*
 * Each thread uses one shard. Whoever finds a shard `locked` goes to malloc() instead, which
 * also makes it harmless for a fork to copy one in that state.
 */
struct shard {
    alignas(COVEY__LINE) atomic_bool locked; /* guards the rest */
    struct free_list lists[COVEY__JOB_CLASSES];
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

static size_t free_batch(struct covey__free_block *block)
{
    size_t count = 0;
    for (struct covey__free_block *next; block; block = next, count++) {
        next = block->next;
        free(block);
    }
    return count;
}

static size_t free_own(struct covey__own_blocks *own)
{
    size_t freed = 0;
    for (int size_class = 0; size_class < COVEY__JOB_CLASSES; size_class++) {
        freed += free_batch(own->top[size_class]);
        own->top[size_class] = NULL;
        own->count[size_class] = 0;
    }
    return freed;
}

static void on_thread_exit(void *blocks)
{
    struct covey__own_blocks *own = blocks;
    own->capacity = 0;
    free_own(own);
}

/* Not with pthread_once(): on musl, a fork during one would hang the child. */
__attribute__((constructor)) static void make_exit_key(void)
{
    atomic_store(&has_exit_key, pthread_key_create(&exit_key, on_thread_exit) == 0);
}

/* A thread that exits after the library has been unloaded must not call into it. */
__attribute__((destructor)) static void delete_exit_key(void)
{
    if (atomic_exchange(&has_exit_key, false))
        pthread_key_delete(exit_key);
}

static bool may_keep(struct covey__own_blocks *own)
{
    if (!own->has_asked && !UNDER_ASAN) {
        own->has_asked = true;
        if (atomic_load(&has_exit_key) && pthread_setspecific(exit_key, own) == 0)
            own->capacity = BATCH;
    }
    return own->capacity > 0;
}

/* Returns whether it has found a batch for a thread that has no block of the size. */
COVEY__OUT_OF_LINE static bool take_batch(struct covey__own_blocks *own, uint8_t size_class)
{
    struct shard *shard = own_shard();
    if (!may_keep(own) || !try_lock(shard))
        return false;
    struct free_list *list = &shard->lists[size_class];
    if (!list->top && ++own->misses % MISSES_PER_SEARCH == 0)
        steal_list(list, size_class);
    struct covey__free_block *batch = list->top;
    if (batch) {
        list->top = batch->next_batch;
        if (--list->count < list->unneeded)
            list->unneeded = list->count;
        own->top[size_class] = batch;
        own->count[size_class] = BATCH;
    }
    unlock(shard);
    return batch != NULL;
}

void *covey__job_cache_reuse(uint8_t size_class)
{
    struct covey__own_blocks *own = &covey__this_thread()->blocks;
    /* glibc's blocks are 8 bytes past a multiple of 16, so this size wastes none. */
    if (!own->top[size_class] && !take_batch(own, size_class))
        return malloc((size_t)size_class * 16 + 8);
    struct covey__free_block *block = own->top[size_class];
    own->top[size_class] = block->next;
    own->count[size_class]--;
    for (size_t offset = 0; block->next && offset < (size_t)size_class * 16; offset += 64)
        covey__prefetch((char *)block->next + offset);
    return block;
}

void *covey__job_cache_get(uint8_t size_class)
{
    if (atomic_load(&demand) != ACTIVE)
        atomic_store(&demand, ACTIVE);
    return covey__job_cache_reuse(size_class);
}

/* glibc gives back only the top of its heap, which any later allocation keeps in place. */
COVEY__OUT_OF_LINE static void count_frees(size_t count)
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

/*
 * Gives the thread's full batch to its shard, and returns whether there is room for a block then.
 * `demand` is read under the shard's lock, so a trim that ends it either finds the batch or stops
 * it.
 */
COVEY__OUT_OF_LINE static bool make_room(struct covey__own_blocks *own, uint8_t size_class)
{
    struct shard *shard = own_shard();
    if (may_keep(own) && own->count[size_class] == BATCH && try_lock(shard)) {
        if (atomic_load(&demand) != NONE) {
            struct free_list *list = &shard->lists[size_class];
            own->top[size_class]->next_batch = list->top;
            list->top = own->top[size_class];
            list->count++;
            own->top[size_class] = NULL;
            own->count[size_class] = 0;
        }
        unlock(shard);
    }
    return own->count[size_class] < own->capacity;
}

void covey__job_cache_put(void *block, uint8_t size_class)
{
    struct covey__own_blocks *own = &covey__this_thread()->blocks;
    if (size_class == 0 || atomic_load(&demand) == NONE) {
        free(block);
        if (size_class != 0)
            count_frees(1);
    } else if (own->count[size_class] < own->capacity || make_room(own, size_class)) {
        struct covey__free_block *kept = block;
        kept->next = own->top[size_class];
        own->top[size_class] = kept;
        own->count[size_class]++;
    } else {
        free(block);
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
        struct covey__free_block *batch = list->top;
        list->top = batch->next_batch;
        free_batch(batch);
    }
    list->count -= surplus;
    list->unneeded = list->count;
    return surplus * BATCH;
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

COVEY__OUT_OF_LINE void covey__job_cache_trim(bool all)
{
    int active = ACTIVE;
    if (all || !atomic_compare_exchange_strong(&demand, &active, IDLE)) {
        all = true;
        atomic_store(&demand, NONE);
    }
    size_t freed = all ? free_own(&covey__this_thread()->blocks) : 0;
    for (int i = 0; i < SHARDS; i++) {
        if (lock_or_give_up(&shards[i])) {
            for (int size_class = 0; size_class < COVEY__JOB_CLASSES; size_class++)
                freed += trim_list(&shards[i].lists[size_class], all);
            unlock(&shards[i]);
        }
    }
    count_frees(freed);
}
