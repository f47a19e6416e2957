/* What the hub keeps for its tasks: arguments, shared data and functions, and who has a copy. */
#include "mpi/hub.h"

#include "os/error.h"

#include <stdlib.h>

/* A function or a piece of shared data, which goes to each rank once. */
struct covey__entry {
    uint64_t key;
    struct covey__symbol *symbol; /* these two are a function's */
    void *pin;
    struct covey__entry *next; /* in `unshared` */
    bool sent_to[];            /* the courier's */
};

/* What comes before a blob's bytes. MPI may still be reading them when their job ends. */
struct hoard {
    alignas(max_align_t) atomic_size_t references;
    struct covey__entry *entry; /* once it has been sent as shared data */
};

static size_t entry_size(const struct covey__hub *hub)
{
    return sizeof(struct covey__entry) + (size_t)hub->ranks * sizeof(bool);
}

static void free_entry(void *context)
{
    struct covey__entry *entry = context;
    covey__symbol_unpin(entry->pin);
    free(entry->symbol);
    free(entry);
}

static struct hoard *hoard_of(const struct covey__blob *blob)
{
    return (struct hoard *)blob->data - 1;
}

static void release_hoard(void *context)
{
    struct hoard *hoard = context;
    if (atomic_fetch_sub(&hoard->references, 1) == 1)
        covey__buffer_free(hoard);
}

static struct covey__payload payload_of(const struct covey__blob *blob)
{
    atomic_fetch_add(&hoard_of(blob)->references, 1);
    return (struct covey__payload){blob->data, blob->size, release_hoard, hoard_of(blob)};
}

int covey__stock_store(struct covey__backend *backend, struct covey__blob *blob)
{
    struct hoard *hoard = covey__buffer_new(backend->buffer_cache, sizeof *hoard + blob->size);
    if (!hoard)
        return covey__system_error(ENOMEM, "hold a task's data");
    *hoard = (struct hoard){.references = 1};
    blob->data = hoard + 1;
    return COVEY_OK;
}

void covey__stock_discard(struct covey__backend *backend, struct covey__blob *blob)
{
    struct covey__stock *stock = &covey__hub_of(backend)->stock;
    struct covey__entry *entry = hoard_of(blob)->entry;
    if (entry) {
        entry->next = atomic_load(&stock->unshared);
        while (!atomic_compare_exchange_weak(&stock->unshared, &entry->next, entry))
            continue;
    }
    release_hoard(hoard_of(blob));
}

static int add_function(struct covey__hub *hub, covey_fn *fn, struct covey__entry **added)
{
    struct covey__entry *entry = calloc(1, entry_size(hub));
    if (!entry)
        return covey__system_error(ENOMEM, "describe a function");
    entry->key = (uintptr_t)fn;
    entry->symbol = malloc(sizeof *entry->symbol);
    int status = entry->symbol ? covey__symbol_of(entry->symbol, (covey__code *)fn, &entry->pin)
                               : covey__system_error(ENOMEM, "describe a function");
    if (status == COVEY_OK && !covey__catalog_add(&hub->stock.functions, entry))
        status = covey__system_error(ENOMEM, "describe a function");
    if (status == COVEY_OK)
        *added = entry;
    else
        free_entry(entry);
    return status;
}

/* Entries last as long as the pool, so this cannot fail for a job that has been prepared. */
static int find_function(struct covey__hub *hub, covey_fn *fn, struct covey__entry **entry)
{
    struct covey__stock *stock = &hub->stock;
    *entry = atomic_load(&stock->latest);
    if (*entry && (*entry)->key == (uintptr_t)fn)
        return COVEY_OK;
    covey__lock(&stock->lock);
    *entry = covey__catalog_find(&stock->functions, (uintptr_t)fn);
    int status = *entry ? COVEY_OK : add_function(hub, fn, entry);
    covey__unlock(&stock->lock);
    atomic_store(&stock->latest, *entry);
    return status;
}

int covey__stock_prepare(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__entry *entry;
    return find_function(covey__hub_of(backend), job->fn, &entry);
}

static void send_key(struct covey__hub *hub, int rank, int kind, uint64_t key,
                     struct covey__payload payload)
{
    *(uint64_t *)covey__wire_put(&hub->rank->orders, rank, kind, 0, sizeof key, payload) = key;
}

static void send_function(struct covey__hub *hub, covey_fn *fn, int rank)
{
    struct covey__entry *entry;
    if (find_function(hub, fn, &entry) != COVEY_OK || entry->sent_to[rank])
        return;
    entry->sent_to[rank] = true;
    send_key(
        hub, rank, COVEY__FUNCTION, entry->key,
        (struct covey__payload){.data = entry->symbol, .size = covey__symbol_size(entry->symbol)});
}

static void send_shared(struct covey__hub *hub, const covey_shared *shared, int rank)
{
    struct hoard *hoard = hoard_of(&shared->blob);
    if (!hoard->entry) {
        hoard->entry = covey__wire_new(hub->rank->comm, 1, entry_size(hub));
        hoard->entry->key = shared->serial;
    }
    if (!hoard->entry->sent_to[rank])
        send_key(hub, rank, COVEY__SHARE, shared->serial, payload_of(&shared->blob));
    hoard->entry->sent_to[rank] = true;
}

void covey__stock_send(struct covey__hub *hub, struct covey__job *job, int rank, uint32_t slot)
{
    send_function(hub, job->fn, rank);
    if (job->shared)
        send_shared(hub, job->shared, rank);
    const struct covey__blob *blob = covey__job_blob(job);
    struct covey__assignment *assignment = covey__wire_put(
        &hub->rank->orders, rank, COVEY__RUN, slot, sizeof *assignment,
        blob ? payload_of(blob) : (struct covey__payload){.data = job->arg, .size = job->arg_size});
    *assignment = (struct covey__assignment){.function = (uintptr_t)job->fn,
                                             .shared = job->shared ? job->shared->serial : 0,
                                             .time_limit_ns = job->time_limit_ns,
                                             .retries = job->retries,
                                             .call = job->call};
}

void covey__stock_unshare(struct covey__hub *hub)
{
    struct covey__entry *entry = atomic_exchange(&hub->stock.unshared, NULL);
    for (struct covey__entry *next; entry; entry = next) {
        next = entry->next;
        for (int rank = 0; rank < hub->ranks; rank++) {
            if (entry->sent_to[rank])
                send_key(hub, rank, COVEY__UNSHARE, entry->key, COVEY__NO_PAYLOAD);
        }
        free_entry(entry);
    }
}

void covey__stock_close(struct covey__stock *stock)
{
    covey__catalog_close(&stock->functions, free_entry);
    for (struct covey__entry *next, *entry = atomic_load(&stock->unshared); entry; entry = next) {
        next = entry->next;
        free_entry(entry);
    }
}
