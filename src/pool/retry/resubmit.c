/* Taking jobs out of the delay queue, for their next attempt or for good: see retry.h. */
#include "pool/state.h"

#include "base/clock.h"

/* A job that is due, and pinned, is looked at again after this long. */
#define PINNED_NS COVEY_MS(1)

/* Takes the first job if it may leave the queue. Otherwise `*next_at` says when to look again. */
static struct covey__job *take_first(struct covey__retries *retries, bool cancels, int64_t *next_at)
{
    struct covey__job *job = NULL;
    covey__lock(&retries->lock);
    const struct covey__delayed_job *first = retries->delayed.entries;
    if (!first)
        *next_at = COVEY_FOREVER;
    else if (!cancels && !covey__passed(first->due_at))
        *next_at = first->due_at;
    else if (!cancels && atomic_load(&covey__job_retry(first->job)->pins) > 0)
        *next_at = covey__deadline(PINNED_NS);
    else
        job = first->job;
    if (job)
        covey__delay_queue_remove(&retries->delayed, job);
    covey__unlock(&retries->lock);
    return job;
}

static void resubmit(covey_pool *pool, struct covey__job *job)
{
    atomic_fetch_add(&pool->retries.count, 1);
    atomic_store(&job->stage, 0);
    job->link = (struct covey__link){0};
    covey__deferred_pause();
    pool->backend->ops->submit(pool->backend, &job, 1);
    covey__deferred_resume();
}

int64_t covey__retries_advance(covey_pool *pool)
{
    struct covey__retries *retries = &pool->retries;
    for (int64_t next_at = COVEY_FOREVER;;) {
        int mode = atomic_load(&pool->backend->mode);
        bool cancels = mode >= COVEY__CANCELLING;
        covey__lock(&retries->resubmit_lock);
        struct covey__job *job = take_first(retries, cancels, &next_at);
        if (job && cancels)
            covey__job_end(pool, job, covey__shutdown_status(mode, true));
        else if (job)
            resubmit(pool, job);
        covey__unlock(&retries->resubmit_lock);
        if (!job)
            return next_at;
        /* A shutdown may have emptied the back end just before, or may wait for this job's end. */
        covey__pool_recheck_backend(pool);
    }
}

bool covey__retry_pin(covey_pool *pool, struct covey__job *job)
{
    if (!job->has_retry_policy)
        return false;
    covey__lock(&pool->retries.resubmit_lock);
    atomic_fetch_add(&covey__job_retry(job)->pins, 1);
    covey__unlock(&pool->retries.resubmit_lock);
    return atomic_load(&covey__job_retry(job)->failed_attempts) > 0;
}

void covey__retry_unpin(struct covey__job *job)
{
    if (job->has_retry_policy)
        atomic_fetch_sub(&covey__job_retry(job)->pins, 1);
}

bool covey__retry_give_up(covey_pool *pool, struct covey__job *job)
{
    if (!job->has_retry_policy)
        return false;
    struct covey__retries *retries = &pool->retries;
    struct covey__retry *retry = covey__job_retry(job);
    covey__retry_pin(pool, job);
    covey__lock(&retries->lock);
    retry->is_given_up = true;
    bool was_delayed = retry->is_delayed;
    if (was_delayed)
        covey__delay_queue_remove(&retries->delayed, job);
    covey__unlock(&retries->lock);
    if (was_delayed)
        covey__job_end(pool, job, COVEY_ESTOPPED);
    bool has_ended = was_delayed || (atomic_load(&retry->failed_attempts) > 0 &&
                                     pool->backend->ops->cancel(pool->backend, job));
    covey__retry_unpin(job);
    if (has_ended)
        covey__pool_recheck_backend(pool);
    return has_ended;
}
