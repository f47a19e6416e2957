/* A worker thread's life: entering, claiming and running tasks, idling, leaving. */
#include "thread/threads.h"

#include "os/clock.h"

/* A worker moves on to the next queue after so many claims, so that no submitter starves. */
#define LONGEST_STREAK 32

static _Thread_local struct covey__thread_worker *current;

struct covey__thread_worker *covey__threads_current(struct covey__threads *threads)
{
    return current && current->frame.threads == threads ? current : NULL;
}

bool covey__threads_has_work(struct covey__threads *threads)
{
    for (int i = 0; i < threads->queue_count; i++) {
        if (covey__queue_has_work(&threads->queues[i]))
            return true;
    }
    return false;
}

static bool is_drained(struct covey__threads *threads)
{
    return atomic_load(&threads->base.mode) != COVEY__OPEN &&
           threads->base.events->drained(threads->base.pool);
}

static struct covey__frame *frame_of(const covey_task *task)
{
    return COVEY__CONTAINER(task, struct covey__frame, task);
}

static void *reserve(covey_task *task, size_t size)
{
    struct covey__frame *frame = frame_of(task);
    void *payload =
        covey__future_reserve(&frame->job->future, frame->threads->base.buffer_cache, size);
    if (!payload)
        covey__set_system_error(ENOMEM, "hold the task's result");
    return payload;
}

static bool stopping(const covey_task *task)
{
    const struct covey__frame *frame = frame_of(task);
    return atomic_load(&frame->job->stage) == COVEY__JOB_STOPPING ||
           atomic_load(&frame->threads->base.mode) >= COVEY__STOPPING;
}

/* Only the worker writes its counts, and they order nothing, so these are relaxed. */
static void add_depth(struct covey__thread_worker *worker, int change)
{
    int depth = atomic_load_explicit(&worker->depth, memory_order_relaxed);
    atomic_store_explicit(&worker->depth, depth + change, memory_order_relaxed);
}

static void count_task(struct covey__thread_worker *worker)
{
    uint64_t tasks = atomic_load_explicit(&worker->tasks, memory_order_relaxed);
    atomic_store_explicit(&worker->tasks, tasks + 1, memory_order_relaxed);
}

/* Under the queue's lock, whose release orders this for everybody who acts on it. */
static void mark_running(const struct covey__thread_worker *worker, struct covey__job *job)
{
    job->holder = (uint32_t)worker->index;
    atomic_store_explicit(&job->stage, COVEY__JOB_RUNNING, memory_order_relaxed);
}

/* `now` is a reading of the clock that is still good enough for statistics, or 0. */
static void begin(struct covey__thread_worker *worker, struct covey__frame *frame,
                  struct covey__job *job, int64_t now)
{
    if (now < job->submitted_ns || job->time_limit_ns != COVEY_FOREVER)
        now = covey__now();
    frame->job = job;
    frame->started = now;
    covey_task *task = &frame->task;
    task->arg = covey__job_arg(job);
    task->size = job->arg_size;
    task->shared = job->shared ? job->shared->blob.data : NULL;
    task->shared_size = job->shared ? job->shared->blob.size : 0;
    task->shared_serial = job->shared ? job->shared->serial : 0;
    task->deadline = covey__after(now, job->time_limit_ns);
    covey__task_reset(task);
    add_depth(worker, 1);
}

static void finish(struct covey__thread_worker *worker, struct covey__frame *frame, int returned)
{
    struct covey__threads *threads = frame->threads;
    struct covey__job *job = frame->job;
    covey_future *future = &job->future;
    int status = covey__task_conclude(&frame->task, returned);
    worker->now = covey__now();
    future->size = frame->task.payload_size;
    future->attempts = 1;
    future->pid = threads->pid;
    future->queued_ns = frame->started - job->submitted_ns;
    future->run_ns = worker->now - frame->started;

    /* A host's tasks do not poll, so what they finish in a broken pool is whole. */
    int mode = atomic_load(&threads->base.mode);
    if (atomic_exchange(&job->stage, COVEY__JOB_OVER) == COVEY__JOB_STOPPING)
        status = COVEY_ESTOPPED;
    else if (worker->now >= frame->task.deadline)
        status = COVEY_EOVERTIME;
    else if (mode == COVEY__STOPPING || (mode == COVEY__BROKEN && !threads->hosted))
        status = covey__shutdown_status(mode, true);
    future->code = status == COVEY_EFAILED ? frame->task.code : 0;
    add_depth(worker, -1);
    count_task(worker);
    covey__batching_note(&worker->batching, future->run_ns);
    threads->base.events->ended(threads->base.pool, job, status);
}

void covey__threads_run_nested(struct covey__thread_worker *worker, struct covey__job *job)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__queue *queue = &threads->queues[job->position];
    covey__lock(&queue->lock);
    bool claimed = atomic_load(&job->stage) == COVEY__JOB_QUEUED &&
                   atomic_load(&threads->base.mode) < COVEY__CANCELLING;
    if (claimed) {
        covey__queue_remove(queue, job);
        mark_running(worker, job);
    }
    covey__unlock(&queue->lock);
    if (claimed) {
        struct covey__frame frame = worker->frame;
        begin(worker, &frame, job, 0);
        finish(worker, &frame, covey__task_call(&frame.task, job->fn, job->call));
    }
}

/* Once the mode cancels, whatever is queued is left to shut_down(). */
static struct covey__job *claim(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    bool move_on = ++worker->streak % LONGEST_STREAK == 0;
    for (int looked = 0; looked < threads->queue_count; looked++, move_on = true) {
        if (move_on && ++worker->queue == threads->queue_count)
            worker->queue = 0;
        struct covey__queue *queue = &threads->queues[worker->queue];
        if (!covey__queue_has_work(queue))
            continue;
        covey__lock(&queue->lock);
        struct covey__job *job =
            atomic_load(&threads->base.mode) < COVEY__CANCELLING ? covey__queue_pop(queue) : NULL;
        if (job)
            mark_running(worker, job);
        covey__unlock(&queue->lock);
        if (job)
            return job;
    }
    return NULL;
}

static bool should_wake(void *context)
{
    struct covey__threads *threads = context;
    return (atomic_load(&threads->base.mode) < COVEY__CANCELLING &&
            covey__threads_has_work(threads)) ||
           is_drained(threads);
}

/* Trims the memory kept for reuse, if that is due. */
static void trim(struct covey__threads *threads, int64_t now)
{
    int64_t due = atomic_load(&threads->trim_at);
    if (now >= due && atomic_compare_exchange_strong(&threads->trim_at, &due, now + COVEY__TRIM_NS))
        covey__backend_trim(&threads->base);
}

/* A worker that has worked wakes to trim what that left behind; the others sleep on. */
static void idle(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    worker->must_trim =
        (worker->must_trim || !worker->was_idle) && covey__backend_keeps_memory(&threads->base);
    worker->was_idle = true;
    int64_t deadline = worker->must_trim ? atomic_load(&threads->trim_at) : COVEY_FOREVER;
    covey__wakeup_idle(&threads->wakeup, worker->index, should_wake, threads, deadline);
    if (worker->must_trim && !covey__threads_has_work(threads))
        trim(threads, covey__now());
}

int covey__thread_next(struct covey__thread_worker *worker, bool wait, covey_task **task)
{
    struct covey__threads *threads = worker->frame.threads;
    trim(threads, worker->now);
    if (wait && covey__batching_is_due(&worker->batching) &&
        !atomic_load(&threads->queues[worker->queue].has_jobs)) {
        covey__batching_delay(&worker->batching);
        worker->now = 0;
    }
    struct covey__job *job = claim(worker);
    if (!job) {
        worker->batching = (struct covey__batching){0};
        worker->now = 0;
        if (atomic_load(&threads->out_of_work) & COVEY__SLEEPERS)
            covey__event_signal(&threads->out_of_work);
        if (!wait)
            return COVEY_ETIMEDOUT;
        if (is_drained(threads))
            return COVEY_EEND;
        idle(worker);
        if (!(job = claim(worker)))
            return COVEY_ETIMEDOUT;
    }
    if (worker->was_idle) {
        worker->was_idle = false;
        covey__wakeup_stop_searching(&threads->wakeup, worker->index);
        if (covey__threads_has_work(threads))
            covey__wake_one(&threads->wakeup);
    }
    begin(worker, &worker->frame, job, worker->now);
    *task = &worker->frame.task;
    return COVEY_OK;
}

void covey__thread_finish(struct covey__thread_worker *worker, int returned)
{
    finish(worker, &worker->frame, returned);
}

struct covey__thread_worker *covey__threads_take_slot(struct covey__threads *threads)
{
    struct covey__thread_worker *worker = NULL;
    covey__lock(&threads->lock);
    if (threads->present < threads->base.workers && !is_drained(threads)) {
        int index = threads->present++;
        while (threads->workers[index].taken)
            index = (index + 1) % threads->base.workers;
        worker = &threads->workers[index];
        worker->taken = true;
        worker->index = index;
        worker->frame.threads = threads;
        worker->frame.task.reserve = reserve;
        worker->frame.task.stopping = stopping;
        atomic_store(&worker->tasks, 0);
    }
    covey__unlock(&threads->lock);
    return worker;
}

static void register_thread(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    covey__lock(&threads->lock);
    worker->tid = covey__thread_id();
    pthread_getcpuclockid(pthread_self(), &worker->cpu_clock);
    covey__unlock(&threads->lock);
    covey__event_signal(&threads->registered);
}

int covey__thread_enter(struct covey__backend *backend, struct covey__thread_worker **worker)
{
    *worker = covey__threads_take_slot(covey__threads_of(backend));
    if (!*worker)
        return covey__error(COVEY_ECLOSED, "the pool wants no more workers");
    register_thread(*worker);
    return COVEY_OK;
}

/* Called with the back end's lock held. */
static void report_if_finished(struct covey__threads *threads)
{
    if (threads->present > 0 || !is_drained(threads))
        return;
    /* A cancel ends its job under one of these locks, and may be just about to return. */
    for (int i = 0; i < threads->queue_count; i++) {
        covey__lock(&threads->queues[i].lock);
        covey__unlock(&threads->queues[i].lock);
    }
    threads->base.events->finished(threads->base.pool);
}

void covey__threads_check_finished(struct covey__threads *threads)
{
    if (!is_drained(threads))
        return;
    covey__wake_all(&threads->wakeup);
    covey__lock(&threads->lock);
    report_if_finished(threads);
    covey__unlock(&threads->lock);
}

void covey__thread_leave(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    /* The next to wake does the same, so that all hear of the end, or of work left behind. */
    covey__wakeup_stop_searching(&threads->wakeup, worker->index);
    covey__wake_one(&threads->wakeup);
    covey__lock(&threads->lock);
    worker->taken = false;
    worker->tid = 0;
    threads->present--;
    report_if_finished(threads);
    covey__unlock(&threads->lock);
}

static void serve(struct covey__thread_worker *worker)
{
    current = worker;
    covey__thread_runs_tasks = true;
    covey_task *task;
    for (int status; (status = covey__thread_next(worker, true, &task)) != COVEY_EEND;) {
        if (status == COVEY_OK) {
            const struct covey__job *job = worker->frame.job;
            finish(worker, &worker->frame, covey__task_call(task, job->fn, job->call));
        }
    }
}

void *covey__threads_main(void *slot)
{
    struct covey__thread_worker *worker = slot;
    struct covey__threads *threads = worker->frame.threads;
    covey__worker_name(threads->name, worker->index);
    register_thread(worker);
    char message[COVEY__MESSAGE_SIZE];
    void **context = &worker->frame.task.context;
    if (covey__task_initialize(threads->init, threads->init_arg, threads->init_arg_size, context,
                               message) == COVEY_OK) {
        serve(worker);
        /* Sleepers need not wait for this one's finalizer to hear of the end. */
        covey__wake_all(&threads->wakeup);
        if (threads->fini)
            threads->fini(*context);
    } else {
        threads->base.events->broken(threads->base.pool, message);
        threads->base.ops->shut_down(&threads->base);
    }
    covey__thread_leave(worker);
    return NULL;
}
