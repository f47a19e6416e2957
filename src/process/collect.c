/*
 * Taking results from the lanes.
 *
 * A thread that waits for a future collects for itself, since a hop through another thread would
 * triple the round trip. One waiter at a time is the leader, whom the workers wake directly. Others
 * are followers: they sleep on their own words, and the leader or the supervisor collects for them.
 * Where nobody waits or listens the bell stays silent, and results lie in the rings until needed.
 */
#include "process/engine.h"

#include "os/clock.h"

#include <limits.h>
#include <string.h>

/* A result of this size is copied without the lock. */
#define LONG_COPY ((size_t)128 << 10)
/* Records this far on are fetched from the worker's cache while earlier ones are delivered. */
#define READ_AHEAD 768

/* A record's payload, checked. */
struct payload {
    const unsigned char *data; /* NULL if the spill cannot be mapped */
    size_t size;
};

/* Mapping all of the file keeps the remaps few; near a limit, `needed` will have to do. */
static void map_spill(struct covey__seat *seat, size_t whole, size_t needed)
{
    if (covey__spill_map(&seat->spill, seat->lane_fd, whole, COVEY__READ_ONLY) != COVEY_OK)
        covey__spill_map(&seat->spill, seat->lane_fd, needed, COVEY__READ_ONLY);
}

/* Returns false if the span is not inside the file, which can grow but never shrink. */
static bool find_spilled(struct covey__seat *seat, struct covey__segment span,
                         struct payload *payload)
{
    uint64_t end = span.offset + span.size;
    if (end < span.offset || span.size == 0 || end > SIZE_MAX / 2)
        return false;
    if (end > seat->spill.size) {
        uint64_t file_size = covey__memfd_size(seat->lane_fd);
        if (file_size >= COVEY__SPILL_OFFSET + end)
            map_spill(seat, (size_t)(file_size - COVEY__SPILL_OFFSET), (size_t)end);
        else if (file_size != 0) /* a length that cannot be read is not the worker's fault */
            return false;
    }
    payload->data = end <= seat->spill.size ? seat->spill.data + span.offset : NULL;
    payload->size = (size_t)span.size;
    return true;
}

static bool find_payload(struct covey__seat *seat, const struct covey__record *record,
                         const unsigned char *rest, struct payload *payload)
{
    *payload = (struct payload){rest, record->size};
    if (!record->spilled)
        return true;
    struct covey__segment span;
    memcpy(&span, rest, sizeof span);
    return record->size == sizeof span && find_spilled(seat, span, payload);
}

static int copy_payload(struct covey__engine *engine, covey_future *future, struct payload payload,
                        bool failed)
{
    unsigned char *copy =
        payload.data ? covey__future_reserve(future, engine->base.stash, payload.size + failed)
                     : NULL;
    if (!copy) {
        covey__future_format(future, "there is no memory for the task's result of %zu bytes",
                             payload.size);
        future->code = COVEY_ENOMEM;
        return COVEY_EFAILED;
    }
    if (payload.size > 0)
        memcpy(copy, payload.data, payload.size);
    if (failed)
        copy[payload.size] = '\0';
    future->size = payload.size;
    return failed ? COVEY_EFAILED : COVEY_OK;
}

static void deliver(struct covey__engine *engine, struct covey__seat *seat, struct covey__job *job,
                    const struct covey__record *record, struct payload payload)
{
    covey_future *future = &job->future;
    covey__dispatch_take(engine, job);
    future->attempts++;
    future->pid = seat->worker.pid != 0 ? seat->worker.pid : atomic_load(&seat->lane->pid);
    future->queued_ns =
        record->started_ns > job->submitted_ns ? record->started_ns - job->submitted_ns : 0;
    future->run_ns = record->run_ns > 0 ? record->run_ns : 0;
    int status = COVEY_EOVERTIME;
    if (record->run_ns <= job->time_limit_ns) {
        future->code = record->failed ? record->code : 0;
        bool long_copy = payload.size >= LONG_COPY;
        if (long_copy) {
            seat->copying = true;
            covey__engine_unlock(engine);
        }
        status = copy_payload(engine, future, payload, record->failed != 0);
        if (long_copy) {
            covey__lock(&engine->lock);
            seat->copying = false;
        }
    }
    engine->collected++;
    seat->worker.has_worked = true;
    covey__dispatch_end(engine, job, status);
}

/* Delivers the record at `at`, and returns its length; or 0 if it is not whole, or not yet done. */
static uint32_t collect_record(struct covey__engine *engine, struct covey__seat *seat, uint32_t at,
                               uint32_t published)
{
    /* Copied, so that what is checked is what is used. */
    struct covey__record record;
    const unsigned char *bytes = seat->lane->ring + at % COVEY__RING;
    if (published > READ_AHEAD)
        __builtin_prefetch(seat->lane->ring + (at + READ_AHEAD) % COVEY__RING);
    memcpy(&record, bytes, sizeof record);
    atomic_signal_fence(memory_order_seq_cst);

    uint32_t length = covey__record_length(record.size);
    struct covey__job *job = covey__job_at(engine, record.position);
    if (job && record.size <= COVEY__INLINE_RESULT && length <= published) {
        uint64_t word = atomic_load(covey__word_at(engine, record.position));
        if (job == seat->worker.victim ||
            word == covey__word(record.position, seat->index, COVEY__RUNNING))
            return 0;
        struct payload payload;
        if (word == covey__word(record.position, seat->index, COVEY__DONE) &&
            atomic_load(&job->stage) == COVEY__ON_BOARD &&
            find_payload(seat, &record, bytes + sizeof record, &payload)) {
            deliver(engine, seat, job, &record, payload);
            return length;
        }
    }
    covey__seat_condemn(engine, seat, true);
    return 0;
}

void covey__collect_lane(struct covey__engine *engine, struct covey__seat *seat)
{
    struct covey__lane *lane = seat->lane;
    uint32_t head = atomic_load(&lane->head);
    uint32_t start = atomic_load(&seat->consumed);
    if (head == start || seat->worker.damaged || !covey__seat_has_worker(seat))
        return;
    if (seat->copying) {
        seat->missed = true;
        return;
    }
    if (head - start > COVEY__RING) {
        covey__seat_condemn(engine, seat, true);
        return;
    }
    uint32_t at = start;
    for (uint32_t length; at != head && (length = collect_record(engine, seat, at, head - at));)
        at += length;
    if (at != start) {
        /* Relaxed: the lock orders it for all who act on it. */
        atomic_store_explicit(&seat->consumed, at, memory_order_relaxed);
        atomic_store(&lane->consumed, at);
        if (atomic_load(&lane->cramped))
            covey__futex_wake(&lane->consumed, 1, COVEY__SHARED);
    }
    /* Whoever passed this lane over may have used up the bell for a record behind `head`. */
    if (seat->missed) {
        seat->missed = false;
        covey__engine_alarm(engine);
    }
}

void covey__collect(struct covey__engine *engine)
{
    engine->submits = 0;
    for (int i = 0; i < engine->base.workers; i++)
        covey__collect_lane(engine, &engine->seats[i]);
    covey__dispatch_refill(engine);
}

static void set_bell(struct covey__engine *engine, uint32_t value)
{
    if (atomic_load(&engine->commons->bell) != value)
        atomic_store(&engine->commons->bell, value);
}

static uint32_t supervisors_bell(struct covey__engine *engine)
{
    bool awaited = engine->followers > 0 || atomic_load(&engine->listened) ||
                   atomic_load(&engine->base.mode) != COVEY__OPEN;
    if (awaited && engine->jobs > 0)
        return COVEY__BELL_ON_EMPTY | (engine->napping ? 0 : COVEY__BELL_ON_RESULT);
    return covey__list_empty(&engine->backlog) ? 0 : COVEY__BELL_ON_EMPTY;
}

void covey__collect_settle(struct covey__engine *engine)
{
    if (!engine->leader)
        set_bell(engine, supervisors_bell(engine));
    covey__collect(engine);
}

void covey__collect_rouse(struct covey__engine *engine)
{
    if (engine->leader_asleep) {
        engine->leader_asleep = false;
        atomic_store(&engine->commons->bell, 0);
        covey__futex_wake(&engine->commons->bell, INT_MAX, COVEY__SHARED);
    }
}

void covey__engine_unlock(struct covey__engine *engine)
{
    if (engine->leader_asleep && covey__wait_over(engine->leader))
        covey__collect_rouse(engine);
    covey__unlock(&engine->lock);
}

void covey__collect_listened(struct covey__backend *backend)
{
    struct covey__engine *engine = covey__engine_of(backend);
    if (atomic_load(&engine->listened))
        return;
    covey__lock(&engine->lock);
    if (engine->jobs > 0) {
        atomic_store(&engine->listened, true);
        covey__collect_settle(engine);
    }
    covey__engine_unlock(engine);
}

/* A look without the lock. */
static bool has_results(struct covey__engine *engine)
{
    for (int i = 0; i < engine->base.workers; i++) {
        struct covey__seat *seat = &engine->seats[i];
        if (atomic_load(&seat->lane->head) != atomic_load(&seat->consumed))
            return true;
    }
    return false;
}

/* Called with the lock held, like the two that follow. */
static void spin(struct covey__engine *engine, const struct covey__wait *wait)
{
    struct covey__spin bout = {0};
    for (bool spinning = true; spinning && !covey__wait_over(wait);) {
        covey__engine_unlock(engine);
        while ((spinning = covey__spin(&bout)) && !has_results(engine) && !covey__wait_over(wait))
            continue;
        covey__lock(&engine->lock);
        if (spinning)
            covey__collect(engine);
    }
}

static void sleep_on_bell(struct covey__engine *engine, uint32_t when, int64_t deadline)
{
    uint32_t bell = COVEY__BELL_LEADER | when;
    set_bell(engine, bell);
    covey__collect(engine);
    /* A nap counts on the board emptying later: it is pointless if that has just happened. */
    if (covey__wait_over(engine->leader) ||
        (when == COVEY__BELL_ON_EMPTY && !covey__dispatch_is_deep(engine)))
        return;
    engine->leader_asleep = true;
    covey__unlock(&engine->lock);
    covey__futex_wait(&engine->commons->bell, bell, deadline, COVEY__SHARED);
    covey__lock(&engine->lock);
    engine->leader_asleep = false;
    covey__collect(engine);
}

/* Naps while that brings results; when one brings none, waits to be woken by the next. */
static void lead(struct covey__engine *engine, const struct covey__wait *wait, bool exclusive)
{
    engine->leader = wait;
    set_bell(engine, 0);
    spin(engine, wait);
    for (bool may_nap = true; !covey__wait_over(wait) && !covey__passed(wait->deadline);) {
        uint64_t before = engine->collected;
        if (may_nap && covey__dispatch_is_deep(engine))
            sleep_on_bell(engine, COVEY__BELL_ON_EMPTY,
                          covey__sooner(wait->deadline, covey__deadline(COVEY__NAP_NS)));
        else if (exclusive)
            sleep_on_bell(engine, COVEY__BELL_ON_EMPTY | COVEY__BELL_ON_RESULT, wait->deadline);
        else
            break;
        may_nap = engine->collected != before;
    }
    engine->leader = NULL;
    uint32_t bell = supervisors_bell(engine);
    set_bell(engine, bell);
    if (bell != 0)
        covey__collect(engine);
}

static void follow(struct covey__engine *engine, const struct covey__wait *wait)
{
    engine->followers++;
    covey__collect_settle(engine);
    covey__engine_unlock(engine);
    covey__wait_asleep(wait);
    covey__lock(&engine->lock);
    engine->followers--;
}

/* Only a wait that the engine alone can end may sleep on the bell for long. */
void covey__collect_wait(struct covey__backend *backend, const struct covey__wait *wait,
                         bool exclusive)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__lock(&engine->lock);
    covey__collect(engine);
    if (wait->deadline != 0 && !covey__wait_over(wait)) {
        if (engine->leader)
            spin(engine, wait);
        else
            lead(engine, wait, exclusive);
        if (!covey__wait_over(wait) && !covey__passed(wait->deadline))
            follow(engine, wait);
    }
    covey__engine_unlock(engine);
}
