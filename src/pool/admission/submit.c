/* Admission: from a caller's arguments to a job in the back end's hands. */
#include "pool/state.h"

#include "base/clock.h"
#include "base/copy.h"
#include "base/inlining.h"
#include "future/attachment.h"
#include "linux/sizes.h"
#include "pool/group.h"
#include "pool/shared.h"
#include "snapshot/buffer.h"

static int read_options(covey_submit_options *options, covey_pool *pool,
                        const covey_submit_options *given)
{
    int status = covey__read_options(options, sizeof *options, given, "covey_submit_options");
    if (status != COVEY_OK)
        return status;
    if (options->reserved)
        return covey__error(COVEY_ENOTSUP, "a covey_submit_options sets its reserved field");
    if (options->time_limit_ns < 0)
        return covey__error(COVEY_EINVAL, "the time limit is negative");
    status = covey__retry_check_options(pool, options);
    if (status != COVEY_OK)
        return status;
    if (options->grace_ns < 0)
        return covey__error(COVEY_EINVAL, "the grace is negative");
    if ((options->grace_ns > 0 || options->memory_limit > 0) && pool->backend->shares_memory)
        return covey__error(COVEY_ENOTSUP, "the option %s needs a pool of processes",
                            options->grace_ns > 0 ? "grace_ns" : "memory_limit");
    if (options->shared && options->shared->pool != pool)
        return covey__error(COVEY_EINVAL, "the shared data belongs to another pool");
    if (options->buffer && options->buffer->snapshot->fork_depth != covey__fork_depth)
        return covey__error(COVEY_EFORKED, "the buffer belongs to another process");
    if (options->buffer && !pool->backend->shares_memory && !pool->backend->maps_snapshots)
        return covey__error(COVEY_ENOTSUP, "the option buffer needs a pool on one machine");
    if (options->priority < COVEY_LOW || options->priority > COVEY_HIGH)
        return covey__error(COVEY_EINVAL, "%lld is not a value for the option priority",
                            (long long)options->priority);
    if (options->priority != COVEY_NORMAL && !pool->backend->has_priorities)
        return covey__error(COVEY_ENOTSUP, "the option priority needs a pool on one machine");
    if (options->attachment && !options->attachment->destroy)
        return covey__error(COVEY_EINVAL, "the attachment's destroy function is NULL");
    return covey__check_inputs(options);
}

int covey__submit_options(covey_submit_options *options, covey_pool *pool,
                          const covey_submit_options *given)
{
    int status = read_options(options, pool, given);
    if (status == COVEY_OK && options->attachment)
        return covey__error(COVEY_ENOTSUP, "the option attachment is for single tasks");
    return status;
}

int covey__job_new(struct covey__job **job, covey_pool *pool, covey_fn *fn, size_t arg_size,
                   const covey_submit_options *options, int64_t room_timeout_ns)
{
    int status = covey__check_handle(pool, "the pool");
    if (status == COVEY_OK && pool->bounded)
        status = covey__check_size(arg_size, "an argument"); /* before any wait */
    int priority = options ? (int)options->priority : COVEY_NORMAL;
    if (status == COVEY_OK)
        status = covey__room_take(pool, NULL, priority, arg_size, room_timeout_ns);
    if (status != COVEY_OK)
        return status;
    status = covey__job_make(
        job, pool, &(struct covey__job_spec){.fn = fn, .arg_size = arg_size, .options = options});
    if (status != COVEY_OK)
        covey__room_return(pool, priority, arg_size);
    return status;
}

/*
 * The jobs are counted before the mode is read, and a shutdown sets the mode before it reads the
 * counts. So either they are refused, or the shutdown waits for them.
 */
static int count_in(covey_pool *pool, const struct covey__reservation *reservation, size_t count)
{
    struct covey__counters *counters = covey__own_counters(pool);
    atomic_fetch_add(&counters->submitted, count);
    int status = covey__pool_check_open(pool, reservation);
    if (status != COVEY_OK) {
        atomic_fetch_sub(&counters->submitted, count);
        covey__event_signal(&pool->changed);
        covey__pool_recheck_backend(pool);
    }
    return status;
}

/* Such a loop takes no room, and must not pass a held job. */
bool covey__pool_on_loop_begins(covey_pool *pool)
{
    return !pool->bounded && atomic_load(&pool->held.count) == 0 &&
           count_in(pool, NULL, 1) == COVEY_OK;
}

int covey__pool_submit(covey_pool *pool, struct covey__reservation *reservation,
                       struct covey__job *const *jobs, size_t count)
{
    int status = count > 0 ? count_in(pool, reservation, covey__jobs_items(jobs, count)) : COVEY_OK;
    if (count == 0 || status != COVEY_OK)
        return status;
    /* Each gets a nanosecond of its own, so that the times give the order. */
    int64_t time = covey__now() - (int64_t)count;
    for (size_t i = 0; i < count; i++)
        jobs[i]->submitted_ns = ++time;
    const struct covey__member *member = covey__job_member(jobs[0]);
    if (member)
        covey__group_add(member->group, jobs, count);
    if (jobs[0]->has_inputs)
        covey__dependent_submit(pool, jobs[0]);
    else
        covey__pool_queue(pool, reservation, jobs, count);
    if (atomic_load(&pool->host_sleeps) && atomic_exchange(&pool->host_sleeps, false))
        covey__event_signal(pool->host_event);
    return COVEY_OK;
}

bool covey__pool_host_may_sleep(covey_pool *pool)
{
    if (covey__pool_pending(pool) > 0)
        return false;
    atomic_store(&pool->host_sleeps, true);
    return covey__pool_pending(pool) == 0;
}

int covey__pool_enqueue(covey_pool *pool, struct covey__job *const *jobs, size_t count)
{
    int status = covey__pool_submit(pool, NULL, jobs, count);
    for (size_t i = 0; status != COVEY_OK && i < count; i++)
        covey__job_abandon(pool, jobs[i]);
    return status;
}

static int submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                  const covey_submit_options *options, int64_t room_timeout_ns,
                  covey_future **future)
{
    if (future)
        *future = NULL;
    if (!fn)
        return covey__error(COVEY_EINVAL, "the task's function is NULL");
    if (!arg && size > 0)
        return covey__check_bytes(arg, size, "an argument");
    struct covey__job *job;
    int status = covey__job_new(&job, pool, fn, size, options, room_timeout_ns);
    if (status != COVEY_OK)
        return status;
    covey__copy(covey__job_arg(job), arg, size);
    if (options && options->attachment)
        covey__future_attach(&job->future, options->attachment);
    if (!future)
        atomic_init(&job->future.references, 1);
    status = covey__pool_enqueue(pool, &job, 1);
    if (status == COVEY_OK && future)
        *future = &job->future;
    return status;
}

COVEY__FLATTEN int covey_submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                                covey_future **future)
{
    return submit(pool, fn, arg, size, NULL, COVEY_FOREVER, future);
}

int covey_submit_with(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                      const covey_submit_options *options, int64_t room_timeout_ns,
                      covey_future **future)
{
    if (future)
        *future = NULL;
    covey_submit_options full;
    int status = covey__check_handle(pool, "the pool");
    if (status == COVEY_OK)
        status = read_options(&full, pool, options);
    bool has_buffer = status == COVEY_OK && full.buffer;
    if (has_buffer)
        status = covey__options_retain(&full, pool);
    if (status != COVEY_OK)
        return status;
    status = submit(pool, fn, arg, size, &full, room_timeout_ns, future);
    if (has_buffer)
        covey_shared_free(full.shared);
    return status;
}
