/*
 * Retries that the pool makes itself: those of a job with a retry policy, which is any of the
 * options `retry_code`, `retry_on` and `retry_delay_ns`. A back end repeats only plain crashes.
 *
 * The back end reports such a job's attempt as its end. If the policy allows another, the future
 * stays open, and the job waits in the pool's delay queue with its argument and its room. The
 * thread of the held jobs then submits it again, and the back end takes it for a new job.
 *
 * A back end may be asked about a job that it has ended, but not about one that is being submitted
 * again. So whoever asks pins the job first, and a pinned job stays in the delay queue.
 *
 * Lock order: `resubmit_lock`, then the back end's, then `lock`.
 */
#ifndef COVEY_POOL_RETRY_RETRY_H
#define COVEY_POOL_RETRY_RETRY_H

#include "backend/backend.h"

/* What follows the limits of a job with a retry policy. The first four are constant. */
struct covey__retry {
    int64_t delay_ns;
    int32_t code;
    uint16_t causes; /* bits of enum covey_retry_on */
    uint16_t most_retries;

    atomic_uint pins; /* raised only under `resubmit_lock` */

    /* The pool's `lock` for retries guards the writing of these. */
    uint32_t queue_index;             /* with `is_delayed` */
    _Atomic uint16_t failed_attempts; /* before the one that the back end has */
    bool is_delayed;
    bool is_given_up;
};

static inline struct covey__retry *covey__job_retry(struct covey__job *job)
{
    return (void *)(job->arg + COVEY__INLINE_ARG + sizeof(struct covey__limits));
}

static inline bool covey__has_retry_policy(const covey_submit_options *options)
{
    return options->retries > 0 &&
           (options->retry_code != 0 || options->retry_on != 0 || options->retry_delay_ns != 0);
}

/* A binary heap of the jobs that wait for their next attempt, the first to be due on top. */
struct covey__delay_queue {
    struct covey__delayed_job {
        int64_t due_at;
        struct covey__job *job;
    } * entries;
    uint32_t count;
    uint32_t capacity;
};

/* Returns false if memory is short. */
bool covey__delay_queue_add(struct covey__delay_queue *queue, struct covey__delayed_job entry);
void covey__delay_queue_remove(struct covey__delay_queue *queue, struct covey__job *job);

/* A pool's part. */
struct covey__retries {
    atomic_bool is_in_use; /* a job with a policy has been made, and the thread runs */
    _Atomic uint64_t count;
    covey__mutex resubmit_lock;
    covey__mutex lock;
    struct covey__delay_queue delayed;
};

/* policy.c */

int covey__retry_check_options(covey_pool *pool, const covey_submit_options *options);

/* Gives a new job the policy of these options. */
void covey__retry_init(struct covey__job *job, const covey_submit_options *options);

/* Adds the earlier attempts to what the back end has reported, and gives the job's true status. */
int covey__retry_count_attempts(struct covey__job *job, int status);

/* Puts the job in the delay queue if its attempt is to be repeated. It is then not the caller's. */
bool covey__retry_schedule(covey_pool *pool, struct covey__job *job, int status);

/* resubmit.c. embed/job.h has covey__retry_give_up(). */

/* Submits the jobs that are due, or ends all if the mode cancels. Returns when to call again. */
int64_t covey__retries_advance(covey_pool *pool);

/* These two do nothing for a job with no policy. The first says whether an attempt has failed. */
bool covey__retry_pin(covey_pool *pool, struct covey__job *job);
void covey__retry_unpin(struct covey__job *job);

#endif
