/* Read-only data that many tasks of one pool see without a copy for each. */
#include "pool/shared.h"

#include "base/inlining.h"
#include "linux/sizes.h"
#include "pool/state.h"
#include "snapshot/buffer.h"

#include <stdlib.h>
#include <string.h>

static int store_copy(covey_shared **shared, covey_pool *pool, const void *data, size_t size)
{
    covey_shared *made = malloc(sizeof *made);
    if (!made)
        return covey__system_error(ENOMEM, "make shared data");
    *made = (covey_shared){.blob.size = size,
                           .references = 1,
                           .pool = pool,
                           .serial = atomic_fetch_add(&pool->shared_serial, 1) + 1,
                           .fork_depth = covey__fork_depth};
    int status = pool->backend->ops->store(pool->backend, &made->blob);
    if (status != COVEY_OK) {
        free(made);
        return status == COVEY__EFULL ? COVEY_ESYSTEM : status;
    }
    if (size > 0)
        memcpy(made->blob.data, data, size);
    covey__source_ref(&pool->source);
    *shared = made;
    return COVEY_OK;
}

bool covey__shared_needs_snapshot(covey_pool *pool, size_t size)
{
    return size >= COVEY__LEAST_SNAPSHOT && !pool->backend->shares_memory;
}

int covey__shared_of_snapshot(covey_shared **shared, covey_pool *pool,
                              struct covey__snapshot *snapshot)
{
    int status = store_copy(shared, pool, &snapshot->locator, sizeof snapshot->locator);
    if (status == COVEY_OK) {
        (*shared)->form = COVEY__SHARED_LOCATOR;
        (*shared)->snapshot = covey__snapshot_ref(snapshot);
    }
    return status;
}

void covey__shared_hold_snapshots(covey_shared *shared, struct covey__snapshot_list *list)
{
    shared->blob.snapshots = list;
}

int covey__options_retain(covey_submit_options *options, covey_pool *pool)
{
    covey_shared *inner = options->shared;
    if (!options->buffer) {
        covey__shared_ref(inner);
        return COVEY_OK;
    }
    struct covey__snapshot *snapshot = options->buffer->snapshot;
    struct covey__buffer_option option = {snapshot->locator, inner ? inner->blob.id : 0,
                                          inner ? inner->form : COVEY__SHARED_BYTES};
    int status = store_copy(&options->shared, pool, &option, sizeof option);
    if (status == COVEY_OK) {
        options->shared->form = COVEY__SHARED_BUFFER;
        options->shared->snapshot = covey__snapshot_ref(snapshot);
        options->shared->inner = covey__shared_ref(inner);
        options->buffer = NULL;
    }
    return status;
}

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
    if (!covey__shared_needs_snapshot(pool, size))
        return store_copy(shared, pool, data, size);
    struct covey__snapshot *snapshot;
    status = covey__snapshot_of(&snapshot, data, size);
    if (status == COVEY_OK)
        status = covey__shared_of_snapshot(shared, pool, snapshot);
    covey__snapshot_release(snapshot);
    return status;
}

covey_shared *covey__shared_ref(covey_shared *shared)
{
    if (shared)
        atomic_fetch_add(&shared->references, 1);
    return shared;
}

COVEY__OUT_OF_LINE void covey_shared_free(covey_shared *shared)
{
    if (!shared || shared->fork_depth != covey__fork_depth ||
        !covey__unreference(&shared->references))
        return;
    covey_pool *pool = shared->pool;
    pool->backend->ops->discard(pool->backend, &shared->blob);
    covey__snapshot_list_free(shared->blob.snapshots);
    covey__snapshot_release(shared->snapshot);
    covey_shared_free(shared->inner);
    free(shared);
    covey__source_release(&pool->source);
}
