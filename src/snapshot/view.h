/* Mapping a snapshot, in any process. snapshot.h has the rules. Any thread may call these. */
#ifndef COVEY_SNAPSHOT_VIEW_H
#define COVEY_SNAPSHOT_VIEW_H

#include "snapshot/snapshot.h"

/* It has one holder at a time, who may use `locator` and `data`. A forked child has it too. */
struct covey__snapshot_view {
    struct covey__snapshot_locator locator;
    void *data;
    enum covey__access access;
    bool is_copy; /* it could not be locked, so it has read the bytes instead */
    uint16_t fork_depth;
    struct covey__mark *mark;   /* that it has in the place of its lock, or NULL */
    uint64_t faults_when_clean; /* covey__page_faults() when it last had no page of its own */
    struct covey__link link;
};

/*
 * Makes this process a worker that has its owner's store as `fd`. `unmapped` is called, in any
 * thread, when a view of a released snapshot has gone, so that the owner can collect it.
 */
void covey__views_attach(int fd, void (*unmapped)(void *context), void *context);

/* Does nothing for NULL. */
void covey__view_close(struct covey__snapshot_view *view);

/* Whether a private view has been written to, or may have been. */
bool covey__view_is_dirty(struct covey__snapshot_view *view);

/* Closes the recycled views of snapshots that have been released. */
void covey__views_sweep(void);

/* How many views this process has, the recycled ones too. */
size_t covey__view_count(void);

#endif
