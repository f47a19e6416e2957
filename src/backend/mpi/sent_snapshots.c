/*
 * The snapshots that arguments and shared data name: each goes to a rank once.
 *
 * No reference is kept here, since a snapshot belongs to no pool. When any has been released, a
 * sweep finds those that are gone, and has the ranks drop their copies.
 */
#include "backend/mpi/coordinator.h"

#include "base/clock.h"
#include "snapshot/view.h"

#include <stdlib.h>

/* A sweep looks at every entry, so one serves all the releases of this long. */
#define SWEEP_EVERY_NS COVEY_MS(100)

struct entry {
    struct covey__snapshot_locator locator; /* its serial is the key */
    struct covey__link link;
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
        *site = (struct covey__locator_site){list->items[i].snapshot->locator.serial,
                                             list->items[i].offset, list->count};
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
                covey__send_key(&coordinator->rank->orders, rank, COVEY__RELEASE,
                                entry->locator.serial, COVEY__NO_PAYLOAD);
        }
        covey__list_remove(link);
        covey__catalog_remove(&sent->catalog, entry);
        free(entry);
    }
    sent->sweep_at = covey__deadline(SWEEP_EVERY_NS);
}
