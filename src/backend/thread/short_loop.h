/*
 * Short loops on threads: one range for each worker, no jobs, and a caller that works.
 *
 * The caller borrows the slot of an idle worker, which runs nothing until it has it back. So the
 * pool runs no more tasks at once than its size, and covey_task_worker() stays unique. A pool runs
 * one short loop at a time.
 */
#ifndef COVEY_BACKEND_THREAD_SHORT_LOOP_H
#define COVEY_BACKEND_THREAD_SHORT_LOOP_H

#include "backend/backend.h"

struct covey__threads;
struct covey__thread_worker;

/*
 * A worker's `slot_state`. A loop's caller may borrow a slot that is IDLE or RETURNED. The worker
 * sets it to BUSY again when it stops idling, but not while it is LENT.
 */
enum {
    COVEY__SLOT_BUSY,
    COVEY__SLOT_IDLE,
    COVEY__SLOT_LENT,
    COVEY__SLOT_RETURNED /* idle, and the worker has been told of a loan since it last worked */
};

/*
 * The caller that has set `is_taken` writes the plain fields, before it stores `unclaimed`. A
 * worker reads them between claiming a range and counting it out of `unfinished`.
 */
struct covey__short_loop {
    alignas(COVEY__LINE) _Atomic uint32_t unclaimed; /* the ranges from 1 to this one */
    covey__futex unfinished; /* twice the ranges past the first, and COVEY__SLEEPERS */
    struct covey__loop_work work;
    uint32_t ranges;
    struct covey__loop_failure *failure;

    alignas(COVEY__LINE) atomic_bool is_taken;
    struct covey__thread_worker *lender; /* of this loop or the last, or NULL */
    _Atomic uint32_t loans;              /* counts them */
    _Atomic uint64_t callers_signals;    /* those that the caller blocks outside the loop */
    size_t stack_needed;                 /* constant; SIZE_MAX if no caller may work */
};

void covey__short_loop_init(struct covey__threads *threads);

/* The back end's operations. */
bool covey__short_loop_run(struct covey__backend *backend, const struct covey__loop_work *work,
                           struct covey__loop_failure *failure, struct covey__items *left);
void covey__short_loop_end(struct covey__backend *backend);

/* For a worker with no task: runs ranges, and returns whether it found one. */
bool covey__short_loop_help(struct covey__thread_worker *worker);

/* For a worker that stops idling: returns once it has its slot back. */
void covey__short_loop_reclaim_slot(struct covey__thread_worker *worker);

#endif
