/* A worker's way through a chunk: see runs.md. */
#include "backend/process/worker/worker.h"

#include "base/clock.h"

int covey__worker_chunk_begin(struct covey__worker *worker)
{
    struct covey__worker_chunk *chunk = &worker->chunk;
    chunk->posted = worker->task.arg;
    chunk->reached = 0;
    chunk->claimed_at = worker->started;
    covey__worker_ask_for_watch(worker);
    const struct covey__block *block;
    int status = covey__arena_view_block(&worker->view, chunk->posted->blob_id, &block);
    if (status != COVEY_OK)
        return status;
    chunk->serial = block->serial;
    worker->task.arg = block->data;
    worker->task.size = (size_t)block->size;
    return COVEY_OK;
}

bool covey__worker_chunk(const struct covey__worker *worker, struct covey__chunk_slice *slice)
{
    const struct covey__run *posted = worker->chunk.posted;
    if (posted)
        *slice = (struct covey__chunk_slice){worker->chunk.serial, posted->first, posted->count};
    return posted != NULL;
}

void covey__worker_begin_items(struct covey__worker *worker)
{
    int64_t taken = covey__now() - worker->chunk.claimed_at;
    atomic_store(&worker->writer.channel->unpacking_ns, taken > 0 ? taken : 1);
}

/*
 * R7. An item that has overrun its limit unseen waits for the supervisor to see it. The chunk's one
 * record could not say so.
 */
static int64_t check_time_limit(struct covey__worker *worker)
{
    int64_t now = covey__now();
    if (now - worker->started > worker->chunk.posted->time_limit_ns)
        covey__channel_await_kill(worker->writer.channel, true);
    return now;
}

/* R1. The swap releases the relaxed stores. */
bool covey__worker_next_item(struct covey__worker *worker)
{
    struct covey__worker_chunk *chunk = &worker->chunk;
    struct covey__channel *channel = worker->writer.channel;
    int64_t now = worker->descriptor->has_time_limit ? check_time_limit(worker) : 0;
    /* A task that forks may return in the child too. */
    if (chunk->reached + 1 == chunk->posted->count || worker->fork_depth != covey__fork_depth)
        return false;
    if (now != 0)
        atomic_store_explicit(&channel->busy_since, now, memory_order_relaxed);
    uint64_t progress = covey__progress(worker->position, chunk->reached);
    if (!atomic_compare_exchange_strong(&channel->progress, &progress, progress + 1))
        return false;
    chunk->reached++;
    atomic_store_explicit(&channel->tasks, ++worker->tasks, memory_order_relaxed);
    if (now != 0) {
        worker->started = now;
        atomic_store_explicit(&channel->loading_ns, 0, memory_order_relaxed);
    }
    return true;
}

uint32_t covey__worker_chunk_end(struct covey__worker *worker)
{
    struct covey__worker_chunk *chunk = &worker->chunk;
    if (!chunk->posted)
        return 0;
    chunk->posted = NULL;
    worker->loading_since = 0;
    chunk->further_items += chunk->reached;
    worker->started = chunk->claimed_at;
    atomic_store(&worker->writer.channel->unpacking_ns, 0);
    atomic_store(&worker->writer.channel->phase, COVEY__SERVING);
    return chunk->reached;
}
