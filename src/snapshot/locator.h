/* Where a snapshot is in its store: a header, the data, and at the very end a table of marks. */
#ifndef COVEY_SNAPSHOT_LOCATOR_H
#define COVEY_SNAPSHOT_LOCATOR_H

#include "embed/snapshot.h"
#include "linux/memory.h"

#include <stdalign.h>
#include <stdatomic.h>

/* What precedes the data. Only the owner writes it. */
struct covey__snapshot_header {
    alignas(64) uint64_t serial;
    _Atomic uint64_t live;
};

/* The table has an entry for each process that holds many views: see snapshot/marks.h. */
#define COVEY__MOST_HOLDERS 1024
#define COVEY__MARKS_SIZE (COVEY__MOST_HOLDERS * sizeof(uint32_t))

static inline size_t covey__snapshot_length(const struct covey__snapshot_locator *locator)
{
    return covey__round_up(
        sizeof(struct covey__snapshot_header) + locator->size + COVEY__MARKS_SIZE, COVEY__PAGE);
}

/* The offset of the table in the store. */
static inline uint64_t covey__snapshot_marks(const struct covey__snapshot_locator *locator)
{
    return locator->offset + covey__snapshot_length(locator) - COVEY__MARKS_SIZE;
}

/* The number of its first page, which is its key in an address index of one store's snapshots. */
static inline uintptr_t covey__snapshot_page(const struct covey__snapshot_locator *locator)
{
    return (uintptr_t)(locator->offset / COVEY__PAGE);
}

#endif
