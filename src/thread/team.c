/* The thread back end as the pool sees it. */
#include "thread/team.h"

#include "os/clock.h"
#include "os/cpus.h"
#include "os/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OUTSIDE_QUEUES 8
#define MOST_WORKER_QUEUES 64

static int store(struct covey__backend *backend, struct covey__blob *blob)
{
    blob->data = covey__buffer_new(backend->stash, blob->size);
    return blob->data ? COVEY_OK : covey__system_error(ENOMEM, "copy the data for a task");
}

static void discard(struct covey__backend *backend, struct covey__blob *blob)
{
    (void)backend;
    covey__buffer_free(blob->data);
}

static int queue_of_caller(struct covey__team *team)
{
    const struct covey__thread_worker *worker = covey__team_member(team);
    int worker_queues = team->queue_count - team->outside_queues;
    if (worker && worker_queues > 0)
        return team->outside_queues + worker->index % worker_queues;
    return (int)(covey__thread_number() % (unsigned)team->outside_queues);
}

static void submit(struct covey__backend *backend, struct covey__job *const *jobs, size_t count)
{
    struct covey__team *team = covey__team_of(backend);
    int index = queue_of_caller(team);
    for (size_t i = 0; i < count; i++)
        jobs[i]->position = (uint64_t)index;
    covey__queue_push(&team->queues[index], jobs, count);
    covey__crew_wake_some(&team->crew, count < (size_t)team->cpus ? count : (size_t)team->cpus);
}

/* Called with the lock of the job's queue held. */
static void end_unstarted(struct covey__team *team, struct covey__job *job, int status)
{
    atomic_store(&job->stage, COVEY__JOB_OVER);
    team->base.events->ended(team->base.pool, job, status);
}

static bool cancel(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__team *team = covey__team_of(backend);
    struct covey__queue *queue = &team->queues[job->position];
    covey__lock(&queue->lock);
    bool queued = atomic_load(&job->stage) == COVEY__JOB_QUEUED;
    if (queued) {
        covey__queue_remove(queue, job);
        end_unstarted(team, job, COVEY_ECANCELLED);
    }
    covey__unlock(&queue->lock);
    return queued;
}

static bool stop(struct covey__backend *backend, struct covey__job *job)
{
    (void)backend;
    uint8_t stage = COVEY__JOB_RUNNING;
    return atomic_compare_exchange_strong(&job->stage, &stage, COVEY__JOB_STOPPING) ||
           stage == COVEY__JOB_STOPPING;
}

static bool started(struct covey__backend *backend, struct covey__job *job)
{
    /* The lock waits out a cancel, which would otherwise look like a start. */
    struct covey__queue *queue = &covey__team_of(backend)->queues[job->position];
    covey__lock(&queue->lock);
    bool queued = atomic_load(&job->stage) == COVEY__JOB_QUEUED;
    covey__unlock(&queue->lock);
    return !queued;
}

static void run_here(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__thread_worker *worker = covey__team_member(covey__team_of(backend));
    if (worker)
        covey__team_run_nested(worker, job);
}

static bool is_worker(struct covey__backend *backend)
{
    return covey__team_member(covey__team_of(backend)) != NULL;
}

/* See COVEY__NAP_NS. The first worker to run out of tasks cuts the nap short. */
static void nap(struct covey__team *team, const struct covey__wait *wait)
{
    if (is_worker(&team->base) || !covey__team_has_work(team))
        return;
    uint32_t seen = atomic_fetch_or(&team->dry, COVEY__SLEEPERS) | COVEY__SLEEPERS;
    if (covey__team_has_work(team) && !covey__wait_over(wait))
        covey__futex_wait(&team->dry, seen,
                          covey__sooner(wait->deadline, covey__deadline(COVEY__NAP_NS)),
                          COVEY__PRIVATE);
}

static void wait_for(struct covey__backend *backend, const struct covey__wait *wait, bool exclusive)
{
    (void)exclusive;
    if (covey__wait_awake(wait) || wait->deadline == 0)
        return;
    nap(covey__team_of(backend), wait);
    covey__wait_asleep(wait);
}

static void shut_down(struct covey__backend *backend)
{
    struct covey__team *team = covey__team_of(backend);
    int mode = atomic_load(&backend->mode);
    for (int i = 0; mode >= COVEY__CANCELLING && i < team->queue_count; i++) {
        struct covey__queue *queue = &team->queues[i];
        covey__lock(&queue->lock);
        for (struct covey__job *job; (job = covey__queue_pop(queue));)
            end_unstarted(team, job, covey__shutdown_status(mode, false));
        covey__unlock(&queue->lock);
    }
    covey__team_check_finished(team);
}

static void pool_stats(struct covey__backend *backend, covey_pool_report *report)
{
    for (int i = 0; i < backend->workers; i++)
        report->running += (uint64_t)atomic_load(&covey__team_of(backend)->workers[i].depth);
}

static void worker_stats(struct covey__backend *backend, int index, covey_worker_report *report)
{
    struct covey__team *team = covey__team_of(backend);
    struct covey__thread_worker *worker = &team->workers[index];
    struct timespec used;
    covey__lock(&team->lock);
    if (worker->tid != 0 && clock_gettime(worker->cpu_clock, &used) == 0) {
        report->pid = getpid();
        report->tid = worker->tid;
        report->busy = atomic_load(&worker->depth) > 0;
        report->tasks = atomic_load(&worker->tasks);
        report->cpu_ns = covey__nanoseconds(used);
    }
    covey__unlock(&team->lock);
}

static void join(struct covey__backend *backend)
{
    struct covey__team *team = covey__team_of(backend);
    while (team->threads > 0)
        pthread_join(team->workers[--team->threads].thread, NULL);
    /* The last of a host's threads reports the finish under this lock, and then is gone. */
    covey__lock(&team->lock);
    covey__unlock(&team->lock);
}

static void destroy(struct covey__backend *backend)
{
    struct covey__team *team = covey__team_of(backend);
    covey__buffer_free(team->init_arg);
    free(team->workers);
    free(team->queues);
    free(team);
}

static const struct covey__backend_ops thread_ops = {
    .store = store,
    .discard = discard,
    .submit = submit,
    .cancel = cancel,
    .stop = stop,
    .started = started,
    .run_here = run_here,
    .wait = wait_for,
    .is_worker = is_worker,
    .shut_down = shut_down,
    .pool_stats = pool_stats,
    .worker_stats = worker_stats,
    .join = join,
    .destroy = destroy,
};

static int refuse_unsupported(const covey_pool_options *options)
{
    const char *option = options->start                  ? "start"
                         : options->on_crash             ? "on_crash"
                         : options->max_tasks_per_worker ? "max_tasks_per_worker"
                         : options->max_worker_memory    ? "max_worker_memory"
                                                         : NULL;
    if (option)
        return covey__error(COVEY_ENOTSUP, "the option %s needs a pool of processes", option);
    return covey__check_size(options->stack_size, "a stack");
}

static int make_team(struct covey__backend **backend, const struct covey__backend *base,
                     const covey_pool_options *options, bool hosted)
{
    int status = refuse_unsupported(options);
    if (status != COVEY_OK)
        return status;
    struct covey__team *team = covey__new_aligned(1, sizeof *team);
    if (!team)
        return covey__system_error(ENOMEM, "make a pool");
    team->base = *base;
    team->base.ops = &thread_ops;
    team->base.shares_memory = true;
    team->crew = (struct covey__crew){&team->roster, base->workers, COVEY__PRIVATE};
    team->hosted = hosted;
    team->trim_at = covey__deadline(COVEY__TRIM_NS);
    team->pid = getpid();
    team->cpus = covey__usable_cpus();
    team->init = options->init;
    team->fini = options->fini;
    team->init_arg_size = options->init_arg_size;

    /* One queue keeps the order of all submits, which a lone worker's and a host's users expect. */
    bool one_queue = hosted || base->workers == 1;
    team->outside_queues = one_queue ? 1 : OUTSIDE_QUEUES;
    team->queue_count = team->outside_queues;
    if (!one_queue)
        team->queue_count +=
            base->workers < MOST_WORKER_QUEUES ? base->workers : MOST_WORKER_QUEUES;
    team->queues = covey__new_aligned((size_t)team->queue_count, sizeof *team->queues);
    team->workers = covey__new_aligned((size_t)base->workers, sizeof *team->workers);
    team->init_arg = covey__buffer_new(NULL, options->init_arg_size);
    if (!team->queues || !team->workers || !team->init_arg) {
        destroy(&team->base);
        return covey__system_error(ENOMEM, "make a pool");
    }
    if (options->init_arg_size > 0)
        memcpy(team->init_arg, options->init_arg, options->init_arg_size);
    for (int i = 0; i < team->queue_count; i++)
        covey__queue_init(&team->queues[i]);
    *backend = &team->base;
    return COVEY_OK;
}

int covey__hosted_threads_new(struct covey__backend **backend, const struct covey__backend *base,
                              const covey_pool_options *options, void *context)
{
    (void)context;
    return make_team(backend, base, options, true);
}

/* Each thread signs in before its initializer runs, so this never waits for the user's code. */
static void await_sign_in(struct covey__team *team, struct covey__thread_worker *worker)
{
    for (bool waiting = true; waiting;) {
        struct covey__wait wait = covey__event_wait(&team->signed_in, COVEY_FOREVER);
        covey__lock(&team->lock);
        waiting = worker->taken && worker->tid == 0;
        covey__unlock(&team->lock);
        if (waiting)
            covey__wait_asleep(&wait);
    }
}

/* A failed initializer may break the pool meanwhile, which leaves the other places empty. */
static int start_threads(struct covey__team *team, const covey_pool_options *options)
{
    while (team->threads < team->base.workers) {
        struct covey__thread_worker *worker = covey__team_take_place(team);
        if (!worker)
            break;
        pthread_t *thread = &team->workers[team->threads].thread;
        int status = covey__thread_start(thread, covey__team_thread, worker, options->stack_size);
        if (status != COVEY_OK) {
            covey__thread_leave(worker);
            return status;
        }
        team->threads++;
    }
    for (int i = 0; i < team->base.workers; i++)
        await_sign_in(team, &team->workers[i]);
    return COVEY_OK;
}

int covey__threads_new(struct covey__backend **backend, const struct covey__backend *base,
                       const covey_pool_options *options, void *context)
{
    (void)context;
    int status = make_team(backend, base, options, false);
    if (status != COVEY_OK)
        return status;
    struct covey__team *team = covey__team_of(*backend);
    snprintf(team->name, sizeof team->name, "%s", options->name);
    status = start_threads(team, options);
    if (status != COVEY_OK) {
        atomic_store(&team->base.mode, COVEY__STOPPING);
        shut_down(*backend);
        join(*backend);
        destroy(*backend);
        *backend = NULL;
    }
    return status;
}
