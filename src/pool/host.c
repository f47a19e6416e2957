/* What a host may ask of a pool, a job or a future, whose fields it cannot see: see embed.h. */
#include "embed/map.h"
#include "pool/graph/dependent.h"
#include "pool/group.h"
#include "pool/state.h"
#include "pool/trace.h"

#include <stdlib.h>

bool covey__pool_is_cancelling(covey_pool *pool)
{
    return pool->backend->mode >= COVEY__CANCELLING;
}

size_t covey__pool_size(covey_pool *pool)
{
    return (size_t)pool->backend->size;
}

size_t covey__pool_workers_wanted(covey_pool *pool, struct covey__group *tasks, bool has_maps)
{
    size_t wanted = tasks->count;
    if (has_maps) {
        size_t pending = (size_t)covey__pool_pending(pool);
        size_t single = tasks->pending_count;
        wanted += pending > single ? pending - single : 0;
    }
    size_t waiting = (size_t)covey__pool_waiting(pool);
    size_t size = covey__pool_size(pool);
    wanted = wanted > waiting ? wanted - waiting : 0;
    return wanted < size ? wanted : size;
}

bool covey__pool_has_work(covey_pool *pool)
{
    if (covey__pool_is_cancelling(pool))
        return false;
    uint64_t waiting = covey__pool_waiting(pool);
    return covey__pool_pending(pool) > waiting;
}

void covey__pool_collect(covey_pool *pool, const struct covey__wait *wait)
{
    pool->backend->ops->wait(pool->backend, wait, false);
}

struct covey__snapshot_cache *covey__pool_snapshot_cache(covey_pool *pool)
{
    return &pool->backend->snapshot_cache;
}

bool covey__pool_is_traced(covey_pool *pool)
{
    return covey__pool_trace(pool) != NULL;
}

uint16_t covey__pool_trace_name(covey_pool *pool, const char *text)
{
    return covey__trace_name(covey__pool_trace(pool), text);
}

bool covey__future_has_ended(const covey_future *future)
{
    return covey__future_ended(future);
}

struct covey__future_outcome covey__future_outcome(const covey_future *future)
{
    return (struct covey__future_outcome){.status = (int)future->status,
                                          .code = future->code,
                                          .attempts = future->attempts,
                                          .pid = future->pid,
                                          .signal = future->signal,
                                          .exit_code = future->exit_code,
                                          .run_ns = future->run_ns,
                                          .data = future->payload,
                                          .size = future->size};
}

bool covey__future_is_mapped(const covey_future *future)
{
    return future->is_mapped;
}

bool covey__future_is_unshared(const covey_future *future)
{
    return atomic_load(&future->references) == 1;
}

void *covey__job_data(struct covey__job *job)
{
    struct covey__blob *blob = covey__job_arguments(job);
    return blob ? blob->data : job->arg;
}

void **covey__job_word(struct covey__job *job)
{
    return (void **)(void *)job->arg;
}

void covey__job_set_name(struct covey__job *job, uint16_t name)
{
    job->name = name;
}

struct covey__job_settings covey__job_settings(const struct covey__job *job)
{
    return (struct covey__job_settings){job->submitted_ns, job->time_limit_ns,
                                        covey__job_limits(job).memory_limit, job->has_inputs};
}

int covey__job_worker(const struct covey__job *job)
{
    return (int)job->holder;
}

bool covey__job_is_unsent(const struct covey__job *job)
{
    return job->hold == COVEY__HELD_TO_FAIL ||
           (job->hold == COVEY__ENDED_WHILE_HELD && job->future.code == COVEY__CODE_UNSENT);
}

uint32_t covey__job_failed_input(struct covey__job *job)
{
    return covey__dependent_failed_input(job);
}

bool covey__job_ends_batch(struct covey__job *job)
{
    const struct covey__blob *blob = covey__job_blob(job);
    return (blob && blob->size + blob->snapshot_bytes >= COVEY__LARGE_ITEM) ||
           job->hold != COVEY__NOT_HELD || job->descriptors > 0;
}

void covey__chunk_hold_snapshots(struct covey__job *job, struct covey__snapshot_list *snapshots)
{
    covey__job_arguments(job)->snapshots = snapshots;
}

bool covey__job_is_run(struct covey__job *job)
{
    return covey__job_run(job) != NULL;
}

bool covey__job_is_chunk(struct covey__job *job)
{
    return covey__job_chunk(job) != NULL;
}

struct covey__run_items covey__run_items(struct covey__job *job)
{
    const struct covey__run *run = covey__job_run(job);
    return (struct covey__run_items){run->count, (size_t)run->first + run->collected,
                                     run->finished};
}

struct covey__group *covey__group_new(void)
{
    struct covey__group *group = malloc(sizeof *group);
    if (group)
        covey__group_init(group);
    return group;
}

void covey__group_free(struct covey__group *group)
{
    free(group);
}

size_t covey__group_count(const struct covey__group *group)
{
    return group->count;
}

struct covey__group *covey__job_group(struct covey__job *job)
{
    return covey__job_member(job)->group;
}

void *covey__job_tag(struct covey__job *job)
{
    return covey__job_member(job)->tag;
}

void covey__job_set_tag(struct covey__job *job, void *tag)
{
    covey__job_member(job)->tag = tag;
}

void *covey__job_window_context(struct covey__job *job)
{
    return covey__job_group(job)->context;
}
