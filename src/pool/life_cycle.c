/*
 * A pool's life cycle: the only file in which its state changes.
 *
 *   state      a submit                   a shutdown                     a wait for the end
 *   NEW        starts the pool            closes it at once              -
 *   STARTING   waits for the start        is noted, and acted on after   waits for the start too
 *   RUNNING    is accepted                makes it CLOSING               -
 *   CLOSING    COVEY_ECLOSED, see below   may give up more               waits for jobs and workers
 *   CLOSED     COVEY_ECLOSED              does nothing                   returns at once
 *   BROKEN     COVEY_EBROKEN              does nothing                   waits for the workers
 *
 * Only a pool whose host starts the workers is ever NEW or STARTING. A start that fails makes it
 * NEW again. A pool that drains still accepts the submits of its own tasks and of a reservation.
 */
#include "pool/state.h"

#include "base/clock.h"
#include "base/inlining.h"

#include <stdio.h>

static unsigned this_thread(void)
{
    return COVEY__UNSTARTED + 1 + covey__thread_number();
}

static void announce(covey_pool *pool)
{
    covey__event_signal(&pool->changed);
    if (pool->host_event)
        covey__event_signal(pool->host_event);
}

void covey__pool_set_host(covey_pool *pool, covey__futex *host_event)
{
    pool->host_event = host_event;
    atomic_store(&pool->starter, COVEY__UNSTARTED);
}

/*
 * The starter is set before the mode is read, and a shutdown sets the mode before it reads the
 * starter. So either the start is refused, or the shutdown leaves the back end alone.
 */
int covey__pool_begin_start(covey_pool *pool, int64_t timeout_ns)
{
    struct covey__wait wait = covey__event_wait(&pool->changed, covey__deadline(timeout_ns));
    unsigned starter = COVEY__UNSTARTED;
    bool is_mine = atomic_compare_exchange_strong(&pool->starter, &starter, this_thread());
    int status = covey__pool_check_open(pool, NULL);
    if (is_mine && status != COVEY_OK)
        covey__pool_end_start(pool, false);
    if (is_mine || status != COVEY_OK)
        return status;
    if (starter == COVEY__STARTED)
        return COVEY_ETOOLATE;
    if (starter == this_thread())
        return covey__error(COVEY_EDEADLOCK, "cannot use a pool in the middle of starting it");
    covey__wait_asleep(&wait);
    return COVEY_ETIMEDOUT;
}

void covey__pool_end_start(covey_pool *pool, bool started)
{
    atomic_store(&pool->starter, started ? COVEY__STARTED : COVEY__UNSTARTED);
    announce(pool);
    covey__pool_recheck(pool);
}

void covey__pool_raise_mode(covey_pool *pool, int mode)
{
    int before = atomic_load(&pool->backend->mode);
    while (before < mode && !atomic_compare_exchange_weak(&pool->backend->mode, &before, mode))
        continue;
    if (before < COVEY__CANCELLING && mode >= COVEY__CANCELLING)
        covey__dependents_give_up(pool);
    if (before < mode)
        announce(pool);
}

/* A pool that cancels may still have a task to retry. One worker is enough not to hang. */
static void end_pause(covey_pool *pool)
{
    struct covey__backend *backend = pool->backend;
    int mode = atomic_load(&backend->mode);
    if (mode != COVEY__DRAINING && mode != COVEY__CANCELLING)
        return;
    covey__lock(&pool->resize_lock);
    bool is_stuck = backend->size == 0 &&
                    backend->ops->resize(backend, pool->size_before_pause) != COVEY_OK &&
                    backend->ops->resize(backend, 1) != COVEY_OK;
    covey__unlock(&pool->resize_lock);
    if (is_stuck) {
        covey__pool_on_broken(pool, covey_last_error());
        covey__pool_recheck_backend(pool);
        covey__held_advance(pool);
    }
}

/* The back end comes first, so that no worker claims a job while the held ones are being ended. */
void covey__pool_recheck(covey_pool *pool)
{
    covey__pool_recheck_backend(pool);
    covey__held_advance(pool);
    end_pause(pool);
}

int covey_pool_shutdown(covey_pool *pool, int how, int64_t timeout_ns)
{
    int status = covey__check_handle(pool, "the pool");
    if (status != COVEY_OK)
        return status;
    if (how < COVEY_SHUTDOWN_DRAIN || how > COVEY_SHUTDOWN_STOP)
        return covey__error(COVEY_EINVAL, "%d is not a covey_shutdown", how);
    struct covey__wait wait = {&pool->finished, COVEY__POOL_FINISHED, 0,
                               covey__deadline(timeout_ns)};
    covey__pool_raise_mode(pool, COVEY__DRAINING + how);
    covey__pool_recheck(pool);
    if (covey__pool_is_callers(pool))
        return covey__error(COVEY_EDEADLOCK, "a task cannot wait for its own pool to shut down");
    covey__count_end_waiter(&pool->stream_waits, 1);
    covey__wait_asleep(&wait);
    covey__count_end_waiter(&pool->stream_waits, -1);
    return covey__wait_over(&wait) ? COVEY_OK : COVEY_ETIMEDOUT;
}

void covey__pool_on_broken(covey_pool *pool, const char *message)
{
    covey__lock(&pool->break_lock);
    if (!atomic_load(&pool->broken)) {
        snprintf(pool->why_broken, sizeof pool->why_broken, "%s", message);
        covey__note_release(&pool->broken);
        atomic_store(&pool->broken, true);
    }
    covey__unlock(&pool->break_lock);
    covey__pool_raise_mode(pool, COVEY__BROKEN);
}

void covey__pool_break(covey_pool *pool, const char *message)
{
    covey__pool_on_broken(pool, message);
    covey__pool_recheck(pool);
}

void covey__pool_on_finished(covey_pool *pool)
{
    covey__trace_flush(pool->trace);
    covey__note_release(&pool->finished);
    if (atomic_exchange(&pool->finished, COVEY__POOL_FINISHED) & COVEY__SLEEPERS)
        covey__futex_wake(&pool->finished, INT_MAX, COVEY__PRIVATE);
}
