/* The owner's side of releasing snapshots: see releases.h. */
#include "backend/process/owner/releases.h"

static void announce_release(struct covey__snapshot_reader *reader)
{
    struct covey__owner *owner = COVEY__CONTAINER(reader, struct covey__owner, snapshots.reader);
    atomic_fetch_add(&owner->header->releases, 1);
    covey__wake_all(&owner->wakeup);
}

int covey__owner_open_snapshots(struct covey__owner *owner)
{
    owner->snapshots.reader.released = announce_release;
    owner->snapshots.store_fd = covey__snapshots_add_reader(&owner->snapshots.reader);
    return owner->snapshots.store_fd < 0 ? owner->snapshots.store_fd : COVEY_OK;
}

void covey__owner_close_snapshots(struct covey__owner *owner)
{
    covey__snapshot_cache_close(&owner->base.snapshot_cache);
    if (owner->snapshots.store_fd >= 0)
        covey__snapshots_remove_reader(&owner->snapshots.reader);
}

int64_t covey__owner_collect_snapshots(struct covey__owner *owner)
{
    if (!atomic_load(&owner->board->unmapped) || !atomic_exchange(&owner->board->unmapped, 0))
        return COVEY_FOREVER;
    int64_t due_at = covey__snapshots_collect_if_due();
    if (due_at != COVEY_FOREVER)
        atomic_store(&owner->board->unmapped, 1);
    return due_at;
}
