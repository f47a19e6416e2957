/* What the coordinator keeps for its tasks: arguments, shared data and functions, and who has a
 * copy. */
#include "mpi/coordinator.h"

#include "os/error.h"

#include <stdlib.h>

/* A function or a piece of shared data, which goes to each rank once. */
struct covey__data_entry {
    uint64_t key;
    struct covey__symbol *symbol; /* these two are a function's */
    void *pin;
    struct covey__data_entry *next; /* in `unshared` */
    bool sent_to[];                 /* the progress thread's */
};

/* What comes before a blob's bytes. MPI may still be reading them when their job ends. */
struct blob_header {
    alignas(max_align_t) atomic_size_t references;
    struct covey__data_entry *entry; /* once it has been sent as shared data */
};

static size_t entry_size(const struct covey__coordinator *coordinator)
{
    return sizeof(struct covey__data_entry) + (size_t)coordinator->ranks * sizeof(bool);
}

static void free_entry(void *context)
{
    struct covey__data_entry *entry = context;
    covey__symbol_unpin(entry->pin);
    free(entry->symbol);
    free(entry);
}

static struct blob_header *header_of(const struct covey__blob *blob)
{
    return (struct blob_header *)blob->data - 1;
}

static void release_blob(void *context)
{
    struct blob_header *header = context;
    if (atomic_fetch_sub(&header->references, 1) == 1)
        covey__buffer_free(header);
}

static struct covey__payload payload_of(const struct covey__blob *blob)
{
    atomic_fetch_add(&header_of(blob)->references, 1);
    return (struct covey__payload){blob->data, blob->size, release_blob, header_of(blob)};
}

static void release_snapshot(void *snapshot)
{
    covey__snapshot_release(snapshot);
}

static struct covey__payload shared_payload(const covey_shared *shared)
{
    struct covey__snapshot *snapshot = shared->snapshot;
    if (!snapshot)
        return payload_of(&shared->blob);
    return (struct covey__payload){snapshot->data, (size_t)snapshot->locator.size, release_snapshot,
                                   covey__snapshot_ref(snapshot)};
}

int covey__data_store_add(struct covey__backend *backend, struct covey__blob *blob)
{
    struct blob_header *header =
        covey__buffer_new(backend->buffer_cache, sizeof *header + blob->size);
    if (!header)
        return covey__system_error(ENOMEM, "hold a task's data");
    *header = (struct blob_header){.references = 1};
    blob->data = header + 1;
    return COVEY_OK;
}

void covey__data_store_discard(struct covey__backend *backend, struct covey__blob *blob)
{
    struct covey__data_store *store = &covey__coordinator_of(backend)->store;
    struct covey__data_entry *entry = header_of(blob)->entry;
    if (entry) {
        entry->next = atomic_load(&store->unshared);
        while (!atomic_compare_exchange_weak(&store->unshared, &entry->next, entry))
            continue;
    }
    release_blob(header_of(blob));
}

static int add_function(struct covey__coordinator *coordinator, covey_fn *fn,
                        struct covey__data_entry **added)
{
    struct covey__data_entry *entry = calloc(1, entry_size(coordinator));
    if (!entry)
        return covey__system_error(ENOMEM, "describe a function");
    entry->key = (uintptr_t)fn;
    entry->symbol = malloc(sizeof *entry->symbol);
    int status = entry->symbol ? covey__symbol_of(entry->symbol, (covey__code *)fn, &entry->pin)
                               : covey__system_error(ENOMEM, "describe a function");
    if (status == COVEY_OK && !covey__catalog_add(&coordinator->store.functions, entry))
        status = covey__system_error(ENOMEM, "describe a function");
    if (status == COVEY_OK)
        *added = entry;
    else
        free_entry(entry);
    return status;
}

/* Entries last as long as the pool, so this cannot fail for a job that has been prepared. */
static int find_function(struct covey__coordinator *coordinator, covey_fn *fn,
                         struct covey__data_entry **entry)
{
    struct covey__data_store *store = &coordinator->store;
    *entry = atomic_load(&store->latest);
    if (*entry && (*entry)->key == (uintptr_t)fn)
        return COVEY_OK;
    covey__lock(&store->lock);
    *entry = covey__catalog_find(&store->functions, (uintptr_t)fn);
    int status = *entry ? COVEY_OK : add_function(coordinator, fn, entry);
    covey__unlock(&store->lock);
    atomic_store(&store->latest, *entry);
    return status;
}

int covey__data_store_prepare(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__data_entry *entry;
    return find_function(covey__coordinator_of(backend), job->fn, &entry);
}

static void send_key(struct covey__coordinator *coordinator, int rank, int kind, uint64_t key,
                     struct covey__payload payload)
{
    *(uint64_t *)covey__transport_put(&coordinator->rank->orders, rank, kind, 0, sizeof key,
                                      payload) = key;
}

static void send_function(struct covey__coordinator *coordinator, covey_fn *fn, int rank)
{
    struct covey__data_entry *entry;
    if (find_function(coordinator, fn, &entry) != COVEY_OK || entry->sent_to[rank])
        return;
    entry->sent_to[rank] = true;
    send_key(
        coordinator, rank, COVEY__FUNCTION, entry->key,
        (struct covey__payload){.data = entry->symbol, .size = covey__symbol_size(entry->symbol)});
}

static void send_shared(struct covey__coordinator *coordinator, const covey_shared *shared,
                        int rank)
{
    struct blob_header *header = header_of(&shared->blob);
    if (!header->entry) {
        header->entry =
            covey__transport_calloc(coordinator->rank->comm, 1, entry_size(coordinator));
        header->entry->key = shared->serial;
    }
    if (!header->entry->sent_to[rank])
        send_key(coordinator, rank, COVEY__SHARE, shared->serial, shared_payload(shared));
    header->entry->sent_to[rank] = true;
}

void covey__data_store_send(struct covey__coordinator *coordinator, struct covey__job *job,
                            int rank, uint32_t slot)
{
    send_function(coordinator, job->fn, rank);
    if (job->shared)
        send_shared(coordinator, job->shared, rank);
    const struct covey__blob *blob = covey__job_blob(job);
    struct covey__assignment *assignment = covey__transport_put(
        &coordinator->rank->orders, rank, COVEY__RUN, slot, sizeof *assignment,
        blob ? payload_of(blob) : (struct covey__payload){.data = job->arg, .size = job->arg_size});
    *assignment = (struct covey__assignment){.function = (uintptr_t)job->fn,
                                             .shared = job->shared ? job->shared->serial : 0,
                                             .time_limit_ns = job->time_limit_ns,
                                             .retries = job->retries,
                                             .call = job->call};
}

void covey__data_store_unshare(struct covey__coordinator *coordinator)
{
    struct covey__data_entry *entry = atomic_exchange(&coordinator->store.unshared, NULL);
    for (struct covey__data_entry *next; entry; entry = next) {
        next = entry->next;
        for (int rank = 0; rank < coordinator->ranks; rank++) {
            if (entry->sent_to[rank])
                send_key(coordinator, rank, COVEY__UNSHARE, entry->key, COVEY__NO_PAYLOAD);
        }
        free_entry(entry);
    }
}

void covey__data_store_close(struct covey__data_store *store)
{
    covey__catalog_close(&store->functions, free_entry);
    for (struct covey__data_entry *next, *entry = atomic_load(&store->unshared); entry;
         entry = next) {
        next = entry->next;
        free_entry(entry);
    }
}
