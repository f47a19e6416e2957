/* Making the slots, and changing how many of them have workers: see pool_size.h. */
#include "backend/process/owner/pool_size.h"

#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/worker_slot.h"
#include "linux/descriptor.h"

#define SLOTS_SIZE (COVEY__MOST_WORKERS * sizeof(struct covey__worker_slot))

static void close_channels(struct covey__worker_slot *slots, int from, int to)
{
    for (struct covey__worker_slot *slot = slots + from; slot < slots + to; slot++) {
        covey__unmap(slot->spill.data, slot->spill.size);
        covey__unmap(slot->channel, sizeof *slot->channel);
        covey__close(&slot->channel_fd);
    }
}

/* Opens all or none. The owner uses the start of a channel before any worker has. */
static int open_channels(struct covey__worker_slot *slots, int from, int to)
{
    for (int i = from; i < to; i++) {
        slots[i] = (struct covey__worker_slot){.index = i};
        int status = covey__map_new("covey-channel", sizeof *slots[i].channel,
                                    offsetof(struct covey__channel, stack.text.bytes),
                                    &slots[i].channel_fd, (void **)&slots[i].channel);
        if (status != COVEY_OK) {
            close_channels(slots, from, i + 1);
            return status;
        }
    }
    return COVEY_OK;
}

int covey__slots_open(struct covey__owner *owner)
{
    struct covey__worker_slot *slots = covey__new_sparse(SLOTS_SIZE);
    int status = slots ? open_channels(slots, 0, owner->base.workers)
                       : covey__system_error(ENOMEM, "make a pool");
    if (status == COVEY_OK)
        owner->worker_slots = slots;
    else
        covey__unmap(slots, SLOTS_SIZE);
    return status;
}

void covey__slots_close(struct covey__owner *owner)
{
    if (owner->worker_slots)
        close_channels(owner->worker_slots, 0, owner->base.workers);
    covey__unmap(owner->worker_slots, SLOTS_SIZE);
}

/* Nobody else looks at a slot until `workers` includes it. */
int covey__owner_resize(struct covey__backend *backend, int size)
{
    struct covey__owner *owner = covey__owner_of(backend);
    int status = open_channels(owner->worker_slots, backend->workers, size);
    if (status != COVEY_OK)
        return status;
    covey__lock(&owner->lock);
    if (size > backend->workers)
        owner->header->workers = backend->workers = size;
    for (int i = backend->size; i < size; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        slot->keep_filled = true;
        slot->is_replacing &= slot->worker.state != COVEY__EMPTY;
    }
    owner->header->size = backend->size = size;
    covey__slots_count_spare(owner);
    covey__dispatch_recall_all(owner);
    covey__dispatch_refill(owner);
    owner->launcher_due = true;
    covey__unlock(&owner->lock);
    covey__wake_all(&owner->wakeup);
    covey__owner_wake_supervisor(owner);
    covey__event_signal(&owner->slots_changed);
    return COVEY_OK;
}
