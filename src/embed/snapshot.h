/*
 * Large data that is copied once. A *snapshot* is a counted block of shared memory that belongs to
 * the process that made it, and to no pool. A message carries its *locator* in the place of its
 * bytes, and the reader maps a *view* from that. snapshot/snapshot.h says how a view stays safe
 * after its snapshot is released.
 */
#ifndef COVEY_EMBED_SNAPSHOT_H
#define COVEY_EMBED_SNAPSHOT_H

#include <covey.h>

#include <stdbool.h>

/* From this size up, mapping bytes is cheaper than copying them. */
#define COVEY__LEAST_SNAPSHOT ((size_t)64 << 10)

struct covey__snapshot;

/* What another process needs to find a snapshot. Plain data, with no padding. */
struct covey__snapshot_locator {
    uint64_t serial; /* counts up from a random start, so it tells stores apart too; never 0 */
    uint64_t offset; /* of the header */
    uint64_t size;   /* of the data */
    uint64_t inode;  /* of the store, which process `pid` has as `fd` */
    int32_t pid;
    int32_t fd;
};

/* Making one */

/* Makes one with `size` unset bytes, all of which the caller writes before anybody reads them. */
int covey__snapshot_new(struct covey__snapshot **snapshot, size_t size);

/* Writes part of a new snapshot; zeros if `data` is NULL. It fails if there is no memory. */
int covey__snapshot_write(struct covey__snapshot *snapshot, size_t offset, const void *data,
                          size_t size);

/* Makes one of zeros, for shared views. All of its pages exist, so no write can fault. */
int covey__snapshot_for_writing(struct covey__snapshot **snapshot, size_t size);

const struct covey__snapshot_locator *
covey__snapshot_locator(const struct covey__snapshot *snapshot);

struct covey__snapshot *covey__snapshot_ref(struct covey__snapshot *snapshot);

/* Does nothing for NULL, or in a forked child. */
void covey__snapshot_release(struct covey__snapshot *snapshot);

/* Whether the snapshot's owner has yet to release it. Any process may ask. */
bool covey__snapshot_is_live(const struct covey__snapshot_locator *locator);

/* Keeping it alive for as long as a message names it */

/* A reference to a snapshot that some bytes name, and where they have its locator. */
struct covey__snapshot_use {
    struct covey__snapshot *snapshot;
    size_t offset;
};

/* One block from malloc(). */
struct covey__snapshot_list {
    size_t count;
    struct covey__snapshot_use items[];
};

/* Releases each, and frees the list. Does nothing for NULL. */
void covey__snapshot_list_free(struct covey__snapshot_list *list);

/*
 * Give a new snapshot, or new shared data, the list of those that its bytes name. It frees the list
 * when it goes. For a job there is covey__job_hold_snapshots().
 */
void covey__snapshot_hold_snapshots(struct covey__snapshot *snapshot,
                                    struct covey__snapshot_list *list);
void covey__shared_hold_snapshots(covey_shared *shared, struct covey__snapshot_list *list);

/* Whether the pool would keep shared data of that size in a snapshot. */
bool covey__shared_needs_snapshot(covey_pool *pool, size_t size);

/* Makes such shared data with no copy. It takes a reference of its own. */
int covey__shared_of_snapshot(covey_shared **shared, covey_pool *pool,
                              struct covey__snapshot *snapshot);

/* Finding one that has a buffer's bytes already */

/*
 * A pool's snapshots of the buffers that it is sent again and again. It lasts as long as the pool.
 */
struct covey__snapshot_cache *covey__pool_snapshot_cache(covey_pool *pool);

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

/*
 * If the bytes lie in a large result and nothing has written to their pages, gives a reference to
 * its snapshot, and their offset in that. Otherwise NULL, as also for less than a quarter of a
 * result: a task would keep all the rest alive, and a rank would be sent it. Nor does it find bytes
 * that are less aligned than malloc()'s, since a task may count on that of a copy.
 */
struct covey__snapshot *covey__result_find(const void *data, size_t size, size_t *offset);

/* Reading one, in any process */

/* It has one holder at a time. A forked child has it too. */
struct covey__snapshot_view;

enum covey__access {
    COVEY__VIEW_READ,
    COVEY__VIEW_PRIVATE, /* writes are the view's own */
    COVEY__VIEW_SHARED   /* writes reach every such view */
};

/* Gives a view that shows the snapshot as it is. COVEY_ENOTFOUND if that has been released. */
int covey__view_open(struct covey__snapshot_view **view,
                     const struct covey__snapshot_locator *locator, enum covey__access access);

void *covey__view_data(const struct covey__snapshot_view *view);
const struct covey__snapshot_locator *covey__view_locator(const struct covey__snapshot_view *view);

/*
 * Closes a view, or in a worker keeps it for the next covey__view_open(): mapping the pages again
 * can cost more than reading them. What was written to a private one is dropped.
 */
void covey__view_recycle(struct covey__snapshot_view *view);

#endif
