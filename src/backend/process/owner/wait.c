/*
 * A thread that waits for a future does the collecting.
 *
 * A hop through another thread would triple the round trip. So one waiter at a time is the leader,
 * whom the workers wake directly. The others are followers: they sleep on their own words, and the
 * leader or the supervisor collects for them. Where nobody waits or listens the notify word stays
 * clear, and results stay in the rings until they are needed. backend/wakeup.md has the protocol.
 */
#include "backend/process/owner/wait.h"

#include "backend/process/owner/collect.h"
#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/scan.h"
#include "base/clock.h"

#include <assert.h>

void covey__owner_listened(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    if (atomic_load(&owner->listened))
        return;
    covey__lock(&owner->lock);
    if (owner->dispatch.jobs > 0) {
        atomic_store(&owner->listened, true);
        covey__subscribe_supervisor(owner);
        covey__collect_small(owner);
    }
    covey__owner_unlock(owner);
}

/* A look without the lock. */
static bool has_results(struct covey__owner *owner, struct covey__scan scan)
{
    for (uint64_t step = scan.first; step < scan.end; step++) {
        struct covey__worker_slot *slot = covey__scan_slot(owner, scan, step);
        if (atomic_load(&slot->channel->head) != atomic_load(&slot->consumed))
            return true;
    }
    return false;
}

static void spin_unlocking(struct covey__owner *owner, const struct covey__wait *wait)
{
    struct covey__spin spin = {0};
    for (bool spinning = true; spinning && !covey__wait_over(wait);) {
        struct covey__scan scan = covey__scan_new(owner);
        covey__owner_unlock(owner);
        while ((spinning = covey__spin(&spin)) && !has_results(owner, scan) &&
               !covey__wait_over(wait))
            continue;
        covey__lock(&owner->lock);
        if (spinning)
            covey__collect_unlocking(owner);
    }
}

static void sleep_unlocking(struct covey__owner *owner, uint32_t when, int64_t deadline)
{
    uint32_t notify = COVEY__NOTIFY_LEADER | when;
    covey__subscribe(owner, notify);
    covey__collect_unlocking(owner);
    /* A nap counts on the board emptying later: it is pointless if that has just happened. */
    if (covey__wait_over(owner->collection.leader) ||
        (when == COVEY__NOTIFY_ON_EMPTY && !covey__dispatch_is_deep(owner)))
        return;
    owner->collection.leader_asleep = true;
    covey__unlock(&owner->lock);
    covey__futex_wait(&owner->board->notify, notify, deadline, COVEY__SHARED);
    covey__lock(&owner->lock);
    owner->collection.leader_asleep = false;
    covey__collect_unlocking(owner);
}

/* Naps while that brings results; when one brings none, waits to be woken by the next. */
static void lead_unlocking(struct covey__owner *owner, const struct covey__wait *wait,
                           bool exclusive)
{
    assert(!owner->collection.leader); /* N3: the last one has left */
    owner->collection.leader = wait;
    covey__subscribe(owner, 0);
    spin_unlocking(owner, wait);
    for (bool may_nap = true; !covey__wait_over(wait) && !covey__passed(wait->deadline);) {
        uint64_t before = owner->collection.collected;
        if (may_nap && covey__dispatch_is_deep(owner))
            sleep_unlocking(owner, COVEY__NOTIFY_ON_EMPTY,
                            covey__sooner(wait->deadline, covey__deadline(COVEY__NAP_NS)));
        else if (exclusive)
            sleep_unlocking(owner, COVEY__NOTIFY_ON_EMPTY | COVEY__NOTIFY_ON_RESULT,
                            wait->deadline);
        else
            break;
        may_nap = owner->collection.collected != before;
    }
    owner->collection.leader = NULL;
    if (covey__subscribe_supervisor(owner)) /* N3 */
        covey__collect_unlocking(owner);
}

static void follow_unlocking(struct covey__owner *owner, const struct covey__wait *wait)
{
    owner->collection.followers++;
    covey__subscribe_supervisor(owner);
    covey__collect_unlocking(owner);
    covey__owner_unlock(owner);
    covey__wait_asleep(wait);
    covey__lock(&owner->lock);
    owner->collection.followers--;
}

/* Only a wait that the back end alone can end may sleep on the notify word for long. */
void covey__owner_wait(struct covey__backend *backend, const struct covey__wait *wait,
                       bool exclusive)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    covey__collect_unlocking(owner);
    if (wait->deadline != 0 && !covey__wait_over(wait)) {
        covey__throttle_note_wait(owner);
        if (owner->collection.leader)
            spin_unlocking(owner, wait);
        else
            lead_unlocking(owner, wait, exclusive);
        if (!covey__wait_over(wait) && !covey__passed(wait->deadline))
            follow_unlocking(owner, wait);
    }
    covey__owner_unlock(owner);
}
