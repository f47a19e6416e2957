/*
 * Finds the large buffers that a pool is sent again and again, and keeps a snapshot of each.
 *
 * A buffer's address, size and a few of its words find a candidate. Only a comparison of all its
 * bytes, or the caller's word that they have not changed, lets a snapshot stand for it.
 *
 * A new snapshot costs more than one copy through warm memory, so a buffer gets one when it is seen
 * for the second time. A very large call does not wait for that, since its copies would take three
 * times its memory, unless such guesses have lately been wrong.
 */
#ifndef COVEY_SNAPSHOT_CACHE_H
#define COVEY_SNAPSHOT_CACHE_H

#include "linux/sync.h"
#include "snapshot/snapshot.h"

/* It starts zeroed. */
struct covey__snapshot_cache {
    atomic_size_t snapshots; /* written under `lock` */
    covey__mutex lock;       /* guards the rest, and is held while bytes are copied or compared */
    struct covey__cached_buffer *buffers;
    size_t count;
    uint64_t clock;         /* counts the buffers that have been asked for */
    uint64_t clock_at_trim; /* when it was last trimmed */
    unsigned guesses;       /* since a snapshot was last used a second time */
    bool closed;
};

/* One buffer of a call, of at least COVEY__LEAST_SNAPSHOT bytes. The answer starts as zero. */
struct covey__snapshot_request {
    const void *data;
    size_t size;
    uint64_t equal_to; /* the serial of a snapshot that needs no comparison, or 0 */

    struct covey__snapshot *snapshot; /* a reference, or NULL if the bytes are to be copied */
    bool was_read;                    /* to make the snapshot, or to compare with it */
    bool was_equal;                   /* it was compared */
};

/*
 * Answers the requests of one call. With `repeats`, the caller knows that many tasks will use them.
 * Where there is no room for a snapshot, the answer is NULL. Without `wait`, it does nothing and
 * returns false if another thread is using the cache.
 */
bool covey__snapshot_cache_find(struct covey__snapshot_cache *cache,
                                struct covey__snapshot_request *requests, size_t count,
                                bool repeats, bool wait);

/* Releases the snapshots that nothing has used since the last trim. It never waits for the lock. */
void covey__snapshot_cache_trim(struct covey__snapshot_cache *cache);

/* Releases all, and keeps nothing from then on. May be called more than once. */
void covey__snapshot_cache_close(struct covey__snapshot_cache *cache);

#endif
