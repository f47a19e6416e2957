/* What a pool makes of its back end's reports: outcomes, retries, and the counts. */
#include "pool/state.h"

#include "os/clock.h"
#include "os/inlining.h"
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

/* An empty message reads as the status's own text. */
COVEY__OUT_OF_LINE static void describe_failure(covey_pool *pool, struct covey__job *job,
                                                int status)
{
    covey_future *future = &job->future;
    if (future->attempts == 0)
        future->queued_ns = covey__now() - job->submitted_ns;
    if (covey__job_failed_input(job) != COVEY__NO_INPUT)
        return;
    if (status == COVEY_EOVERTIME && future->size == 0) /* the back end may have said more */
        covey__future_format(future, "the task ran past its time limit of %g s",
                             (double)job->time_limit_ns / 1e9);
    else if (status == COVEY_EBROKEN && covey__pool_broken(pool))
        covey__future_format(future, "%s", covey__pool_broken(pool));
    else if (status == COVEY_ECANCELLED || status == COVEY_ESTOPPED)
        covey__future_reserve(future, NULL, 0);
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

static void progressed(covey_pool *pool, struct covey__job *job, size_t finished)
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

/* The future ends last, so that whoever sees it also finds its room free and its outcome counted.
 */
COVEY__FLATTEN static void ended(covey_pool *pool, struct covey__job *job, int status)
{
    if (status != COVEY_OK)
        describe_failure(pool, job, status);
    if (pool->trace)
        trace_attempt(pool, job, status);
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

static void ranges_ended(covey_pool *pool, size_t count, int status)
{
    struct covey__counters *counters = covey__own_counters(pool);
    if (status == COVEY_ETIMEDOUT) {
        atomic_fetch_sub(&counters->submitted, count);
    } else {
        atomic_fetch_add(&counters->ended[outcome_of(status)], count);
        atomic_fetch_add(&counters->published, count);
    }
    if (atomic_load(&pool->end_watchers) > 0)
        covey__pool_announce(pool);
}

static bool lost(covey_pool *pool, struct covey__job *job, const struct covey__death *death)
{
    covey_future *future = &job->future;
    if (future->attempts <= job->retries && atomic_load(&pool->backend->mode) < COVEY__STOPPING) {
        atomic_fetch_add(&pool->retries, covey__job_items(job));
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
    if (future->attempts > 1)
        covey__future_format(future, "%s %s, on the last of %d attempts", who, death->cause,
                             future->attempts);
    else
        covey__future_format(future, "%s %s", who, death->cause);
    ended(pool, job, COVEY_ECRASHED);
    return false;
}

static void worker_lost(covey_pool *pool, const struct covey__death *death)
{
    if (pool->break_on_crash) {
        char message[256];
        snprintf(message, sizeof message, "the pool is broken, by its on_crash rule: worker %d %s",
                 (int)death->pid, death->cause);
        covey__pool_on_broken(pool, message);
    }
}

/* The ends are read first, so a job that ends meanwhile can only make the difference too large. */
static uint64_t read_counters(covey_pool *pool, uint64_t by_outcome[COVEY__OUTCOMES])
{
    uint64_t pending = 0;
    for (int outcome = 0; outcome < COVEY__OUTCOMES; outcome++) {
        by_outcome[outcome] = 0;
        for (int i = 0; i < COVEY__COUNTER_SHARDS; i++)
            by_outcome[outcome] += atomic_load(&pool->counters[i].ended[outcome]);
        pending -= by_outcome[outcome];
    }
    for (int i = 0; i < COVEY__COUNTER_SHARDS; i++)
        pending += atomic_load(&pool->counters[i].submitted);
    return pending;
}

uint64_t covey__pool_pending(covey_pool *pool)
{
    uint64_t by_outcome[COVEY__OUTCOMES];
    return read_counters(pool, by_outcome);
}

uint64_t covey__pool_unended(covey_pool *pool)
{
    uint64_t unended = 0;
    for (int i = 0; i < COVEY__COUNTER_SHARDS; i++)
        unended -= atomic_load(&pool->counters[i].published);
    for (int i = 0; i < COVEY__COUNTER_SHARDS; i++)
        unended += atomic_load(&pool->counters[i].submitted);
    return unended;
}

/* A job is counted as pending before it is counted as held, so this too can only be too large. */
uint64_t covey__pool_released(covey_pool *pool)
{
    uint64_t held = atomic_load(&pool->held.jobs);
    held += atomic_load(&pool->dependents.waiting);
    uint64_t pending = covey__pool_pending(pool);
    return pending > held ? pending - held : 0;
}

const struct covey__events covey__pool_events = {
    .ended = ended,
    .lost = lost,
    .ranges_begin = covey__pool_on_ranges_begin,
    .ranges_ended = ranges_ended,
    .worker_lost = worker_lost,
    .split = covey__run_split,
    .progressed = progressed,
    .broken = covey__pool_on_broken,
    .drained = covey__pool_is_drained,
    .finished = covey__pool_on_finished,
};

int covey_pool_stats(covey_pool *pool, covey_pool_report *report)
{
    int status = covey__check_handle(pool, "the pool");
    if (status != COVEY_OK)
        return status;
    struct covey__backend *backend = pool->backend;
    covey_pool_report full = {.workers = (uint64_t)backend->size};
    backend->ops->pool_stats(backend, &full);
    uint64_t by_outcome[COVEY__OUTCOMES];
    uint64_t pending = read_counters(pool, by_outcome);
    if (full.running > pending)
        full.running = pending;
    full.queued = pending - full.running;
    full.submitted = pending;
    for (int outcome = 0; outcome < COVEY__OUTCOMES; outcome++)
        full.submitted += by_outcome[outcome];
    full.succeeded = by_outcome[COVEY__SUCCEEDED];
    full.failed = by_outcome[COVEY__FAILED];
    full.cancelled = by_outcome[COVEY__CANCELLED];
    full.stopped = by_outcome[COVEY__STOPPED];
    full.crashed = by_outcome[COVEY__CRASHED];
    full.overtime = by_outcome[COVEY__OVERTIME];
    full.broken = by_outcome[COVEY__BROKE];
    full.retries += atomic_load(&pool->retries);
    return covey__write_report(report, &full, sizeof full, "covey_pool_report");
}

int covey_worker_stats(covey_pool *pool, int index, covey_worker_report *report)
{
    int status = covey__check_handle(pool, "the pool");
    if (status != COVEY_OK)
        return status;
    struct covey__backend *backend = pool->backend;
    if (index < 0 || index >= backend->workers)
        return covey__error(COVEY_EINVAL, "a pool of %d workers has no place %d", backend->workers,
                            index);
    covey_worker_report full = {0};
    backend->ops->worker_stats(backend, index, &full);
    return covey__write_report(report, &full, sizeof full, "covey_worker_report");
}
