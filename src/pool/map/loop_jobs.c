/*
 * The jobs that run a loop's steps.
 *
 * On threads one job starts all the steps, and the other workers steal from it. Elsewhere, and for
 * a timeline, each worker gets a job that hands back what it has not run in time, as
 * backend/loop_job.h has it.
 */
#include "pool/map/loop_jobs.h"

#include "backend/loop_job.h"
#include "backend/task.h"
#include "base/clock.h"
#include "pool/state.h"
#include "snapshot/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Arrays that are copied go in parts that are still in a cache when they are used. */
#define COPIED_BYTES ((size_t)256 << 10)
#define MOST_JOBS_PER_WORKER 16
/* A rest is divided so that each worker has about this many jobs. */
#define USUAL_JOBS_PER_WORKER 4

/* A job's time grows with the loop's age, so a long loop needs few jobs and still ends evenly. */
#define SHORTEST_QUANTUM_NS 200000
#define LONGEST_QUANTUM_NS COVEY_MS(50)
#define QUANTA_PER_AGE 32

/* How often a task of another pool looks whether it has been stopped. */
#define STOP_CHECK_NS COVEY_MS(5)

struct pending_job {
    covey_future *future; /* NULL if this one is free */
    struct covey__steps steps;
    struct pending_job *next_free;
};

struct jobs {
    struct covey__loop_call *call;
    struct covey__loop *loop;
    bool workers_steal;
    bool copies;
    struct covey__snapshot *in_buffer; /* references, for arrays that need no copy; or NULL */
    struct covey__snapshot *out_buffer;
    size_t copied_in_size; /* the bytes that are copied of an input item, and of a step's output */
    size_t copied_out_size;
    size_t workers;
    size_t longest; /* the most steps of a job */
    int64_t started;

    covey_set *set;
    struct pending_job *pending; /* MOST_JOBS_PER_WORKER for each */
    struct pending_job *free;
    size_t pending_count;
    bool has_cancelled;
    bool has_stopped;
};

/* The argument of a job from which workers steal. */
struct stealing_job {
    struct covey__backend *backend;
    struct covey__loop *loop;
    struct covey__steps steps;
};

static size_t divide_up(size_t count, size_t parts)
{
    return count / parts + (count % parts != 0);
}

static int run_stealing_job(covey_task *task, const void *arg, size_t size)
{
    (void)task;
    (void)size;
    const struct stealing_job *job = arg;
    job->backend->ops->run_loop(job->backend, job->loop, job->steps);
    return atomic_load(&job->loop->status);
}

/* The time limit is for each range, so the job has none. */
static int make_stealing_job(struct covey__job **made, struct jobs *jobs, struct covey__steps steps)
{
    covey_pool *pool = jobs->call->pool;
    covey_submit_options options = jobs->call->options;
    options.time_limit_ns = COVEY_FOREVER;
    struct stealing_job arg = {pool->backend, jobs->loop, steps};
    int status = covey__job_new(made, pool, run_stealing_job, sizeof arg, &options, COVEY_FOREVER);
    if (status == COVEY_OK)
        memcpy(covey__job_arg(*made), &arg, sizeof arg);
    return status;
}

/* A time limit holds for the whole job, so it hands back its rest well before that. */
static int64_t quantum(const struct jobs *jobs)
{
    int64_t ns = SHORTEST_QUANTUM_NS + (covey__now() - jobs->started) / QUANTA_PER_AGE;
    return covey__sooner(covey__sooner(ns, LONGEST_QUANTUM_NS), jobs->loop->time_limit_ns / 8);
}

static struct covey__loop_job describe(const struct jobs *jobs, struct covey__steps steps)
{
    const struct covey__loop_work *work = &jobs->loop->work;
    struct covey__loop_job job = {.work = covey__loop_from(work, steps.first),
                                  .steps = steps.end - steps.first,
                                  .quantum_ns = quantum(jobs)};
    if (jobs->copies) {
        size_t items = covey__loop_item(work, steps.end) - covey__loop_item(work, steps.first);
        job.context_size = jobs->call->context_size;
        job.identity_size = work->blocks > 0 ? work->out_size : 0;
        job.in_bytes = items * jobs->copied_in_size;
        job.out_bytes = job.steps * jobs->copied_out_size;
        job.in_buffer = covey__buffer_array_at(jobs->in_buffer, job.work.in);
        job.out_buffer = covey__buffer_array_at(jobs->out_buffer, job.work.out);
    }
    return job;
}

static int make_range_job(struct covey__job **made, struct jobs *jobs, struct covey__steps steps)
{
    struct covey__loop_job job = describe(jobs, steps);
    size_t input_offset = covey__loop_job_input_offset(&job);
    int status = covey__job_new(made, jobs->call->pool, (covey_fn *)(void (*)(void))job.work.fn,
                                input_offset + job.in_bytes, &jobs->call->options, COVEY_FOREVER);
    if (status != COVEY_OK)
        return status;
    (*made)->call = COVEY__CALL_RANGE;
    char *arg = covey__job_arg(*made);
    memcpy(arg, &job, sizeof job);
    if (job.context_size > 0)
        memcpy(arg + sizeof job, job.work.context, job.context_size);
    if (job.identity_size > 0)
        memcpy(arg + covey__loop_job_identity_offset(&job), job.work.identity, job.identity_size);
    if (job.in_bytes > 0)
        memcpy(arg + input_offset, job.work.in, job.in_bytes);
    return COVEY_OK;
}

/* A body's own message stands alone. When a worker dies, only the loop knows the items. */
static void fail_with(struct jobs *jobs, const struct pending_job *job, int status)
{
    covey_future *future = job->future;
    const struct covey__loop_work *work = &jobs->loop->work;
    const char *why = covey_future_message(future);
    char with_items[sizeof jobs->loop->why];
    if (status == COVEY_ECRASHED || status == COVEY_EOVERTIME || future->signal != 0) {
        const char *backtrace = covey_future_backtrace(future);
        snprintf(with_items, sizeof with_items, "%s, in items %zu to %zu of the loop%s%s", why,
                 covey__loop_item(work, job->steps.first),
                 covey__loop_item(work, job->steps.end) - 1, *backtrace ? "\n" : "", backtrace);
        why = with_items;
    }
    if (covey__loop_fail(jobs->loop, status, why) && jobs->call->failure && jobs->copies)
        *jobs->call->failure = covey_future_ref(future);
}

/* The parts are left last first, so that they are taken in order and do not merge again. */
static void divide_rest(struct jobs *jobs, struct covey__steps rest)
{
    size_t usual = USUAL_JOBS_PER_WORKER * jobs->workers;
    size_t parts = jobs->pending_count + 2 <= usual ? usual - jobs->pending_count + 1 : 2;
    if (jobs->pending_count > 2 * usual)
        parts = 1;
    size_t length = divide_up(rest.end - rest.first, parts);
    for (; rest.end - rest.first > length; rest.end -= length)
        covey__loop_leave(jobs->loop, (struct covey__steps){rest.end - length, rest.end});
    covey__loop_leave(jobs->loop, rest);
}

/* A worker process wrote the result, so its count is checked. */
static void take_output(struct jobs *jobs, struct covey__steps steps, const char *data, size_t size)
{
    const struct covey__loop_work *work = &jobs->loop->work;
    size_t done = 0;
    if (size >= sizeof done) {
        size -= sizeof done;
        memcpy(&done, data + size, sizeof done);
    }
    if (done == 0 || done > steps.end - steps.first || size != done * jobs->copied_out_size) {
        covey__loop_fail(jobs->loop, COVEY_EFAILED, "a worker's result for the loop is corrupt");
        return;
    }
    if (size > 0)
        memcpy(covey__loop_from(work, steps.first).out, data, size);
    if (steps.first + done < steps.end)
        divide_rest(jobs, (struct covey__steps){steps.first + done, steps.end});
}

/* Takes in a job that has ended, waiting for that if need be. */
static void collect(struct jobs *jobs, struct pending_job *job)
{
    const void *data;
    size_t size;
    int status = covey_future_result(job->future, COVEY_FOREVER, &data, &size);
    if (status != COVEY_OK)
        fail_with(jobs, job, status);
    else if (!jobs->workers_steal)
        take_output(jobs, job->steps, data, size);
    covey_future_free(job->future);
    *job = (struct pending_job){.next_free = jobs->free};
    jobs->free = job;
    jobs->pending_count--;
}

static void submit(struct jobs *jobs, struct covey__steps steps)
{
    struct covey__job *made;
    int status = jobs->workers_steal ? make_stealing_job(&made, jobs, steps)
                                     : make_range_job(&made, jobs, steps);
    if (status == COVEY_OK)
        status = covey__pool_enqueue(jobs->call->pool, &made, 1);
    if (status != COVEY_OK) {
        covey__loop_fail(jobs->loop, status, covey_last_error());
        return;
    }
    struct pending_job *job = jobs->free;
    jobs->free = job->next_free;
    *job = (struct pending_job){.future = &made->future, .steps = steps};
    jobs->pending_count++;
    status = covey_set_add(jobs->set, job->future, job);
    if (status != COVEY_OK) {
        covey__loop_fail(jobs->loop, status, covey_last_error());
        collect(jobs, job);
    }
}

/* A failure cancels the jobs that have not started. A stop of the caller's task stops all. */
static void give_up_if_due(struct jobs *jobs, const covey_task *outer)
{
    int interruption = outer && !jobs->has_stopped ? covey__task_interruption(outer) : COVEY_OK;
    if (interruption != COVEY_OK) {
        covey__loop_interrupt(jobs->loop, interruption);
        jobs->has_stopped = true;
    } else if (jobs->has_cancelled || atomic_load(&jobs->loop->status) == COVEY_OK) {
        return;
    }
    jobs->has_cancelled = true;
    for (size_t i = 0; i < MOST_JOBS_PER_WORKER * jobs->workers; i++) {
        covey_future *future = jobs->pending[i].future;
        if (future && jobs->has_stopped)
            covey_future_stop(future);
        else if (future)
            covey__future_try_cancel(future);
    }
}

static void run(struct jobs *jobs)
{
    const covey_task *outer = covey__this_thread()->task;
    for (size_t i = 0; i < MOST_JOBS_PER_WORKER * jobs->workers; i++) {
        jobs->pending[i].next_free = jobs->free;
        jobs->free = &jobs->pending[i];
    }
    for (;;) {
        give_up_if_due(jobs, outer);
        struct covey__steps steps;
        void *ended;
        if (jobs->free && !jobs->has_cancelled &&
            covey__loop_take(jobs->loop, jobs->longest, &steps))
            submit(jobs, steps);
        else if (jobs->pending_count == 0)
            return;
        else if (covey_set_next(jobs->set, outer ? STOP_CHECK_NS : COVEY_FOREVER, NULL, &ended) ==
                 COVEY_OK)
            collect(jobs, ended);
    }
}

static size_t longest_job(const struct jobs *jobs, size_t steps)
{
    const struct covey__loop_work *work = &jobs->loop->work;
    if (jobs->workers_steal)
        return SIZE_MAX;
    size_t share = divide_up(steps, jobs->workers);
    size_t step_bytes = covey__loop_item(work, 1) * jobs->copied_in_size + jobs->copied_out_size;
    if (step_bytes == 0 || share <= COPIED_BYTES / step_bytes)
        return share;
    return divide_up(COPIED_BYTES, step_bytes);
}

/* A retry must not find its input half changed, so an array that is both then stays copied. */
static void choose_copies(struct jobs *jobs)
{
    const struct covey__loop_work *work = &jobs->loop->work;
    bool may_map = jobs->call->pool->backend->maps_snapshots &&
                   (work->in != work->out || jobs->call->options.retries == 0);
    if (may_map && work->in_size > 0)
        jobs->in_buffer = covey__snapshot_containing(work->in, work->items * work->in_size);
    if (may_map && work->out_size > 0 && work->blocks == 0)
        jobs->out_buffer = covey__snapshot_containing(work->out, work->items * work->out_size);
    jobs->copied_in_size = jobs->in_buffer ? 0 : work->in_size;
    jobs->copied_out_size = jobs->out_buffer ? 0 : work->out_size;
}

void covey__loop_run_jobs(struct covey__loop_call *call, size_t steps)
{
    const struct covey__backend *backend = call->pool->backend;
    struct jobs jobs = {.call = call,
                        .loop = &call->loop,
                        .workers_steal = backend->ops->run_loop && !call->pool->trace,
                        .copies = !backend->shares_memory,
                        .workers = (size_t)backend->workers,
                        .started = covey__now()};
    if (jobs.copies)
        choose_copies(&jobs);
    jobs.longest = longest_job(&jobs, steps);
    int status = covey_set_new(&jobs.set);
    if (status == COVEY_OK &&
        !(jobs.pending = calloc(MOST_JOBS_PER_WORKER * jobs.workers, sizeof *jobs.pending)))
        status = covey__system_error(ENOMEM, "start a loop");
    if (status == COVEY_OK)
        run(&jobs);
    else
        covey__loop_fail(jobs.loop, status, covey_last_error());
    free(jobs.pending);
    covey_set_free(jobs.set);
    covey__snapshot_release(jobs.in_buffer);
    covey__snapshot_release(jobs.out_buffer);
}
