/* A worker thread's work: claiming and running tasks, and idling. */
#include "backend/thread/threads.h"

#include "backend/thread/emit.h"
#include "base/clock.h"
#include "base/inlining.h"
#include "future/attachment.h"

#include <assert.h>

/* A worker moves on to the next queue after so many claims, so that no submitter starves. */
#define LONGEST_STREAK 32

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

int covey_task_attach(covey_task *task, covey_attachment *attachment)
{
    if (!task || !attachment || !attachment->destroy)
        return covey__error(COVEY_EINVAL, "the task, attachment or destroy function is NULL");
    struct covey__job *job = task->reserve == reserve ? frame_of(task)->job : NULL;
    if (!job || covey__job_run(job) || job->call == COVEY__CALL_RANGE)
        return covey__error(COVEY_ENOTSUP, "an attachment needs a single task on a thread");
    if (job->future.attached != COVEY__NOTHING_ATTACHED)
        return covey__error(COVEY_EINVAL, "the task's future already has an attachment");
    covey__task_reset(task);
    reserve(task, 0);
    covey__future_attach(&job->future, attachment);
    return COVEY_OK;
}

/* Under the queue's lock, whose release orders this for everybody who acts on it. */
static void take_job(const struct covey__thread_worker *worker, struct covey__frame *frame,
                     struct covey__queue *queue, struct covey__job *job)
{
    covey__queue_remove(queue, job);
    frame->job = job;
    job->holder = (uint32_t)worker->last_slot;
    atomic_store_explicit(&job->stage, COVEY__JOB_RUNNING, memory_order_relaxed);
    if (covey__job_run(job)) {
        frame->started = covey__now();
        covey__frame_claim_run(frame, queue);
    }
}

/* `now` is a reading of the clock that is still good enough for statistics, or 0. */
static void begin(struct covey__thread_worker *worker, struct covey__frame *frame, int64_t now)
{
    struct covey__job *job = frame->job;
    if (now < job->submitted_ns || job->time_limit_ns != COVEY_FOREVER)
        now = covey__now();
    covey_task *task = &frame->task;
    if (covey__job_run(job)) {
        covey__frame_load_item(frame);
    } else {
        frame->started = now;
        task->arg = covey__job_arg(job);
        task->size = job->arg_size;
    }
    covey__task_set_shared(task, job->shared);
    task->stage = &job->stage;
    task->deadline = covey__after(now, job->time_limit_ns);
    covey__task_reset(task);
    covey__worker_add_depth(worker, 1);
}

/* Whatever would keep the worker from claiming the next item as a job ends the run. */
static bool next_item(struct covey__thread_worker *worker, struct covey__frame *frame)
{
    const struct covey__job *job = frame->job;
    covey_task *task = &frame->task;
    if (!frame->run.is_active || task->failed)
        return false;
    int64_t now = task->deadline != COVEY_FOREVER ? covey__now() : 0;
    if (now >= task->deadline || !covey__worker_may_start(worker, job->priority) ||
        !covey__frame_commit(frame))
        return false;
    covey__worker_count_task(worker);
    covey__frame_load_item(frame);
    covey__task_reset(task);
    task->deadline = covey__after(now, job->time_limit_ns);
    return true;
}

static void finish(struct covey__thread_worker *worker, struct covey__frame *frame, int returned)
{
    struct covey__threads *threads = frame->threads;
    struct covey__job *job = frame->job;
    covey_future *future = &job->future;
    int status = covey__task_conclude(&frame->task, returned);
    if (frame->run.is_active)
        covey__frame_leave_run(frame, status != COVEY_OK);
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
    covey__worker_add_depth(worker, -1);
    covey__worker_count_task(worker);
    covey__batching_note(&worker->batching, future->run_ns);
    covey__threads_end_job(threads, job, status);
    if (covey__has_deferred()) {
        worker->now = 0;
        covey__deferred_flush(); /* last, since a callback in it may wait and so change slots */
    }
}

/* A task that waits may come back in another slot, so the worker is read anew after each call. */
static void run_job(struct covey__frame *frame)
{
    struct covey__this_thread *thread = covey__this_thread();
    covey_task *outer = thread->task;
    bool had_number = atomic_load(&thread->worker->numbered_by);
    frame->task.thread = thread;
    thread->task = &frame->task;
    int returned;
    do
        returned = covey__task_call(&frame->task, frame->job->fn, frame->job->call);
    while (returned == 0 && next_item(thread->worker, frame));
    thread->task = outer;
    if (!had_number)
        covey__number_release(thread->worker);
    finish(thread->worker, frame, returned);
}

void covey__threads_run_nested(struct covey__thread_worker *worker, struct covey__job *job)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__queue *queue = &threads->queues[job->position];
    struct covey__frame frame = {.task = worker->frame.task, .threads = threads};
    covey__lock(&queue->lock);
    bool claimed = atomic_load(&job->stage) == COVEY__JOB_QUEUED &&
                   atomic_load(&threads->base.mode) < COVEY__CANCELLING;
    if (claimed)
        take_job(worker, &frame, queue, job);
    covey__unlock(&queue->lock);
    if (claimed) {
        begin(worker, &frame, 0);
        run_job(&frame);
    }
}

/*
 * It sees the job before it asks whether it may have it, and so sees whatever the job's submitter
 * did before. Once the mode cancels, whatever is queued is left to shut_down().
 */
static struct covey__job *claim_from(struct covey__thread_worker *worker,
                                     struct covey__frame *frame, int index)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__queue *queue = &threads->queues[index];
    covey__lock(&queue->lock);
    struct covey__job *job = covey__queue_first(queue);
    bool is_mine = job && covey__worker_may_start(worker, job->priority);
    if (is_mine)
        take_job(worker, frame, queue, job);
    covey__unlock(&queue->lock);
    return is_mine ? job : NULL;
}

static inline struct covey__job *try_queue(struct covey__thread_worker *worker,
                                           struct covey__frame *frame, int index)
{
    return covey__queue_has_work(&worker->frame.threads->queues[index])
               ? claim_from(worker, frame, index)
               : NULL;
}

static struct covey__job *claim(struct covey__thread_worker *worker, struct covey__frame *frame)
{
    struct covey__threads *threads = worker->frame.threads;
    bool uses_priorities = atomic_load(&threads->uses_priorities);
    struct covey__job *job =
        uses_priorities ? try_queue(worker, frame, threads->normal_queues) : NULL;
    bool move_on = ++worker->streak % LONGEST_STREAK == 0;
    int used = atomic_load(&threads->used_count);
    for (int looked = 0; !job && looked < used; looked++, move_on = true) {
        if (move_on && ++worker->queue == used)
            worker->queue = 0;
        job = try_queue(worker, frame, threads->used[worker->queue]);
    }
    return !job && uses_priorities ? try_queue(worker, frame, threads->normal_queues + 1) : job;
}

static bool should_wake(void *context)
{
    struct covey__thread_worker *worker = context;
    return covey__worker_is_wanted(worker) || atomic_load(&worker->slot_state) >= COVEY__SLOT_LENT;
}

/* For a worker that has found no task. */
COVEY__OUT_OF_LINE static bool should_leave(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    if (covey__threads_are_drained(threads) || covey__worker_is_surplus(worker))
        return true;
    if (worker->leave_at != 0)
        return covey__passed(worker->leave_at);
    worker->leave_at = covey__deadline(threads->idle_timeout_ns);
    return false;
}

/* Trims the memory kept for reuse, if that is due. */
static void trim(struct covey__threads *threads, int64_t now)
{
    int64_t due = atomic_load(&threads->trim_at);
    if (now >= due && atomic_compare_exchange_strong(&threads->trim_at, &due, now + COVEY__TRIM_NS))
        covey__backend_trim(&threads->base);
}

/* A worker that has worked wakes to trim what that left behind; the others sleep on. */
COVEY__OUT_OF_LINE static void idle(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    worker->must_trim =
        (worker->must_trim || !worker->was_idle) && covey__backend_keeps_memory(&threads->base);
    worker->was_idle = true;
    int64_t deadline = worker->must_trim ? atomic_load(&threads->trim_at) : COVEY_FOREVER;
    assert(atomic_load(&worker->slot_state) == COVEY__SLOT_BUSY); /* W7 */
    covey__note_release(&worker->slot_state);
    /* Release pairs with the swap of a caller that borrows the slot. */
    atomic_store_explicit(&worker->slot_state, COVEY__SLOT_IDLE, memory_order_release);
    covey__wakeup_idle(&threads->wakeup, worker->index, should_wake, worker,
                       covey__sooner(deadline, worker->leave_at));
    covey__loan_reclaim_slot(worker);
    if (worker->must_trim && !covey__threads_has_work(threads))
        trim(threads, covey__now());
}

/*
 * Looking at every deque would slow small tasks, so jobs come first. But a fork must not wait for a
 * job of low priority, nor for ever.
 */
static bool prefers_forks(struct covey__thread_worker *worker)
{
    return atomic_load(&worker->frame.threads->uses_priorities) ||
           worker->streak % LONGEST_STREAK == 0;
}

static bool help(struct covey__thread_worker *worker)
{
    return atomic_load(&worker->frame.threads->uses_forks) && covey__forks_help(worker);
}

/* Claims a job for the frame: COVEY_OK. Otherwise as covey__thread_next(). */
static int next_job(struct covey__thread_worker *worker, struct covey__frame *frame, bool wait)
{
    struct covey__threads *threads = worker->frame.threads;
    if (covey__threads_need_slot(threads))
        return COVEY_EEND;
    if (prefers_forks(worker) && help(worker)) {
        worker->streak++;
        return COVEY_ETIMEDOUT;
    }
    trim(threads, worker->now);
    if (wait && covey__batching_is_due(&worker->batching) &&
        !atomic_load(&threads->queues[threads->used[worker->queue]].has_jobs)) {
        covey__batching_delay(&worker->batching);
        worker->now = 0;
    }
    if (!claim(worker, frame)) {
        worker->batching = (struct covey__batching){0};
        worker->now = 0;
        if (atomic_load(&threads->out_of_work) & COVEY__SLEEPERS)
            covey__event_signal(&threads->out_of_work);
        if (!wait)
            return COVEY_ETIMEDOUT;
        if (help(worker))
            return COVEY_ETIMEDOUT;
        if (should_leave(worker))
            return COVEY_EEND;
        idle(worker);
        if (help(worker) || !claim(worker, frame))
            return COVEY_ETIMEDOUT;
    }
    covey__worker_end_idleness(worker, worker->index);
    begin(worker, frame, worker->now);
    return COVEY_OK;
}

COVEY__FLATTEN int covey__thread_next(struct covey__thread_worker *worker, bool wait,
                                      covey_task **task)
{
    *task = &worker->frame.task;
    return next_job(worker, &worker->frame, wait);
}

struct covey__job *covey__thread_job(const struct covey__thread_worker *worker)
{
    return worker->frame.job;
}

void covey__thread_restart_clock(struct covey__thread_worker *worker)
{
    covey__lock(&worker->frame.run.lock);
    worker->frame.started = covey__now();
    covey__unlock(&worker->frame.run.lock);
}

COVEY__FLATTEN bool covey__thread_next_item(struct covey__thread_worker *worker)
{
    return next_item(worker, &worker->frame);
}

void covey__thread_leave_run(struct covey__thread_worker *worker, bool has_failed)
{
    covey__frame_leave_run(&worker->frame, has_failed);
}

void covey__thread_finish(struct covey__thread_worker *worker, int returned)
{
    finish(worker, &worker->frame, returned);
}

void covey__threads_prepare_frame(struct covey__thread_worker *worker)
{
    worker->frame.task = (covey_task){.worker = worker->index,
                                      .reserve = reserve,
                                      .stopping = covey__thread_task_is_stopped,
                                      .mode = &worker->frame.threads->base.mode,
                                      .number_of = worker->frame.threads->number_of,
                                      .emitter = &covey__thread_emitter};
}

/* The frame is on the thread's stack, since the thread may give up its slot during a task. */
COVEY__FLATTEN static struct covey__thread_worker *serve(struct covey__thread_worker *worker)
{
    struct covey__frame frame = {.task = worker->frame.task, .threads = worker->frame.threads};
    covey__worker_set_current(worker);
    for (int status; !covey__worker_is_stand_in(worker) &&
                     (status = next_job(worker, &frame, true)) != COVEY_EEND;) {
        if (status == COVEY_OK) {
            run_job(&frame);
            worker = covey__this_thread()->worker;
        }
    }
    return worker;
}

struct covey__thread_worker *covey__threads_serve(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    char message[COVEY__MESSAGE_SIZE];
    void **context = &worker->frame.task.context;
    if (covey__task_initialize(threads->init, threads->init_arg, threads->init_arg_size,
                               worker->index, context, message) == COVEY_OK) {
        worker = serve(worker);
        if (threads->fini) {
            /* Sleepers need not wait for this one's finalizer to hear of the end. */
            covey__wake_all(&threads->wakeup);
            threads->fini(*context);
        }
    } else {
        threads->base.events->broken(threads->base.pool, message);
        threads->base.ops->shut_down(&threads->base);
        covey__deferred_flush();
    }
    return worker;
}
