/* The states of a worker's slot. */
#include "backend/process/owner/worker_slot.h"

#include "base/clock.h"
#include "base/inlining.h"

#include <assert.h>

void covey__slots_count_spare(struct covey__owner *owner)
{
    owner->starts.spare_slots = 0;
    for (int i = 0; i < owner->base.size; i++) {
        const struct covey__worker_slot *slot = &owner->worker_slots[i];
        owner->starts.spare_slots += !slot->keep_filled && slot->worker.state == COVEY__EMPTY;
    }
}

void covey__slot_keep_filled(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    slot->keep_filled = true;
    covey__slots_count_spare(owner);
}

void covey__slot_reserve(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    assert(slot->worker.state == COVEY__EMPTY); /* B8 */
    slot->worker.state = COVEY__RESERVED;
    covey__slots_count_spare(owner);
    slot->worker.mark = covey__process_tree_new_mark();
    slot->worker.since = slot->worker.reserved_at = covey__now();
    atomic_store(&slot->channel->registration, slot->worker.mark);
}

pid_t covey__slot_pid(const struct covey__worker_slot *slot)
{
    if (slot->worker.state != COVEY__RESERVED)
        return slot->worker.pid;
    return covey__registered_pid(atomic_load(&slot->channel->registration), slot->worker.mark);
}

void covey__slot_count_restart(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    owner->starts.restarts += slot->is_replacing;
    slot->is_replacing = false;
}

pid_t covey__slot_revoke(struct covey__worker_slot *slot)
{
    return covey__registered_pid(atomic_exchange(&slot->channel->registration, 0),
                                 slot->worker.mark);
}

void covey__slot_occupy(struct covey__owner *owner, struct covey__worker_slot *slot, pid_t pid)
{
    assert(slot->worker.state == COVEY__RESERVED); /* B8 */
    slot->worker.state = COVEY__OCCUPIED;
    slot->worker.pid = pid;
    slot->keep_filled = true;
    covey__slot_count_restart(owner, slot);
    slot->is_replacing = slot->has_been_used = true;
    owner->starts.failing_since = 0;
    owner->launcher_due |= slot->worker.kill_requested;
}

void covey__slot_clear(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    /* B6: a worker that has been adopted may have claimed jobs. */
    assert(slot->worker.state == COVEY__RESERVED || slot->worker.state == COVEY__CLEANED_UP);
    slot->worker = (struct covey__worker_process){0};
    covey__slots_count_spare(owner);
    owner->launcher_due = true;
    covey__event_signal(&owner->slots_changed);
}

COVEY__OUT_OF_LINE void covey__slot_request_kill(struct covey__owner *owner,
                                                 struct covey__worker_slot *slot, bool damaged)
{
    if (!covey__slot_has_worker(slot))
        return;
    slot->worker.damaged |= damaged;
    slot->worker.step = COVEY__NO_STEP;
    if (!slot->worker.kill_requested) {
        slot->worker.kill_requested = true;
        slot->worker.since = covey__now();
        owner->launcher_due = true;
        covey__owner_wake_supervisor(owner);
    }
}
