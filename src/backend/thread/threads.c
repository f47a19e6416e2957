/* The thread back end as the pool sees it. */
#include "backend/thread/threads.h"

#include "base/clock.h"
#include "base/inlining.h"
#include "linux/cpus.h"
#include "linux/memory.h"
#include "linux/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int store(struct covey__backend *backend, struct covey__blob *blob)
{
    blob->data = covey__buffer_new(backend->buffer_cache, blob->size);
    return blob->data ? COVEY_OK : covey__system_error(ENOMEM, "copy the data for a task");
}

static void discard(struct covey__backend *backend, struct covey__blob *blob)
{
    (void)backend;
    covey__buffer_free(blob->data);
}

static int use_queue(struct covey__threads *threads, int index)
{
    if (atomic_load(&threads->is_used[index]))
        return index;
    covey__lock(&threads->lock);
    if (!threads->is_used[index]) {
        threads->used[threads->used_count] = (uint8_t)index;
        threads->used_count++;
        threads->is_used[index] = true;
    }
    covey__unlock(&threads->lock);
    return index;
}

static int choose_queue(struct covey__threads *threads, int priority)
{
    if (priority != COVEY_NORMAL) {
        if (!atomic_load(&threads->uses_priorities))
            atomic_store(&threads->uses_priorities, true);
        return threads->normal_queues + (priority == COVEY_LOW);
    }
    const struct covey__thread_worker *worker = covey__threads_current(threads);
    int worker_queues = threads->normal_queues - threads->outside_queues;
    if (worker_queues == 0)
        return use_queue(threads, 0);
    if (!worker)
        return use_queue(threads, (int)(covey__thread_number() % COVEY__OUTSIDE_QUEUES));
    int own =
        worker->own_queue < worker_queues ? worker->own_queue : worker->own_queue % worker_queues;
    return use_queue(threads, COVEY__OUTSIDE_QUEUES + own);
}

COVEY__FLATTEN static void submit(struct covey__backend *backend, struct covey__job *const *jobs,
                                  size_t count)
{
    struct covey__threads *threads = covey__threads_of(backend);
    int index = choose_queue(threads, jobs[0]->priority);
    if (threads->counts_jobs)
        atomic_fetch_add(&threads->jobs, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        jobs[i]->position = (uint64_t)index;
    covey__queue_push(&threads->queues[index], jobs, count);
    covey__wake_some(&threads->wakeup,
                     count < (size_t)threads->cpus ? count : (size_t)threads->cpus);
    if (covey__threads_are_too_few(threads))
        covey__threads_grow(threads);
}

/* Called with the lock of the job's queue held. */
static void end_unstarted(struct covey__threads *threads, struct covey__job *job, int status)
{
    atomic_store(&job->stage, COVEY__JOB_OVER);
    covey__threads_end_job(threads, job, status);
}

static bool cancel(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__threads *threads = covey__threads_of(backend);
    struct covey__queue *queue = &threads->queues[job->position];
    covey__lock(&queue->lock);
    bool queued = atomic_load(&job->stage) == COVEY__JOB_QUEUED;
    if (queued) {
        covey__queue_remove(queue, job);
        end_unstarted(threads, job, COVEY_ECANCELLED);
    } else {
        covey__queue_cancel_rest(queue, job);
    }
    covey__unlock(&queue->lock);
    return queued;
}

static bool stop(struct covey__backend *backend, struct covey__job *job)
{
    if (covey__job_run(job) && cancel(backend, job))
        return true;
    uint8_t stage = COVEY__JOB_RUNNING;
    return atomic_compare_exchange_strong(&job->stage, &stage, COVEY__JOB_STOPPING) ||
           stage == COVEY__JOB_STOPPING;
}

static bool started(struct covey__backend *backend, struct covey__job *job)
{
    /* The lock waits out a cancel, which would otherwise look like a start. */
    struct covey__queue *queue = &covey__threads_of(backend)->queues[job->position];
    covey__lock(&queue->lock);
    bool queued = atomic_load(&job->stage) == COVEY__JOB_QUEUED;
    covey__unlock(&queue->lock);
    return !queued;
}

COVEY__FLATTEN static void run_here(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__threads *threads = covey__threads_of(backend);
    if (!covey__threads_current(threads))
        return;
    if (atomic_load(&threads->spares.is_overdue))
        covey__spares_yield(covey__threads_current(threads));
    covey__threads_run_nested(covey__threads_current(threads), job);
}

static bool is_worker(struct covey__backend *backend)
{
    return covey__threads_current(covey__threads_of(backend)) != NULL;
}

/* See COVEY__NAP_NS. The first worker to run out of tasks cuts the nap short. */
static void nap(struct covey__threads *threads, const struct covey__wait *wait)
{
    if (!covey__threads_has_work(threads))
        return;
    uint32_t seen = atomic_fetch_or(&threads->out_of_work, COVEY__SLEEPERS) | COVEY__SLEEPERS;
    if (covey__threads_has_work(threads) && !covey__wait_over(wait))
        covey__futex_wait(&threads->out_of_work, seen,
                          covey__sooner(wait->deadline, covey__deadline(COVEY__NAP_NS)),
                          COVEY__PRIVATE);
}

static void wait_for(struct covey__backend *backend, const struct covey__wait *wait, bool exclusive)
{
    (void)exclusive;
    if (covey__wait_awake(wait) || wait->deadline == 0)
        return;
    struct covey__threads *threads = covey__threads_of(backend);
    struct covey__thread_worker *worker = covey__threads_current(threads);
    if (worker) {
        covey__spares_sleep(worker, wait);
    } else {
        nap(threads, wait);
        covey__wait_asleep(wait);
    }
}

static void shut_down(struct covey__backend *backend)
{
    struct covey__threads *threads = covey__threads_of(backend);
    int mode = atomic_load(&backend->mode);
    if (mode >= COVEY__CANCELLING)
        covey__threads_cut_runs(threads);
    for (int i = 0; mode >= COVEY__CANCELLING && i < threads->queue_count; i++) {
        struct covey__queue *queue = &threads->queues[i];
        covey__lock(&queue->lock);
        for (struct covey__job *job; (job = covey__queue_first(queue));) {
            covey__queue_remove(queue, job);
            end_unstarted(threads, job, covey__shutdown_status(mode, false));
        }
        covey__unlock(&queue->lock);
    }
    covey__threads_check_finished(threads);
}

static void pool_stats(struct covey__backend *backend, covey_pool_report *report)
{
    struct covey__threads *threads = covey__threads_of(backend);
    covey__threads_cut_runs(threads); /* so that the items that have finished are counted */
    covey__lock(&threads->lock);
    for (int i = 0; i < backend->workers; i++)
        report->running += (uint64_t)atomic_load(&threads->workers[i]->depth);
    struct covey__link *slotless = &threads->spares.slotless;
    for (struct covey__link *link = slotless->next; link != slotless; link = link->next)
        report->running += (uint64_t)atomic_load(&covey__stand_in_at(link)->depth);
    covey__unlock(&threads->lock);
}

static void worker_stats(struct covey__backend *backend, int index, covey_worker_report *report)
{
    struct covey__threads *threads = covey__threads_of(backend);
    struct timespec used;
    covey__lock(&threads->lock);
    const struct covey__thread_worker *worker = threads->workers[index];
    if (worker->tid != 0 && clock_gettime(worker->cpu_clock, &used) == 0) {
        report->pid = getpid();
        report->tid = worker->tid;
        report->busy = atomic_load(&worker->depth) > 0;
        report->tasks = atomic_load(&worker->tasks);
        report->cpu_ns = covey__nanoseconds(used);
    }
    covey__unlock(&threads->lock);
}

static void destroy(struct covey__backend *backend)
{
    struct covey__threads *threads = covey__threads_of(backend);
    covey__buffer_free(threads->init_arg);
    for (int i = 0; i < backend->workers; i++)
        free(threads->workers[i]);
    while (!covey__list_empty(&threads->spares.unused))
        free(covey__stand_in_at(covey__list_pop(&threads->spares.unused)));
    free(threads->workers);
    free(threads->queues);
    free(threads);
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
    .run_loop = covey__threads_run_loop,
    .is_worker = is_worker,
    .resize = covey__threads_resize,
    .shut_down = shut_down,
    .pool_stats = pool_stats,
    .worker_stats = worker_stats,
    .join = covey__threads_join,
    .destroy = destroy,
};

static int refuse_unsupported(const covey_pool_options *options)
{
    const char *option = options->start                  ? "start"
                         : options->on_crash             ? "on_crash"
                         : options->max_tasks_per_worker ? "max_tasks_per_worker"
                         : options->max_worker_memory    ? "max_worker_memory"
                         : options->memory_limit         ? "memory_limit"
                         : options->grace_ns             ? "grace_ns"
                                                         : NULL;
    if (option)
        return covey__error(COVEY_ENOTSUP, "the option %s needs a pool of processes", option);
    return covey__check_size(options->stack_size, "a stack");
}

static int make_backend(struct covey__backend **backend, const struct covey__backend *base,
                        const covey_pool_options *options, bool hosted)
{
    int status = refuse_unsupported(options);
    if (status != COVEY_OK)
        return status;
    struct covey__threads *threads = covey__new_aligned(1, sizeof *threads);
    if (!threads)
        return covey__system_error(ENOMEM, "make a pool");
    covey__list_init(&threads->spares.unused);
    threads->base = *base;
    threads->base.ops = &thread_ops;
    threads->base.shares_memory = true;
    threads->base.has_priorities = true;
    threads->base.size = threads->base.workers = 0;
    threads->idle_timeout_ns = options->idle_timeout_ns ? options->idle_timeout_ns : COVEY_FOREVER;
    threads->counts_jobs = !hosted && threads->idle_timeout_ns != COVEY_FOREVER;
    threads->base.takes_runs = !threads->counts_jobs; /* a cut starts no thread for the rest */
    threads->stack_size = options->stack_size;
    snprintf(threads->name, sizeof threads->name, "%s", options->name);
    threads->wakeup =
        (struct covey__wakeup){&threads->wakeup_state, &threads->base.workers, COVEY__PRIVATE};
    threads->hosted = hosted;
    threads->number_of = covey__number_of;
    threads->trim_at = covey__deadline(COVEY__TRIM_NS);
    threads->pid = getpid();
    threads->cpus = covey__usable_cpus();
    threads->init = options->init;
    threads->fini = options->fini;
    threads->init_arg_size = options->init_arg_size;

    /* One queue keeps the order of all submits, which a lone worker's and a host's users expect. */
    bool one_queue = hosted || base->workers == 1;
    threads->outside_queues = one_queue ? 1 : COVEY__OUTSIDE_QUEUES;
    threads->normal_queues = threads->outside_queues;
    if (!one_queue)
        threads->normal_queues +=
            base->workers < COVEY__MOST_WORKER_QUEUES ? base->workers : COVEY__MOST_WORKER_QUEUES;
    threads->queue_count = threads->normal_queues + 2;
    threads->queues = covey__new_aligned((size_t)threads->queue_count, sizeof *threads->queues);
    threads->init_arg = covey__buffer_new(NULL, options->init_arg_size);
    if (!threads->queues || !threads->init_arg) {
        destroy(&threads->base);
        return covey__system_error(ENOMEM, "make a pool");
    }
    if (options->init_arg_size > 0)
        memcpy(threads->init_arg, options->init_arg, options->init_arg_size);
    for (int i = 0; i < threads->queue_count; i++)
        covey__queue_init(&threads->queues[i]);
    covey__loans_init(threads);
    covey__list_init(&threads->spares.slotless);
    covey__list_init(&threads->spares.resuming);
    covey__list_init(&threads->spares.parked);
    *backend = &threads->base;
    status = covey__threads_resize(*backend, base->size);
    if (status != COVEY_OK) {
        covey__threads_join(*backend);
        destroy(*backend);
        *backend = NULL;
    }
    return status;
}

int covey__hosted_threads_new(struct covey__backend **backend, const struct covey__backend *base,
                              const covey_pool_options *options, void *context)
{
    (void)context;
    return make_backend(backend, base, options, true);
}

int covey__threads_new(struct covey__backend **backend, const struct covey__backend *base,
                       const covey_pool_options *options, void *context)
{
    (void)context;
    return make_backend(backend, base, options, false);
}
