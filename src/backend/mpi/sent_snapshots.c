/*
 * The snapshots that arguments and shared data name: each goes to a rank once.
 *
 * No reference is kept here, since a snapshot belongs to no pool. When any has been released, a
 * sweep finds those that are gone, and has the ranks drop their copies.
 *
 * A large result never goes back to the rank that made it, which keeps its latest ones.
 */
#include "backend/mpi/coordinator.h"

#include "base/clock.h"
#include "snapshot/view.h"

#include <stdlib.h>

/* A sweep looks at every entry, so one serves all the releases of this long. */
#define SWEEP_EVERY_NS COVEY_MS(100)
/* A rank keeps so many bytes of its results for each worker, or one result if that is more. */
#define KEPT_BYTES_PER_WORKER ((uint64_t)256 << 20)

struct entry {
    struct covey__snapshot_locator locator; /* its serial is the key */
    struct covey__link link;
    int maker;          /* these three are for a result that the rank which made it still has */
    uint64_t maker_key; /* by which that rank knows it; otherwise 0 */
    struct covey__link kept_link;
    bool sent_to[];
};

_Static_assert(offsetof(struct entry, locator.serial) == 0, "an entry starts with its key");

static void release_snapshot(void *snapshot)
{
    covey__snapshot_release(snapshot);
}

struct covey__payload covey__snapshot_payload(struct covey__snapshot *snapshot)
{
    return (struct covey__payload){snapshot->data, (size_t)snapshot->locator.size, release_snapshot,
                                   covey__snapshot_ref(snapshot)};
}

static void note_release(struct covey__snapshot_reader *reader)
{
    atomic_store(&COVEY__CONTAINER(reader, struct covey__sent_snapshots, reader)->any_released,
                 true);
}

int covey__sent_snapshots_open(struct covey__sent_snapshots *sent)
{
    covey__list_init(&sent->entries);
    sent->reader.released = note_release;
    int fd = covey__snapshots_add_reader(&sent->reader);
    return fd < 0 ? fd : COVEY_OK;
}

void covey__sent_snapshots_close(struct covey__sent_snapshots *sent)
{
    covey__snapshots_trim(true);
    covey__snapshots_remove_reader(&sent->reader);
    covey__catalog_close(&sent->catalog, free);
}

static struct entry *entry_for(struct covey__coordinator *coordinator,
                               const struct covey__snapshot *snapshot)
{
    struct covey__sent_snapshots *sent = &coordinator->snapshots;
    struct entry *entry = covey__catalog_find(&sent->catalog, snapshot->locator.serial);
    if (entry)
        return entry;
    MPI_Comm comm = coordinator->rank->comm;
    entry = covey__transport_calloc(comm, 1, sizeof *entry + (size_t)coordinator->ranks);
    entry->locator = snapshot->locator;
    if (!covey__catalog_add(&sent->catalog, entry))
        covey__transport_out_of_memory(comm);
    covey__list_insert(&sent->entries, &entry->link);
    return entry;
}

static bool is_kept_by(const struct entry *entry, int rank)
{
    return entry->maker_key != 0 && entry->maker == rank;
}

static uint64_t key_on(const struct entry *entry, int rank)
{
    return is_kept_by(entry, rank) ? entry->maker_key : entry->locator.serial;
}

static void release_on(struct covey__coordinator *coordinator, struct entry *entry, int rank)
{
    covey__send_key(&coordinator->rank->orders, rank, COVEY__RELEASE, key_on(entry, rank),
                    COVEY__NO_PAYLOAD);
    entry->sent_to[rank] = false;
    if (is_kept_by(entry, rank)) {
        entry->maker_key = 0;
        covey__list_remove(&entry->kept_link);
        coordinator->agents[rank].kept_count--;
        coordinator->agents[rank].kept_bytes -= entry->locator.size;
    }
}

void covey__sent_snapshots_note_result(struct covey__coordinator *coordinator,
                                       const struct covey__snapshot *snapshot, int rank,
                                       uint64_t key)
{
    if (!snapshot) {
        covey__send_key(&coordinator->rank->orders, rank, COVEY__RELEASE, key, COVEY__NO_PAYLOAD);
        return;
    }
    struct covey__agent_state *agent = &coordinator->agents[rank];
    struct entry *entry = entry_for(coordinator, snapshot);
    entry->sent_to[rank] = true;
    entry->maker = rank;
    entry->maker_key = key;
    covey__list_insert(&agent->kept_results, &entry->kept_link);
    agent->kept_count++;
    agent->kept_bytes += entry->locator.size;
    while (agent->kept_count > agent->workers &&
           agent->kept_bytes > agent->workers * KEPT_BYTES_PER_WORKER)
        release_on(coordinator, COVEY__CONTAINER(agent->kept_results.next, struct entry, kept_link),
                   rank);
}

uint64_t covey__sent_snapshots_lacking(struct covey__coordinator *coordinator,
                                       const struct covey__snapshot_list *list, int rank)
{
    uint64_t bytes = 0;
    for (size_t i = 0; list && i < list->count; i++) {
        const struct covey__snapshot_locator *locator = &list->items[i].snapshot->locator;
        const struct entry *entry =
            covey__catalog_find(&coordinator->snapshots.catalog, locator->serial);
        bytes += entry && entry->sent_to[rank] ? 0 : locator->size;
    }
    return bytes;
}

/* It calls itself only as deep as snapshots name each other, which cannot be in a circle. */
// NOLINTNEXTLINE(misc-no-recursion)
void covey__sent_snapshots_send(struct covey__coordinator *coordinator,
                                const struct covey__snapshot_list *list, int rank)
{
    struct covey__transport *orders = &coordinator->rank->orders;
    for (size_t i = 0; list && i < list->count; i++) {
        struct covey__snapshot *snapshot = list->items[i].snapshot;
        struct entry *entry = entry_for(coordinator, snapshot);
        if (entry->sent_to[rank])
            continue;
        entry->sent_to[rank] = true;
        covey__sent_snapshots_send(coordinator, snapshot->uses, rank);
        covey__send_key(orders, rank, COVEY__SNAPSHOT, snapshot->locator.serial,
                        covey__snapshot_payload(snapshot));
    }
    for (size_t i = 0; list && i < list->count; i++) {
        struct covey__locator_site *site =
            covey__transport_put(orders, rank, COVEY__LOCATOR, 0, sizeof *site, COVEY__NO_PAYLOAD);
        uint64_t key = key_on(entry_for(coordinator, list->items[i].snapshot), rank);
        *site = (struct covey__locator_site){key, list->items[i].offset, list->count};
    }
}

void covey__sent_snapshots_sweep(struct covey__coordinator *coordinator)
{
    struct covey__sent_snapshots *sent = &coordinator->snapshots;
    if (!atomic_load(&sent->any_released) || !covey__passed(sent->sweep_at))
        return;
    atomic_store(&sent->any_released, false);
    for (struct covey__link *next, *link = sent->entries.next; link != &sent->entries;
         link = next) {
        next = link->next;
        struct entry *entry = COVEY__CONTAINER(link, struct entry, link);
        if (covey__snapshot_is_live(&entry->locator))
            continue;
        for (int rank = 0; rank < coordinator->ranks; rank++) {
            if (entry->sent_to[rank])
                release_on(coordinator, entry, rank);
        }
        covey__list_remove(link);
        covey__catalog_remove(&sent->catalog, entry);
        free(entry);
    }
    sent->sweep_at = covey__deadline(SWEEP_EVERY_NS);
}
