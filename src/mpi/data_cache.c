/* The functions and shared data that an agent has been sent. */
#include "mpi/rank_agent.h"

#include "os/error.h"
#include "os/symbol.h"
#include "pool/shared.h"

#include <stdlib.h>

struct function {
    uint64_t key;
    covey__code *code; /* NULL until its library has been loaded */
    uint64_t symbol[]; /* as much of a struct covey__symbol as travels */
};

struct share {
    uint64_t key;
    covey_shared *shared;
};

static void free_share(void *entry)
{
    struct share *share = entry;
    if (share)
        covey_shared_free(share->shared);
    free(share);
}

static void keep_function(struct covey__data_cache *cache, struct covey__transport *transport,
                          const struct covey__mpi_record *record, uint64_t key)
{
    struct function *function = covey__transport_calloc(
        transport->comm, 1, sizeof *function + (size_t)record->payload_size);
    function->key = key;
    covey__transport_take(transport, record, function->symbol);
    if (!covey__catalog_add(&cache->functions, function))
        covey__transport_out_of_memory(transport->comm);
}

/* Large data is received into its snapshot. That is zeroed first, so that it has its pages. */
static bool receive_shared(covey_shared **shared, struct covey__transport *transport,
                           const struct covey__mpi_record *record, covey_pool *pool)
{
    size_t size = (size_t)record->payload_size;
    bool received;
    if (covey__shared_needs_snapshot(pool, size)) {
        struct covey__snapshot *snapshot;
        received = covey__snapshot_of(&snapshot, NULL, size) == COVEY_OK;
        covey__transport_take(transport, record, received ? snapshot->data : NULL);
        received = received && covey__shared_of_snapshot(shared, pool, snapshot) == COVEY_OK;
        covey__snapshot_release(snapshot);
    } else {
        void *data = covey__buffer_new(NULL, size);
        covey__transport_take(transport, record, data);
        received = data && covey_shared_new(shared, pool, data, size) == COVEY_OK;
        covey__buffer_free(data);
    }
    return received;
}

static void keep_share(struct covey__data_cache *cache, struct covey__transport *transport,
                       const struct covey__mpi_record *record, uint64_t key, covey_pool *pool)
{
    struct share *share = covey__transport_calloc(transport->comm, 1, sizeof *share);
    share->key = key;
    if (!receive_shared(&share->shared, transport, record, pool) ||
        !covey__catalog_add(&cache->shared, share))
        free_share(share);
}

void covey__data_cache_update(struct covey__data_cache *cache, struct covey__transport *transport,
                              const struct covey__mpi_record *record, covey_pool *pool)
{
    uint64_t key = *(const uint64_t *)covey__mpi_record_body(record);
    if (record->kind == COVEY__FUNCTION) {
        keep_function(cache, transport, record, key);
    } else if (record->kind == COVEY__SHARE) {
        keep_share(cache, transport, record, key, pool);
    } else {
        struct share *share = covey__catalog_find(&cache->shared, key);
        if (share)
            covey__catalog_remove(&cache->shared, share);
        free_share(share);
    }
}

int covey__data_cache_find(struct covey__data_cache *cache,
                           const struct covey__assignment *assignment, covey_fn **fn,
                           covey_shared **shared)
{
    if (assignment->shared != 0) {
        const struct share *share = covey__catalog_find(&cache->shared, assignment->shared);
        if (!share)
            return covey__error(COVEY_ENOMEM, "there is no memory for the task's shared data");
        *shared = share->shared;
    }
    struct function *function = covey__catalog_find(&cache->functions, assignment->function);
    int status = function->code
                     ? COVEY_OK
                     : covey__symbol_find((const void *)function->symbol, &function->code);
    *fn = (covey_fn *)function->code;
    return status;
}

void covey__data_cache_close(struct covey__data_cache *cache)
{
    covey__catalog_close(&cache->functions, free);
    covey__catalog_close(&cache->shared, free_share);
}
