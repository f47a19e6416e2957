/* A worker's place, from its start to its burial, and the checks on what workers have written. */
#include "process/engine.h"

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

bool covey__seat_is_wanted(struct covey__engine *engine, const struct covey__seat *seat)
{
    return seat->worker.state == COVEY__VACANT && !engine->closed &&
           atomic_load(&engine->base.mode) < COVEY__STOPPING;
}

void covey__seat_reserve(struct covey__seat *seat)
{
    seat->worker.state = COVEY__RESERVED;
    seat->worker.mark = covey__family_new_mark();
    seat->worker.since = covey__now();
}

void covey__seat_occupy(struct covey__engine *engine, struct covey__seat *seat, pid_t pid)
{
    seat->worker.state = COVEY__OCCUPIED;
    seat->worker.pid = pid;
    engine->restarts += seat->has_been_used;
    seat->has_been_used = true;
    engine->chores |= seat->worker.condemned;
}

void covey__seat_vacate(struct covey__engine *engine, struct covey__seat *seat)
{
    seat->worker = (struct covey__tenant){0};
    engine->chores = true;
}

void covey__seat_condemn(struct covey__engine *engine, struct covey__seat *seat, bool damaged)
{
    if (!covey__seat_has_worker(seat))
        return;
    seat->worker.damaged |= damaged;
    if (!seat->worker.condemned) {
        seat->worker.condemned = true;
        seat->worker.since = covey__now();
        engine->chores = true;
        covey__engine_alarm(engine);
    }
}

/* Records an attempt that left no result. */
static void note_attempt(const struct covey__seat *seat, struct covey__job *job)
{
    int64_t now = covey__now();
    int64_t started = seat ? atomic_load(&seat->lane->busy_since) : now;
    if (started < job->submitted_ns || started > now)
        started = job->submitted_ns;
    job->future.attempts++;
    job->future.pid = seat ? seat->worker.pid : 0;
    job->future.queued_ns = started - job->submitted_ns;
    job->future.run_ns = now - started;
}

void covey__seat_end_victim(struct covey__engine *engine, struct covey__seat *seat)
{
    struct covey__job *victim = seat->worker.victim;
    if (!victim)
        return;
    seat->worker.victim = NULL;
    seat->worker.damaged = true; /* its ring may hold a record for a job that is gone */
    note_attempt(seat, victim);
    covey__dispatch_take(engine, victim);
    covey__dispatch_end(engine, victim, seat->worker.verdict);
}

static bool is_at_work_on(const struct covey__seat *seat, uint64_t position)
{
    return atomic_load(&seat->lane->position) == position &&
           atomic_load(&seat->lane->busy_since) != 0;
}

/* Whether a job's word is one that the protocol can have written. It may let the lock go. */
static bool is_sound(struct covey__engine *engine, uint64_t position)
{
    _Atomic uint64_t *place = covey__word_at(engine, position);
    uint64_t word = atomic_load(place);
    if (word == covey__word(position, 0, COVEY__READY))
        return position >= engine->floor;
    int index = covey__word_worker(word);
    if (index >= engine->base.workers || !covey__seat_has_worker(&engine->seats[index]))
        return false;
    struct covey__seat *seat = &engine->seats[index];
    if (word == covey__word(position, index, COVEY__RUNNING))
        return is_at_work_on(seat, position) || atomic_load(place) != word;
    if (word != covey__word(position, index, COVEY__DONE))
        return false;
    covey__collect_lane(engine, seat);
    return seat->copying || !covey__job_at(engine, position);
}

/* Nobody can say who ran the job, if anybody did, so each who may be running it is killed. */
static void give_up_on(struct covey__engine *engine, struct covey__job *job)
{
    uint64_t word = atomic_exchange(covey__word_at(engine, job->position), 0);
    struct covey__death death = {.exit = COVEY__UNKNOWN_EXIT, .cause = damage};
    for (int i = 0; i < engine->base.workers; i++) {
        struct covey__seat *seat = &engine->seats[i];
        if (word == covey__word(job->position, i, COVEY__RUNNING) ||
            is_at_work_on(seat, job->position)) {
            covey__seat_condemn(engine, seat, true);
            death.pid = seat->worker.pid;
        }
    }
    note_attempt(NULL, job);
    covey__dispatch_take(engine, job);
    covey__dispatch_lose(engine, job, &death);
}

void covey__seat_audit(struct covey__engine *engine)
{
    for (int slot = 0; slot < COVEY__SLOTS; slot++) {
        struct covey__job *job = engine->slots[slot];
        if (!job || atomic_load(&job->stage) != COVEY__ON_BOARD)
            continue;
        uint64_t position = job->position;
        if (!is_sound(engine, position) && (job = covey__job_at(engine, position)) &&
            atomic_load(&job->stage) == COVEY__ON_BOARD)
            give_up_on(engine, job);
    }
}

/* The next job, from `*slot` on, whose word says that the seat's worker has claimed it. */
static struct covey__job *next_claimed(struct covey__engine *engine, const struct covey__seat *seat,
                                       int *slot)
{
    for (; *slot < COVEY__SLOTS; ++*slot) {
        struct covey__job *job = engine->slots[*slot];
        if (!job || atomic_load(&job->stage) != COVEY__ON_BOARD)
            continue;
        uint64_t word = atomic_load(covey__word_at(engine, job->position));
        if (word == covey__word(job->position, seat->index, COVEY__RUNNING) ||
            word == covey__word(job->position, seat->index, COVEY__DONE))
            return job;
    }
    return NULL;
}

static void report_unfit(struct covey__engine *engine, const struct covey__seat *seat)
{
    char message[COVEY__MESSAGE_SIZE];
    memcpy(message, seat->lane->message, sizeof message - 1);
    message[sizeof message - 1] = '\0';
    engine->base.events->broken(engine->base.pool, message);
}

/* A SIGKILL comes from outside, so it is no sign of a loop once the worker has started. */
static void count_start(struct covey__engine *engine, struct covey__seat *seat,
                        const struct covey__death *death, uint32_t phase)
{
    int64_t now = covey__now();
    bool infant = now - seat->worker.since < INFANCY_NS && death->exit.signal != SIGKILL;
    if (seat->worker.has_worked || (phase != COVEY__STARTING && !infant)) {
        seat->failed_starts = 0;
        return;
    }
    seat->start_after = now + (RESTART_PAUSE_NS << seat->failed_starts);
    if (seat->failed_starts < MOST_FAILED_STARTS) {
        seat->failed_starts++;
        return;
    }
    char message[256];
    snprintf(message, sizeof message,
             "the pool is broken: workers keep dying as they start, and the last one %s",
             death->cause);
    engine->base.events->broken(engine->base.pool, message);
}

/* It leaves the program's locks held, as a crash does. That is nothing to a pool that is stopping.
 */
static void report_kill(struct covey__engine *engine, const struct covey__tenant *worker,
                        struct covey__death death)
{
    death.cause = worker->verdict == COVEY_EOVERTIME ? "was killed at its task's time limit"
                                                     : "was killed to stop its task";
    if (atomic_load(&engine->base.mode) < COVEY__STOPPING)
        engine->base.events->worker_lost(engine->base.pool, &death);
}

/* Tells the pool what the death means for it, before any task hears of it. */
static void report(struct covey__engine *engine, struct covey__seat *seat,
                   const struct covey__death *death, bool had_task)
{
    const struct covey__tenant *worker = &seat->worker;
    uint32_t phase = atomic_load(&seat->lane->phase);
    seat->worker.has_worked |= had_task || worker->victim;
    if (phase == COVEY__UNFIT && !worker->has_worked) {
        report_unfit(engine, seat);
    } else if (worker->verdict != 0) {
        seat->failed_starts = 0;
        report_kill(engine, worker, *death);
    } else if ((worker->condemned && !worker->damaged) ||
               (!had_task && (phase == COVEY__LEAVING || engine->closed))) {
        seat->failed_starts = 0;
    } else {
        engine->base.events->worker_lost(engine->base.pool, death);
        count_start(engine, seat, death, phase);
    }
}

static void clear_lane(struct covey__seat *seat)
{
    covey__spill_map(&seat->spill, seat->lane_fd, 0, COVEY__READ_ONLY);
    covey__memfd_discard(seat->lane_fd, 0, covey__memfd_size(seat->lane_fd));
    /* Field by field, since a spinning waiter reads them without the lock. */
    struct covey__lane *lane = seat->lane;
    atomic_store(&lane->position, 0);
    atomic_store(&lane->busy_since, 0);
    atomic_store(&lane->tasks, 0);
    atomic_store(&lane->head, 0);
    atomic_store(&lane->phase, 0);
    atomic_store(&lane->pid, 0);
    atomic_store(&lane->consumed, 0);
    atomic_store(&lane->cramped, 0);
    atomic_store(&seat->consumed, 0);
}

void covey__seat_bury(struct covey__engine *engine, struct covey__seat *seat,
                      struct covey__exit exit)
{
    while (seat->copying) {
        covey__engine_unlock(engine);
        covey__sleep(COVEY_MS(1));
        covey__lock(&engine->lock);
    }
    covey__collect_lane(engine, seat);

    char cause[64];
    covey__describe_exit(exit, cause, sizeof cause);
    bool damaged = seat->worker.damaged && seat->worker.verdict == 0;
    struct covey__death death = {seat->worker.pid, exit, damaged ? damage : cause};
    int slot = 0;
    struct covey__job *job = next_claimed(engine, seat, &slot);
    report(engine, seat, &death, job != NULL);
    covey__seat_end_victim(engine, seat);
    for (; job; job = next_claimed(engine, seat, &slot)) {
        note_attempt(seat, job);
        covey__dispatch_take(engine, job);
        covey__dispatch_lose(engine, job, &death);
    }
    seat->worker.state = COVEY__BURIED;
    clear_lane(seat);
    covey__seat_audit(engine);

    /* It may have died holding the scout's post, or between taking the bell and ringing it. */
    covey__dispatch_sweep(engine);
    covey__dispatch_refill(engine);
    covey__crew_forget(&engine->crew, seat->index);
    covey__collect_rouse(engine);
}
