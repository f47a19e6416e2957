/* Reading a pool's counts of tasks, for the engine and for its users. */
#include "pool/state.h"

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

uint64_t covey__pool_waiting(covey_pool *pool)
{
    return atomic_load(&pool->dependents.waiting);
}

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
    full.retries += atomic_load(&pool->retries.count);
    return covey__write_report(report, &full, sizeof full, "covey_pool_report");
}

int covey_worker_stats(covey_pool *pool, int index, covey_worker_report *report)
{
    int status = covey__check_handle(pool, "the pool");
    if (status != COVEY_OK)
        return status;
    struct covey__backend *backend = pool->backend;
    if (index < 0 || index >= backend->workers)
        return covey__error(COVEY_EINVAL, "a pool of %d workers has no slot %d", backend->workers,
                            index);
    covey_worker_report full = {0};
    backend->ops->worker_stats(backend, index, &full);
    return covey__write_report(report, &full, sizeof full, "covey_worker_report");
}
