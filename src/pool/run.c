/* Making a run of a map's items, and splitting it. */
#include "pool/run.h"

#include "os/tools.h"
#include "pool/group.h"
#include "pool/state.h"

#include <stdlib.h>

#define LARGEST_LIST ((size_t)60 << 10)
/* An item's time limit is kept once its run has been cut, which takes a few milliseconds. */
#define SHORTEST_LIMIT_NS COVEY_MS(20)

/* Room and a trace are both kept for each job. */
bool covey__pool_takes_runs(covey_pool *pool)
{
    return pool->backend->takes_runs && !pool->bounded && !pool->trace;
}

static struct covey__run_arguments *new_arguments(covey_pool *pool, size_t size)
{
    struct covey__run_arguments *arguments = malloc(sizeof *arguments);
    if (!arguments)
        return NULL;
    atomic_init(&arguments->references, 1);
    arguments->blob = (struct covey__blob){.size = size};
    if (pool->backend->ops->store(pool->backend, &arguments->blob) == COVEY_OK)
        return arguments;
    free(arguments);
    return NULL;
}

/* Like any job, it takes no storage ahead of one that waits for some. */
bool covey__run_begin(struct covey__run_writer *writer, covey_pool *pool,
                      struct covey__job_spec spec)
{
    struct covey__job *job;
    spec.arg_size = sizeof(struct covey__run);
    if (spec.options->after_count > 0 || atomic_load(&pool->held.for_storage) > 0 ||
        covey__job_make(&job, pool, &spec) != COVEY_OK)
        return false;
    size_t size = COVEY__FIRST_ENTRY + writer->most * covey__entry_length(writer->item_size);
    size = size < LARGEST_LIST ? size : LARGEST_LIST;
    struct covey__run_arguments *arguments =
        covey__job_limits(job).memory_limit == 0 && job->time_limit_ns >= SHORTEST_LIMIT_NS
            ? new_arguments(pool, size)
            : NULL;
    if (!arguments) {
        covey__job_destroy(pool, job);
        return false;
    }
    job->call = COVEY__CALL_RUN;
    *covey__job_run(job) =
        (struct covey__run){.arguments = arguments, .place = arguments->blob.place};
    writer->job = job;
    writer->list = arguments->blob.data;
    writer->capacity = size;
    writer->end = COVEY__FIRST_ENTRY;
    return true;
}

struct covey__job *covey__run_finish(struct covey__run_writer *writer, covey_pool *pool)
{
    if (writer->count > 0)
        covey__job_run(writer->job)->count = (uint16_t)writer->count;
    else if (writer->job)
        covey__job_destroy(pool, writer->job);
    return writer->count > 0 ? writer->job : NULL;
}

void covey__run_release(covey_pool *pool, struct covey__run *run)
{
    run->collected = 0;
    if (covey__unreference(&run->arguments->references)) {
        pool->backend->ops->discard(pool->backend, &run->arguments->blob);
        free(run->arguments);
    }
}

void covey__run_split(covey_pool *pool, struct covey__job *job, struct covey__job *piece,
                      size_t count, enum covey__side side)
{
    covey__future_init(&piece->future, &pool->source);
    piece->future.size_class = job->future.size_class;
    piece->future.attempts = job->future.attempts;
    atomic_fetch_add(&covey__job_run(job)->arguments->references, 1);
    covey__shared_ref(job->shared);
    covey__budget_count_released(pool, job->priority, 1);

    struct covey__member *member = covey__job_member(job);
    struct covey__group *group = member->group;
    covey__lock(&group->lock);
    const unsigned char *rest = (const unsigned char *)job + sizeof job->future;
    memcpy((unsigned char *)piece + sizeof job->future, rest,
           (size_t)((const unsigned char *)(member + 1) - rest));
    struct covey__job *front = side == COVEY__FRONT ? piece : job;
    struct covey__job *back = side == COVEY__FRONT ? job : piece;
    uint16_t ahead = (uint16_t)(side == COVEY__FRONT ? count : covey__job_run(job)->count - count);
    covey__job_run(front)->count = ahead;
    covey__job_run(back)->count -= ahead;
    covey__job_run(back)->first += ahead;
    struct covey__member *later = covey__job_member(back);
    later->index = (later->index + (uint64_t)ahead) & COVEY__LAST_INDEX;
    covey__list_insert(side == COVEY__FRONT ? &member->link : member->link.next,
                       &covey__job_member(piece)->link);
    group->cuts += side == COVEY__BACK;
    covey__unlock(&group->lock);
}
