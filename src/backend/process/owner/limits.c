/*
 * Keeping the limits on time and memory.
 *
 * The supervisor hears of no task's start. It wakes at least as often as the shortest time limit,
 * finds who is running what, and so learns each deadline before it falls.
 */
#include "backend/process/owner/limits.h"

#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/runs.h"
#include "backend/process/owner/worker_slot.h"
#include "base/clock.h"

/* Shorter time limits are kept only to within this, or the supervisor would never sleep. */
#define FINEST_LIMIT_NS COVEY_MS(1)
#define CHECK_MEMORY_EVERY_NS COVEY_MS(5)
#define LONGEST_MEMORY_PAUSE_NS COVEY_MS(50)

/* Such a run may move on at any moment. It is cut long before one of its items can be overdue. */
static bool is_uncut(struct covey__job *job)
{
    const struct covey__run *run = covey__job_run(job);
    return run && !run->is_cut;
}

/* When the slot's task runs out of time. What a worker reports can bring that forward only. */
static int64_t check_time_limit(struct covey__owner *owner, struct covey__worker_slot *slot,
                                int64_t now)
{
    struct covey__job *job = covey__running_job(owner, slot);
    if (!job || job->time_limit_ns == COVEY_FOREVER || (is_uncut(job) && !covey__job_chunk(job)))
        return COVEY_FOREVER;
    size_t item = covey__job_chunk(job) ? covey__chunk_note_progress(owner, slot, job) : 0;
    int64_t started = atomic_load(&slot->channel->busy_since);
    uint64_t position = job->position;
    struct covey__worker_process *worker = &slot->worker;
    if (worker->seen_at == 0 || worker->seen_position != position || worker->seen_item != item) {
        worker->seen_position = position;
        worker->seen_item = item;
        worker->seen_at = covey__now(); /* `now` may be from before the task began */
    }
    if (started < job->submitted_ns || started > worker->seen_at)
        started = worker->seen_at;
    int64_t deadline =
        covey__after(started + covey__loading_allowance(slot->channel), job->time_limit_ns);
    if (deadline > now)
        return deadline;
    covey__dispatch_cancel_rest(owner, job, item);
    if (is_uncut(job)) /* R2: it has just moved on */
        return now + FINEST_LIMIT_NS;
    covey__dispatch_kill(owner, job, COVEY_EOVERTIME);
    return COVEY_FOREVER;
}

static void check_time_limits(struct covey__owner *owner, int64_t now)
{
    if (owner->limits.time_limited_jobs == 0 && owner->limits.check_time_at != 0)
        owner->limits.shortest_time_ns = COVEY_FOREVER;
    int64_t shortest = owner->limits.shortest_time_ns;
    int64_t next = covey__after(now, shortest > FINEST_LIMIT_NS ? shortest : FINEST_LIMIT_NS);
    for (int i = 0; i < owner->base.workers; i++)
        next = covey__sooner(next, check_time_limit(owner, &owner->worker_slots[i], now));
    owner->limits.check_time_at = next;
}

/* A task in its grace still runs, though its outcome is settled. */
static struct covey__job *job_to_measure(struct covey__owner *owner,
                                         const struct covey__worker_slot *slot)
{
    return slot->worker.step == COVEY__IN_GRACE ? slot->worker.killed_job
                                                : covey__running_job(owner, slot);
}

/* A measurement may walk the worker's page tables. */
static void check_memory_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__job *job = job_to_measure(owner, slot);
    if (!job || covey__job_limits(job).memory_limit == 0 || slot->worker.state != COVEY__OCCUPIED)
        return;
    uint64_t position = job->position;
    uint64_t limit = covey__job_limits(job).memory_limit;
    pid_t pid = slot->worker.pid;
    struct covey__memory_gauge gauge = slot->worker.gauge;
    covey__owner_unlock(owner);
    bool exceeds = covey__private_memory_exceeds(&gauge, pid, limit);
    covey__lock(&owner->lock);
    slot->worker.gauge = gauge;
    job = job_to_measure(owner, slot);
    if (!exceeds || !job || job->position != position)
        return;
    if (job == slot->worker.killed_job) {
        covey__slot_request_kill(owner, slot, false);
    } else {
        covey__dispatch_cancel_rest(owner, job, COVEY__ANY_ITEM);
        covey__dispatch_kill(owner, job, COVEY__EMEMORY);
    }
}

void covey__limits_check_unlocking(struct covey__owner *owner, int64_t now)
{
    if (now >= owner->limits.check_memory_at) {
        for (int i = 0; i < owner->base.workers; i++)
            check_memory_unlocking(owner, &owner->worker_slots[i]);
        /* Checks that take long, as of many workers, are made less often. */
        int64_t pause = 10 * (covey__now() - now);
        pause = pause < CHECK_MEMORY_EVERY_NS ? CHECK_MEMORY_EVERY_NS
                                              : covey__sooner(pause, LONGEST_MEMORY_PAUSE_NS);
        owner->limits.check_memory_at =
            owner->limits.memory_limited_jobs > 0 ? covey__deadline(pause) : COVEY_FOREVER;
    }
    if (now >= owner->limits.check_time_at)
        check_time_limits(owner, now);
}
