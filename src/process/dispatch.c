/*
 * Putting jobs on the board, and taking them off again.
 *
 * Positions from `floor` to `tail` each have a slot of their own. A slot may still be held by a
 * long task from an earlier lap; its position in this lap is then left out, and workers skip it as
 * they skip any word that is not READY. Jobs that find no room wait in the backlog.
 */
#include "process/engine.h"

#include "os/clock.h"

#include <string.h>

/* A submitter collects this often, so that the board has room and results do not pile up. */
#define SUBMITS_PER_COLLECTION 256
/* Slots this far ahead are taken back from the caches of the workers who last read them. */
#define LOOK_AHEAD UINT64_C(8)

static struct covey__job *job_of_link(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__job, link);
}

static bool is_ready(struct covey__engine *engine, uint64_t position)
{
    return covey__job_at(engine, position) &&
           atomic_load(covey__word_at(engine, position)) == covey__word(position, 0, COVEY__READY);
}

void covey__dispatch_raise_floor(struct covey__engine *engine)
{
    uint64_t floor = engine->floor;
    while (floor < engine->tail && !is_ready(engine, floor))
        floor++;
    if (floor != engine->floor) {
        engine->floor = floor;
        /* Release pairs with the worker's load; it is a hint, and needs no more. */
        atomic_store_explicit(&engine->notice->floor, floor, memory_order_release);
    }
}

bool covey__dispatch_is_deep(struct covey__engine *engine)
{
    covey__dispatch_raise_floor(engine);
    return engine->tail - engine->floor > (uint64_t)engine->base.workers;
}

/* Moves the tail to a free slot, if there is one. */
static bool find_room(struct covey__engine *engine)
{
    for (int skipped = 0; skipped < COVEY__SLOTS; skipped++, engine->tail++) {
        if (engine->tail - engine->floor == COVEY__SLOTS) {
            covey__dispatch_raise_floor(engine);
            if (engine->tail - engine->floor == COVEY__SLOTS)
                return false;
        }
        if (!engine->slots[engine->tail % COVEY__SLOTS])
            return true;
    }
    return false;
}

static void place(struct covey__engine *engine, struct covey__job *job)
{
    uint64_t position = engine->tail++;
    struct covey__descriptor *descriptor = &engine->notice->descriptors[position % COVEY__SLOTS];
    covey__prefetch(&engine->notice->descriptors[(position + LOOK_AHEAD) % COVEY__SLOTS]);
    covey__prefetch(covey__word_at(engine, position + 4 * LOOK_AHEAD));
    descriptor->function = covey__function_place(&engine->functions, (covey__code *)job->fn);
    descriptor->shared = job->shared ? job->shared->blob.place : 0;
    descriptor->arg_size = job->arg_size;
    descriptor->call = job->call;
    descriptor->has_time_limit = job->time_limit_ns != COVEY_FOREVER;
    const struct covey__blob *blob = covey__job_blob(job);
    if (blob)
        descriptor->arg.place = blob->place;
    else if (job->arg_size > 0)
        memcpy(descriptor->arg.bytes, job->arg, job->arg_size);
    job->position = position;
    covey__set_stage(job, COVEY__ON_BOARD);
    engine->slots[position % COVEY__SLOTS] = job;
    /* Release pairs with the claim. The store of the tail then orders it against the roster. */
    atomic_store_explicit(covey__word_at(engine, position), covey__word(position, 0, COVEY__READY),
                          memory_order_release);
}

/* Returns how many workers to wake for the jobs just placed. */
static size_t publish(struct covey__engine *engine, size_t placed)
{
    if (placed > 0)
        atomic_store(&engine->notice->tail, engine->tail);
    return placed < (size_t)engine->cpus ? placed : (size_t)engine->cpus;
}

void covey__dispatch_refill(struct covey__engine *engine)
{
    size_t placed = 0;
    for (; !covey__list_empty(&engine->backlog) && find_room(engine); placed++) {
        struct covey__job *job = job_of_link(engine->backlog.next);
        covey__list_remove(&job->link);
        place(engine, job);
    }
    if (placed > 0)
        covey__crew_wake_some(&engine->crew, publish(engine, placed));
}

/* Returns whether the supervisor must hear of it. */
static bool count_in(struct covey__engine *engine, const struct covey__job *job)
{
    engine->jobs++;
    if (job->time_limit_ns == COVEY_FOREVER)
        return false;
    engine->limited_jobs++;
    if (job->time_limit_ns >= engine->shortest_limit)
        return false;
    engine->shortest_limit = job->time_limit_ns;
    engine->check_limits_at = 0;
    return true;
}

/* Whether the first job must set the bell. One may be admitted just before a shutdown begins. */
static bool is_awaited(struct covey__engine *engine)
{
    return engine->followers > 0 || atomic_load(&engine->base.mode) != COVEY__OPEN;
}

void covey__dispatch_submit(struct covey__backend *backend, struct covey__job *const *jobs,
                            size_t count)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__lock(&engine->lock);
    bool alarm = atomic_load(&engine->dormant) && atomic_exchange(&engine->dormant, false);
    bool had_backlog = !covey__list_empty(&engine->backlog);
    bool had_jobs = engine->jobs > 0;
    size_t placed = 0;
    for (size_t i = 0; i < count; i++) {
        alarm |= count_in(engine, jobs[i]);
        if (!had_backlog && placed == i && find_room(engine)) {
            place(engine, jobs[i]);
            placed++;
        } else {
            covey__list_insert(&engine->backlog, &jobs[i]->link);
        }
    }
    size_t to_wake = publish(engine, placed);
    engine->submits += (unsigned)count;
    if ((!had_backlog && placed < count) || (!had_jobs && is_awaited(engine)))
        covey__collect_settle(engine);
    else if (engine->submits >= SUBMITS_PER_COLLECTION)
        covey__collect(engine);
    covey__engine_unlock(engine);
    if (to_wake > 0)
        covey__crew_wake_some(&engine->crew, to_wake);
    if (alarm)
        covey__engine_alarm(engine);
}

void covey__dispatch_take(struct covey__engine *engine, struct covey__job *job)
{
    engine->slots[job->position % COVEY__SLOTS] = NULL;
    covey__set_stage(job, COVEY__OFF_BOARD);
}

static void count_out(struct covey__engine *engine, bool limited)
{
    engine->limited_jobs -= limited;
    if (--engine->jobs > 0)
        return;
    if (atomic_load(&engine->listened))
        atomic_store(&engine->listened, false);
    if (atomic_load(&engine->base.mode) != COVEY__OPEN)
        covey__engine_alarm(engine);
}

void covey__dispatch_end(struct covey__engine *engine, struct covey__job *job, int status)
{
    count_out(engine, job->time_limit_ns != COVEY_FOREVER);
    engine->base.events->ended(engine->base.pool, job, status);
}

void covey__dispatch_lose(struct covey__engine *engine, struct covey__job *job,
                          const struct covey__death *death)
{
    bool limited = job->time_limit_ns != COVEY_FOREVER;
    if (engine->base.events->lost(engine->base.pool, job, death)) {
        covey__set_stage(job, COVEY__IN_BACKLOG);
        covey__list_insert(engine->backlog.next, &job->link);
    } else {
        count_out(engine, limited);
    }
}

/* Takes a job out of the backlog or off the board, unless a worker has claimed it. */
static bool withdraw(struct covey__engine *engine, struct covey__job *job)
{
    uint8_t stage = atomic_load(&job->stage);
    if (stage == COVEY__IN_BACKLOG) {
        covey__list_remove(&job->link);
        covey__set_stage(job, COVEY__OFF_BOARD);
        return true;
    }
    uint64_t ready = covey__word(job->position, 0, COVEY__READY);
    if (stage != COVEY__ON_BOARD ||
        !atomic_compare_exchange_strong(covey__word_at(engine, job->position), &ready,
                                        covey__word(job->position, 0, COVEY__FREE)))
        return false;
    covey__dispatch_take(engine, job);
    return true;
}

bool covey__dispatch_cancel(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__lock(&engine->lock);
    bool cancelled = atomic_load(&job->stage) != COVEY__OFF_BOARD && job->future.attempts == 0 &&
                     withdraw(engine, job);
    if (cancelled) {
        covey__dispatch_end(engine, job, COVEY_ECANCELLED);
        covey__dispatch_refill(engine);
    }
    covey__engine_unlock(engine);
    return cancelled;
}

bool covey__dispatch_condemn(struct covey__engine *engine, struct covey__job *job, int verdict)
{
    if (atomic_load(&job->stage) != COVEY__ON_BOARD)
        return false;
    _Atomic uint64_t *word = covey__word_at(engine, job->position);
    int index = covey__word_worker(atomic_load(word));
    struct covey__seat *seat = index < engine->base.workers ? &engine->seats[index] : NULL;
    uint64_t running = covey__word(job->position, index, COVEY__RUNNING);
    if (!seat || !covey__seat_has_worker(seat) || seat->worker.victim ||
        !atomic_compare_exchange_strong(word, &running,
                                        covey__word(job->position, index, COVEY__DOOMED)))
        return false;
    covey__set_stage(job, COVEY__CONDEMNED);
    job->holder = (uint32_t)index;
    seat->worker.victim = job;
    seat->worker.verdict = verdict;
    covey__seat_condemn(engine, seat, false);
    return true;
}

bool covey__dispatch_stop(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__lock(&engine->lock);
    bool stopped = withdraw(engine, job);
    if (stopped) {
        covey__dispatch_end(engine, job, job->future.attempts ? COVEY_ESTOPPED : COVEY_ECANCELLED);
        covey__dispatch_refill(engine);
    } else if (atomic_load(&job->stage) == COVEY__CONDEMNED) {
        stopped = engine->seats[job->holder].worker.verdict == COVEY_ESTOPPED;
    } else {
        stopped = covey__dispatch_condemn(engine, job, COVEY_ESTOPPED);
    }
    covey__engine_unlock(engine);
    return stopped;
}

bool covey__dispatch_started(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__lock(&engine->lock);
    uint8_t stage = atomic_load(&job->stage);
    bool waiting =
        stage == COVEY__IN_BACKLOG || (stage == COVEY__ON_BOARD && is_ready(engine, job->position));
    bool started = !waiting || job->future.attempts > 0;
    covey__unlock(&engine->lock);
    return started;
}

/* A job between two attempts has started, so only a mode that stops gives it up. */
static void sweep_job(struct covey__engine *engine, struct covey__job *job, int mode)
{
    bool has_started = job->future.attempts > 0;
    if ((!has_started || mode >= COVEY__STOPPING) && withdraw(engine, job))
        covey__dispatch_end(engine, job, covey__shutdown_status(mode, has_started));
    else if (mode >= COVEY__STOPPING)
        covey__dispatch_condemn(engine, job, covey__shutdown_status(mode, true));
}

void covey__dispatch_sweep(struct covey__engine *engine)
{
    int mode = atomic_load(&engine->base.mode);
    if (mode < COVEY__CANCELLING)
        return;
    /* The board comes first, and its queue before what runs, so that no freed worker claims more.
     */
    for (uint64_t position = engine->floor; position < engine->tail; position++) {
        if (is_ready(engine, position))
            sweep_job(engine, covey__job_at(engine, position), mode);
    }
    for (int slot = 0; slot < COVEY__SLOTS && mode >= COVEY__STOPPING; slot++) {
        if (engine->slots[slot])
            sweep_job(engine, engine->slots[slot], mode);
    }
    for (struct covey__link *next, *link = engine->backlog.next; link != &engine->backlog;
         link = next) {
        next = link->next;
        sweep_job(engine, job_of_link(link), mode);
    }
    for (int i = 0; i < engine->base.workers && mode >= COVEY__STOPPING; i++)
        covey__seat_condemn(engine, &engine->seats[i], false);
    covey__dispatch_refill(engine);
}
