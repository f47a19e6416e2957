/* The steps by which a worker is ended for its task. */
#include "backend/process/owner/termination.h"

#include "backend/process/owner/worker_slot.h"
#include "base/clock.h"

#include <limits.h>
#include <string.h>

/* How long a worker has for its stack. One that is past its memory limit is still growing. */
#define STACK_NS COVEY_MS(80)
#define GROWING_STACK_NS COVEY_MS(20)

/* A host that stops its pool has given the workers their time already. */
static bool mode_allows_steps(const struct covey__owner *owner)
{
    int mode = atomic_load(&owner->base.mode);
    return mode < COVEY__STOPPING || (mode == COVEY__STOPPING && !owner->is_hosted);
}

static void take_step(struct covey__owner *owner, struct covey__worker_slot *slot,
                      enum covey__termination_step step, int64_t duration)
{
    slot->worker.step = step;
    slot->worker.step_until = covey__deadline(duration);
    owner->launcher_due = true;
    owner->is_terminating = true;
    covey__owner_wake_supervisor(owner);
}

static void terminate_or_kill(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    int64_t grace_ns = covey__job_limits(slot->worker.killed_job).grace_ns;
    if (grace_ns == 0 || slot->worker.kill_status == COVEY__EMEMORY || !mode_allows_steps(owner)) {
        covey__slot_request_kill(owner, slot, false);
        return;
    }
    take_step(owner, slot, COVEY__IN_GRACE, grace_ns);
    atomic_store(&slot->channel->terminating, 1);
    covey__futex_wake(&slot->channel->terminating, INT_MAX, COVEY__SHARED);
}

void covey__termination_begin(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__worker_process *worker = &slot->worker;
    if (worker->kill_requested)
        return;
    if (worker->kill_status != COVEY_EOVERTIME && worker->kill_status != COVEY__EMEMORY) {
        terminate_or_kill(owner, slot);
        return;
    }
    covey__termination_request_stack(owner, slot);
}

bool covey__termination_awaits_stack(const struct covey__worker_slot *slot, int64_t now)
{
    return now < slot->worker.step_until &&
           atomic_load(&slot->channel->stack.answers) == slot->worker.stack_answers;
}

void covey__termination_request_stack(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__worker_process *worker = &slot->worker;
    worker->stack_requested = true;
    worker->stack_answers = atomic_load(&slot->channel->stack.answers);
    atomic_store(&slot->channel->stack.text.size, 0);
    take_step(owner, slot, COVEY__AWAITING_STACK,
              worker->kill_status == COVEY__EMEMORY ? GROWING_STACK_NS : STACK_NS);
}

static void advance(struct covey__owner *owner, struct covey__worker_slot *slot, int64_t now)
{
    const struct covey__worker_process *worker = &slot->worker;
    if (worker->step == COVEY__AWAITING_STACK && !covey__termination_awaits_stack(slot, now))
        terminate_or_kill(owner, slot);
    else if (worker->step == COVEY__IN_GRACE && now >= worker->step_until)
        covey__slot_request_kill(owner, slot, false);
}

int64_t covey__termination_advance(struct covey__owner *owner, int64_t now)
{
    int64_t next = COVEY_FOREVER;
    bool any = false;
    for (int i = 0; owner->is_terminating && i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (!slot->worker.killed_job)
            continue;
        advance(owner, slot, now);
        if (slot->worker.step != COVEY__NO_STEP) {
            any = true;
            next = covey__sooner(next, slot->worker.step_until);
        }
    }
    owner->is_terminating = any;
    return next;
}

void covey__termination_apply_mode(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    if (slot->worker.step == COVEY__NO_STEP || !mode_allows_steps(owner))
        covey__slot_request_kill(owner, slot, false);
}

size_t covey__slot_copy_stack(const struct covey__worker_slot *slot,
                              char text[COVEY__STACK_TEXT_SIZE])
{
    const struct covey__stack_text *shared = &slot->channel->stack.text;
    size_t size = atomic_load(&shared->size);
    if (size > sizeof shared->bytes)
        return 0;
    memcpy(text, shared->bytes, size);
    return strnlen(text, size);
}

void covey__termination_take_stack(const struct covey__worker_slot *slot, struct covey__job *job)
{
    char text[COVEY__STACK_TEXT_SIZE];
    bool is_current = slot && !slot->worker.damaged &&
                      (slot->worker.stack_requested || atomic_load(&slot->channel->stack.is_crash));
    covey__future_set_backtrace(&job->future, text,
                                is_current ? covey__slot_copy_stack(slot, text) : 0);
}
