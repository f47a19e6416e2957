/* Read-only data that many tasks of one pool see without a copy for each. */
#include "pool/state.h"

#include <stdlib.h>
#include <string.h>

int covey_shared_new(covey_shared **shared, covey_pool *pool, const void *data, size_t size)
{
    if (!shared)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the shared data");
    *shared = NULL;
    int status = covey__check_handle(pool, "the pool");
    if (status == COVEY_OK)
        status = covey__check_bytes(data, size, "shared data");
    if (status != COVEY_OK)
        return status;
    covey_shared *made = malloc(sizeof *made);
    if (!made)
        return covey__system_error(ENOMEM, "make shared data");
    *made = (covey_shared){.blob.size = size,
                           .references = 1,
                           .pool = pool,
                           .serial = atomic_fetch_add(&pool->shared_serial, 1) + 1,
                           .fork_depth = covey__fork_depth};
    status = pool->backend->ops->store(pool->backend, &made->blob);
    if (status != COVEY_OK) {
        free(made);
        return status;
    }
    if (size > 0)
        memcpy(made->blob.data, data, size);
    covey__source_ref(&pool->source);
    *shared = made;
    return COVEY_OK;
}

covey_shared *covey__shared_ref(covey_shared *shared)
{
    if (shared)
        atomic_fetch_add(&shared->references, 1);
    return shared;
}

void covey_shared_free(covey_shared *shared)
{
    if (!shared || shared->fork_depth != covey__fork_depth ||
        atomic_fetch_sub(&shared->references, 1) != 1)
        return;
    covey_pool *pool = shared->pool;
    pool->backend->ops->discard(pool->backend, &shared->blob);
    free(shared);
    covey__source_release(&pool->source);
}
