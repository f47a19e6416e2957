/* The queue of held jobs: see held.h. */
#include "pool/state.h"

#include "base/clock.h"
#include "base/inlining.h"

#include <stdlib.h>
#include <string.h>

#define RELEASE_BATCH 128

/* A place whose owner may never finish holds later jobs back for this long. */
#define PATIENCE_NS COVEY_SECONDS(1)

static struct covey__link *entries_of(struct covey__held *held, int priority)
{
    return &held->entries[covey__level(priority)];
}

/* A place's argument is a pointer to its reservation. */
static struct covey__reservation **reservation_of(struct covey__job *place)
{
    return (void *)place->arg;
}

/* Gives the back end jobs that have been counted. */
static void hand_over(covey_pool *pool, struct covey__job *const *jobs, size_t count)
{
    struct covey__backend *backend = pool->backend;
    covey__budget_count_released(pool, jobs[0]->priority, (int64_t)count);
    backend->ops->submit(backend, jobs, count);
    /* A shutdown may have emptied the queue just before these jobs reached it. */
    if (atomic_load(&backend->mode) >= COVEY__CANCELLING)
        covey__pool_recheck_backend(pool);
}

static void count_hold(struct covey__held *held, const struct covey__job *job, size_t change)
{
    if (job->hold == COVEY__HELD_FOR_ARGUMENT)
        atomic_fetch_add(&held->for_argument, change);
    else if (job->hold == COVEY__HELD_FOR_STORAGE)
        atomic_fetch_add(&held->for_storage, change);
}

static void count_out(struct covey__held *held, size_t jobs, size_t items)
{
    atomic_fetch_sub(&held->jobs, items);
    atomic_fetch_sub(&held->count, jobs);
}

/* All that follow are called with the lock held, up to unlock(). */
static void end_entry(covey_pool *pool, struct covey__job *job, int status)
{
    covey__list_remove(&job->link);
    count_hold(&pool->held, job, (size_t)-1);
    covey__job_release_argument(pool, job);
    job->hold = COVEY__ENDED_WHILE_HELD;
    size_t items = covey__job_items(job);
    covey__job_end(pool, job, status);
    count_out(&pool->held, 1, items);
}

static void remove_place(struct covey__held *held, struct covey__job *place)
{
    covey__list_remove(&place->link);
    (*reservation_of(place))->place = NULL;
    free(place);
    atomic_fetch_sub(&held->count, 1);
}

/* Takes in the `hold` of a job that is in the queue. */
static void apply_hold(covey_pool *pool, struct covey__job *job)
{
    count_hold(&pool->held, job, 1);
    if (job->hold == COVEY__NOT_HELD) {
        job->hold = COVEY__HELD_FOR_ORDER;
    } else if (job->hold == COVEY__HELD_TO_FAIL) {
        job->future.code = COVEY__CODE_UNSENT;
        end_entry(pool, job, COVEY_EFAILED);
    }
}

/* Takes the storage back from the jobs that wait behind others. Returns whether any had some. */
static bool evict_arguments(covey_pool *pool)
{
    bool evicted = false;
    for (int level = 0; level < COVEY__LEVELS; level++) {
        struct covey__link *entries = &pool->held.entries[level];
        for (struct covey__link *link = entries->next; link != entries; link = link->next) {
            struct covey__job *job = covey__held_job(link);
            struct covey__blob *blob = covey__job_blob(job);
            void *copy = blob && job->hold == COVEY__HELD_FOR_ORDER
                             ? covey__buffer_new(NULL, blob->size)
                             : NULL;
            if (!copy)
                continue;
            memcpy(copy, blob->data, blob->size);
            pool->backend->ops->discard(pool->backend, blob);
            blob->data = copy;
            job->hold = COVEY__HELD_FOR_STORAGE;
            count_hold(&pool->held, job, 1);
            evicted = true;
        }
    }
    return evicted;
}

/* Returns false if the job must wait for one that the back end has to end. */
static bool move_to_storage(covey_pool *pool, struct covey__job *job)
{
    bool may_wait = covey__pool_released(pool) > 0; /* first, or an end could slip in between */
    struct covey__blob *private = covey__job_blob(job);
    struct covey__blob stored = *private;
    int status = pool->backend->ops->store(pool->backend, &stored);
    if (status == COVEY__EFULL && may_wait)
        return false;
    if (status == COVEY__EFULL && evict_arguments(pool))
        return true;
    if (status != COVEY_OK) {
        covey__future_format(&job->future, "%s", covey_last_error());
        job->future.code = status == COVEY__EFULL ? COVEY_ESYSTEM : status;
        end_entry(pool, job, COVEY_EFAILED);
        return true;
    }
    memcpy(stored.data, private->data, stored.size);
    covey__buffer_free(private->data);
    *private = stored;
    count_hold(&pool->held, job, (size_t)-1);
    job->hold = COVEY__HELD_FOR_ORDER;
    return true;
}

static void release_ready(covey_pool *pool, struct covey__link *entries)
{
    struct covey__held *held = &pool->held;
    struct covey__job *batch[RELEASE_BATCH];
    size_t count = 0;
    while (count < RELEASE_BATCH && !covey__list_empty(entries) &&
           covey__held_job(entries->next)->hold == COVEY__HELD_FOR_ORDER) {
        struct covey__job *job = covey__held_job(covey__list_pop(entries));
        job->link = (struct covey__link){0};
        job->hold = COVEY__NOT_HELD;
        batch[count++] = job;
    }
    size_t items = covey__jobs_items(batch, count);
    covey__deferred_pause();
    hand_over(pool, batch, count);
    covey__deferred_resume();
    count_out(held, count, items);
}

/* Returns whether any entry has left. */
static bool advance(covey_pool *pool)
{
    bool moved = false;
    for (struct covey__job *job; (job = covey__held_first(&pool->held)); moved = true) {
        int mode = atomic_load(&pool->backend->mode);
        if (mode >= COVEY__CANCELLING && job->hold == COVEY__HELD_PLACE)
            remove_place(&pool->held, job);
        else if (mode >= COVEY__CANCELLING)
            end_entry(pool, job, covey__shutdown_status(mode, false));
        else if (job->hold == COVEY__HELD_FOR_ORDER)
            release_ready(pool, entries_of(&pool->held, job->priority));
        else if (job->hold != COVEY__HELD_FOR_STORAGE || !move_to_storage(pool, job))
            break;
    }
    return moved;
}

/* The place at the front, if jobs wait behind it. */
static struct covey__job *blocking_place(struct covey__held *held)
{
    struct covey__job *first = covey__held_first(held);
    return first && first->hold == COVEY__HELD_PLACE && atomic_load(&held->count) > 1 ? first
                                                                                      : NULL;
}

static void *run_thread(void *context);

static int start_thread(covey_pool *pool)
{
    struct covey__held *held = &pool->held;
    if (held->has_thread)
        return COVEY_OK;
    int status = covey__thread_start(&held->thread, run_thread, pool, 0);
    held->has_thread = status == COVEY_OK;
    if (held->has_thread)
        covey__thread_name(held->thread, pool->name, "held");
    return status;
}

/*
 * Advances the queue, lets go of the lock, and tells whoever waits for a change. A place notes in
 * its `submitted_ns` when it began to hold others back.
 */
static void unlock(covey_pool *pool, bool changed)
{
    changed |= advance(pool);
    for (struct covey__job *place; (place = blocking_place(&pool->held)) && !place->submitted_ns;) {
        changed = true;
        place->submitted_ns = covey__now();
        if (start_thread(pool) != COVEY_OK && (*reservation_of(place))->may_block) {
            remove_place(&pool->held, place);
            advance(pool);
        }
    }
    covey__unlock(&pool->held.lock);
    if (changed) {
        covey__pool_announce(pool);
        covey__pool_recheck_backend(pool);
    }
    covey__deferred_flush();
}

/* Removes a place whose time is up. Returns when to look again. */
static int64_t expire(struct covey__held *held)
{
    struct covey__job *place = blocking_place(held);
    if (!place)
        return COVEY_FOREVER;
    const struct covey__reservation *reservation = *reservation_of(place);
    int64_t since = atomic_load(&reservation->reading_since);
    if (reservation->may_be_endless && (since == 0 || place->submitted_ns < since))
        since = place->submitted_ns;
    int64_t deadline = since != 0 ? since + PATIENCE_NS : covey__deadline(PATIENCE_NS);
    if (!covey__passed(deadline))
        return deadline;
    remove_place(held, place);
    return 0;
}

static void *run_thread(void *context)
{
    covey_pool *pool = context;
    struct covey__held *held = &pool->held;
    for (bool needs_ends = false;;) {
        struct covey__wait wait = covey__pool_watch(pool, needs_ends);
        covey__lock(&held->lock);
        bool closing = held->closing;
        bool watches_ends = needs_ends;
        wait.deadline = expire(held);
        unlock(pool, wait.deadline == 0);
        wait.deadline = covey__sooner(wait.deadline, covey__retries_advance(pool));
        needs_ends = atomic_load(&held->for_storage) > 0;
        if (needs_ends && watches_ends)
            pool->backend->ops->wait(pool->backend, &wait, false);
        else if (!needs_ends && !closing)
            covey__wait_asleep(&wait);
        covey__pool_unwatch(pool, watches_ends);
        if (closing)
            return NULL;
    }
}

int covey__held_start_thread(covey_pool *pool)
{
    covey__lock(&pool->held.lock);
    int status = start_thread(pool);
    covey__unlock(&pool->held.lock);
    return status;
}

void covey__held_close(covey_pool *pool)
{
    struct covey__held *held = &pool->held;
    covey__lock(&held->lock);
    held->closing = true;
    bool has_thread = held->has_thread;
    covey__unlock(&held->lock);
    covey__event_signal(&pool->changed);
    if (has_thread)
        pthread_join(held->thread, NULL);
}

COVEY__OUT_OF_LINE void covey__held_add(covey_pool *pool,
                                        const struct covey__reservation *reservation,
                                        struct covey__job *const *jobs, size_t count)
{
    struct covey__held *held = &pool->held;
    covey__lock(&held->lock);
    atomic_fetch_add(&held->count, count);
    atomic_fetch_add(&held->jobs, covey__jobs_items(jobs, count));
    struct covey__link *before = reservation && reservation->place
                                     ? &reservation->place->link
                                     : entries_of(held, jobs[0]->priority);
    bool is_first = covey__held_comes_first(held, reservation, jobs[0]->priority);
    bool changed = false;
    for (size_t i = 0; i < count; i++) {
        changed |= jobs[i]->hold != COVEY__NOT_HELD &&
                   (is_first || jobs[i]->hold != COVEY__HELD_FOR_ARGUMENT);
        covey__list_insert(before, &jobs[i]->link);
        apply_hold(pool, jobs[i]);
    }
    unlock(pool, changed);
}

void covey__pool_queue(covey_pool *pool, const struct covey__reservation *reservation,
                       struct covey__job *const *jobs, size_t count)
{
    bool held = atomic_load(&pool->held.count) > 0;
    for (size_t i = 0; i < count; i++)
        held |= jobs[i]->hold != COVEY__NOT_HELD;
    if (held)
        covey__held_add(pool, reservation, jobs, count);
    else
        hand_over(pool, jobs, count);
}

void covey__held_advance(covey_pool *pool)
{
    if (atomic_load(&pool->held.count) > 0) {
        covey__lock(&pool->held.lock);
        unlock(pool, false);
    }
}

bool covey__held_was_released(covey_pool *pool, struct covey__job *job, bool cancel)
{
    if (atomic_load(&pool->held.count) == 0)
        return job->hold == COVEY__NOT_HELD;
    covey__lock(&pool->held.lock);
    bool released = job->hold == COVEY__NOT_HELD;
    bool cancels = cancel && !released && job->hold != COVEY__ENDED_WHILE_HELD;
    if (cancels) {
        end_entry(pool, job, COVEY_ECANCELLED);
        unlock(pool, true);
    } else {
        covey__unlock(&pool->held.lock);
    }
    return released;
}

struct covey__job *covey__held_next_due(covey_pool *pool)
{
    if (!covey__pool_lacks_arguments(pool))
        return NULL;
    covey__lock(&pool->held.lock);
    bool changed = advance(pool);
    struct covey__job *job = covey__held_first(&pool->held);
    if (job && job->hold == COVEY__HELD_FOR_ARGUMENT && covey__pool_has_budget(pool, job->priority))
        covey_future_ref(&job->future);
    else
        job = NULL;
    unlock(pool, changed);
    return job;
}

bool covey__held_give_argument(covey_pool *pool, struct covey__job *job, struct covey__job *source)
{
    covey__lock(&pool->held.lock);
    bool wanted = job->hold == COVEY__HELD_FOR_ARGUMENT;
    if (wanted) {
        count_hold(&pool->held, job, (size_t)-1);
        covey__job_move_argument(job, source);
        apply_hold(pool, job);
    }
    unlock(pool, wanted);
    if (wanted)
        covey__job_destroy(pool, source);
    return wanted;
}

int covey__reservation_take_place(covey_pool *pool, struct covey__reservation *reservation)
{
    struct covey__job *place = calloc(1, sizeof *place + sizeof(void *));
    if (!place)
        return covey__system_error(ENOMEM, "start a map");
    place->hold = COVEY__HELD_PLACE;
    covey__job_set_priority(place, reservation->priority);
    *reservation_of(place) = reservation;
    covey__lock(&pool->held.lock);
    reservation->place = place;
    covey__list_insert(entries_of(&pool->held, reservation->priority), &place->link);
    atomic_fetch_add(&pool->held.count, 1);
    unlock(pool, false);
    return COVEY_OK;
}

/* It is counted before the mode is read, so a shutdown either refuses it or waits for it. */
int covey__reservation_begin(covey_pool *pool, struct covey__reservation *reservation,
                             bool in_order)
{
    atomic_fetch_add(&pool->reservations, 1);
    reservation->active = true;
    int status = covey__pool_check_open(pool, NULL);
    if (status == COVEY_OK && in_order)
        status = covey__reservation_take_place(pool, reservation);
    if (status != COVEY_OK)
        covey__reservation_end(pool, reservation);
    return status;
}

void covey__reservation_give_way(covey_pool *pool, struct covey__reservation *reservation)
{
    if (atomic_load(&pool->held.count) == 0)
        return;
    covey__lock(&pool->held.lock);
    bool had_place = reservation->place != NULL;
    if (had_place)
        remove_place(&pool->held, reservation->place);
    unlock(pool, had_place);
}

void covey__reservation_end(covey_pool *pool, struct covey__reservation *reservation)
{
    if (!reservation->active)
        return;
    reservation->active = false;
    covey__reservation_give_way(pool, reservation);
    atomic_fetch_sub(&pool->reservations, 1);
    covey__pool_recheck_backend(pool);
}
