/* A covey_buffer: the program's handle on a snapshot that every process writes. */
#ifndef COVEY_SNAPSHOT_BUFFER_H
#define COVEY_SNAPSHOT_BUFFER_H

#include "base/address_index.h"
#include "snapshot/snapshot.h"

/* It is constant. Tasks hold the snapshot, so the handle can go at any time. */
struct covey_buffer {
    struct covey__snapshot *snapshot;
    struct covey__address_range addresses;
};

/* A reference to the snapshot of the covey_buffer that has all of these bytes, or NULL. */
struct covey__snapshot *covey__snapshot_containing(const void *data, size_t size);

#endif
