/* The supervisor's looks at runs: see stalls.h. */
#include "backend/process/owner/stalls.h"

#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/runs.h"
#include "base/clock.h"

/* The rest of a stalled run of entries goes back in runs of this part of the items started. */
#define STALLED_DIVISOR 4
/* The pause between two looks at a chunk is this part of its age, up to the longest. */
#define PAUSE_DIVISOR 16
#define LONGEST_PAUSE_NS COVEY_MS(20)
/* What a worker says of its time to unpack counts up to this. */
#define LONGEST_UNPACKING_NS COVEY_SECONDS(1)

/* A run of entries that is seen twice has an item that is not tiny, and may have more. */
static void cut_entries(struct covey__owner *owner, struct covey__worker_slot *slot,
                        struct covey__job *job)
{
    struct covey__job *rest = covey__dispatch_cut(owner, slot, job);
    const struct covey__run *run = covey__job_run(job);
    if (rest)
        covey__dispatch_divide(owner, rest, (run->collected + run->count) / STALLED_DIVISOR + 1);
    covey__dispatch_refill(owner);
}

/* The workers that have no job and none to claim. */
static size_t count_idle(struct covey__owner *owner)
{
    covey__dispatch_raise_floor(owner);
    if (owner->dispatch.floor != owner->dispatch.tail || covey__first_of_backlog(owner))
        return 0;
    size_t idle = 0;
    for (int i = 0; i < owner->base.size; i++)
        idle += !covey__running_job(owner, &owner->worker_slots[i]);
    return idle;
}

/*
 * Another worker must unpack the whole chunk before it can help. So the pace is measured for that
 * long, and the chunk is cut only if its rest would last twice as long at that pace.
 */
static void look_at_chunk(struct covey__owner *owner, struct covey__worker_slot *slot,
                          struct covey__job *job, int64_t now)
{
    struct covey__run *chunk = covey__job_chunk(job);
    struct covey__chunk_sighting *seen = &slot->worker.chunk;
    size_t reached = covey__chunk_note_progress(owner, slot, job);
    int64_t unpacking_ns = atomic_load(&slot->channel->unpacking_ns);
    if (unpacking_ns <= 0)
        return;
    if (unpacking_ns > chunk->unpacking_ns)
        chunk->unpacking_ns = covey__sooner(unpacking_ns, LONGEST_UNPACKING_NS);
    if (seen->sampled_at != 0 && now - seen->sampled_at < COVEY__STALL_NS + chunk->unpacking_ns)
        return;
    size_t left = chunk->count - reached - 1;
    chunk->has_long_rest =
        seen->sampled_at != 0 && left > 0 && left >= 2 * (reached - seen->reached);
    seen->sampled_at = now;
    seen->reached = reached;
    size_t idle = chunk->has_long_rest && chunk->kind == COVEY__CHUNK ? count_idle(owner) : 0;
    if (idle == 0)
        return;
    struct covey__job *rest = covey__dispatch_cut(owner, slot, job);
    if (rest)
        covey__dispatch_divide(owner, rest, (covey__job_items(rest) + idle) / (idle + 1));
    covey__dispatch_refill(owner);
}

struct covey__chunk_progress covey__host_chunk_progress(struct covey__backend *backend,
                                                        struct covey__job *job)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    const struct covey__run *chunk = covey__job_chunk(job);
    struct covey__chunk_progress progress = {chunk->finished, chunk->count,
                                             chunk->has_long_rest && !chunk->is_cut};
    covey__unlock(&owner->lock);
    return progress;
}

/* Returns the pause after which the slot needs another look, or COVEY_FOREVER. */
static int64_t look(struct covey__owner *owner, struct covey__worker_slot *slot, int64_t now)
{
    struct covey__job *job = covey__uncut_run(owner, slot);
    uint64_t seen = job ? job->position + 1 : 0;
    bool is_new = seen != slot->worker.seen_run;
    slot->worker.seen_run = seen;
    if (!job)
        return covey__run_with_open_part(owner, slot) ? COVEY__STALL_NS : COVEY_FOREVER;
    if (!covey__job_chunk(job)) {
        if (!is_new)
            cut_entries(owner, slot, job);
        return COVEY__STALL_NS;
    }
    if (is_new)
        slot->worker.chunk = (struct covey__chunk_sighting){.first_at = now};
    look_at_chunk(owner, slot, job, now);
    int64_t pause = (now - slot->worker.chunk.first_at) / PAUSE_DIVISOR;
    return pause < COVEY__STALL_NS ? COVEY__STALL_NS : covey__sooner(pause, LONGEST_PAUSE_NS);
}

/* R6. During a longer pause the word is UNWATCHED too, so that a new run ends the pause. */
int64_t covey__stalls_check(struct covey__owner *owner, int64_t look_at, int64_t now)
{
    _Atomic uint32_t *watch = &owner->board->watch;
    if (now < look_at && look_at - now <= COVEY__STALL_NS)
        return look_at;
    bool has_started = atomic_exchange(watch, COVEY__WATCHED) == COVEY__RUN_STARTED;
    int64_t pause = has_started ? COVEY__STALL_NS : COVEY_FOREVER;
    for (int i = 0; i < owner->base.workers; i++)
        pause = covey__sooner(pause, look(owner, &owner->worker_slots[i], now));
    uint32_t watched = COVEY__WATCHED;
    if (pause > COVEY__STALL_NS &&
        atomic_compare_exchange_strong(watch, &watched, COVEY__UNWATCHED))
        return covey__after(now, pause);
    return now + COVEY__STALL_NS;
}
