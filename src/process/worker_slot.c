/* A worker's place, from its start to its burial, and the checks on what workers have written. */
#include "process/owner.h"

#include "os/clock.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

/* So many workers of one seat may die in a row before they do any work. The next breaks the pool.
 */
#define MOST_FAILED_STARTS 5
#define RESTART_PAUSE_NS COVEY_MS(5)
/* A worker that crashes with no task this soon after its start has not really started. */
#define INFANCY_NS COVEY_SECONDS(1)

static const char damage[] = "was lost because a worker wrote over the pool's shared memory";

bool covey__slot_is_wanted(struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    return slot->worker.state == COVEY__EMPTY && !owner->closed &&
           atomic_load(&owner->base.mode) < COVEY__STOPPING;
}

void covey__slot_reserve(struct covey__worker_slot *slot)
{
    slot->worker.state = COVEY__RESERVED;
    slot->worker.mark = covey__process_tree_new_mark();
    slot->worker.since = covey__now();
}

void covey__slot_occupy(struct covey__owner *owner, struct covey__worker_slot *slot, pid_t pid)
{
    slot->worker.state = COVEY__OCCUPIED;
    slot->worker.pid = pid;
    owner->restarts += slot->has_been_used;
    slot->has_been_used = true;
    owner->launcher_due |= slot->worker.kill_requested;
}

void covey__slot_clear(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    slot->worker = (struct covey__worker_process){0};
    owner->launcher_due = true;
}

void covey__slot_request_kill(struct covey__owner *owner, struct covey__worker_slot *slot,
                              bool damaged)
{
    if (!covey__slot_has_worker(slot))
        return;
    slot->worker.damaged |= damaged;
    if (!slot->worker.kill_requested) {
        slot->worker.kill_requested = true;
        slot->worker.since = covey__now();
        owner->launcher_due = true;
        covey__supervisor_wake(owner);
    }
}

/* Records an attempt that left no result. */
static void note_attempt(const struct covey__worker_slot *slot, struct covey__job *job)
{
    int64_t now = covey__now();
    int64_t started = slot ? atomic_load(&slot->channel->busy_since) : now;
    if (started < job->submitted_ns || started > now)
        started = job->submitted_ns;
    job->future.attempts++;
    job->future.pid = slot ? slot->worker.pid : 0;
    job->future.queued_ns = started - job->submitted_ns;
    job->future.run_ns = now - started;
}

void covey__slot_end_killed_job(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__job *killed_job = slot->worker.killed_job;
    if (!killed_job)
        return;
    slot->worker.killed_job = NULL;
    slot->worker.damaged = true; /* its ring may hold a record for a job that is gone */
    note_attempt(slot, killed_job);
    covey__dispatch_take(owner, killed_job);
    covey__dispatch_end(owner, killed_job, slot->worker.kill_status);
}

static bool is_at_work_on(const struct covey__worker_slot *slot, uint64_t position)
{
    return atomic_load(&slot->channel->position) == position &&
           atomic_load(&slot->channel->busy_since) != 0;
}

/* Whether a job's word is one that the protocol can have written. It may let the lock go. */
static bool is_sound(struct covey__owner *owner, uint64_t position)
{
    _Atomic uint64_t *place = covey__word_at(owner, position);
    uint64_t word = atomic_load(place);
    if (word == covey__word(position, 0, COVEY__READY))
        return position >= owner->floor;
    int index = covey__word_worker(word);
    if (index >= owner->base.workers || !covey__slot_has_worker(&owner->worker_slots[index]))
        return false;
    struct covey__worker_slot *slot = &owner->worker_slots[index];
    if (word == covey__word(position, index, COVEY__RUNNING))
        return is_at_work_on(slot, position) || atomic_load(place) != word;
    if (word != covey__word(position, index, COVEY__DONE))
        return false;
    covey__collect_channel(owner, slot);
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
            is_at_work_on(slot, job->position)) {
            covey__slot_request_kill(owner, slot, true);
            death.pid = slot->worker.pid;
        }
    }
    note_attempt(NULL, job);
    covey__dispatch_take(owner, job);
    covey__dispatch_lose(owner, job, &death);
}

void covey__board_check(struct covey__owner *owner)
{
    for (int entry = 0; entry < COVEY__BOARD_SIZE; entry++) {
        struct covey__job *job = owner->board_jobs[entry];
        if (!job || atomic_load(&job->stage) != COVEY__ON_BOARD)
            continue;
        uint64_t position = job->position;
        if (!is_sound(owner, position) && (job = covey__job_at(owner, position)) &&
            atomic_load(&job->stage) == COVEY__ON_BOARD)
            give_up_on(owner, job);
    }
}

/* The next job, from `*entry` on, whose word says that the seat's worker has claimed it. */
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

static void report_unfit(struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    char message[COVEY__MESSAGE_SIZE];
    memcpy(message, slot->channel->message, sizeof message - 1);
    message[sizeof message - 1] = '\0';
    owner->base.events->broken(owner->base.pool, message);
}

/* A SIGKILL comes from outside, so it is no sign of a loop once the worker has started. */
static void count_start(struct covey__owner *owner, struct covey__worker_slot *slot,
                        const struct covey__death *death, uint32_t phase)
{
    int64_t now = covey__now();
    bool infant = now - slot->worker.since < INFANCY_NS && death->exit.signal != SIGKILL;
    if (slot->worker.has_worked || (phase != COVEY__STARTING && !infant)) {
        slot->failed_starts = 0;
        return;
    }
    slot->start_after = now + (RESTART_PAUSE_NS << slot->failed_starts);
    if (slot->failed_starts < MOST_FAILED_STARTS) {
        slot->failed_starts++;
        return;
    }
    char message[256];
    snprintf(message, sizeof message,
             "the pool is broken: workers keep dying as they start, and the last one %s",
             death->cause);
    owner->base.events->broken(owner->base.pool, message);
}

/* It leaves the program's locks held, as a crash does. That is nothing to a pool that is stopping.
 */
static void report_kill(struct covey__owner *owner, const struct covey__worker_process *worker,
                        struct covey__death death)
{
    death.cause = worker->kill_status == COVEY_EOVERTIME ? "was killed at its task's time limit"
                                                         : "was killed to stop its task";
    if (atomic_load(&owner->base.mode) < COVEY__STOPPING)
        owner->base.events->worker_lost(owner->base.pool, &death);
}

/* Tells the pool what the death means for it, before any task hears of it. */
static void report(struct covey__owner *owner, struct covey__worker_slot *slot,
                   const struct covey__death *death, bool had_task)
{
    const struct covey__worker_process *worker = &slot->worker;
    uint32_t phase = atomic_load(&slot->channel->phase);
    slot->worker.has_worked |= had_task || worker->killed_job;
    if (phase == COVEY__START_FAILED && !worker->has_worked) {
        report_unfit(owner, slot);
    } else if (worker->kill_status != 0) {
        slot->failed_starts = 0;
        report_kill(owner, worker, *death);
    } else if ((worker->kill_requested && !worker->damaged) ||
               (!had_task && (phase == COVEY__LEAVING || owner->closed))) {
        slot->failed_starts = 0;
    } else {
        owner->base.events->worker_lost(owner->base.pool, death);
        count_start(owner, slot, death, phase);
    }
}

static void clear_lane(struct covey__worker_slot *slot)
{
    covey__spill_map(&slot->spill, slot->channel_fd, 0, COVEY__READ_ONLY);
    covey__memfd_discard(slot->channel_fd, 0, covey__memfd_size(slot->channel_fd));
    /* Field by field, since a spinning waiter reads them without the lock. */
    struct covey__channel *channel = slot->channel;
    atomic_store(&channel->position, 0);
    atomic_store(&channel->busy_since, 0);
    atomic_store(&channel->tasks, 0);
    atomic_store(&channel->head, 0);
    atomic_store(&channel->phase, 0);
    atomic_store(&channel->pid, 0);
    atomic_store(&channel->consumed, 0);
    atomic_store(&channel->writer_waiting, 0);
    atomic_store(&slot->consumed, 0);
}

void covey__slot_clean_up(struct covey__owner *owner, struct covey__worker_slot *slot,
                          struct covey__exit exit)
{
    while (slot->copying) {
        covey__owner_unlock(owner);
        covey__sleep(COVEY_MS(1));
        covey__lock(&owner->lock);
    }
    covey__collect_channel(owner, slot);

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
    clear_lane(slot);
    covey__board_check(owner);

    /* It may have died holding the scout's post, or between taking the bell and ringing it. */
    covey__dispatch_sweep(owner);
    covey__dispatch_refill(owner);
    covey__wakeup_forget(&owner->wakeup, slot->index);
    covey__collect_wake_leader(owner);
}
