/* The owner's side of tasks that emit: their values come in, and their credit goes out (B10). */
#include "backend/process/owner/streams.h"

#include "backend/process/owner/dispatch.h"
#include "base/inlining.h"

bool covey__stream_is_from(struct covey__owner *owner, const struct covey__worker_slot *slot,
                           struct covey__job *job)
{
    if (job->call != COVEY__CALL_PLAIN && job->call != COVEY__CALL_PACKED)
        return false;
    uint64_t word = atomic_load(covey__word_at(owner, job->position));
    return job == slot->worker.killed_job ||
           word == covey__word(job->position, slot->index, COVEY__RUNNING) ||
           word == covey__word(job->position, slot->index, COVEY__DONE);
}

COVEY__OUT_OF_LINE void covey__stream_grant(struct covey__owner *owner,
                                            struct covey__worker_slot *slot)
{
    struct covey__channel *channel = slot->channel;
    struct covey__job *job = covey__running_job(owner, slot);
    if (!job || !(covey__future_stream(&job->future) || job->future.has_lost_value)) {
        slot->worker.is_streaming = false;
        atomic_store(&channel->credit, 0);
        return;
    }
    struct covey__credit credit = owner->base.events->credit(owner->base.pool, job);
    uint64_t word = covey__credit_word(job->position, credit);
    if (atomic_load(&channel->credit) != word) {
        atomic_store(&channel->credit, word);
        if (atomic_exchange(&channel->awaits_credit, 0))
            covey__futex_wake(&channel->awaits_credit, 1, COVEY__SHARED);
    }
    if (credit.refusal == COVEY_ESTOPPED)
        covey__dispatch_kill(owner, job, COVEY_ESTOPPED);
}

/* A job that is queued again after a crash may hang before its first value, and hear no refusal. */
static bool stop_if_refused(struct covey__owner *owner, struct covey__job *job)
{
    return job->retries > 0 && atomic_load(&job->stage) != COVEY__OFF_BOARD &&
           job->future.attempts > 0 &&
           owner->base.events->credit(owner->base.pool, job).refusal != COVEY_OK &&
           covey__dispatch_stop_queued(owner, job);
}

void covey__owner_renew_credit(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    if (!stop_if_refused(owner, job) && atomic_load(&job->stage) == COVEY__ON_BOARD) {
        int index = covey__word_worker(atomic_load(covey__word_at(owner, job->position)));
        struct covey__worker_slot *slot =
            &owner->worker_slots[index < backend->workers ? index : 0];
        if (covey__running_job(owner, slot) == job) {
            slot->worker.is_streaming = true;
            covey__stream_grant(owner, slot);
        }
    }
    covey__owner_unlock(owner);
}
