/* The functions, shared data and snapshots that an agent has been sent. */
#include "backend/mpi/rank_agent.h"

#include "base/error.h"
#include "linux/symbol.h"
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

struct snapshot_copy {
    uint64_t key;
    struct covey__snapshot *snapshot;
};

static void free_snapshot_copy(void *entry)
{
    struct snapshot_copy *copy = entry;
    if (copy)
        covey__snapshot_release(copy->snapshot);
    free(copy);
}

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

static void note_locator(struct covey__data_cache *cache, MPI_Comm comm,
                         const struct covey__locator_site *site)
{
    if (!cache->named)
        cache->named = covey__transport_calloc(
            comm, 1, sizeof *cache->named + (size_t)site->count * sizeof *cache->named->items);
    const struct snapshot_copy *copy = covey__catalog_find(&cache->snapshots, site->snapshot);
    cache->named->items[cache->named->count++] = (struct covey__snapshot_use){
        copy ? covey__snapshot_ref(copy->snapshot) : NULL, (size_t)site->offset};
}

int covey__data_cache_locate(struct covey__data_cache *cache, void *payload,
                             struct covey__snapshot_list **list)
{
    struct covey__snapshot_list *named = cache->named;
    *list = cache->named = NULL;
    int status = COVEY_OK;
    for (size_t i = 0; payload && named && i < named->count && status == COVEY_OK; i++) {
        const struct covey__snapshot *snapshot = named->items[i].snapshot;
        if (snapshot)
            memcpy((char *)payload + named->items[i].offset, &snapshot->locator,
                   sizeof snapshot->locator);
        else
            status = covey__error(COVEY_ENOMEM, "there is no memory for the task's shared data");
    }
    if (payload && status == COVEY_OK)
        *list = named;
    else
        covey__snapshot_list_free(named);
    return status;
}

/* It is zeroed first, so that it has its pages. Gives NULL if memory is short. */
static struct covey__snapshot *receive_snapshot(struct covey__data_cache *cache,
                                                struct covey__transport *transport,
                                                const struct covey__mpi_record *record)
{
    struct covey__snapshot *snapshot;
    covey__snapshot_of(&snapshot, NULL, (size_t)record->payload_size);
    void *data = snapshot ? snapshot->data : NULL;
    covey__transport_take(transport, record, data);
    struct covey__snapshot_list *uses;
    if (covey__data_cache_locate(cache, data, &uses) == COVEY_OK && snapshot) {
        snapshot->uses = uses;
        return snapshot;
    }
    covey__snapshot_release(snapshot);
    return NULL;
}

static void keep_snapshot(struct covey__data_cache *cache, struct covey__transport *transport,
                          const struct covey__mpi_record *record, uint64_t key)
{
    struct snapshot_copy *copy = covey__transport_calloc(transport->comm, 1, sizeof *copy);
    *copy = (struct snapshot_copy){key, receive_snapshot(cache, transport, record)};
    if (!copy->snapshot || !covey__catalog_add(&cache->snapshots, copy))
        free_snapshot_copy(copy);
}

/* Serials start in the lower half of their range, so no key of the coordinator's is like these. */
uint64_t covey__data_cache_keep_result(struct covey__data_cache *cache,
                                       struct covey__snapshot *snapshot)
{
    struct snapshot_copy *copy = malloc(sizeof *copy);
    if (!copy)
        return 0;
    *copy = (struct snapshot_copy){~snapshot->locator.serial, covey__snapshot_ref(snapshot)};
    if (covey__catalog_add(&cache->snapshots, copy))
        return copy->key;
    free_snapshot_copy(copy);
    return 0;
}

static bool receive_shared(covey_shared **shared, struct covey__data_cache *cache,
                           struct covey__transport *transport,
                           const struct covey__mpi_record *record, covey_pool *pool)
{
    size_t size = (size_t)record->payload_size;
    bool received;
    if (covey__shared_needs_snapshot(pool, size)) {
        struct covey__snapshot *snapshot = receive_snapshot(cache, transport, record);
        received = snapshot && covey__shared_of_snapshot(shared, pool, snapshot) == COVEY_OK;
        covey__snapshot_release(snapshot);
    } else {
        void *data = covey__buffer_new(NULL, size);
        covey__transport_take(transport, record, data);
        struct covey__snapshot_list *uses;
        received = covey__data_cache_locate(cache, data, &uses) == COVEY_OK && data &&
                   covey_shared_new(shared, pool, data, size) == COVEY_OK;
        if (received)
            (*shared)->blob.snapshots = uses;
        else
            covey__snapshot_list_free(uses);
        covey__buffer_free(data);
    }
    return received;
}

static void keep_share(struct covey__data_cache *cache, struct covey__transport *transport,
                       const struct covey__mpi_record *record, uint64_t key, covey_pool *pool)
{
    struct share *share = covey__transport_calloc(transport->comm, 1, sizeof *share);
    share->key = key;
    if (!receive_shared(&share->shared, cache, transport, record, pool) ||
        !covey__catalog_add(&cache->shared, share))
        free_share(share);
}

static void drop(struct covey__catalog *catalog, uint64_t key, void (*free_entry)(void *entry))
{
    void *entry = covey__catalog_find(catalog, key);
    if (entry)
        covey__catalog_remove(catalog, entry);
    free_entry(entry);
}

void covey__data_cache_update(struct covey__data_cache *cache, struct covey__transport *transport,
                              const struct covey__mpi_record *record, covey_pool *pool)
{
    uint64_t key = *(const uint64_t *)covey__mpi_record_body(record);
    switch (record->kind) {
    case COVEY__FUNCTION:
        keep_function(cache, transport, record, key);
        break;
    case COVEY__SHARE:
        keep_share(cache, transport, record, key, pool);
        break;
    case COVEY__UNSHARE:
        drop(&cache->shared, key, free_share);
        break;
    case COVEY__SNAPSHOT:
        keep_snapshot(cache, transport, record, key);
        break;
    case COVEY__RELEASE:
        drop(&cache->snapshots, key, free_snapshot_copy);
        break;
    default:
        note_locator(cache, transport->comm, covey__mpi_record_body(record));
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
    if (assignment->function == 0)
        return COVEY_OK;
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
    covey__catalog_close(&cache->snapshots, free_snapshot_copy);
}
