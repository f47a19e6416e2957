/* What a pool does for the streams of its tasks: see future/stream.h. */
#ifndef COVEY_POOL_STREAM_H
#define COVEY_POOL_STREAM_H

#include "backend/backend.h"
#include "linux/thread.h"

/* What tells whether a stream that nobody reads holds a thread up. Any thread writes these. */
struct covey__stream_waits {
    atomic_int waiters;      /* threads that wait for any task, or for room */
    atomic_int end_waiters;  /* threads that wait for all tasks */
    atomic_uint last_waiter; /* the numbers of the latest threads to begin those waits */
    atomic_uint last_end_waiter;
    atomic_int stalled; /* streams whose tasks have used up their run-ahead */
};

/* A thread begins a wait with a `change` of 1, and ends it with -1. */
static inline void covey__count_waiter(struct covey__stream_waits *waits, int change)
{
    if (change > 0) /* relaxed: the count publishes it */
        atomic_store_explicit(&waits->last_waiter, covey__thread_number(), memory_order_relaxed);
    atomic_fetch_add(&waits->waiters, change);
}

static inline void covey__count_end_waiter(struct covey__stream_waits *waits, int change)
{
    if (change > 0)
        atomic_store(&waits->last_end_waiter, covey__thread_number());
    atomic_fetch_add(&waits->end_waiters, change);
}

/* The `credit` callback of struct covey__events. */
struct covey__credit covey__job_credit(covey_pool *pool, struct covey__job *job);

/*
 * For a pool that runs another pool's task: from now on the task has the credit that this call
 * last gave, however many values are taken here.
 */
void covey__future_relay(covey_future *future, struct covey__credit credit);

#endif
