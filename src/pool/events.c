/* What a pool makes of its back end's reports: outcomes, retries, breaking, and the counts. */
#include "pool/state.h"

#include "os/clock.h"

#include <stdio.h>

static enum covey__outcome outcome_of(int status)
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
static void word_failure(covey_pool *pool, struct covey__job *job, int status)
{
    covey_future *future = &job->future;
    if (status == COVEY_EOVERTIME)
        covey__future_format(future, "the task ran past its time limit of %g s",
                             (double)job->time_limit_ns / 1e9);
    else if (status == COVEY_EBROKEN && covey__pool_broken(pool))
        covey__future_format(future, "%s", covey__pool_broken(pool));
    else if (status == COVEY_ECANCELLED || status == COVEY_ESTOPPED)
        covey__future_reserve(future, NULL, 0);
    if (future->attempts == 0)
        future->queued_ns = covey__now() - job->submitted_ns;
}

/* The future ends last, so that whoever sees it also finds its room free and its outcome counted.
 */
static void ended(covey_pool *pool, struct covey__job *job, int status)
{
    if (status != COVEY_OK)
        word_failure(pool, job, status);
    covey__job_release(pool, job);
    atomic_fetch_add(&covey__own_counters(pool)->ended[outcome_of(status)], 1);
    covey__future_end(&job->future, status);
}

static bool lost(covey_pool *pool, struct covey__job *job, const struct covey__death *death)
{
    covey_future *future = &job->future;
    if (future->attempts <= job->retries && atomic_load(&pool->backend->mode) < COVEY__STOPPING) {
        atomic_fetch_add(&pool->retries, 1);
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

static void broken(covey_pool *pool, const char *message)
{
    covey__lock(&pool->break_lock);
    if (!atomic_load(&pool->broken)) {
        snprintf(pool->why_broken, sizeof pool->why_broken, "%s", message);
        atomic_store(&pool->broken, true);
    }
    covey__unlock(&pool->break_lock);
    covey__pool_raise_mode(pool, COVEY__BROKEN);
}

static void worker_lost(covey_pool *pool, const struct covey__death *death)
{
    if (pool->break_on_crash) {
        char message[256];
        snprintf(message, sizeof message, "the pool is broken, by its on_crash rule: worker %d %s",
                 (int)death->pid, death->cause);
        broken(pool, message);
    }
}

/* The ends are read first, so a job that ends meanwhile can only make the difference too large. */
static uint64_t read_tallies(covey_pool *pool, uint64_t by_outcome[COVEY__OUTCOMES])
{
    uint64_t pending = 0;
    for (int outcome = 0; outcome < COVEY__OUTCOMES; outcome++) {
        by_outcome[outcome] = 0;
        for (int i = 0; i < COVEY__COUNTER_SHARDS; i++)
            by_outcome[outcome] += atomic_load(&pool->tallies[i].ended[outcome]);
        pending -= by_outcome[outcome];
    }
    for (int i = 0; i < COVEY__COUNTER_SHARDS; i++)
        pending += atomic_load(&pool->tallies[i].submitted);
    return pending;
}

uint64_t covey__pool_pending(covey_pool *pool)
{
    uint64_t by_outcome[COVEY__OUTCOMES];
    return read_tallies(pool, by_outcome);
}

static bool drained(covey_pool *pool)
{
    if (!atomic_load(&pool->drained) && atomic_load(&pool->backend->mode) != COVEY__OPEN &&
        covey__pool_pending(pool) == 0)
        atomic_store(&pool->drained, true);
    return atomic_load(&pool->drained);
}

static void finished(covey_pool *pool)
{
    if (atomic_exchange(&pool->finished, COVEY__POOL_FINISHED) & COVEY__SLEEPERS)
        covey__futex_wake(&pool->finished, INT_MAX, COVEY__PRIVATE);
}

const struct covey__events covey__pool_events = {
    .ended = ended,
    .lost = lost,
    .worker_lost = worker_lost,
    .broken = broken,
    .drained = drained,
    .finished = finished,
};

void covey__pool_break(covey_pool *pool, const char *message)
{
    broken(pool, message);
    covey__pool_recheck(pool);
}

const char *covey__pool_broken(covey_pool *pool)
{
    return atomic_load(&pool->broken) ? pool->why_broken : NULL;
}

int covey_pool_stats(covey_pool *pool, covey_pool_report *report)
{
    int status = covey__check_handle(pool, "the pool");
    if (status != COVEY_OK)
        return status;
    struct covey__backend *backend = pool->backend;
    covey_pool_report full = {.workers = (uint64_t)backend->workers};
    backend->ops->pool_stats(backend, &full);
    uint64_t by_outcome[COVEY__OUTCOMES];
    uint64_t pending = read_tallies(pool, by_outcome);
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
