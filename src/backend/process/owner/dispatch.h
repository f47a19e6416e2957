/* Posting jobs on the board, and taking them off again. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_DISPATCH_H
#define COVEY_BACKEND_PROCESS_OWNER_DISPATCH_H

#include "backend/process/owner/owner.h"

/* Operations of the back end. */
bool covey__dispatch_cancel(struct covey__backend *backend, struct covey__job *job);
bool covey__dispatch_stop(struct covey__backend *backend, struct covey__job *job);
bool covey__dispatch_started(struct covey__backend *backend, struct covey__job *job);

/* The rest need the owner's lock. */

/* Posts new jobs, or puts them in the backlog. Returns how many workers the caller must wake. */
size_t covey__dispatch_add(struct covey__owner *owner, struct covey__job *const *jobs,
                           size_t count);

/* Moves jobs from the backlog to the board. */
void covey__dispatch_refill(struct covey__owner *owner);

/* Moves the floor past the jobs that have been claimed or withdrawn. */
void covey__dispatch_raise_floor(struct covey__owner *owner);

/* Whether so many jobs are unclaimed that no worker will be idle after its present task. */
bool covey__dispatch_is_deep(struct covey__owner *owner);

/* Ends the jobs, and requests the kill of the workers, that the pool's mode gives up on. */
void covey__dispatch_apply_mode(struct covey__owner *owner);

/* Breaks the pool, and applies that mode. */
void covey__dispatch_break(struct covey__owner *owner, const char *message);

/* Ends a job that no worker has claimed: as stopped if it has had an attempt, or else cancelled. */
bool covey__dispatch_stop_queued(struct covey__owner *owner, struct covey__job *job);

/* Marks a running job for killing, to end with `kill_status`. False if it is not running. */
bool covey__dispatch_kill(struct covey__owner *owner, struct covey__job *job, int kill_status);

/*
 * Cuts the run that the slot's worker is going through. The items that it has not started go back
 * to the backlog, as the job that this returns, if any. The caller refills the board.
 */
struct covey__job *covey__dispatch_cut(struct covey__owner *owner, struct covey__worker_slot *slot,
                                       struct covey__job *job);

/* Divides a run in the backlog into runs of at most `size` items. */
void covey__dispatch_divide(struct covey__owner *owner, struct covey__job *rest, size_t size);

/*
 * Has the next collection count every item that the slot's worker has finished. That takes a cut,
 * unless they are a chunk's.
 */
void covey__dispatch_settle(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Cancels the items of a claimed run that have not started. `only_at` is as in runs.h. */
void covey__dispatch_cancel_rest(struct covey__owner *owner, struct covey__job *job,
                                 size_t only_at);

/* Returns all that has not started to the backlog, so that workers must claim it afresh. */
void covey__dispatch_recall_all(struct covey__owner *owner);

/* Splits a run's first items off, as a job that is off the board. NULL if memory is short. */
struct covey__job *covey__dispatch_take_items(struct covey__owner *owner, struct covey__job *job,
                                              size_t count);

/* Takes a job off the board. It must then be ended or lost. */
void covey__dispatch_take(struct covey__owner *owner, struct covey__job *job);
void covey__dispatch_end(struct covey__owner *owner, struct covey__job *job, int status);
void covey__dispatch_lose(struct covey__owner *owner, struct covey__job *job,
                          const struct covey__death *death);

/*
 * Has the next task to be posted end as if this death had been its worker's. A refill must follow.
 */
void covey__dispatch_fail_next(struct covey__owner *owner, const struct covey__death *death);

#endif
