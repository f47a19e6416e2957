/* What a pool's state allows. Only life_cycle.c changes that state. */
#include "pool/state.h"

#include "base/inlining.h"

enum covey__pool_state covey__pool_state(covey_pool *pool)
{
    int mode = atomic_load(&pool->backend->mode);
    if (mode == COVEY__BROKEN)
        return COVEY__POOL_BROKEN;
    if (mode != COVEY__OPEN)
        return covey__pool_has_finished(pool) ? COVEY__POOL_CLOSED : COVEY__POOL_CLOSING;
    unsigned starter = atomic_load(&pool->starter);
    if (starter == COVEY__STARTED)
        return COVEY__POOL_RUNNING;
    return starter == COVEY__UNSTARTED ? COVEY__POOL_NEW : COVEY__POOL_STARTING;
}

bool covey__pool_is_starting(covey_pool *pool)
{
    return atomic_load(&pool->starter) > COVEY__UNSTARTED;
}

int covey__pool_check_open(covey_pool *pool, const struct covey__reservation *reservation)
{
    int mode = atomic_load(&pool->backend->mode);
    if (mode == COVEY__OPEN)
        return COVEY_OK;
    /* A finalizer runs on a worker too, but only once the pool is drained. */
    if (mode == COVEY__DRAINING && !atomic_load(&pool->drained) &&
        (covey__pool_is_callers(pool) || (reservation && reservation->active)))
        return COVEY_OK;
    if (mode == COVEY__BROKEN)
        return covey__error(COVEY_EBROKEN, "%s", covey__pool_broken(pool));
    return covey__error(COVEY_ECLOSED, "the pool has been shut down");
}

COVEY__OUT_OF_LINE void covey__pool_recheck_backend(covey_pool *pool)
{
    if (atomic_load(&pool->backend->mode) != COVEY__OPEN &&
        atomic_load(&pool->starter) <= COVEY__UNSTARTED)
        pool->backend->ops->shut_down(pool->backend);
    covey__deferred_flush();
}

const char *covey__pool_broken(covey_pool *pool)
{
    if (!atomic_load(&pool->broken))
        return NULL;
    covey__note_acquire(&pool->broken);
    return pool->why_broken;
}

/* A reservation submits before it ends, and a held job ends before it is counted out. */
bool covey__pool_is_drained(covey_pool *pool)
{
    int mode = atomic_load(&pool->backend->mode);
    if (!atomic_load(&pool->drained) && mode != COVEY__OPEN &&
        (mode > COVEY__DRAINING || atomic_load(&pool->reservations) == 0) &&
        covey__pool_unended(pool) == 0 && atomic_load(&pool->held.jobs) == 0)
        atomic_store(&pool->drained, true);
    return atomic_load(&pool->drained);
}

bool covey__pool_has_finished(covey_pool *pool)
{
    return atomic_load(&pool->finished) & COVEY__POOL_FINISHED;
}
