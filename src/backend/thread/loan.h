/*
 * Loans: the caller of a loop borrows the slot of an idle worker, which runs nothing until it has
 * it back. The loop then starts with no wake-up, the pool runs no more at once than its size, and
 * covey_task_worker() stays unique. Rule W7 of backend/wakeup.md has the protocol.
 */
#ifndef COVEY_BACKEND_THREAD_LOAN_H
#define COVEY_BACKEND_THREAD_LOAN_H

#include <signal.h>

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

void covey__loans_init(struct covey__threads *threads);

/* Gives the lender, or NULL if work is waiting, no worker is idle, or this thread cannot be one. */
struct covey__thread_worker *covey__loan_begin(struct covey__threads *threads);

/* Gives the slot back. */
void covey__loan_end(struct covey__thread_worker *lender);

/* Makes the caller act as the lender, with a worker's signal mask. It gives the mask before. */
void covey__loan_enter(struct covey__thread_worker *lender, sigset_t *before);

/* Undoes that, and ends the loan. */
void covey__loan_leave(struct covey__thread_worker *lender, const sigset_t *before);

/* For a worker that stops idling: returns once it has its slot back. */
void covey__loan_reclaim_slot(struct covey__thread_worker *worker);

#endif
