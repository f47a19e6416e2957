/* A first-in, first-out queue of jobs from which any job can be taken out at constant cost. */
#ifndef COVEY_BACKEND_THREAD_QUEUE_H
#define COVEY_BACKEND_THREAD_QUEUE_H

#include "backend/backend.h"

/*
 * Submitters push onto `inbox` without a lock. Takers hold `lock`, and move the inbox, reversed, to
 * `jobs` when they need to. The two sides share no cache line.
 */
struct covey__queue {
    alignas(COVEY__LINE) _Atomic(struct covey__link *) inbox; /* newest first, through `next` */
    alignas(COVEY__LINE) covey__mutex lock;
    atomic_bool has_jobs;    /* written under `lock`: `jobs` has, or is about to have, members */
    struct covey__link jobs; /* guarded by `lock`; oldest first */
    struct covey__link runs; /* likewise: uncut runs from this queue, as runs.h has them */
};

void covey__queue_init(struct covey__queue *queue);

/* The push is sequentially consistent, as rule W1 of backend/wakeup.md needs. */
void covey__queue_push(struct covey__queue *queue, struct covey__job *const *jobs, size_t count);

/* Never false while a job that was pushed before the call is still queued. */
static inline bool covey__queue_has_work(struct covey__queue *queue)
{
    /* The second look at `has_jobs` catches jobs on their way out of the inbox. */
    return atomic_load(&queue->has_jobs) || atomic_load(&queue->inbox) ||
           atomic_load(&queue->has_jobs);
}

/* With the lock held: gives the oldest job if there is one, and takes out a job. */
struct covey__job *covey__queue_first(struct covey__queue *queue);
void covey__queue_remove(struct covey__queue *queue, struct covey__job *job);

/* With the lock held: queues the rest of a run in its original order. It keeps rule W1 too. */
void covey__queue_put_back(struct covey__queue *queue, struct covey__job *rest);

#endif
