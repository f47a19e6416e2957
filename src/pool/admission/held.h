/*
 * Held jobs: those that the pool has accepted and counted, and the back end cannot have yet.
 *
 * They form one queue, by priority and then in the order of submitting. Jobs leave from its front
 * as they become ready, and while it has any entry, every new job joins it. A held job can be
 * cancelled like any other.
 *
 * Lock order: this lock, then the back end's, then a group's.
 */
#ifndef COVEY_POOL_ADMISSION_HELD_H
#define COVEY_POOL_ADMISSION_HELD_H

#include "pool/job.h"

#include <pthread.h>

/*
 * `lock` guards every write, and the `hold` of each entry. `count` falls only after the back end
 * has the job or it has ended. So a submitter that reads 0 can skip the lock, and overtakes
 * nothing.
 */
struct covey__held {
    atomic_size_t count;        /* entries: jobs and places */
    atomic_size_t jobs;         /* the tasks in those jobs */
    atomic_size_t for_argument; /* jobs */
    atomic_size_t for_storage;
    covey__mutex lock;
    struct covey__link entries[COVEY__LEVELS];
    pthread_t thread; /* started on first need: it waits for storage, places and retries */
    bool has_thread;
    bool closing;
};

static inline struct covey__job *covey__held_job(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__job, link);
}

/* These two need the lock. */
static inline struct covey__job *covey__held_first(struct covey__held *held)
{
    for (int level = 0; level < COVEY__LEVELS; level++) {
        if (!covey__list_empty(&held->entries[level]))
            return covey__held_job(held->entries[level].next);
    }
    return NULL;
}

static inline bool covey__held_comes_first(struct covey__held *held,
                                           const struct covey__reservation *reservation,
                                           int priority)
{
    struct covey__job *first = covey__held_first(held);
    return !first || first->priority < priority || (reservation && first == reservation->place);
}

/* Queues jobs that have been counted, at a reservation's place or at the end. */
void covey__held_add(covey_pool *pool, const struct covey__reservation *reservation,
                     struct covey__job *const *jobs, size_t count);

/* Hands over the jobs that are ready, or ends all if the mode says so. */
void covey__held_advance(covey_pool *pool);

/* Whether the job was handed to the back end. If it is still held, `cancel` ends it. */
bool covey__held_was_released(covey_pool *pool, struct covey__job *job, bool cancel);

/* Whether a job of this reservation and priority would go to the front of the queue. */
bool covey__held_is_next(covey_pool *pool, const struct covey__reservation *reservation,
                         int priority);

/* Makes sure that somebody will move arguments into the back end's storage, and make retries. */
int covey__held_start_thread(covey_pool *pool);

/* Ends that thread. The pool must have finished. */
void covey__held_close(covey_pool *pool);

/* With `in_order` the reservation takes a place. After success, some thread must end it. */
int covey__reservation_begin(covey_pool *pool, struct covey__reservation *reservation,
                             bool in_order);

/* Takes a place at the end of the order, for a reservation that has begun without one. */
int covey__reservation_take_place(covey_pool *pool, struct covey__reservation *reservation);

/* The first drops only the place, so that later jobs go ahead. The second ends the reservation. */
void covey__reservation_give_way(covey_pool *pool, struct covey__reservation *reservation);
void covey__reservation_end(covey_pool *pool, struct covey__reservation *reservation);

#endif
