/* What the coordinator keeps for its tasks: arguments, shared data and functions, and who has a
 * copy. */
#include "backend/mpi/coordinator.h"

#include "base/error.h"
#include "pool/trace.h"

#include <stdlib.h>

/* A piece of shared data, which goes to each rank once. */
struct covey__data_entry {
    uint64_t key;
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

static int name_function(struct covey__functions *functions, struct covey__function *function)
{
    (void)functions;
    function->key = (uintptr_t)function;
    return COVEY_OK;
}

void covey__data_store_open(struct covey__data_store *store, int ranks)
{
    store->functions.name = name_function;
    store->functions.extra_size = (size_t)ranks;
}

int covey__data_store_prepare(struct covey__backend *backend, struct covey__job *job)
{
    return covey__function_find(&covey__coordinator_of(backend)->store.functions,
                                (covey__code *)job->fn, &job->function);
}

/* Its extra bytes say which ranks have it. */
static void send_function(struct covey__coordinator *coordinator, struct covey__function *function,
                          int rank)
{
    if (function->extra[rank])
        return;
    function->extra[rank] = true;
    covey__send_key(&coordinator->rank->orders, rank, COVEY__FUNCTION, function->key,
                    (struct covey__payload){.data = function->symbol,
                                            .size = covey__symbol_size(function->symbol)});
}

static void send_name(struct covey__coordinator *coordinator, uint16_t name, int rank)
{
    const char *text = covey__trace_export_name(covey__pool_trace(coordinator->base.pool), name);
    covey__transport_put(&coordinator->rank->orders, rank, COVEY__NAME, 0, 0,
                         covey__text_payload(text));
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
    if (header->entry->sent_to[rank])
        return;
    header->entry->sent_to[rank] = true;
    struct covey__snapshot *snapshot = shared->snapshot;
    covey__sent_snapshots_send(coordinator, snapshot ? snapshot->uses : shared->blob.snapshots,
                               rank);
    covey__send_key(&coordinator->rank->orders, rank, COVEY__SHARE, shared->serial,
                    snapshot ? covey__snapshot_payload(snapshot) : payload_of(&shared->blob));
}

void covey__data_store_send(struct covey__coordinator *coordinator, struct covey__job *job,
                            int rank, uint32_t slot)
{
    if (job->function)
        send_function(coordinator, job->function, rank);
    else if (job->name != 0)
        send_name(coordinator, job->name, rank);
    if (job->shared)
        send_shared(coordinator, job->shared, rank);
    const struct covey__blob *blob = covey__job_arguments(job);
    if (blob)
        covey__sent_snapshots_send(coordinator, blob->snapshots, rank);
    struct covey__assignment *assignment = covey__transport_put(
        &coordinator->rank->orders, rank, COVEY__RUN, slot, sizeof *assignment,
        blob ? payload_of(blob) : (struct covey__payload){.data = job->arg, .size = job->arg_size});
    *assignment = (struct covey__assignment){.function = job->function ? job->function->key : 0,
                                             .shared = job->shared ? job->shared->serial : 0,
                                             .time_limit_ns = job->time_limit_ns,
                                             .grace_ns = covey__job_limits(job).grace_ns,
                                             .memory_limit = covey__job_limits(job).memory_limit,
                                             .retries = job->retries,
                                             .call = job->call};
    const struct covey__run *chunk = covey__job_chunk(job);
    assignment->first = chunk ? chunk->first : 0;
    assignment->count = chunk ? chunk->count : 0;
}

void covey__data_store_unshare(struct covey__coordinator *coordinator)
{
    struct covey__data_entry *entry = atomic_exchange(&coordinator->store.unshared, NULL);
    for (struct covey__data_entry *next; entry; entry = next) {
        next = entry->next;
        for (int rank = 0; rank < coordinator->ranks; rank++) {
            if (entry->sent_to[rank])
                covey__send_key(&coordinator->rank->orders, rank, COVEY__UNSHARE, entry->key,
                                COVEY__NO_PAYLOAD);
        }
        free(entry);
    }
}

void covey__data_store_close(struct covey__data_store *store)
{
    covey__functions_close(&store->functions);
    for (struct covey__data_entry *next, *entry = atomic_load(&store->unshared); entry;
         entry = next) {
        next = entry->next;
        free(entry);
    }
}
