/* Cleaning up after a worker's death or its stray writes. */
#include "backend/process/owner/recovery.h"

#include "backend/process/owner/collect.h"
#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/result_blocks.h"
#include "backend/process/owner/start_policy.h"
#include "backend/process/owner/termination.h"
#include "backend/process/owner/worker_slot.h"
#include "base/clock.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

static const char damage[] = "was lost because a worker wrote over the pool's shared memory";

/* Records an attempt that left no result. */
static void note_attempt(const struct covey__worker_slot *slot, struct covey__job *job)
{
    int64_t now = covey__now();
    int64_t started = slot ? atomic_load(&slot->channel->busy_since) : now;
    if (started < job->submitted_ns || started > now)
        started = job->submitted_ns;
    covey__termination_take_stack(slot, job);
    job->holder = slot ? (uint32_t)slot->index : 0;
    job->future.attempts++;
    job->future.pid = slot ? slot->worker.pid : 0;
    job->future.queued_ns = started - job->submitted_ns;
    job->future.run_ns = now - started;
}

/* The signal tells it from a task that failed for lack of memory. Returns the job's status. */
static int describe_memory_limit(const struct covey__worker_slot *slot, struct covey__job *job)
{
    const double mib = 1 << 20;
    job->future.code = COVEY__EMEMORY;
    job->future.signal = SIGKILL;
    covey__future_format(&job->future,
                         "the task grew past its memory limit of %g MiB: worker %d was killed at "
                         "%.1f MiB",
                         (double)covey__job_limits(job).memory_limit / mib, (int)slot->worker.pid,
                         (double)slot->worker.gauge.private_bytes / mib);
    return COVEY_EFAILED;
}

void covey__slot_end_killed_job(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__job *killed_job = slot->worker.killed_job;
    if (!killed_job)
        return;
    slot->worker.killed_job = NULL;
    note_attempt(slot, killed_job);
    slot->worker.damaged = true; /* its ring may hold a record for a job that is gone */
    int status = slot->worker.kill_status;
    if (status == COVEY__EMEMORY)
        status = describe_memory_limit(slot, killed_job);
    if (slot->worker.kill_status == COVEY_EOVERTIME &&
        atomic_load(&slot->channel->phase) == COVEY__LOADING)
        covey__future_format(&killed_job->future,
                             "the task ran past its time limit of %g s, and %g s more, while its "
                             "worker was %.200s",
                             (double)killed_job->time_limit_ns / 1e9,
                             (double)covey__loading_allowance(slot->channel) / 1e9,
                             slot->channel->message);
    covey__dispatch_take(owner, killed_job);
    covey__dispatch_end(owner, killed_job, status);
}

static bool is_running(const struct covey__worker_slot *slot, uint64_t position)
{
    return atomic_load(&slot->channel->position) == position &&
           atomic_load(&slot->channel->busy_since) != 0;
}

/* Whether a job's word is one that the protocol can have written. */
static bool is_valid_unlocking(struct covey__owner *owner, uint64_t position)
{
    _Atomic uint64_t *shared = covey__word_at(owner, position);
    uint64_t word = atomic_load(shared);
    if (word == covey__word(position, 0, COVEY__READY))
        return position >= owner->dispatch.floor;
    int index = covey__word_worker(word);
    if (index >= owner->base.workers || !covey__slot_has_worker(&owner->worker_slots[index]))
        return false;
    struct covey__worker_slot *slot = &owner->worker_slots[index];
    if (word == covey__word(position, index, COVEY__RUNNING))
        return is_running(slot, position) || atomic_load(shared) != word;
    if (word != covey__word(position, index, COVEY__DONE))
        return false;
    covey__collect_channel_unlocking(owner, slot);
    return slot->copying || !covey__job_at(owner, position);
}

/* Nobody can say who ran the job, if anybody did, so each who may be running it is killed. */
static void give_up_on(struct covey__owner *owner, struct covey__job *job)
{
    uint64_t word = atomic_exchange(covey__word_at(owner, job->position), 0);
    struct covey__death death = {.exit = COVEY__UNKNOWN_EXIT, .cause = damage};
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (word == covey__word(job->position, i, COVEY__RUNNING) ||
            is_running(slot, job->position)) {
            covey__slot_request_kill(owner, slot, true);
            death.pid = slot->worker.pid;
        }
    }
    note_attempt(NULL, job);
    covey__dispatch_take(owner, job);
    covey__dispatch_lose(owner, job, &death);
}

void covey__board_check_unlocking(struct covey__owner *owner)
{
    for (int entry = 0; entry < COVEY__BOARD_SIZE; entry++) {
        struct covey__job *job = owner->board_jobs[entry];
        if (!job || atomic_load(&job->stage) != COVEY__ON_BOARD)
            continue;
        uint64_t position = job->position;
        if (!is_valid_unlocking(owner, position) && (job = covey__job_at(owner, position)) &&
            atomic_load(&job->stage) == COVEY__ON_BOARD)
            give_up_on(owner, job);
    }
}

/* The next job, from `*entry` on, whose word says that the slot's worker has claimed it. */
static struct covey__job *next_claimed(struct covey__owner *owner,
                                       const struct covey__worker_slot *slot, int *entry)
{
    for (; *entry < COVEY__BOARD_SIZE; ++*entry) {
        struct covey__job *job = owner->board_jobs[*entry];
        if (!job || atomic_load(&job->stage) != COVEY__ON_BOARD)
            continue;
        uint64_t word = atomic_load(covey__word_at(owner, job->position));
        if (word == covey__word(job->position, slot->index, COVEY__RUNNING) ||
            word == covey__word(job->position, slot->index, COVEY__DONE))
            return job;
    }
    return NULL;
}

static void report_failed_initializer(struct covey__owner *owner,
                                      const struct covey__worker_slot *slot)
{
    char message[COVEY__MESSAGE_SIZE];
    memcpy(message, slot->channel->message, sizeof message - 1);
    message[sizeof message - 1] = '\0';
    owner->base.events->broken(owner->base.pool, message);
}

/* Whoever wants a lock that the worker held would wait for ever. A stopping pool does not care. */
static void report_loss(struct covey__owner *owner, struct covey__worker_slot *slot,
                        const struct covey__death *death)
{
    if (owner->is_hosted && atomic_load(&slot->channel->locks) > 0 &&
        atomic_load(&owner->base.mode) < COVEY__STOPPING) {
        char message[512];
        snprintf(
            message, sizeof message,
            "the pool is broken: worker %d %s while it took or held a lock that it shares with "
            "other processes, which would wait for that lock for ever",
            (int)death->pid, death->cause);
        owner->base.events->broken(owner->base.pool, message);
    }
    owner->base.events->worker_lost(owner->base.pool, death);
    covey__start_note_loss(slot);
}

static void report_kill(struct covey__owner *owner, struct covey__worker_slot *slot,
                        struct covey__death death)
{
    int status = slot->worker.kill_status;
    death.cause = status == COVEY_EOVERTIME  ? "was killed at its task's time limit"
                  : status == COVEY__EMEMORY ? "was killed at its task's memory limit"
                                             : "was killed to stop its task";
    if (atomic_load(&owner->base.mode) < COVEY__STOPPING)
        report_loss(owner, slot, &death);
}

/* Tells the pool what the death means for it, before any task hears of it. */
static void report(struct covey__owner *owner, struct covey__worker_slot *slot,
                   const struct covey__death *death, bool had_task)
{
    const struct covey__worker_process *worker = &slot->worker;
    uint32_t phase = atomic_load(&slot->channel->phase);
    slot->worker.has_worked |= had_task || worker->killed_job;
    if (phase == COVEY__START_FAILED && !worker->has_worked && !worker->damaged) {
        report_failed_initializer(owner, slot);
    } else if (worker->kill_status != 0) {
        slot->early_deaths = 0;
        report_kill(owner, slot, *death);
    } else if (!had_task && phase == COVEY__LEAVING_IDLE) {
        slot->early_deaths = 0;
        slot->usual_start_ns = 0;
        slot->keep_filled = slot->is_replacing = false;
    } else if ((worker->kill_requested && !worker->damaged) ||
               (!had_task && (phase == COVEY__LEAVING || owner->closed))) {
        slot->early_deaths = 0;
        slot->usual_start_ns = 0;
    } else {
        report_loss(owner, slot, death);
        covey__start_note_death(owner, slot, death, phase != COVEY__STARTING);
        slot->worker.died_idle = !had_task && phase != COVEY__STARTING;
        if (slot->worker.died_idle && owner->state_loss.workers_hold_state &&
            owner->base.workers == 1)
            covey__dispatch_fail_next(owner, death);
    }
}

/* Returning many pages takes long. */
static void free_results_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    atomic_store(&slot->channel->block_request.is_open, 0); /* or it could get another block */
    struct covey__snapshot *block = covey__slot_take_block(slot);
    uint64_t size = covey__memfd_size(slot->channel_fd);
    if (size <= COVEY__SPILL_OFFSET && !block)
        return;
    slot->copying = true;
    covey__owner_unlock(owner);
    covey__snapshot_release(block);
    covey__spill_map(&slot->spill, slot->channel_fd, 0, COVEY__READ_ONLY);
    if (size > COVEY__SPILL_OFFSET)
        covey__memfd_discard(slot->channel_fd, COVEY__SPILL_OFFSET, size - COVEY__SPILL_OFFSET);
    covey__lock(&owner->lock);
    slot->copying = false;
}

static void clear_channel(struct covey__worker_slot *slot)
{
    size_t kept = offsetof(struct covey__channel, stack.text.bytes);
    covey__memfd_discard(slot->channel_fd, kept, COVEY__SPILL_OFFSET - kept);
    /* Field by field, since a spinning waiter reads them without the lock. */
    struct covey__channel *channel = slot->channel;
    atomic_store(&channel->progress, 0);
    atomic_store(&channel->position, 0);
    atomic_store(&channel->busy_since, 0);
    atomic_store(&channel->tasks, 0);
    atomic_store(&channel->unpacking_ns, 0);
    atomic_store(&channel->loading_ns, 0);
    atomic_store(&channel->locks, 0);
    atomic_store(&channel->head, 0);
    atomic_store(&channel->phase, 0);
    atomic_store(&channel->registration, 0);
    atomic_store(&channel->consumed, 0);
    atomic_store(&channel->writer_waiting, 0);
    atomic_store(&channel->credit, 0);
    atomic_store(&channel->terminating, 0);
    atomic_store(&channel->stack.is_crash, 0);
    atomic_store(&channel->stack.text.size, 0);
    atomic_store(&slot->consumed, 0);
}

void covey__slot_clean_up_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot,
                                    struct covey__exit exit)
{
    while (slot->copying) {
        covey__owner_unlock(owner);
        covey__sleep(COVEY_MS(1));
        covey__lock(&owner->lock);
    }
    slot->worker.step = COVEY__NO_STEP;
    covey__dispatch_settle(owner, slot);
    covey__collect_channel_unlocking(owner, slot);
    free_results_unlocking(owner, slot);

    char cause[64];
    covey__describe_exit(exit, cause, sizeof cause);
    bool damaged = slot->worker.damaged && slot->worker.kill_status == 0;
    struct covey__death death = {slot->worker.pid, exit, damaged ? damage : cause};
    int entry = 0;
    struct covey__job *job = next_claimed(owner, slot, &entry);
    report(owner, slot, &death, job != NULL);
    covey__slot_end_killed_job(owner, slot);
    for (; job; job = next_claimed(owner, slot, &entry)) {
        note_attempt(slot, job);
        covey__dispatch_take(owner, job);
        covey__dispatch_lose(owner, job, &death);
    }
    slot->worker.state = COVEY__CLEANED_UP;
    clear_channel(slot);
    atomic_store(&owner->board->unmapped, 1); /* its views have gone with it */
    covey__board_check_unlocking(owner);

    /* W5 and N5: it may have died as the searcher, or halfway through a notification. */
    covey__dispatch_apply_mode(owner);
    covey__dispatch_refill(owner);
    covey__wakeup_forget(&owner->wakeup, slot->index);
    covey__owner_wake_leader(owner);
}
