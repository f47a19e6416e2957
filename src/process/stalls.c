/* Cutting the runs that take far longer than their items were expected to: see runs.md. */
#include "process/stalls.h"

#include "process/dispatch.h"
#include "process/runs.h"

/* Returns whether the slot needs another look. */
static bool look(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__job *job = covey__uncut_run(owner, slot);
    uint64_t seen = job ? job->position + 1 : 0;
    if (job && seen == slot->worker.seen_run) {
        covey__dispatch_cut(owner, slot, true);
        covey__dispatch_refill(owner);
    }
    slot->worker.seen_run = seen;
    return job || covey__run_with_open_part(owner, slot);
}

/* R6 */
int64_t covey__stalls_check(struct covey__owner *owner, int64_t look_at, int64_t now)
{
    if (look_at != COVEY_FOREVER && now < look_at)
        return look_at;
    _Atomic uint32_t *watch = &owner->board->watch;
    bool goes_on = atomic_exchange(watch, COVEY__WATCHED) == COVEY__RUN_STARTED;
    for (int i = 0; i < owner->base.workers; i++)
        goes_on |= look(owner, &owner->worker_slots[i]);
    uint32_t watched = COVEY__WATCHED;
    if (!goes_on && atomic_compare_exchange_strong(watch, &watched, COVEY__UNWATCHED))
        return COVEY_FOREVER;
    return now + COVEY__STALL_NS;
}
