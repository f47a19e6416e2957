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

/* Releases the snapshots that nothing has used since the last trim. It never waits for the lock. */
void covey__snapshot_cache_trim(struct covey__snapshot_cache *cache);

/* Releases all, and keeps nothing from then on. May be called more than once. */
void covey__snapshot_cache_close(struct covey__snapshot_cache *cache);

#endif
