/* Changing a pool's size, and pausing it. */
#include "pool/state.h"

/* The mode is read under the lock, so a shutdown either refuses a pause or finds it. */
int covey_pool_resize(covey_pool *pool, int workers)
{
    int status = covey__check_handle(pool, "the pool");
    if (status != COVEY_OK)
        return status;
    struct covey__backend *backend = pool->backend;
    if (!backend->ops->resize)
        return covey__error(COVEY_ENOTSUP, "only a pool on one machine can be resized");
    if (workers < 0)
        return covey__error(COVEY_EINVAL, "a pool cannot have %d workers", workers);
    if (workers > COVEY__MOST_WORKERS)
        return covey__error(COVEY_ETOOBIG, "%d workers are more than the limit of %d", workers,
                            COVEY__MOST_WORKERS);
    covey__lock(&pool->resize_lock);
    if (atomic_load(&backend->mode) == COVEY__OPEN) {
        if (backend->size > 0)
            pool->size_before_pause = backend->size;
        status = backend->ops->resize(backend, workers);
    } else if (covey__pool_broken(pool)) {
        status = covey__error(COVEY_EBROKEN, "%s", covey__pool_broken(pool));
    } else {
        status = covey__error(COVEY_ECLOSED, "the pool has been shut down");
    }
    covey__unlock(&pool->resize_lock);
    return status;
}
