/* The owner's view of a run that a worker has claimed: see runs.md. */
#include "backend/process/owner/runs.h"

#include "backend/process/owner/worker_slot.h"

#include <assert.h>

bool covey__run_follows(struct covey__job *job, struct covey__job *other)
{
    const struct covey__run *run = covey__job_run(job);
    const struct covey__run *others = covey__job_run(other);
    if (!others)
        return false;
    if (others->arguments == run->arguments)
        return others->first < run->first;
    return others->first > 0 && other->submitted_ns < job->submitted_ns;
}

struct covey__job *covey__uncut_run(struct covey__owner *owner,
                                    const struct covey__worker_slot *slot)
{
    if (!covey__slot_has_worker(slot) || slot->worker.damaged)
        return NULL;
    struct covey__job *job = covey__running_job(owner, slot);
    const struct covey__run *run = job ? covey__job_run(job) : NULL;
    return run && !run->is_cut ? job : NULL;
}

static void note_finished(struct covey__owner *owner, struct covey__job *job, size_t finished)
{
    const struct covey__run *chunk = covey__job_chunk(job);
    if (chunk && finished > chunk->finished && finished < chunk->count)
        owner->base.events->progressed(owner->base.pool, job, finished);
}

/* Each swap that fails must show progress, so that no worker can keep the owner here. */
size_t covey__run_halt(struct covey__owner *owner, struct covey__worker_slot *slot,
                       struct covey__job *job, size_t only_at)
{
    struct covey__run *run = covey__job_run(job);
    uint64_t start = covey__progress(job->position, 0);
    assert(!run->is_cut); /* R2: once for each claim */
    uint64_t progress = atomic_load(&slot->channel->progress);
    for (uint64_t least = (uint64_t)run->collected + run->finished, reached;
         (reached = progress - start) >= least && reached < (uint64_t)run->collected + run->count;
         least = reached + 1) {
        if (only_at != COVEY__ANY_ITEM && reached != only_at)
            return 0;
        if (atomic_compare_exchange_strong(&slot->channel->progress, &progress,
                                           progress | COVEY__CUT)) {
            run->is_cut = true;
            job->holder = (uint32_t)slot->index;
            slot->worker.cut_position = job->position;
            slot->worker.has_open_part = run->kind == COVEY__ENTRIES;
            note_finished(owner, job, (size_t)reached);
            return (size_t)reached + 1;
        }
    }
    if (covey__running_job(owner, slot) == job)
        covey__slot_request_kill(owner, slot, true);
    return 0;
}

size_t covey__chunk_note_progress(struct covey__owner *owner, const struct covey__worker_slot *slot,
                                  struct covey__job *job)
{
    uint64_t progress = atomic_load(&slot->channel->progress);
    note_finished(owner, job, (size_t)(progress - covey__progress(job->position, 0)));
    return covey__job_chunk(job)->finished;
}

bool covey__chunk_note_record(struct covey__owner *owner, struct covey__job *job,
                              const struct covey__record *record)
{
    const struct covey__run *chunk = covey__job_chunk(job);
    note_finished(owner, job, record->items);
    return chunk->finished == record->items &&
           (record->failed || record->items + 1 == chunk->count);
}

bool covey__run_is_past_first(const struct covey__worker_slot *slot, struct covey__job *job)
{
    return atomic_load(&slot->channel->progress) !=
           covey__progress(job->position, covey__job_run(job)->collected);
}

struct covey__job *covey__run_with_open_part(struct covey__owner *owner,
                                             const struct covey__worker_slot *slot)
{
    if (!covey__slot_has_worker(slot) || slot->worker.damaged)
        return NULL;
    struct covey__job *job = covey__job_at(owner, slot->worker.cut_position);
    const struct covey__run *run = job ? covey__job_run(job) : NULL;
    bool is_its = run && run->kind == COVEY__ENTRIES && job->holder == (uint32_t)slot->index;
    return is_its && run->is_cut && run->count > 1 ? job : NULL;
}

size_t covey__run_copy_part(unsigned char list[COVEY__INLINE_RESULT], const unsigned char *source,
                            size_t size, size_t items)
{
    memcpy(list, source, size);
    atomic_signal_fence(memory_order_seq_cst);
    size_t end = COVEY__FIRST_ENTRY;
    for (size_t entry_size; items > 0; items--) {
        if (end + sizeof(uint32_t) > size)
            return 0;
        covey__entry_next(list, &end, &entry_size);
        if (entry_size > COVEY__LARGEST_LISTED_RESULT)
            return 0;
    }
    return end <= size ? end : 0;
}
