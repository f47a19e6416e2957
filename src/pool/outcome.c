/* The outcomes of jobs: what a pool makes of the attempts that its back end reports. */
#include "pool/state.h"

#include "base/clock.h"
#include "base/inlining.h"
#include "future/attachment.h"
#include "pool/group.h"
#include "pool/run.h"

#include <stdio.h>

static enum covey__ending outcome_of(int status)
{
    switch (status) {
    case COVEY_OK:
        return COVEY__SUCCEEDED;
    case COVEY_ECANCELLED:
        return COVEY__CANCELLED;
    case COVEY_ESTOPPED:
        return COVEY__STOPPED;
    case COVEY_ECRASHED:
        return COVEY__CRASHED;
    case COVEY_EOVERTIME:
        return COVEY__OVERTIME;
    case COVEY_EBROKEN:
        return COVEY__BROKE;
    default:
        return COVEY__FAILED;
    }
}

static void append_attempts(covey_future *future)
{
    covey__future_format(future, "%.*s, on the last of %d attempts", (int)future->size,
                         (const char *)future->payload, future->attempts);
}

/* An empty message reads as the status's own text. */
COVEY__OUT_OF_LINE static void describe_failure(covey_pool *pool, struct covey__job *job,
                                                int status)
{
    covey_future *future = &job->future;
    if (future->attempts == 0)
        future->queued_ns = covey__now() - job->submitted_ns;
    if (future->attempts == 0 && future->attached == COVEY__OWN_ATTACHMENT)
        covey__future_detach(future);
    if (covey__dependent_failed_input(job) != COVEY__NO_INPUT)
        return;
    if (status == COVEY_EOVERTIME && future->size == 0) /* the back end may have said more */
        covey__future_format(future, "the task ran past its time limit of %g s",
                             (double)job->time_limit_ns / 1e9);
    else if (status == COVEY_EBROKEN && covey__pool_broken(pool))
        covey__future_format(future, "%s", covey__pool_broken(pool));
    else if (status == COVEY_ECANCELLED || status == COVEY_ESTOPPED)
        covey__future_reserve(future, NULL, 0);
    if ((status == COVEY_ECRASHED || status == COVEY_EOVERTIME) && job->has_retry_policy &&
        atomic_load(&covey__job_retry(job)->failed_attempts) > 0)
        append_attempts(future);
}

/* A worker thread reports its own jobs. */
COVEY__OUT_OF_LINE static void trace_attempt(covey_pool *pool, struct covey__job *job, int status)
{
    static const char *const names[COVEY__OUTCOMES] = {
        [COVEY__SUCCEEDED] = "succeeded", [COVEY__FAILED] = "failed",
        [COVEY__CANCELLED] = "cancelled", [COVEY__STOPPED] = "stopped",
        [COVEY__CRASHED] = "crashed",     [COVEY__OVERTIME] = "overtime",
        [COVEY__BROKE] = "broken"};
    if (pool->backend->has_inner_pools)
        return;
    bool past_memory_limit = status == COVEY_EFAILED && job->future.signal != 0;
    covey__trace_attempt(pool->trace, job,
                         pool->backend->shares_memory ? covey__thread_id() : job->future.pid,
                         past_memory_limit ? "memory_limit" : names[outcome_of(status)]);
}

/* A chunk that has started fails at one item, and the rest never run. Gives the items counted. */
COVEY__OUT_OF_LINE static size_t count_chunk(struct covey__counters *counters,
                                             struct covey__job *job, int status)
{
    const struct covey__run *chunk = covey__job_chunk(job);
    size_t items = chunk->count - chunk->finished;
    bool has_rest = status != COVEY_OK && status != COVEY_EBROKEN && job->future.attempts > 0;
    atomic_fetch_add(&counters->ended[outcome_of(status)], has_rest ? 1 : items);
    atomic_fetch_add(&counters->ended[COVEY__CANCELLED], has_rest ? items - 1 : 0);
    return items;
}

void covey__chunk_progress(covey_pool *pool, struct covey__job *job, size_t finished)
{
    struct covey__run *chunk = covey__job_chunk(job);
    size_t more = finished - chunk->finished;
    struct covey__counters *counters = covey__own_counters(pool);
    atomic_fetch_add(&counters->ended[COVEY__SUCCEEDED], more);
    atomic_fetch_add(&counters->published, more);
    chunk->finished = (uint32_t)finished;
    struct covey__group *group = covey__job_member(job)->group;
    covey__lock(&group->lock);
    group->finished_early += more;
    covey__unlock(&group->lock);
}

/*
 * The future ends last, so that whoever sees it also finds its room free and its outcome counted.
 */
COVEY__FLATTEN void covey__job_end(covey_pool *pool, struct covey__job *job, int status)
{
    if (job->has_retry_policy)
        status = covey__retry_count_attempts(job, status);
    if (status != COVEY_OK)
        describe_failure(pool, job, status);
    if (pool->trace)
        trace_attempt(pool, job, status);
    if (job->has_retry_policy && covey__retry_schedule(pool, job, status))
        return;
    if (job->hold != COVEY__ENDED_WHILE_HELD) {
        covey__job_release_argument(pool, job);
        covey__budget_count_released(pool, job->priority, -1);
    }
    struct covey__counters *counters = covey__own_counters(pool);
    size_t items = covey__job_items(job);
    if (covey__job_chunk(job))
        items = count_chunk(counters, job, status);
    else
        atomic_fetch_add(&counters->ended[outcome_of(status)], items);
    covey__room_return(pool, job->priority,
                       job->has_inputs ? covey__job_dependent(job)->arg_size : job->arg_size);
    const struct covey__member *member = covey__job_member(job);
    if (member)
        covey__group_end(member->group, job, status, pool->host_event);
    else
        covey__future_end(&job->future, status);
    atomic_fetch_add(&counters->published, items);
    if (atomic_load(&pool->end_watchers) > 0 || covey__pool_lacks_arguments(pool))
        covey__pool_announce(pool);
}

void covey__pool_on_loop_ended(covey_pool *pool, int status)
{
    struct covey__counters *counters = covey__own_counters(pool);
    atomic_fetch_add(&counters->ended[outcome_of(status)], 1);
    atomic_fetch_add(&counters->published, 1);
    if (atomic_load(&pool->end_watchers) > 0)
        covey__pool_announce(pool);
}

bool covey__job_lose(covey_pool *pool, struct covey__job *job, const struct covey__death *death)
{
    covey_future *future = &job->future;
    if (future->attempts <= job->retries && !covey__future_has_streamed(future) &&
        atomic_load(&pool->backend->mode) < COVEY__STOPPING) {
        atomic_fetch_add(&pool->retries.count, covey__job_items(job));
        if (pool->trace)
            trace_attempt(pool, job, COVEY_ECRASHED);
        return true;
    }
    future->pid = death->pid;
    future->signal = (uint8_t)death->exit.signal;
    future->exit_code = (int16_t)death->exit.code;
    char who[32] = "the task";
    if (death->pid != 0)
        snprintf(who, sizeof who, "worker %d", (int)death->pid);
    covey__future_format(future, "%s %s", who, death->cause);
    if (future->attempts > 1)
        append_attempts(future);
    covey__job_end(pool, job, COVEY_ECRASHED);
    return false;
}
