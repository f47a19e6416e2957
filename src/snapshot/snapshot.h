/*
 * Snapshots: counted blocks of shared memory that belong to a process and to no pool.
 * embed/snapshot.h declares the calls that a host may use too.
 *
 * All of a process's snapshots are extents of one sparse file, the store, so they cost one
 * descriptor together, and a worker that has the store can reach those made after its start.
 *
 * A view (snapshot/view.h) may outlive its snapshot: a task can keep one in a global variable,
 * or fork. Its extent must then be neither emptied nor used again. The kernel keeps the count:
 *
 *   1. A view is mapped through an open file description of its own, which has a read lock on the
 *      snapshot's first byte. The lock lasts as long as the mapping, in whichever processes, and
 *      no death can leave it behind.
 *   2. A view takes its lock and then reads the header. The owner clears `live` in the header and
 *      then looks for a lock. So either the view is refused, or the extent is kept.
 *   3. A process with many views exchanges their locks for marks (snapshot/marks.h).
 *   4. An extent that is kept is looked at again when its views may have gone.
 *
 * gVisor has no such locks. There a view is a copy, and the extent of a snapshot that `is_written`
 * is kept for as long as the store.
 */
#ifndef COVEY_SNAPSHOT_SNAPSHOT_H
#define COVEY_SNAPSHOT_SNAPSHOT_H

#include "base/address_index.h"
#include "base/error.h"
#include "base/extents.h"
#include "base/list.h"
#include "snapshot/locator.h"

/* Each is a mapping, of which Linux allows a process 65,530 by default. */
#define COVEY__MOST_SNAPSHOTS 30000

/* Constant once written, but for `references`. After its release, the store's lock guards it. */
struct covey__snapshot {
    struct covey__snapshot_locator locator;
    void *data; /* aligned to 64 bytes; a forked child has no such mapping */
    atomic_size_t references;
    struct covey__snapshot_list *uses; /* those that its data refers to, or NULL */
    struct covey__extent extent;
    struct covey__link link;
    struct covey__address_range first_page; /* its key among those that are released */
    uint16_t fork_depth;
    bool is_written; /* through shared views; its maker says so before there is one */
    bool is_result;  /* it may become a spare; its maker says so once it is written */
    bool is_stale;   /* it is a spare, and was one at the last trim too */
};

/*
 * covey__snapshot_new() for a task's result. Fresh pages cost several times as much as warm ones,
 * so while results are being made, a few that have been released keep their pages, as spares for
 * the next.
 */
int covey__snapshot_new_for_result(struct covey__snapshot **snapshot, size_t size);

/* The bytes that spares may take, and so may a pool's snapshots that no task is using. */
size_t covey__snapshots_idle_budget(void);

/* Whether spares are kept, or would be. Somebody must then trim them in due time. */
bool covey__snapshots_keep_spares(void);

/*
 * Frees the spares that have not been needed since the last trim. With `all`, or if no result has
 * been made since, it frees all and keeps no more until the next is made.
 */
void covey__snapshots_trim(bool all);

/* Makes one with a copy of `data`, or with zeros if that is NULL. */
int covey__snapshot_of(struct covey__snapshot **snapshot, const void *data, size_t size);

/* A pool whose workers have the store, and may keep views between tasks. */
struct covey__snapshot_reader {
    struct covey__link link;
    /* A snapshot has been released. Called in any thread, under the store's lock. */
    void (*released)(struct covey__snapshot_reader *reader);
};

/* Returns the store's descriptor, which is valid until the reader is removed, or a status. */
int covey__snapshots_add_reader(struct covey__snapshot_reader *reader);
void covey__snapshots_remove_reader(struct covey__snapshot_reader *reader);

/* Frees the memory of released snapshots whose last view has gone since. */
void covey__snapshots_collect(void);

/*
 * The same, unless so many are kept that another look at all of them would be too costly yet. It
 * then returns when to ask again, and otherwise COVEY_FOREVER.
 */
int64_t covey__snapshots_collect_if_due(void);

/* The same for one, which this process may have made. */
void covey__snapshot_collect(const struct covey__snapshot_locator *locator);

#endif
