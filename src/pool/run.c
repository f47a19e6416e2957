/* Making a run of a map's items, and splitting it. */
#include "pool/run.h"

#include "linux/sizes.h"
#include "linux/tools.h"
#include "pool/group.h"
#include "pool/state.h"

#include <stdlib.h>

#define LARGEST_LIST ((size_t)124 << 10)
/* An item's time limit is kept once its run has been cut, which takes a few milliseconds. */
#define SHORTEST_LIMIT_NS COVEY_MS(20)

/* Room and a trace are both kept for each job. */
bool covey__pool_takes_runs(covey_pool *pool)
{
    return pool->backend->takes_runs && !pool->bounded && !pool->trace;
}

/* Like any job, a run takes no storage ahead of one that waits for some. */
static int make_run(struct covey__job **made, covey_pool *pool, struct covey__job_spec spec)
{
    if (atomic_load(&pool->held.for_storage) > 0)
        return COVEY__EFULL;
    struct covey__run_arguments *arguments = malloc(sizeof *arguments);
    if (!arguments)
        return covey__system_error(ENOMEM, "make a task");
    atomic_init(&arguments->references, 1);
    arguments->blob = (struct covey__blob){.size = spec.arg_size};
    spec.arg_size = sizeof(struct covey__run);
    int status = covey__job_make(made, pool, &spec);
    if (status == COVEY_OK &&
        (status = pool->backend->ops->store(pool->backend, &arguments->blob)) != COVEY_OK)
        covey__job_destroy(pool, *made);
    if (status != COVEY_OK) {
        free(arguments);
        return status;
    }
    struct covey__job *job = *made;
    job->call = COVEY__CALL_RUN;
    *covey__job_run(job) = (struct covey__run){
        .arguments = arguments, .blob_id = arguments->blob.id, .time_limit_ns = job->time_limit_ns};
    covey__budget_count_run(pool, job, 1);
    return COVEY_OK;
}

bool covey__run_begin(struct covey__run_writer *writer, covey_pool *pool,
                      struct covey__job_spec spec)
{
    struct covey__job *job;
    size_t size = COVEY__FIRST_ENTRY + writer->most * covey__entry_length(writer->item_size);
    spec.arg_size = size < LARGEST_LIST ? size : LARGEST_LIST;
    if (spec.options->after_count > 0 || covey__has_retry_policy(spec.options) ||
        make_run(&job, pool, spec) != COVEY_OK)
        return false;
    if (covey__job_limits(job).memory_limit != 0 || job->time_limit_ns < SHORTEST_LIMIT_NS) {
        covey__job_destroy(pool, job);
        return false;
    }
    writer->job = job;
    writer->list = covey__job_run(job)->arguments->blob.data;
    writer->capacity = spec.arg_size;
    writer->end = COVEY__FIRST_ENTRY;
    return true;
}

/* Makes `piece` a job for the same items. If the run has been submitted, hold its group's lock. */
static void copy_run(covey_pool *pool, struct covey__job *job, struct covey__job *piece)
{
    covey__future_init(&piece->future, &pool->source);
    piece->future.size_class = job->future.size_class;
    piece->future.attempts = job->future.attempts;
    atomic_fetch_add(&covey__job_run(job)->arguments->references, 1);
    covey__shared_ref(job->shared);
    const unsigned char *rest = (const unsigned char *)job + sizeof job->future;
    memcpy((unsigned char *)piece + sizeof job->future, rest,
           (size_t)((const unsigned char *)(covey__job_member(job) + 1) - rest));
    piece->descriptors = 0; /* the budget counts them once */
}

static struct covey__job *cover_untaken(const struct covey__run_writer *writer,
                                        struct covey__job *job, size_t count)
{
    covey__job_run(job)->first = (uint32_t)writer->taken;
    covey__job_run(job)->count = (uint32_t)(count - writer->taken);
    return job;
}

struct covey__job *covey__run_take(struct covey__run_writer *writer, covey_pool *pool)
{
    size_t count = atomic_load_explicit(&writer->count, memory_order_acquire);
    struct covey__job *piece = count > writer->taken ? covey__piece_new(writer->job) : NULL;
    if (!piece)
        return NULL;
    copy_run(pool, writer->job, piece);
    return cover_untaken(writer, piece, count);
}

struct covey__job *covey__run_finish(struct covey__run_writer *writer, covey_pool *pool)
{
    if (covey__run_count(writer) > writer->taken)
        return cover_untaken(writer, writer->job, covey__run_count(writer));
    if (writer->job)
        covey__job_destroy(pool, writer->job);
    return NULL;
}

int covey__chunk_make(struct covey__job **made, covey_pool *pool, struct covey__job_spec spec,
                      size_t count, bool may_cut)
{
    bool may_wait = covey__pool_released(pool) > 0; /* first, or an end could slip in between */
    int status = covey__check_size(spec.arg_size, "a chunk of a map");
    if (status == COVEY_OK)
        status = make_run(made, pool, spec);
    if (status == COVEY__EFULL && !may_wait && atomic_load(&pool->held.for_storage) == 0)
        return COVEY_ESYSTEM;
    if (status == COVEY_OK) {
        covey__job_run(*made)->count = (uint32_t)count;
        covey__job_run(*made)->kind = may_cut ? COVEY__CHUNK : COVEY__WHOLE_CHUNK;
    }
    return status;
}

void covey__run_split(covey_pool *pool, struct covey__job *job, struct covey__job *piece,
                      size_t count, enum covey__side side)
{
    covey__budget_count_released(pool, job->priority, 1);
    if (pool->bounded)
        covey__room_exceed(pool, job->priority);

    struct covey__member *member = covey__job_member(job);
    struct covey__group *group = member->group;
    covey__lock(&group->lock);
    copy_run(pool, job, piece);
    struct covey__job *front = side == COVEY__FRONT ? piece : job;
    struct covey__job *back = side == COVEY__FRONT ? job : piece;
    uint32_t ahead = (uint32_t)(side == COVEY__FRONT ? count : covey__job_run(job)->count - count);
    covey__job_run(front)->count = ahead;
    covey__job_run(back)->count -= ahead;
    covey__job_run(back)->first += ahead;
    covey__job_run(back)->finished = 0;
    piece->tried = false;
    struct covey__member *later = covey__job_member(back);
    later->index = (later->index + (uint64_t)ahead) & COVEY__LAST_INDEX;
    covey__list_insert(side == COVEY__FRONT ? &member->link : member->link.next,
                       &covey__job_member(piece)->link);
    group->cuts += side == COVEY__BACK;
    covey__unlock(&group->lock);
}
