/* Waking the owner's threads. */
#include "backend/process/owner/owner.h"

#include "base/inlining.h"
#include "linux/descriptor.h"

#include <assert.h>
#include <limits.h>

COVEY__OUT_OF_LINE void covey__owner_wake_supervisor(struct covey__owner *owner)
{
    covey__flag_raise(owner->supervisor.wake_fd);
}

COVEY__OUT_OF_LINE void covey__owner_wake_leader(struct covey__owner *owner)
{
    if (owner->collection.leader_asleep) {
        owner->collection.leader_asleep = false;
        atomic_store(&owner->board->notify, 0);
        covey__futex_wake(&owner->board->notify, INT_MAX, COVEY__SHARED);
    }
}

void covey__owner_unlock(struct covey__owner *owner)
{
    assert(owner->collection.leader || !owner->collection.leader_asleep); /* N4 */
    if (owner->collection.leader_asleep && covey__wait_over(owner->collection.leader))
        covey__owner_wake_leader(owner);
    covey__unlock(&owner->lock);
    covey__deferred_flush();
}
