/* The pool's own parts of a job. embed/job.h has the steps in which one is made and submitted. */
#ifndef COVEY_POOL_JOB_H
#define COVEY_POOL_JOB_H

#include "backend/run.h"
#include "pool/retry/retry.h"

/* What follows the argument, and any limits, of a job that belongs to a group. */
struct covey__member {
    struct covey__link link; /* guarded by the group's lock, as are `wakes_host` and `tried` */
    struct covey__group *group;
    void *tag;           /* the submitter's */
    uint64_t index : 56; /* of its first item; it changes only in a pending run, under that lock */
    uint64_t offset : 8; /* from the job's `arg` */
};

#define COVEY__LARGEST_JOB                                                                         \
    (sizeof(struct covey__job) + COVEY__INLINE_ARG + sizeof(struct covey__limits) +                \
     sizeof(struct covey__retry) + sizeof(struct covey__member))

#define COVEY__LAST_INDEX ((UINT64_C(1) << 56) - 1)

/*
 * A map's right to submit more jobs while it reads its input. A draining pool stays open until
 * every reservation has ended.
 *
 * A reservation may also have a place: a marker in the queue of held jobs. The map's own jobs go in
 * before the marker and later submits wait behind it, so they cannot overtake the map.
 */
struct covey__reservation {
    atomic_bool active;
    int priority;             /* constant: that of its jobs */
    struct covey__job *place; /* guarded by the lock of the held jobs */

    /* With either flag, the place is dropped if the input stalls: see expire() in held.c. */
    bool may_block;
    bool may_be_endless;
    _Atomic int64_t reading_since; /* when a read that may block began, or 0 */
};

/* The bytes of a job that an argument takes. */
static inline size_t covey__inline_size(size_t arg_size)
{
    return arg_size > COVEY__INLINE_ARG ? sizeof(struct covey__blob) : arg_size;
}

static inline struct covey__member *covey__job_member(struct covey__job *job)
{
    return job->member_offset ? (void *)(job->arg + (size_t)(job->member_offset - 1) * 8) : NULL;
}

static inline void covey__job_set_priority(struct covey__job *job, int64_t priority)
{
    if (priority > COVEY_NORMAL)
        job->priority = COVEY_HIGH;
    else
        job->priority = priority < COVEY_NORMAL ? COVEY_LOW : COVEY_NORMAL;
}

/* Checks a caller's submit options against a pool, and fills in the fields that it left out. */
int covey__submit_options(covey_submit_options *options, covey_pool *pool,
                          const covey_submit_options *given);

/* Takes room and makes a job of no group. */
int covey__job_new(struct covey__job **job, covey_pool *pool, covey_fn *fn, size_t arg_size,
                   const covey_submit_options *options, int64_t room_timeout_ns);

/* covey__pool_submit() with no reservation. It abandons the jobs if they are refused. */
int covey__pool_enqueue(covey_pool *pool, struct covey__job *const *jobs, size_t count);

#endif
