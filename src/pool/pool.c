/* Making and freeing a pool, and what it does for its futures. */
#include "pool/state.h"

#include "pool/run.h"

#include "backend/process/process.h"
#include "backend/thread/backend.h"
#include "base/clock.h"
#include "cache/job_cache.h"
#include "linux/cpus.h"
#include "linux/memory.h"
#include "linux/process/child.h"
#include "linux/sizes.h"

#include <stdio.h>
#include <stdlib.h>

/* For how long to keep trying to start the thread that frees a pool in the background. */
#define HANDOVER_NS COVEY_SECONDS(5)

static covey_pool *pool_of(struct covey__source *source)
{
    return COVEY__CONTAINER(source, covey_pool, source);
}

static bool cancel(struct covey__source *source, covey_future *future)
{
    struct covey__backend *backend = pool_of(source)->backend;
    struct covey__job *job = covey__job_of(future);
    if (job->has_inputs && covey__dependent_was_waiting(job, true))
        return true;
    if (!covey__held_was_released(pool_of(source), job, true))
        return future->status == COVEY_ECANCELLED;
    bool has_run = covey__retry_pin(pool_of(source), job);
    bool cancelled = !has_run && backend->ops->cancel(backend, job);
    covey__retry_unpin(job);
    if (cancelled)
        covey__pool_recheck_backend(pool_of(source));
    return cancelled;
}

static bool stop(struct covey__source *source, covey_future *future)
{
    struct covey__backend *backend = pool_of(source)->backend;
    struct covey__job *job = covey__job_of(future);
    bool stopped = covey__job_is_released(pool_of(source), job) &&
                   (covey__retry_give_up(pool_of(source), job) || backend->ops->stop(backend, job));
    covey__deferred_flush();
    return stopped;
}

static void give_up_retries(struct covey__source *source, covey_future *future)
{
    covey__retry_give_up(pool_of(source), covey__job_of(future));
}

static bool started(struct covey__source *source, covey_future *future)
{
    struct covey__backend *backend = pool_of(source)->backend;
    struct covey__job *job = covey__job_of(future);
    if (!covey__job_is_released(pool_of(source), job))
        return false;
    bool has_started =
        covey__retry_pin(pool_of(source), job) || backend->ops->started(backend, job);
    covey__retry_unpin(job);
    return has_started;
}

static bool run_here(struct covey__source *source, covey_future *future)
{
    struct covey__job *job = covey__job_of(future);
    bool is_ready = !job->has_inputs || covey__dependent_run_here(job);
    if (is_ready)
        covey__pool_run_if_released(pool_of(source), job);
    return is_ready && !job->has_retry_policy; /* which may bring another attempt */
}

/*
 * A job that is held or delayed can end without the back end. A dependent is held before it leaves
 * its list.
 */
static void wait_for(struct covey__source *source, const struct covey__wait *wait, bool exclusive)
{
    covey_pool *pool = pool_of(source);
    bool may_sleep = wait->deadline != 0;
    if (may_sleep)
        covey__count_waiter(&pool->stream_waits, 1);
    pool->backend->ops->wait(pool->backend, wait,
                             exclusive && atomic_load(&pool->dependents.listed) == 0 &&
                                 atomic_load(&pool->held.jobs) == 0 &&
                                 !atomic_load(&pool->retries.is_in_use));
    if (may_sleep)
        covey__count_waiter(&pool->stream_waits, -1);
}

static void listened(struct covey__source *source)
{
    struct covey__backend *backend = pool_of(source)->backend;
    if (backend->ops->listened)
        backend->ops->listened(backend);
}

static int notifier(struct covey__source *source, struct covey__notifier **found)
{
    *found = &pool_of(source)->notifier;
    return covey__notifier_start(*found, pool_of(source)->name);
}

static void destroy(struct covey__source *source)
{
    covey_pool *pool = pool_of(source);
    if (pool->backend)
        pool->backend->ops->destroy(pool->backend);
    covey__trace_close(pool->trace);
    covey__buffer_cache_free(pool->buffer_cache);
    free(pool);
}

const struct covey__source_ops covey__pool_source_ops = {
    .cancel = cancel,
    .stop = stop,
    .give_up_retries = give_up_retries,
    .started = started,
    .run_here = run_here,
    .wait = wait_for,
    .listened = listened,
    .notifier = notifier,
    .destroy = destroy,
};

static void worker_lost(covey_pool *pool, const struct covey__death *death)
{
    if (pool->break_on_crash) {
        char message[256];
        snprintf(message, sizeof message, "the pool is broken, by its on_crash rule: worker %d %s",
                 (int)death->pid, death->cause);
        covey__pool_on_broken(pool, message);
    }
}

static void wake_host(covey_pool *pool)
{
    covey__event_signal(pool->host_event);
}

static const struct covey__events events = {
    .ended = covey__job_end,
    .lost = covey__job_lose,
    .loop_begins = covey__pool_on_loop_begins,
    .loop_ended = covey__pool_on_loop_ended,
    .worker_lost = worker_lost,
    .split = covey__run_split,
    .progressed = covey__chunk_progress,
    .credit = covey__job_credit,
    .wake_host = wake_host,
    .broken = covey__pool_on_broken,
    .drained = covey__pool_is_drained,
    .finished = covey__pool_on_finished,
};

static int check_choice(int32_t value, int32_t last, const char *option)
{
    if (value < 0 || value > last)
        return covey__error(COVEY_EINVAL, "%d is not a value for the option %s", value, option);
    return COVEY_OK;
}

static int read_options(covey_pool_options *options, const covey_pool_options *given)
{
    int status = covey__read_options(options, sizeof *options, given, "covey_pool_options");
    if (status == COVEY_OK)
        status = check_choice(options->kind, COVEY_THREADS, "kind");
    if (status == COVEY_OK)
        status = check_choice(options->start, COVEY_START_EXEC, "start");
    if (status == COVEY_OK)
        status = check_choice(options->on_crash, COVEY_CRASH_BREAK, "on_crash");
    if (status == COVEY_OK)
        status = covey__check_bytes(options->init_arg, options->init_arg_size, "an init_arg");
    if (status == COVEY_OK)
        status = covey__check_fds((struct covey__fds){options->keep_fds, options->keep_fd_count});
    if (status != COVEY_OK)
        return status;
    if (options->workers < 0)
        return covey__error(COVEY_EINVAL, "a pool cannot have %d workers", options->workers);
    if (options->workers > COVEY__MOST_WORKERS)
        return covey__error(COVEY_ETOOBIG, "%d workers are more than the limit of %d",
                            options->workers, COVEY__MOST_WORKERS);
    if (options->idle_timeout_ns < 0)
        return covey__error(COVEY_EINVAL, "the idle time-out is negative");
    if (options->time_limit_ns < 0)
        return covey__error(COVEY_EINVAL, "the time limit is negative");
    if (options->grace_ns < 0)
        return covey__error(COVEY_EINVAL, "the grace is negative");

    if (options->workers == 0) {
        int cpus = covey__usable_cpus();
        options->workers = cpus < COVEY__MOST_WORKERS ? cpus : COVEY__MOST_WORKERS;
    }
    if (!options->name)
        options->name = "covey";
    return COVEY_OK;
}

static void configure(covey_pool *pool, const covey_pool_options *options)
{
    pool->fork_depth = covey__fork_depth;
    pool->source = (struct covey__source){&covey__pool_source_ops, 1};
    pool->break_on_crash = options->on_crash == COVEY_CRASH_BREAK;
    pool->time_limit_ns = options->time_limit_ns ? options->time_limit_ns : COVEY_FOREVER;
    pool->grace_ns = options->grace_ns;
    pool->memory_limit = options->memory_limit;
    pool->bounded = options->max_pending || options->max_pending_bytes;
    pool->room.most_jobs = options->max_pending ? options->max_pending : UINT64_MAX;
    pool->room.most_bytes = options->max_pending_bytes ? options->max_pending_bytes : UINT64_MAX;
    for (int level = 0; level < COVEY__LEVELS; level++)
        covey__list_init(&pool->held.entries[level]);
    covey__list_init(&pool->dependents.list);
    snprintf(pool->name, sizeof pool->name, "%s", options->name);
}

int covey__pool_new(covey_pool **pool, const covey_pool_options *options,
                    covey__backend_new_fn *create, void *context)
{
    if (!pool)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the pool");
    *pool = NULL;
    covey_pool_options full;
    int status = read_options(&full, options);
    if (status == COVEY_OK)
        status = covey__count_forks();
    if (status != COVEY_OK)
        return status;

    covey_pool *made = covey__new_aligned(1, sizeof *made);
    if (!made || !(made->buffer_cache = covey__buffer_cache_new())) {
        free(made);
        return covey__system_error(ENOMEM, "make a pool");
    }
    configure(made, &full);
    struct covey__backend base = {.pool = made,
                                  .source = &made->source,
                                  .events = &events,
                                  .buffer_cache = made->buffer_cache,
                                  .size = full.workers,
                                  .workers = full.workers};
    status = covey__trace_open(&made->trace, made->name);
    if (status == COVEY_OK)
        status = create(&made->backend, &base, &full, context);
    if (status == COVEY_OK)
        *pool = made;
    else
        destroy(&made->source);
    return status;
}

static int create_by_kind(struct covey__backend **backend, const struct covey__backend *base,
                          const covey_pool_options *options, void *context)
{
    if (options->kind == COVEY_THREADS)
        return covey__threads_new(backend, base, options, context);
    return covey__processes_new(backend, base, options, context);
}

int covey_pool_new(covey_pool **pool, const covey_pool_options *options)
{
    return covey__pool_new(pool, options, create_by_kind, NULL);
}

struct covey__trace *covey__pool_trace(covey_pool *pool)
{
    return pool->trace;
}

struct covey__backend *covey__pool_backend(covey_pool *pool)
{
    return pool->backend;
}

static void *free_when_finished(void *context)
{
    covey_pool *pool = context;
    covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, COVEY_FOREVER);
    covey__held_close(pool);
    pool->backend->ops->join(pool->backend);
    covey__notifier_close(&pool->notifier);
    covey__trace_finish(pool->trace);
    covey__buffer_cache_trim(pool->buffer_cache, true);
    covey__job_cache_trim(true);
    covey__source_release(&pool->source);
    return NULL;
}

/* If no thread can be had, the work still drains and the workers leave; only memory is lost. */
static void free_in_background(covey_pool *pool)
{
    covey__pool_raise_mode(pool, COVEY__DRAINING);
    covey__pool_recheck(pool);
    int64_t deadline = covey__deadline(HANDOVER_NS);
    pthread_t thread;
    while (covey__thread_start(&thread, free_when_finished, pool, 0) != COVEY_OK) {
        if (covey__passed(deadline))
            return;
        covey__sleep(COVEY_MS(10));
    }
    pthread_detach(thread);
}

void covey_pool_free(covey_pool *pool)
{
    if (!pool || pool->fork_depth != covey__fork_depth)
        return;
    if (covey__pool_is_callers(pool) || covey__notifier_is_current(&pool->notifier))
        free_in_background(pool);
    else
        free_when_finished(pool);
}
