/* Taking results from the channels, in whichever thread holds the owner's lock. */
#include "backend/process/owner/collect.h"

#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/result_blocks.h"
#include "backend/process/owner/runs.h"
#include "backend/process/owner/scan.h"
#include "backend/process/owner/streams.h"
#include "backend/process/owner/worker_slot.h"
#include "base/copy.h"
#include "base/inlining.h"

#include <string.h>

/* A result of this size is copied without the lock. */
#define LONG_COPY ((size_t)128 << 10)
/* Records this far on are fetched from the worker's cache while earlier ones are delivered. */
#define READ_AHEAD 768
/* And so is the job this many positions on, which has waited long enough to leave the cache. */
#define JOBS_AHEAD 6

/* What one collection may do. */
struct allowance {
    bool may_unlock;
    size_t spilled_bytes; /* otherwise, how many more of them it may copy */
};

/* A record's payload, checked. */
struct payload {
    const unsigned char *data; /* NULL if the spill cannot be mapped */
    size_t size;
    bool is_in_block;
};

/* Mapping a block, or freeing it, counts as a long copy however little of it is used. */
static size_t cost_of(struct payload payload)
{
    return payload.is_in_block ? SIZE_MAX : payload.size;
}

/* Mapping all of the file keeps the remaps few; near a limit, `needed` will have to do. */
static void map_spill(struct covey__worker_slot *slot, size_t whole, size_t needed)
{
    if (covey__spill_map(&slot->spill, slot->channel_fd, whole, COVEY__READ_ONLY) != COVEY_OK)
        covey__spill_map(&slot->spill, slot->channel_fd, needed, COVEY__READ_ONLY);
}

/* Returns false if the span is not inside the file, which can grow but never shrink. */
COVEY__OUT_OF_LINE static bool find_spilled(struct covey__worker_slot *slot,
                                            struct covey__span span, struct payload *payload)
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

/* B9 */
static bool find_in_block(const struct covey__worker_slot *slot, struct covey__span span,
                          struct payload *payload)
{
    const struct covey__snapshot *block = slot->worker.result_block;
    if (!block || span.offset != block->locator.serial || span.size > block->locator.size)
        return false;
    *payload = (struct payload){block->data, (size_t)span.size, true};
    return true;
}

static bool find_payload(struct covey__worker_slot *slot, const struct covey__record *record,
                         const unsigned char *rest, struct payload *payload)
{
    *payload = (struct payload){rest, record->size, false};
    if (!record->spilled)
        return true;
    struct covey__span span;
    memcpy(&span, rest, sizeof span);
    return record->size == sizeof span &&
           (record->spilled == COVEY__IN_BLOCK ? find_in_block(slot, span, payload)
                                               : find_spilled(slot, span, payload));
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
    covey__copy(copy, payload.data, payload.size);
    if (failed)
        copy[payload.size] = '\0';
    future->size = payload.size;
    return failed ? COVEY_EFAILED : COVEY_OK;
}

/* A failure's report, or a result that is shorter than its block, is copied out of that. */
COVEY__OUT_OF_LINE static int take_long_payload_unlocking(struct covey__owner *owner,
                                                          struct covey__worker_slot *slot,
                                                          covey_future *future,
                                                          struct payload payload, bool failed)
{
    struct covey__snapshot *block = payload.is_in_block ? covey__slot_take_block(slot) : NULL;
    slot->copying = true;
    covey__owner_unlock(owner);
    bool is_mapped =
        block && !failed && payload.size == block->locator.size && covey__future_map(future, block);
    int status = is_mapped ? COVEY_OK : copy_payload(owner, future, payload, failed);
    covey__snapshot_release(block);
    covey__lock(&owner->lock);
    slot->copying = false;
    return status;
}

static bool is_part(struct covey__job *job, const struct covey__record *record)
{
    return !record->failed && record->items > 0 && !covey__job_chunk(job);
}

/* A worker dates a task from the end of its last one, which may be before the submit. */
static void note_times(struct covey__job *job, const struct covey__record *record)
{
    int64_t queued_ns = record->started_ns > 0 ? record->started_ns - job->submitted_ns : 0;
    int64_t early_ns = queued_ns < 0 && !is_part(job, record) ? -queued_ns : 0;
    job->future.queued_ns = queued_ns > 0 ? queued_ns : 0;
    job->future.run_ns = record->run_ns > early_ns ? record->run_ns - early_ns : 0;
}

/* Ends a job that is off the board. It releases the lock for a long copy. */
static void deliver(struct covey__owner *owner, struct covey__worker_slot *slot,
                    struct covey__job *job, const struct covey__record *record,
                    struct payload payload)
{
    covey_future *future = &job->future;

    job->holder = (uint32_t)slot->index;
    future->attempts++;
    future->pid = covey__slot_pid(slot);
    note_times(job, record);
    int status = COVEY_EOVERTIME;
    if (future->has_backtrace) /* of an earlier attempt */
        covey__future_set_backtrace(future, "", 0);
    if (record->run_ns <= job->time_limit_ns || covey__job_chunk(job)) { /* R7 */
        future->code = record->failed ? record->code : 0;
        status =
            cost_of(payload) >= LONG_COPY
                ? take_long_payload_unlocking(owner, slot, future, payload, record->failed != 0)
                : copy_payload(owner, future, payload, record->failed != 0);
    } else if (payload.is_in_block) {
        covey__snapshot_release(covey__slot_take_block(slot));
    }
    if (payload.size > COVEY__INLINE_RESULT)
        covey__throttle_note_result(&owner->throttle, payload.size);
    owner->collection.collected++;
    slot->worker.has_worked = true;
    covey__dispatch_end(owner, job, status);
}

/* What a collection may not copy is left to the supervisor. */
static bool may_copy(struct covey__owner *owner, struct allowance *allowance, size_t size)
{
    if (allowance->may_unlock || size <= COVEY__INLINE_RESULT)
        return true;
    if (size > allowance->spilled_bytes) {
        covey__owner_wake_supervisor(owner);
        return false;
    }
    allowance->spilled_bytes -= size;
    return true;
}

enum verdict {
    COLLECTED,
    STAYS,
    INVALID
};

static enum verdict collect_part(struct covey__owner *owner, struct covey__worker_slot *slot,
                                 struct covey__job *job, const struct covey__record *record,
                                 const unsigned char *rest)
{
    if (covey__job_items(job) == 1)
        return COLLECTED; /* while it was open (R5) */
    unsigned char list[COVEY__INLINE_RESULT];
    size_t size = record->items < covey__job_items(job)
                      ? covey__run_copy_part(list, rest, record->size, record->items)
                      : 0;
    if (size == 0)
        return INVALID;
    struct covey__job *piece = covey__dispatch_take_items(owner, job, record->items);
    if (!piece)
        return STAYS;
    covey__job_run(piece)->has_list = true;
    deliver(owner, slot, piece, record, (struct payload){list, size, false});
    return COLLECTED;
}

/* R4: any record of a run but its last. */
COVEY__OUT_OF_LINE static enum verdict
collect_from_run(struct covey__owner *owner, struct covey__worker_slot *slot,
                 struct covey__job *job, const struct covey__record *record,
                 const unsigned char *rest, struct allowance *allowance)
{
    uint64_t word = atomic_load(covey__word_at(owner, job->position));
    if (covey__word_worker(word) != slot->index ||
        word == covey__word(job->position, 0, COVEY__READY))
        return INVALID;
    if (is_part(job, record))
        return collect_part(owner, slot, job, record, rest);
    if (!covey__run_is_past_first(slot, job))
        return STAYS;
    struct payload payload;
    if (!find_payload(slot, record, rest, &payload))
        return INVALID;
    struct covey__job *piece = may_copy(owner, allowance, cost_of(payload))
                                   ? covey__dispatch_take_items(owner, job, 1)
                                   : NULL;
    if (piece)
        deliver(owner, slot, piece, record, payload);
    return piece ? COLLECTED : STAYS;
}

/* B10. It releases the lock for a long copy, during which the job may be given up. */
COVEY__OUT_OF_LINE static enum verdict
collect_value(struct covey__owner *owner, struct covey__worker_slot *slot, struct covey__job *job,
              const struct covey__record *record, const unsigned char *rest,
              struct allowance *allowance)
{
    struct payload payload;
    if (!covey__stream_is_from(owner, slot, job) || (uint32_t)record->code > COVEY__BYTES_AHEAD ||
        !find_payload(slot, record, rest, &payload) || payload.is_in_block)
        return INVALID;
    if (!may_copy(owner, allowance, payload.size))
        return STAYS;
    uint64_t position = job->position;
    if (payload.size >= LONG_COPY) {
        slot->copying = true;
        covey__owner_unlock(owner);
    }
    struct covey__value *value =
        payload.data ? covey__value_new(owner->base.buffer_cache, payload.size) : NULL;
    if (value) {
        covey__copy(value->data, payload.data, payload.size);
        value->held = (size_t)record->code;
    }
    if (payload.size >= LONG_COPY) {
        covey__lock(&owner->lock);
        slot->copying = false;
    }
    if ((job = covey__job_at(owner, position)))
        covey__future_put_value(&job->future, value);
    else
        covey__value_free(value);
    owner->collection.collected++;
    slot->worker.is_streaming = true;
    return COLLECTED;
}

/* R5. The items' time goes to the one that the run was cut at. */
static void collect_open_part(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__job *job = covey__run_with_open_part(owner, slot);
    slot->worker.has_open_part = job != NULL;
    uint32_t at = atomic_load(&slot->consumed);
    if (!job || slot->copying || atomic_load(&slot->channel->head) != at)
        return;
    struct covey__record record = {.started_ns = atomic_load(&slot->channel->busy_since),
                                   .items = (uint32_t)covey__job_items(job) - 1,
                                   .size = COVEY__INLINE_RESULT};
    if (collect_part(owner, slot, job, &record,
                     slot->channel->ring + at % COVEY__RING + sizeof record) == INVALID)
        covey__slot_request_kill(owner, slot, true);
}

/* Delivers the record at `at` (B5), and returns its length; or 0 if it stays in the ring. */
static uint32_t collect_record(struct covey__owner *owner, struct covey__worker_slot *slot,
                               uint32_t at, uint32_t published, struct allowance *allowance)
{
    /* Copied, so that what is checked is what is used. */
    struct covey__record record;
    const unsigned char *bytes = slot->channel->ring + at % COVEY__RING;
    if (published > READ_AHEAD)
        __builtin_prefetch(slot->channel->ring + (at + READ_AHEAD) % COVEY__RING);
    memcpy(&record, bytes, sizeof record);
    atomic_signal_fence(memory_order_seq_cst);

    uint32_t length = covey__record_length(record.size);
    struct covey__job *job = owner->board_jobs[record.position % COVEY__BOARD_SIZE];
    covey__job_prefetch(owner->board_jobs[(record.position + JOBS_AHEAD) % COVEY__BOARD_SIZE]);
    bool is_whole = job && (uint32_t)job->position == record.position &&
                    record.size <= COVEY__INLINE_RESULT && length <= published;
    if (is_whole && record.items == COVEY__EMITTED) {
        enum verdict verdict =
            collect_value(owner, slot, job, &record, bytes + sizeof record, allowance);
        if (verdict != INVALID)
            return verdict == COLLECTED ? length : 0;
    } else if (is_whole && covey__job_run(job) && !covey__job_chunk(job) &&
               (is_part(job, &record) || covey__job_items(job) > 1)) {
        enum verdict verdict =
            collect_from_run(owner, slot, job, &record, bytes + sizeof record, allowance);
        if (verdict != INVALID)
            return verdict == COLLECTED ? length : 0;
    } else if (is_whole) {
        uint64_t word = atomic_load(covey__word_at(owner, job->position));
        if (job == slot->worker.killed_job ||
            word == covey__word(job->position, slot->index, COVEY__RUNNING))
            return 0;
        struct payload payload;
        if (word == covey__word(job->position, slot->index, COVEY__DONE) &&
            atomic_load(&job->stage) == COVEY__ON_BOARD &&
            (!covey__job_chunk(job) || covey__chunk_note_record(owner, job, &record)) &&
            find_payload(slot, &record, bytes + sizeof record, &payload)) {
            if (!may_copy(owner, allowance, cost_of(payload)))
                return 0;
            covey__dispatch_take(owner, job);
            deliver(owner, slot, job, &record, payload);
            return length;
        }
    }
    covey__slot_request_kill(owner, slot, true);
    return 0;
}

COVEY__FLATTEN static void collect_ring(struct covey__owner *owner, struct covey__worker_slot *slot,
                                        struct allowance *allowance)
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
    for (uint32_t length;
         at != head && (length = collect_record(owner, slot, at, head - at, allowance));)
        at += length;
    if (at != start) {
        /* Relaxed: the lock orders it for all who act on it. */
        atomic_store_explicit(&slot->consumed, at, memory_order_relaxed);
        atomic_store(&channel->consumed, at);
        if (atomic_load(&channel->writer_waiting))
            covey__futex_wake(&channel->consumed, 1, COVEY__SHARED);
    }
    /* Whoever skipped this channel may have used up the notification of a record behind `head`. */
    if (slot->missed) {
        slot->missed = false;
        covey__owner_wake_supervisor(owner);
    }
}

static void collect_channel(struct covey__owner *owner, struct covey__worker_slot *slot,
                            struct allowance *allowance)
{
    collect_ring(owner, slot, allowance);
    if (slot->worker.has_open_part)
        collect_open_part(owner, slot);
    if (slot->worker.is_streaming)
        covey__stream_grant(owner, slot);
}

void covey__collect_channel_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    collect_channel(owner, slot, &(struct allowance){.may_unlock = true});
}

COVEY__OUT_OF_LINE static void collect_all(struct covey__owner *owner, struct allowance allowance)
{
    owner->collection.submits = 0;
    struct covey__scan scan = covey__scan_new(owner);
    for (uint64_t step = scan.first; step < scan.end; step++)
        collect_channel(owner, covey__scan_slot(owner, scan, step), &allowance);
    covey__throttle_update(owner);
    covey__dispatch_refill(owner);
}

void covey__collect_unlocking(struct covey__owner *owner)
{
    collect_all(owner, (struct allowance){.may_unlock = true});
    if (covey__has_deferred()) {
        covey__owner_unlock(owner);
        covey__lock(&owner->lock);
    }
}

void covey__collect_small(struct covey__owner *owner)
{
    collect_all(owner, (struct allowance){.spilled_bytes = LONG_COPY - 1});
}

void covey__subscribe(struct covey__owner *owner, uint32_t notify)
{
    if (atomic_load(&owner->board->notify) != notify)
        atomic_store(&owner->board->notify, notify);
}

static uint32_t supervisors_interest(struct covey__owner *owner)
{
    bool awaited = owner->collection.followers > 0 || atomic_load(&owner->listened) ||
                   atomic_load(&owner->base.mode) != COVEY__OPEN;
    if (awaited && owner->dispatch.jobs > 0)
        return COVEY__NOTIFY_ON_EMPTY | (owner->collection.napping ? 0 : COVEY__NOTIFY_ON_RESULT);
    return covey__first_of_backlog(owner) ? COVEY__NOTIFY_ON_EMPTY : 0;
}

bool covey__subscribe_supervisor(struct covey__owner *owner)
{
    if (owner->collection.leader)
        return false;
    uint32_t notify = supervisors_interest(owner);
    covey__subscribe(owner, notify);
    return notify != 0;
}
