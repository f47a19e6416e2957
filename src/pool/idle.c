/* Waiting until a pool has no task. */
#include "pool/state.h"

#include "base/clock.h"

/* While many tasks are left, it takes no notice of their ends for this long after each look. */
#define LOOK_EVERY_NS 200000
#define FEW_PER_WORKER 4

static void pause_looking(struct covey__backend *backend, int64_t deadline)
{
    covey__futex never = 0;
    struct covey__wait wait =
        covey__event_wait(&never, covey__sooner(deadline, covey__deadline(LOOK_EVERY_NS)));
    covey__wait_asleep(&wait);
    wait.deadline = 0;
    backend->ops->wait(backend, &wait, false);
}

static int await_idle(covey_pool *pool, int64_t timeout_ns)
{
    struct covey__backend *backend = pool->backend;
    int64_t deadline = covey__deadline(timeout_ns);
    do {
        struct covey__wait wait = covey__pool_watch(pool, true);
        wait.deadline = deadline;
        if (covey__pool_unended(pool) > 0)
            backend->ops->wait(backend, &wait, false);
        covey__pool_unwatch(pool, true);
        uint64_t left = covey__pool_unended(pool);
        if (left == 0)
            return COVEY_OK;
        if (left > FEW_PER_WORKER * (uint64_t)backend->workers)
            pause_looking(backend, deadline);
    } while (!covey__passed(deadline));
    return covey__pool_unended(pool) == 0 ? COVEY_OK : COVEY_ETIMEDOUT;
}

int covey_pool_wait(covey_pool *pool, int64_t timeout_ns)
{
    int status = covey__check_handle(pool, "the pool");
    if (status != COVEY_OK)
        return status;
    if (covey__pool_is_callers(pool))
        return covey__error(COVEY_EDEADLOCK, "a task cannot wait for its own pool to be idle");
    covey__count_end_waiter(&pool->stream_waits, 1);
    status = await_idle(pool, timeout_ns);
    covey__count_end_waiter(&pool->stream_waits, -1);
    return status;
}
