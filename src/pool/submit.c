/* Admission: from a caller's arguments to a job in the back end's hands. */
#include "pool/state.h"

#include "os/clock.h"
#include "os/job_cache.h"

#include <string.h>

#define MOST_RETRIES 1000

static const covey_submit_options default_options = COVEY_SUBMIT_OPTIONS_INIT;

int covey__submit_options(covey_submit_options *options, covey_pool *pool,
                          const covey_submit_options *given)
{
    int status = covey__read_options(options, sizeof *options, given, "covey_submit_options");
    if (status != COVEY_OK)
        return status;
    if (options->reserved)
        return covey__error(COVEY_ENOTSUP, "a covey_submit_options sets its reserved field");
    if (options->time_limit_ns < 0)
        return covey__error(COVEY_EINVAL, "the time limit is negative");
    if (options->retries < 0)
        return covey__error(COVEY_EINVAL, "the number of retries is negative");
    if (options->retries > MOST_RETRIES)
        return covey__error(COVEY_ETOOBIG, "%lld retries are more than the limit of %d",
                            (long long)options->retries, MOST_RETRIES);
    if (options->retries > 0 && pool->backend->shares_memory)
        return covey__error(COVEY_ENOTSUP, "the option retries needs a pool of processes");
    if (options->shared && options->shared->pool != pool)
        return covey__error(COVEY_EINVAL, "the shared data belongs to another pool");
    return COVEY_OK;
}

int covey__pool_check_open(covey_pool *pool)
{
    int mode = atomic_load(&pool->backend->mode);
    if (mode == COVEY__OPEN)
        return COVEY_OK;
    /* A finalizer runs on a worker too, but only once the pool is drained. */
    if (mode == COVEY__DRAINING && covey__pool_is_callers(pool) && !atomic_load(&pool->drained))
        return COVEY_OK;
    if (mode == COVEY__BROKEN)
        return covey__error(COVEY_EBROKEN, "%s", covey__pool_broken(pool));
    return covey__error(COVEY_ECLOSED, "the pool has been shut down");
}

static bool take_room(struct covey__room *room, size_t size, bool regardless)
{
    covey__lock(&room->lock);
    bool fits = regardless || room->jobs == 0 ||
                (room->jobs < room->most_jobs && room->bytes + size <= room->most_bytes);
    if (fits) {
        room->jobs++;
        room->bytes += size;
    }
    covey__unlock(&room->lock);
    return fits;
}

static void return_room(struct covey__room *room, size_t size)
{
    covey__lock(&room->lock);
    room->jobs--;
    room->bytes -= size;
    covey__unlock(&room->lock);
    covey__event_signal(&room->freed);
}

/* A task of the pool itself goes past the bound, since it might be waiting for its own room. */
static int await_room(covey_pool *pool, size_t size, int64_t timeout_ns)
{
    int64_t deadline = covey__deadline(timeout_ns);
    for (bool last_try = false;; last_try = covey__passed(deadline)) {
        struct covey__wait wait = covey__event_wait(&pool->room.freed, deadline);
        int status = covey__pool_check_open(pool);
        if (status != COVEY_OK || take_room(&pool->room, size, covey__pool_is_callers(pool)))
            return status;
        if (last_try)
            return COVEY_ETIMEDOUT;
        pool->backend->ops->wait(pool->backend, &wait, false);
    }
}

void covey__job_release(covey_pool *pool, struct covey__job *job)
{
    struct covey__blob *blob = covey__job_blob(job);
    if (blob)
        pool->backend->ops->discard(pool->backend, blob);
    if (job->shared)
        covey_shared_free(job->shared);
    if (pool->bounded)
        return_room(&pool->room, job->arg_size);
}

static int make_job(struct covey__job **made, covey_pool *pool, covey_fn *fn, size_t arg_size,
                    const covey_submit_options *options)
{
    _Static_assert(sizeof(struct covey__job) + COVEY__INLINE_ARG <= COVEY__LARGEST_CACHED_JOB,
                   "every job fits in a spare block");
    size_t held = arg_size > COVEY__INLINE_ARG ? sizeof(struct covey__blob) : arg_size;
    uint8_t size_class = covey__job_cache_class(sizeof(struct covey__job) + held);
    struct covey__job *job = covey__job_cache_get(size_class);
    if (!job)
        return covey__system_error(ENOMEM, "make a task");
    covey__future_init(&job->future, &pool->source);
    job->future.size_class = size_class;
    job->fn = fn;
    job->shared = options->shared;
    job->time_limit_ns = options->time_limit_ns ? options->time_limit_ns : pool->time_limit_ns;
    job->arg_size = arg_size;
    job->retries = (uint16_t)options->retries;
    job->call = COVEY__CALL_PLAIN;
    atomic_init(&job->stage, 0);
    job->holder = 0;
    job->link = (struct covey__link){0};
    job->position = 0;

    struct covey__backend *backend = pool->backend;
    struct covey__blob *blob = covey__job_blob(job);
    int status = backend->ops->prepare ? backend->ops->prepare(backend, job) : COVEY_OK;
    if (status == COVEY_OK && blob) {
        *blob = (struct covey__blob){.size = arg_size};
        status = backend->ops->store(backend, blob);
    }
    if (status != COVEY_OK) {
        covey__job_cache_put(job, job->future.size_class);
        return status;
    }
    covey__shared_ref(job->shared);
    *made = job;
    return COVEY_OK;
}

int covey__job_new(struct covey__job **job, covey_pool *pool, covey_fn *fn, size_t arg_size,
                   const covey_submit_options *options, int64_t room_timeout_ns)
{
    if (!options)
        options = &default_options;
    int status = covey__check_handle(pool, "the pool");
    if (status == COVEY_OK && arg_size > COVEY__INLINE_ARG)
        status = covey__check_size(arg_size, "an argument");
    if (status == COVEY_OK)
        status = pool->bounded ? await_room(pool, arg_size, room_timeout_ns)
                               : covey__pool_check_open(pool);
    if (status != COVEY_OK)
        return status;
    status = make_job(job, pool, fn, arg_size, options);
    if (status != COVEY_OK && pool->bounded)
        return_room(&pool->room, arg_size);
    return status;
}

void covey__job_abandon(covey_pool *pool, struct covey__job *job)
{
    covey__job_release(pool, job);
    covey__job_cache_put(job, job->future.size_class);
}

/*
 * The jobs are counted before the mode is read, and a shutdown sets the mode before it reads the
 * counts. So either they are refused, or the shutdown waits for them.
 */
static int count_in(covey_pool *pool, size_t count)
{
    struct covey__counters *tally = covey__own_counters(pool);
    atomic_fetch_add(&tally->submitted, count);
    int status = covey__pool_check_open(pool);
    if (status != COVEY_OK) {
        atomic_fetch_sub(&tally->submitted, count);
        covey__pool_recheck(pool);
    }
    return status;
}

int covey__pool_enqueue(covey_pool *pool, struct covey__job *const *jobs, size_t count)
{
    if (count == 0)
        return COVEY_OK;
    int status = count_in(pool, count);
    if (status != COVEY_OK) {
        for (size_t i = 0; i < count; i++)
            covey__job_abandon(pool, jobs[i]);
        return status;
    }
    int64_t now = covey__now();
    for (size_t i = 0; i < count; i++)
        jobs[i]->submitted_ns = now;
    struct covey__backend *backend = pool->backend;
    backend->ops->submit(backend, jobs, count);
    /* A shutdown may have swept the queue just before these jobs reached it. */
    if (atomic_load(&backend->mode) >= COVEY__CANCELLING)
        backend->ops->shut_down(backend);
    return COVEY_OK;
}

int covey__submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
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
    if (size > 0)
        memcpy(covey__job_arg(job), arg, size);
    if (!future)
        atomic_init(&job->future.references, 1);
    status = covey__pool_enqueue(pool, &job, 1);
    if (status == COVEY_OK && future)
        *future = &job->future;
    return status;
}

int covey_submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                 covey_future **future)
{
    return covey__submit(pool, fn, arg, size, NULL, COVEY_FOREVER, future);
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
        status = covey__submit_options(&full, pool, options);
    return status == COVEY_OK ? covey__submit(pool, fn, arg, size, &full, room_timeout_ns, future)
                              : status;
}
