/* Whether workers are ready, and the time limit of their initializers. */
#include "backend/process/owner/readiness.h"

#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/termination.h"
#include "backend/process/owner/worker_slot.h"
#include "base/clock.h"

#include <stdio.h>

/*
 * A worker's clock starts when it attaches, which wakes nobody. This bounds the looks until then.
 */
#define SHORTEST_PAUSE_NS COVEY_MS(1)

static bool is_starting(const struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    if (slot->worker.state != COVEY__RESERVED && slot->worker.state != COVEY__OCCUPIED)
        return slot->keep_filled && slot->index < owner->base.size;
    uint32_t phase = atomic_load(&slot->channel->phase);
    return phase == COVEY__STARTING || phase == COVEY__START_FAILED;
}

static bool is_leaving(const struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    if (slot->index >= owner->base.size || !covey__slot_has_worker(slot))
        return false;
    uint32_t phase = atomic_load(&slot->channel->phase);
    return phase == COVEY__LEAVING || phase == COVEY__LEAVING_IDLE;
}

struct covey__worker_activity covey__host_activity(struct covey__backend *backend, int index)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct covey__worker_activity activity = {0};
    if (index < 0 || index >= backend->workers)
        return activity;
    const struct covey__worker_slot *slot = &owner->worker_slots[index];
    covey__lock(&owner->lock);
    activity.is_starting = is_starting(owner, slot);
    activity.is_leaving = is_leaving(owner, slot);
    activity.job =
        slot->worker.killed_job ? slot->worker.killed_job : covey__running_job(owner, slot);
    if (activity.job) {
        covey_future_ref(&activity.job->future);
        int64_t since = atomic_load(&slot->channel->busy_since);
        int64_t now = covey__now();
        if (since != 0 && since < now)
            activity.running_ns =
                now - (since > activity.job->submitted_ns ? since : activity.job->submitted_ns);
    }
    covey__unlock(&owner->lock);
    return activity;
}

void covey__host_fill_slots(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    for (int i = 0; i < backend->size; i++)
        owner->worker_slots[i].keep_filled = true;
    covey__slots_count_spare(owner);
    covey__unlock(&owner->lock);
    covey__event_signal(&owner->slots_changed);
}

void covey__host_limit_initializers(struct covey__backend *backend, int64_t limit_ns)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    owner->starts.init_time_limit_ns = limit_ns != COVEY_FOREVER ? limit_ns : 0;
    covey__unlock(&owner->lock);
}

static void break_with_stack(struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    char stack[COVEY__STACK_TEXT_SIZE];
    int length = (int)covey__slot_copy_stack(slot, stack);
    char message[COVEY__MESSAGE_SIZE];
    int used = snprintf(message, sizeof message,
                        "a worker's initializer ran past its time limit of %g s%c%c%d\n",
                        (double)owner->starts.init_time_limit_ns / 1e9, COVEY__ATTACHMENT,
                        COVEY__STACK_ATTACHMENT, (int)slot->worker.pid);
    int room = (int)sizeof message - 1 - used;
    snprintf(message + used, (size_t)room + 1, "%.*s", length < room ? length : room, stack);
    covey__dispatch_break(owner, message);
}

static int64_t check_slot(struct covey__owner *owner, struct covey__worker_slot *slot, int64_t now)
{
    struct covey__worker_process *worker = &slot->worker;
    if (worker->state != COVEY__OCCUPIED || worker->kill_requested)
        return COVEY_FOREVER;
    if (!worker->is_past_init_limit) {
        if (worker->has_worked || atomic_load(&slot->channel->phase) != COVEY__STARTING)
            return COVEY_FOREVER;
        int64_t attached_at = atomic_load(&slot->channel->busy_since);
        if (attached_at < worker->reserved_at || attached_at > now)
            attached_at = now + SHORTEST_PAUSE_NS;
        int64_t deadline = covey__after(attached_at, owner->starts.init_time_limit_ns);
        if (deadline > now)
            return deadline;
        worker->is_past_init_limit = true;
        covey__termination_request_stack(owner, slot);
    }
    if (covey__termination_awaits_stack(slot, now))
        return worker->step_until;
    break_with_stack(owner, slot);
    return COVEY_FOREVER;
}

int64_t covey__initializers_check(struct covey__owner *owner, int64_t now)
{
    int64_t next = COVEY_FOREVER;
    for (int i = 0; owner->starts.init_time_limit_ns != 0 && i < owner->base.workers; i++)
        next = covey__sooner(next, check_slot(owner, &owner->worker_slots[i], now));
    return next;
}
