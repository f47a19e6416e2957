/*
 * Taking results from the lanes.
 *
 * A thread that waits for a future collects for itself, since a hop through another thread would
 * triple the round trip. One waiter at a time is the leader, whom the workers wake directly. Others
 * are followers: they sleep on their own words, and the leader or the supervisor collects for them.
 * Where nobody waits or listens the bell stays silent, and results lie in the rings until needed.
 */
#include "process/owner.h"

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
static void map_spill(struct covey__worker_slot *slot, size_t whole, size_t needed)
{
    if (covey__spill_map(&slot->spill, slot->channel_fd, whole, COVEY__READ_ONLY) != COVEY_OK)
        covey__spill_map(&slot->spill, slot->channel_fd, needed, COVEY__READ_ONLY);
}

/* Returns false if the span is not inside the file, which can grow but never shrink. */
static bool find_spilled(struct covey__worker_slot *slot, struct covey__span span,
                         struct payload *payload)
{
    uint64_t end = span.offset + span.size;
    if (end < span.offset || span.size == 0 || end > SIZE_MAX / 2)
        return false;
    if (end > slot->spill.size) {
        uint64_t file_size = covey__memfd_size(slot->channel_fd);
        if (file_size >= COVEY__SPILL_OFFSET + end)
            map_spill(slot, (size_t)(file_size - COVEY__SPILL_OFFSET), (size_t)end);
        else if (file_size != 0) /* a length that cannot be read is not the worker's fault */
            return false;
    }
    payload->data = end <= slot->spill.size ? slot->spill.data + span.offset : NULL;
    payload->size = (size_t)span.size;
    return true;
}

static bool find_payload(struct covey__worker_slot *slot, const struct covey__record *record,
                         const unsigned char *rest, struct payload *payload)
{
    *payload = (struct payload){rest, record->size};
    if (!record->spilled)
        return true;
    struct covey__span span;
    memcpy(&span, rest, sizeof span);
    return record->size == sizeof span && find_spilled(slot, span, payload);
}

static int copy_payload(struct covey__owner *owner, covey_future *future, struct payload payload,
                        bool failed)
{
    unsigned char *copy = payload.data ? covey__future_reserve(future, owner->base.buffer_cache,
                                                               payload.size + failed)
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

static void deliver(struct covey__owner *owner, struct covey__worker_slot *slot,
                    struct covey__job *job, const struct covey__record *record,
                    struct payload payload)
{
    covey_future *future = &job->future;
    covey__dispatch_take(owner, job);
    future->attempts++;
    future->pid = slot->worker.pid != 0 ? slot->worker.pid : atomic_load(&slot->channel->pid);
    future->queued_ns =
        record->started_ns > job->submitted_ns ? record->started_ns - job->submitted_ns : 0;
    future->run_ns = record->run_ns > 0 ? record->run_ns : 0;
    int status = COVEY_EOVERTIME;
    if (record->run_ns <= job->time_limit_ns) {
        future->code = record->failed ? record->code : 0;
        bool long_copy = payload.size >= LONG_COPY;
        if (long_copy) {
            slot->copying = true;
            covey__owner_unlock(owner);
        }
        status = copy_payload(owner, future, payload, record->failed != 0);
        if (long_copy) {
            covey__lock(&owner->lock);
            slot->copying = false;
        }
    }
    owner->collected++;
    slot->worker.has_worked = true;
    covey__dispatch_end(owner, job, status);
}

/* Delivers the record at `at`, and returns its length; or 0 if it is not whole, or not yet done. */
static uint32_t collect_record(struct covey__owner *owner, struct covey__worker_slot *slot,
                               uint32_t at, uint32_t published)
{
    /* Copied, so that what is checked is what is used. */
    struct covey__record record;
    const unsigned char *bytes = slot->channel->ring + at % COVEY__RING;
    if (published > READ_AHEAD)
        __builtin_prefetch(slot->channel->ring + (at + READ_AHEAD) % COVEY__RING);
    memcpy(&record, bytes, sizeof record);
    atomic_signal_fence(memory_order_seq_cst);

    uint32_t length = covey__record_length(record.size);
    struct covey__job *job = covey__job_at(owner, record.position);
    if (job && record.size <= COVEY__INLINE_RESULT && length <= published) {
        uint64_t word = atomic_load(covey__word_at(owner, record.position));
        if (job == slot->worker.killed_job ||
            word == covey__word(record.position, slot->index, COVEY__RUNNING))
            return 0;
        struct payload payload;
        if (word == covey__word(record.position, slot->index, COVEY__DONE) &&
            atomic_load(&job->stage) == COVEY__ON_BOARD &&
            find_payload(slot, &record, bytes + sizeof record, &payload)) {
            deliver(owner, slot, job, &record, payload);
            return length;
        }
    }
    covey__slot_request_kill(owner, slot, true);
    return 0;
}

void covey__collect_channel(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__channel *channel = slot->channel;
    uint32_t head = atomic_load(&channel->head);
    uint32_t start = atomic_load(&slot->consumed);
    if (head == start || slot->worker.damaged || !covey__slot_has_worker(slot))
        return;
    if (slot->copying) {
        slot->missed = true;
        return;
    }
    if (head - start > COVEY__RING) {
        covey__slot_request_kill(owner, slot, true);
        return;
    }
    uint32_t at = start;
    for (uint32_t length; at != head && (length = collect_record(owner, slot, at, head - at));)
        at += length;
    if (at != start) {
        /* Relaxed: the lock orders it for all who act on it. */
        atomic_store_explicit(&slot->consumed, at, memory_order_relaxed);
        atomic_store(&channel->consumed, at);
        if (atomic_load(&channel->writer_waiting))
            covey__futex_wake(&channel->consumed, 1, COVEY__SHARED);
    }
    /* Whoever passed this lane over may have used up the bell for a record behind `head`. */
    if (slot->missed) {
        slot->missed = false;
        covey__supervisor_wake(owner);
    }
}

void covey__collect(struct covey__owner *owner)
{
    owner->submits = 0;
    for (int i = 0; i < owner->base.workers; i++)
        covey__collect_channel(owner, &owner->worker_slots[i]);
    covey__dispatch_refill(owner);
}

static void set_bell(struct covey__owner *owner, uint32_t value)
{
    if (atomic_load(&owner->board->notify) != value)
        atomic_store(&owner->board->notify, value);
}

static uint32_t supervisors_bell(struct covey__owner *owner)
{
    bool awaited = owner->followers > 0 || atomic_load(&owner->listened) ||
                   atomic_load(&owner->base.mode) != COVEY__OPEN;
    if (awaited && owner->jobs > 0)
        return COVEY__NOTIFY_ON_EMPTY | (owner->napping ? 0 : COVEY__NOTIFY_ON_RESULT);
    return covey__list_empty(&owner->backlog) ? 0 : COVEY__NOTIFY_ON_EMPTY;
}

void covey__collect_and_subscribe(struct covey__owner *owner)
{
    if (!owner->leader)
        set_bell(owner, supervisors_bell(owner));
    covey__collect(owner);
}

void covey__collect_wake_leader(struct covey__owner *owner)
{
    if (owner->leader_asleep) {
        owner->leader_asleep = false;
        atomic_store(&owner->board->notify, 0);
        covey__futex_wake(&owner->board->notify, INT_MAX, COVEY__SHARED);
    }
}

void covey__owner_unlock(struct covey__owner *owner)
{
    if (owner->leader_asleep && covey__wait_over(owner->leader))
        covey__collect_wake_leader(owner);
    covey__unlock(&owner->lock);
}

void covey__collect_listened(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    if (atomic_load(&owner->listened))
        return;
    covey__lock(&owner->lock);
    if (owner->jobs > 0) {
        atomic_store(&owner->listened, true);
        covey__collect_and_subscribe(owner);
    }
    covey__owner_unlock(owner);
}

/* A look without the lock. */
static bool has_results(struct covey__owner *owner)
{
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (atomic_load(&slot->channel->head) != atomic_load(&slot->consumed))
            return true;
    }
    return false;
}

/* Called with the lock held, like the two that follow. */
static void spin(struct covey__owner *owner, const struct covey__wait *wait)
{
    struct covey__spin bout = {0};
    for (bool spinning = true; spinning && !covey__wait_over(wait);) {
        covey__owner_unlock(owner);
        while ((spinning = covey__spin(&bout)) && !has_results(owner) && !covey__wait_over(wait))
            continue;
        covey__lock(&owner->lock);
        if (spinning)
            covey__collect(owner);
    }
}

static void sleep_on_bell(struct covey__owner *owner, uint32_t when, int64_t deadline)
{
    uint32_t notify = COVEY__NOTIFY_LEADER | when;
    set_bell(owner, notify);
    covey__collect(owner);
    /* A nap counts on the board emptying later: it is pointless if that has just happened. */
    if (covey__wait_over(owner->leader) ||
        (when == COVEY__NOTIFY_ON_EMPTY && !covey__dispatch_is_deep(owner)))
        return;
    owner->leader_asleep = true;
    covey__unlock(&owner->lock);
    covey__futex_wait(&owner->board->notify, notify, deadline, COVEY__SHARED);
    covey__lock(&owner->lock);
    owner->leader_asleep = false;
    covey__collect(owner);
}

/* Naps while that brings results; when one brings none, waits to be woken by the next. */
static void lead(struct covey__owner *owner, const struct covey__wait *wait, bool exclusive)
{
    owner->leader = wait;
    set_bell(owner, 0);
    spin(owner, wait);
    for (bool may_nap = true; !covey__wait_over(wait) && !covey__passed(wait->deadline);) {
        uint64_t before = owner->collected;
        if (may_nap && covey__dispatch_is_deep(owner))
            sleep_on_bell(owner, COVEY__NOTIFY_ON_EMPTY,
                          covey__sooner(wait->deadline, covey__deadline(COVEY__NAP_NS)));
        else if (exclusive)
            sleep_on_bell(owner, COVEY__NOTIFY_ON_EMPTY | COVEY__NOTIFY_ON_RESULT, wait->deadline);
        else
            break;
        may_nap = owner->collected != before;
    }
    owner->leader = NULL;
    uint32_t notify = supervisors_bell(owner);
    set_bell(owner, notify);
    if (notify != 0)
        covey__collect(owner);
}

static void follow(struct covey__owner *owner, const struct covey__wait *wait)
{
    owner->followers++;
    covey__collect_and_subscribe(owner);
    covey__owner_unlock(owner);
    covey__wait_asleep(wait);
    covey__lock(&owner->lock);
    owner->followers--;
}

/* Only a wait that the engine alone can end may sleep on the bell for long. */
void covey__collect_wait(struct covey__backend *backend, const struct covey__wait *wait,
                         bool exclusive)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    covey__collect(owner);
    if (wait->deadline != 0 && !covey__wait_over(wait)) {
        if (owner->leader)
            spin(owner, wait);
        else
            lead(owner, wait, exclusive);
        if (!covey__wait_over(wait) && !covey__passed(wait->deadline))
            follow(owner, wait);
    }
    covey__owner_unlock(owner);
}
