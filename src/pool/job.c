/* A job's memory: making it, and storing its argument. */
#include "pool/state.h"

#include "base/inlining.h"
#include "cache/job_cache.h"
#include "linux/memory.h"
#include "linux/sizes.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(COVEY__LARGEST_JOB <= COVEY__LARGEST_CACHED_JOB,
               "every job fits in a block of the job cache");

COVEY__OUT_OF_LINE static int store_privately(struct covey__job *job)
{
    struct covey__blob *blob = covey__job_blob(job);
    *blob =
        (struct covey__blob){.data = covey__buffer_new(NULL, job->arg_size), .size = job->arg_size};
    return blob->data ? COVEY_OK : covey__system_error(ENOMEM, "copy the argument of a task");
}

/*
 * While a held job waits for storage, later jobs take none. They start after it, so they could
 * never free what it is waiting for.
 */
COVEY__OUT_OF_LINE static int store_argument(covey_pool *pool, struct covey__job *job)
{
    struct covey__blob *blob = covey__job_blob(job);
    *blob = (struct covey__blob){.size = job->arg_size};
    int status = pool->backend->ops->store(pool->backend, blob);
    if (status == COVEY_OK && atomic_load(&pool->held.for_storage) > 0)
        pool->backend->ops->discard(pool->backend, blob);
    else if (status != COVEY__EFULL)
        return status;

    status = covey__held_start_thread(pool);
    if (status != COVEY_OK)
        return status;
    job->hold = COVEY__HELD_FOR_STORAGE;
    return store_privately(job);
}

static struct covey__limits limits_of(const covey_pool *pool, const covey_submit_options *options)
{
    uint64_t memory_limit = options->memory_limit ? options->memory_limit : pool->memory_limit;
    return (struct covey__limits){options->grace_ns ? options->grace_ns : pool->grace_ns,
                                  memory_limit != UINT64_MAX ? memory_limit : 0};
}

/* The bytes between a job's own fields and its member. */
static size_t argument_room(const struct covey__job_spec *spec, size_t inputs, bool has_limits)
{
    if (has_limits)
        return COVEY__INLINE_ARG + sizeof(struct covey__limits) + sizeof(struct covey__retry);
    if (spec->hold == COVEY__HELD_FOR_ARGUMENT || inputs > 0)
        return COVEY__INLINE_ARG;
    return covey__round_up(covey__inline_size(spec->arg_size), 8);
}

static void initialize(struct covey__job *job, covey_pool *pool, const struct covey__job_spec *spec,
                       const covey_submit_options *options)
{
    covey__future_init(&job->future, &pool->source);
    memset(&job->fn, 0, offsetof(struct covey__job, arg) - offsetof(struct covey__job, fn));
    job->fn = spec->fn;
    job->shared = options->shared;
    job->time_limit_ns = options->time_limit_ns ? options->time_limit_ns : pool->time_limit_ns;
    job->arg_size = spec->arg_size;
    job->retries = (uint16_t)options->retries & 0x3ffU;
    covey__job_set_priority(job, options->priority);
    job->has_inputs = options->after_count > 0;
    job->hold = options->after_count > 0 ? COVEY__HELD_FOR_INPUTS : spec->hold;
    job->descriptors = spec->descriptors;
    if (pool->trace && spec->fn)
        job->name = covey__trace_function(pool->trace, (covey__code *)spec->fn);
}

int covey__job_make(struct covey__job **made, covey_pool *pool, const struct covey__job_spec *spec)
{
    static const covey_submit_options defaults = COVEY_SUBMIT_OPTIONS_INIT;
    if (spec->arg_size > COVEY__INLINE_ARG) {
        int status = covey__check_size(spec->arg_size, "an argument");
        if (status != COVEY_OK)
            return status;
    }
    const covey_submit_options *options = spec->options ? spec->options : &defaults;
    size_t inputs = options->after_count;
    struct covey__limits limits = limits_of(pool, options);
    bool has_retry_policy = covey__has_retry_policy(options);
    if (has_retry_policy && !atomic_load(&pool->retries.is_in_use)) {
        int status = covey__held_start_thread(pool);
        if (status != COVEY_OK)
            return status;
        atomic_store(&pool->retries.is_in_use, true);
    }
    bool has_limits = limits.grace_ns != 0 || limits.memory_limit != 0 || has_retry_policy;
    size_t arg_room = argument_room(spec, inputs, has_limits);
    uint8_t size_class =
        inputs > 0 ? 0
                   : covey__job_cache_class(sizeof(struct covey__job) + arg_room +
                                            (spec->group ? sizeof(struct covey__member) : 0));
    struct covey__job *job =
        inputs > 0 ? malloc(covey__dependent_size(inputs)) : covey__job_cache_get(size_class);
    if (!job)
        return covey__system_error(ENOMEM, "make a task");
    initialize(job, pool, spec, options);
    job->future.size_class = size_class;
    if (has_limits) {
        job->has_limits = true;
        memcpy(job->arg + COVEY__INLINE_ARG, &limits, sizeof limits);
    }
    if (has_retry_policy)
        covey__retry_init(job, options);
    if (spec->group) {
        job->member_offset = (uint8_t)(arg_room / 8 + 1);
        *covey__job_member(job) = (struct covey__member){
            .group = spec->group, .tag = spec->tag, .offset = (uint8_t)arg_room};
    }

    struct covey__backend *backend = pool->backend;
    int status = backend->ops->prepare ? backend->ops->prepare(backend, job) : COVEY_OK;
    if (status == COVEY_OK && covey__job_blob(job))
        status = inputs > 0 ? store_privately(job) : store_argument(pool, job);
    if (status != COVEY_OK) {
        covey__job_cache_put(job, size_class);
        return status;
    }
    covey__budget_count(pool, job, 1);
    covey__shared_ref(job->shared);
    if (inputs > 0)
        covey__dependent_init(pool, job, spec->options);
    *made = job;
    return COVEY_OK;
}

void covey__job_hold_snapshots(covey_pool *pool, struct covey__job *job,
                               struct covey__snapshot_list *snapshots, size_t bytes_read)
{
    covey__budget_count(pool, job, -1);
    covey__job_blob(job)->snapshots = snapshots;
    covey__job_blob(job)->snapshot_bytes = bytes_read;
    covey__budget_count(pool, job, 1);
}

int covey__job_enlarge_argument(covey_pool *pool, struct covey__job *job, size_t size,
                                struct covey__old_argument *old)
{
    int status = size > COVEY__INLINE_ARG ? covey__check_size(size, "an argument with its inputs")
                                          : COVEY_OK;
    if (status != COVEY_OK)
        return status;
    size_t old_size = job->arg_size;
    struct covey__blob *blob = covey__job_blob(job);
    struct covey__blob old_blob = blob ? *blob : (struct covey__blob){0};
    old->buffer = old_blob.data;
    memcpy(old->bytes, job->arg, covey__inline_size(old_size));
    covey__budget_count(pool, job, -1);
    job->arg_size = size;
    job->hold = COVEY__NOT_HELD;
    if ((blob = covey__job_blob(job))) {
        status = store_argument(pool, job);
        blob->snapshots = old_blob.snapshots;
        blob->snapshot_bytes = old_blob.snapshot_bytes;
    }
    if (status != COVEY_OK) {
        memcpy(job->arg, old->bytes, covey__inline_size(old_size));
        job->arg_size = old_size;
        job->hold = COVEY__HELD_FOR_INPUTS;
    }
    covey__budget_count(pool, job, 1);
    return status;
}
