/*
 * The thread that keeps time, checks the board, and collects when nobody waits.
 *
 * While the pool has no work and no memory to give back, it sleeps with no timer.
 */
#include "backend/process/owner/supervisor.h"

#include "backend/process/owner/collect.h"
#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/limits.h"
#include "backend/process/owner/readiness.h"
#include "backend/process/owner/recovery.h"
#include "backend/process/owner/releases.h"
#include "backend/process/owner/result_blocks.h"
#include "backend/process/owner/stalls.h"
#include "backend/process/owner/start_policy.h"
#include "backend/process/owner/termination.h"
#include "base/clock.h"
#include "linux/descriptor.h"
#include "linux/poller.h"

#define TICK_NS COVEY_SECONDS(1)
/* A job does not wait longer for its killed worker, which may be in a hung disk read. */
#define DYING_NS COVEY_SECONDS(10)

struct timers {
    int64_t tick_at;
    int64_t update_at;
    int64_t nap_until;
    int64_t look_at; /* for stalls */
    uint64_t floor_at_tick;
};

/* Undoes whatever a worker's stray writes may have done to the wake-ups. */
static void check_board_unlocking(struct covey__owner *owner, struct timers *timers, int64_t now)
{
    covey__board_check_unlocking(owner);
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        atomic_store(&slot->channel->consumed, atomic_load(&slot->consumed));
        /* One that only looks busy corrects that when it wakes. */
        if (atomic_load(&slot->channel->busy_since) != 0)
            covey__wake_worker(&owner->wakeup, i);
        if (slot->worker.killed_job && slot->worker.kill_requested &&
            now - slot->worker.since > DYING_NS)
            covey__slot_end_killed_job(owner, slot);
    }
    covey__dispatch_raise_floor(owner);
    bool stuck = owner->dispatch.floor < owner->dispatch.tail &&
                 owner->dispatch.floor == timers->floor_at_tick;
    if (stuck)
        atomic_fetch_add(&owner->header->rescans, 1);
    if (stuck || owner->closed)
        covey__wake_all(&owner->wakeup);
    timers->floor_at_tick = owner->dispatch.floor;
    /* A leader misses its wake-up if a stray write restores the word as it goes to sleep. */
    owner->collection.leader_asleep = owner->collection.leader != NULL;
    covey__owner_wake_leader(owner);
}

static bool is_idle(struct covey__owner *owner)
{
    return owner->dispatch.jobs == 0 && !owner->collection.leader && !owner->closed &&
           !covey__backend_keeps_memory(&owner->base) && !covey__arena_is_warm(&owner->arena);
}

static void tick_unlocking(struct covey__owner *owner, struct timers *timers, int64_t now)
{
    check_board_unlocking(owner, timers, now);
    covey__start_check_replacements(owner);
    covey__owner_unlock(owner);
    covey__arena_trim(&owner->arena);
    covey__backend_trim(&owner->base);
    covey__snapshots_collect_if_due(); /* nothing tells of a view that a forked child had */
    covey__lock(&owner->lock);

    /* Set before the look, since a block may be freed at any moment without the lock. */
    atomic_store(&owner->supervisor.dormant, true);
    if (!is_idle(owner))
        atomic_store(&owner->supervisor.dormant, false);
    timers->tick_at = COVEY_FOREVER;
}

/* The supervisor's part in COVEY__NAP_NS: it naps while that brings results. */
static void collect_unlocking(struct covey__owner *owner, struct timers *timers, int64_t now)
{
    uint64_t before = owner->collection.collected;
    covey__collect_unlocking(owner);
    owner->collection.napping = owner->collection.collected != before &&
                                !owner->collection.leader && covey__dispatch_is_deep(owner);
    timers->nap_until = owner->collection.napping ? now + COVEY__NAP_NS : COVEY_FOREVER;
    covey__subscribe_supervisor(owner);
    covey__collect_unlocking(owner);
}

/* Returns whether the last worker has left. */
static bool close_if_drained(struct covey__owner *owner)
{
    if (!owner->closed && owner->dispatch.jobs == 0 &&
        owner->base.events->drained(owner->base.pool)) {
        owner->closed = true;
        atomic_store(&owner->header->closed, 1);
        covey__wake_all(&owner->wakeup);
    }
    for (int i = 0; owner->closed && i < owner->base.workers; i++) {
        if (covey__slot_has_worker(&owner->worker_slots[i]))
            return false;
    }
    return owner->closed;
}

/* Does all that is due. Returns when to come back, or 0 if the pool has finished. */
static int64_t do_due_work(struct covey__owner *owner, struct timers *timers, bool readable)
{
    int64_t now = covey__now();
    covey__lock(&owner->lock);
    timers->look_at = covey__stalls_check(owner, timers->look_at, now);
    covey__limits_check_unlocking(owner, now);
    int64_t next = covey__termination_advance(owner, now);
    next = covey__sooner(next, covey__initializers_check(owner, now));
    if (now >= timers->tick_at)
        tick_unlocking(owner, timers, now);
    while (readable || owner->launcher_due || now >= timers->update_at) {
        owner->launcher_due = false;
        covey__owner_unlock(owner);
        timers->update_at = owner->launcher->update(owner, readable);
        readable = false;
        covey__lock(&owner->lock);
    }
    collect_unlocking(owner, timers, now);
    bool finished = close_if_drained(owner);
    if (timers->tick_at == COVEY_FOREVER &&
        (owner->closed || !atomic_load(&owner->supervisor.dormant)))
        timers->tick_at = now + TICK_NS;
    next = covey__sooner(next, covey__sooner(owner->limits.check_memory_at, timers->look_at));
    next = covey__sooner(
        next, covey__sooner(covey__sooner(timers->tick_at, timers->update_at),
                            covey__sooner(timers->nap_until, owner->limits.check_time_at)));
    covey__owner_unlock(owner);
    return finished ? 0 : next > 0 ? next : now;
}

/* Returns whether a descriptor of the launcher's is readable. */
static bool sleep_until(struct covey__owner *owner, int64_t deadline)
{
    int ready[COVEY__POLLER_BATCH];
    int count = covey__poller_wait(owner->supervisor.poller, deadline, ready);
    bool readable = false;
    for (int i = 0; i < count; i++) {
        if (ready[i] == owner->supervisor.wake_fd)
            covey__flag_clear(owner->supervisor.wake_fd);
        else
            readable = true;
    }
    return readable;
}

static void *supervise(void *context)
{
    struct covey__owner *owner = context;
    covey__thread_name(pthread_self(), owner->name, "super");
    struct timers timers = {.tick_at = COVEY_FOREVER};
    bool readable = true;
    for (int64_t next; (next = do_due_work(owner, &timers, readable)) != 0;) {
        next = covey__sooner(next, covey__owner_collect_snapshots(owner));
        covey__result_blocks_grant(owner);
        readable = sleep_until(owner, next);
    }
    owner->launcher->close(owner);
    covey__snapshot_cache_close(&owner->base.snapshot_cache);
    covey__snapshots_trim(true);
    covey__snapshots_collect();
    owner->base.events->finished(owner->base.pool);
    return NULL;
}

int covey__supervisor_start(struct covey__owner *owner)
{
    int status = COVEY_OK;
    covey__lock(&owner->lock);
    if (!owner->supervisor.has_started) {
        status = owner->closed
                     ? covey__error(COVEY_ECLOSED, "the pool has been shut down")
                     : covey__thread_start(&owner->supervisor.thread, supervise, owner, 0);
        owner->supervisor.has_started = status == COVEY_OK;
    }
    covey__unlock(&owner->lock);
    return status;
}
