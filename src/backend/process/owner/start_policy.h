/*
 * When a worker is wanted, and when failed starts break the pool. Both launchers follow this, and
 * docs/c/failures.md states its times. Every call needs the owner's lock.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_START_POLICY_H
#define COVEY_BACKEND_PROCESS_OWNER_START_POLICY_H

#include "backend/process/owner/owner.h"

/* The time from which a worker may start in the slot; COVEY_FOREVER if none may. */
int64_t covey__start_allowed_at(struct covey__owner *owner, const struct covey__worker_slot *slot);

/* The same, but COVEY_FOREVER also while nothing needs a worker there. */
int64_t covey__start_wanted_at(struct covey__owner *owner, const struct covey__worker_slot *slot);

/* Whether there are more jobs than workers, and a spare slot for another. */
static inline bool covey__start_has_demand(const struct covey__owner *owner)
{
    return owner->starts.spare_slots > 0 &&
           owner->dispatch.jobs > (size_t)(owner->base.size - owner->starts.spare_slots);
}

/* Empties a slot whose process could not be started. It may break the pool, with `why`. */
void covey__start_failed(struct covey__owner *owner, struct covey__worker_slot *slot,
                         const char *why);

/* Takes in a death that nobody asked for. It may break the pool. */
void covey__start_note_death(struct covey__owner *owner, struct covey__worker_slot *slot,
                             const struct covey__death *death, bool initialized);

/* Takes in that the slot's worker died or was killed, so that its replacement is watched. */
void covey__start_note_loss(struct covey__worker_slot *slot);

/*
 * Gives up on replacements that do not get through their initializer, which may be waiting for
 * something that the dead worker had claimed. Those of a pool that has finished its work are
 * killed. If a pool with work has no other worker, it breaks.
 */
void covey__start_check_replacements(struct covey__owner *owner);

#endif
