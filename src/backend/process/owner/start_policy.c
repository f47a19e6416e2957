/* When a worker is wanted, and when failed starts break the pool. */
#include "backend/process/owner/start_policy.h"

#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/worker_slot.h"
#include "base/clock.h"

#include <signal.h>
#include <stdio.h>

/* The pause after a process could not be started. */
#define FAILED_START_PAUSE_NS COVEY_MS(50)
/* A pool that has had jobs and no worker for so long is broken. */
#define PATIENCE_NS COVEY_SECONDS(10)

/* A worker that crashes with no task this soon after its start has not really started. */
#define EARLY_DEATH_NS COVEY_SECONDS(1)
/* The pause after the first such death in a slot. It doubles with each. */
#define EARLY_DEATH_PAUSE_NS COVEY_MS(5)
/* So many may come in a row. The next breaks the pool. */
#define MOST_EARLY_DEATHS 5

/* A replacement may take so many times as long to start as the worker that died, and some more. */
#define SLOWEST_START 3
/* That much more, when only the pool's end waits for it. */
#define PATIENCE_AT_END_NS COVEY_SECONDS(1)

int64_t covey__start_allowed_at(struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    if (slot->worker.state != COVEY__EMPTY || slot->index >= owner->base.size || owner->closed ||
        atomic_load(&owner->base.mode) >= COVEY__STOPPING ||
        (owner->dispatch.jobs == 0 && owner->base.events->drained(owner->base.pool)))
        return COVEY_FOREVER;
    return slot->start_after;
}

int64_t covey__start_wanted_at(struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    if (!slot->keep_filled && !covey__start_has_demand(owner))
        return COVEY_FOREVER;
    return covey__start_allowed_at(owner, slot);
}

static bool has_any_worker(const struct covey__owner *owner)
{
    for (int i = 0; i < owner->base.workers; i++) {
        if (owner->worker_slots[i].worker.state == COVEY__OCCUPIED)
            return true;
    }
    return false;
}

void covey__start_failed(struct covey__owner *owner, struct covey__worker_slot *slot,
                         const char *why)
{
    int64_t now = covey__now();
    slot->start_after = now + FAILED_START_PAUSE_NS;
    covey__slot_keep_filled(owner, slot);
    covey__slot_clear(owner, slot);
    if (owner->dispatch.jobs == 0 || has_any_worker(owner))
        return;
    if (owner->starts.failing_since == 0)
        owner->starts.failing_since = now;
    if (now - owner->starts.failing_since > PATIENCE_NS) {
        char message[1024];
        snprintf(message, sizeof message, "the pool is broken: it has no worker, and %s", why);
        covey__dispatch_break(owner, message);
    }
}

void covey__start_note_loss(struct covey__worker_slot *slot)
{
    int64_t ready_at = atomic_load(&slot->channel->ready_at);
    if (ready_at > slot->worker.reserved_at && covey__passed(ready_at))
        slot->usual_start_ns = ready_at - slot->worker.reserved_at;
}

static bool is_overdue(const struct covey__worker_slot *slot, int64_t patience_ns)
{
    return slot->usual_start_ns != 0 && slot->worker.state == COVEY__OCCUPIED &&
           !slot->worker.has_worked && atomic_load(&slot->channel->phase) == COVEY__STARTING &&
           covey__passed(slot->worker.reserved_at + SLOWEST_START * slot->usual_start_ns +
                         patience_ns);
}

void covey__start_check_replacements(struct covey__owner *owner)
{
    int overdue = 0;
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (owner->closed && is_overdue(slot, PATIENCE_AT_END_NS))
            covey__slot_request_kill(owner, slot, false);
        overdue += i < owner->base.size && is_overdue(slot, PATIENCE_NS);
    }
    if (owner->dispatch.jobs > 0 && overdue > 0 &&
        overdue + owner->starts.spare_slots == owner->base.size && !covey__start_has_demand(owner))
        covey__dispatch_break(owner, "the pool is broken: its workers died, and their replacements "
                                     "do not get through the initializer, which may be waiting for "
                                     "something that the dead ones had claimed");
}

/* A SIGKILL comes from outside, so it is no sign of a loop once the worker is initialized. */
void covey__start_note_death(struct covey__owner *owner, struct covey__worker_slot *slot,
                             const struct covey__death *death, bool initialized)
{
    int64_t now = covey__now();
    bool early = now - slot->worker.since < EARLY_DEATH_NS && death->exit.signal != SIGKILL;
    if (slot->worker.has_worked || (initialized && !early)) {
        slot->early_deaths = 0;
        return;
    }
    slot->start_after = now + (EARLY_DEATH_PAUSE_NS << slot->early_deaths);
    if (slot->early_deaths < MOST_EARLY_DEATHS) {
        slot->early_deaths++;
        return;
    }
    char message[256];
    snprintf(message, sizeof message,
             "the pool is broken: workers keep dying as they start, and the last one %s",
             death->cause);
    owner->base.events->broken(owner->base.pool, message);
}
