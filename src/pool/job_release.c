/* Giving back what a job holds: its argument, its shared data, its inputs and its memory. */
#include "pool/state.h"

#include "base/inlining.h"

#include <stdlib.h>
#include <string.h>

void covey__job_move_argument(struct covey__job *job, struct covey__job *source)
{
    memcpy(job->arg, source->arg, covey__inline_size(source->arg_size));
    job->arg_size = source->arg_size;
    job->descriptors = source->descriptors;
    job->hold = source->hold;
    source->arg_size = 0;
    source->descriptors = 0;
}

/* All pieces of a run share its arguments. */
static void release_run(covey_pool *pool, struct covey__job *job)
{
    struct covey__run *run = covey__job_run(job);
    run->collected = 0;
    if (covey__unreference(&run->arguments->references)) {
        covey__budget_count_run(pool, job, -1);
        pool->backend->ops->discard(pool->backend, &run->arguments->blob);
        covey__snapshot_list_free(run->arguments->blob.snapshots);
        free(run->arguments);
    }
}

void covey__job_release_argument(covey_pool *pool, struct covey__job *job)
{
    struct covey__blob *blob = covey__job_blob(job);
    if (blob && (job->hold == COVEY__HELD_FOR_STORAGE || job->hold == COVEY__HELD_FOR_INPUTS))
        covey__buffer_free(blob->data);
    else if (blob)
        pool->backend->ops->discard(pool->backend, blob);
    if (blob)
        covey__snapshot_list_free(blob->snapshots);
    covey__budget_count(pool, job, -1);
    if (covey__job_run(job))
        release_run(pool, job);
    if (job->shared)
        covey_shared_free(job->shared);
    if (job->has_inputs)
        covey__dependent_drop_inputs(job);
}

COVEY__OUT_OF_LINE void covey__job_destroy(covey_pool *pool, struct covey__job *job)
{
    covey__job_release_argument(pool, job);
    covey__job_cache_put(job, job->future.size_class);
}

void covey__job_abandon(covey_pool *pool, struct covey__job *job)
{
    size_t arg_size = job->arg_size;
    int priority = job->priority;
    covey__job_destroy(pool, job);
    covey__room_return(pool, priority, arg_size);
}
