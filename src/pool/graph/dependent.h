/*
 * Dependents: jobs that wait for other futures, their inputs.
 *
 * A dependent is in no queue while it waits, so it holds no other job back. It listens to each
 * input. The thread that ends the last of them, or the first that fails, resolves it as deferred
 * work: it packs the results into the argument and queues the job, or ends it with the same cause.
 *
 * Lock order: a dependent's lock, then any other of its pool's, or a future's.
 */
#ifndef COVEY_POOL_GRAPH_DEPENDENT_H
#define COVEY_POOL_GRAPH_DEPENDENT_H

#include "future/deferred.h"
#include "pool/job.h"

#define COVEY__MOST_INPUTS ((size_t)1 << 24)

struct covey__input_link {
    struct covey__listener listener;
    struct covey__dependent *dependent;
    covey_future *future;             /* a reference, for as long as its result is needed */
    struct covey__snapshot *snapshot; /* the future's, while the argument is packed */
};

/* It follows the argument, limits and member of a job with `has_inputs`, in the same block. */
struct covey__dependent {
    covey_pool *pool; /* these three are constant */
    size_t arg_size;  /* as it was submitted */
    uint32_t count;

    _Atomic uint32_t missing;  /* inputs that have not succeeded */
    _Atomic uint32_t failed;   /* the index of the first that has failed, or COVEY__NO_INPUT */
    _Atomic uint32_t blockers; /* one until its inputs decide it, and one until it is submitted */
    struct covey__deferred resolution;

    covey__mutex lock; /* held throughout a resolution or a cancel; it guards the next three */
    bool is_waiting;
    bool has_inherited; /* it ended with the cause of input `failed` */
    uint64_t walk;      /* the last that has visited it: see covey__dependent_run_here() */

    struct covey__link link; /* in the pool's list, from the submit until it is queued or ended */
    struct covey__input_link inputs[];
};

/* A pool's dependents. `lock` guards the list. */
struct covey__dependents {
    covey__mutex lock;
    struct covey__link list;
    atomic_size_t listed;  /* written under the lock */
    atomic_size_t waiting; /* counted out before they are queued or ended */
    struct covey__deferred giving_up;
};

#define COVEY__DEPENDENT_OFFSET COVEY__LARGEST_JOB

static inline struct covey__dependent *covey__job_dependent(struct covey__job *job)
{
    return (void *)((char *)job + COVEY__DEPENDENT_OFFSET);
}

static inline size_t covey__dependent_size(size_t inputs)
{
    return COVEY__DEPENDENT_OFFSET + sizeof(struct covey__dependent) +
           inputs * sizeof(struct covey__input_link);
}

/* As covey__job_failed_input(). */
static inline uint32_t covey__dependent_failed_input(struct covey__job *job)
{
    return job->has_inputs && covey__job_dependent(job)->has_inherited
               ? atomic_load(&covey__job_dependent(job)->failed)
               : COVEY__NO_INPUT;
}

/* The jobs that wait for their inputs. */
uint64_t covey__pool_waiting(covey_pool *pool);

/* The first is called as a job is made, and the second as it gives up its argument. */
void covey__dependent_init(covey_pool *pool, struct covey__job *job,
                           const covey_submit_options *options);
void covey__dependent_drop_inputs(struct covey__job *job);

/* Starts the wait of a job that has been counted. */
void covey__dependent_submit(covey_pool *pool, struct covey__job *job);

/* Whether it still waits for its inputs. With `cancel`, it ends if so. */
bool covey__dependent_was_waiting(struct covey__job *job, bool cancel);

/* For a shutdown that cancels queued jobs: ends every waiting dependent, as deferred work. */
void covey__dependents_give_up(covey_pool *pool);

/* argument.c: replaces the argument with a packed one, or leaves it and fails. */
int covey__dependent_pack(covey_pool *pool, struct covey__job *job);

/*
 * walk.c: for a worker thread that waits for a dependent. Runs in this thread, inputs first, those
 * of the jobs that it depends on that the thread may run. Returns whether the dependent has stopped
 * waiting for its inputs.
 */
bool covey__dependent_run_here(struct covey__job *job);

#endif
