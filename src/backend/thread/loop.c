/*
 * Loops on threads. A worker halves its steps until a range is left, and each back half is a fork.
 * So an idle worker steals the largest half that has not started, and halves that in turn.
 */
#include "backend/thread/inner_task.h"

#include "base/clock.h"

#include <stdio.h>

/* What the workers of a loop have in common. It is constant. */
struct shared_loop {
    struct covey__loop *loop;
    const _Atomic uint8_t *stage; /* these two are of the task that the loop is in */
    int64_t deadline;
};

/* One worker's way through the steps that it began with, or has stolen. */
struct walk {
    struct shared_loop shared;
    struct covey__thread_worker *worker;
    struct covey__inner_task inner;
    size_t done;
    bool is_admitted; /* its next range starts whatever else is queued, so a job always advances */
};

struct back_half {
    struct covey__fork fork;
    struct shared_loop shared;
    struct covey__steps steps;
};

/* Returns false, having failed the loop or left the steps for later, if they must not start. */
static bool may_start(struct walk *walk, size_t first, size_t end)
{
    struct covey__loop *loop = walk->shared.loop;
    int mode = atomic_load(walk->inner.task.mode);
    if (atomic_load(&loop->status) != COVEY_OK)
        return false;
    if (mode >= COVEY__CANCELLING) {
        covey__loop_fail(loop, covey__shutdown_status(mode, mode > COVEY__CANCELLING), "");
        return false;
    }
    if (loop->is_nested || walk->is_admitted ||
        covey__worker_may_start(walk->worker, loop->priority))
        return true;
    covey__loop_leave(loop, (struct covey__steps){first, end});
    return false;
}

/* As for a job, a stop or a time limit outranks what the function has returned. */
static bool check_interruption(struct walk *walk)
{
    struct covey__loop *loop = walk->shared.loop;
    const covey_task *task = &walk->inner.task;
    if (!covey__thread_task_is_stopped(task) && !covey__passed(task->deadline))
        return false;
    int mode = atomic_load(task->mode);
    if (mode >= COVEY__STOPPING) {
        covey__loop_fail(loop, covey__shutdown_status(mode, true), "");
    } else if (covey__thread_task_is_stopped(task) || task->deadline == walk->shared.deadline) {
        covey__loop_interrupt(loop, covey__task_interruption(task));
    } else {
        char why[80];
        snprintf(why, sizeof why, "a range of the loop ran past its time limit of %g s",
                 (double)loop->time_limit_ns / 1e9);
        covey__loop_fail(loop, COVEY_EOVERTIME, why);
    }
    return true;
}

static void run_range(struct walk *walk, struct covey__steps range)
{
    struct covey__loop *loop = walk->shared.loop;
    covey_task *task = &walk->inner.task;
    task->deadline = covey__sooner(walk->shared.deadline, covey__deadline(loop->time_limit_ns));
    int code = covey__loop_call(task, &loop->work, range);
    if (!check_interruption(walk) && code != 0)
        covey__loop_fail(loop, COVEY_EFAILED, task->payload_size > 0 ? task->payload : "");
    walk->done += range.end - range.first;
    walk->is_admitted = false;
}

static void run_stolen(struct covey__fork *fork, struct covey__thread_worker *thief);

// NOLINTNEXTLINE(misc-no-recursion): each level halves the steps
static void run_steps(struct walk *walk, size_t first, size_t end)
{
    while (may_start(walk, first, end)) {
        if (end - first <= covey__range_limit(&walk->shared.loop->work, walk->done)) {
            run_range(walk, (struct covey__steps){first, end});
            return;
        }
        size_t middle = end - (end - first) / 2;
        struct back_half back;
        back.fork.run_stolen = run_stolen;
        back.shared = walk->shared;
        back.steps = (struct covey__steps){middle, end};
        covey__worker_fork(walk->worker, &back.fork);
        run_steps(walk, first, middle);
        if (!covey__deque_pop(&walk->worker->deque, &back.fork)) {
            covey__fork_await(walk->worker, &back.fork);
            return;
        }
        first = middle;
    }
}

static void walk_through(struct covey__thread_worker *worker, const struct shared_loop *shared,
                         struct covey__steps steps, bool is_admitted)
{
    struct walk walk;
    walk.shared = *shared;
    walk.worker = worker;
    walk.done = 0;
    walk.is_admitted = is_admitted;
    covey__inner_task_enter(&walk.inner, &worker->frame.task, worker);
    covey_task *task = &walk.inner.task;
    covey__task_set_shared(task, shared->loop->shared);
    task->loop_context = shared->loop->work.context;
    task->stage = shared->stage;
    task->deadline = shared->deadline;
    if (!check_interruption(&walk))
        run_steps(&walk, steps.first, steps.end);
    covey__inner_task_leave(&walk.inner);
    if (walk.inner.buffer)
        covey__buffer_free(walk.inner.buffer);
}

static void run_stolen(struct covey__fork *fork, struct covey__thread_worker *thief)
{
    const struct back_half *back = COVEY__CONTAINER(fork, struct back_half, fork);
    walk_through(thief, &back->shared, back->steps, false);
}

/* A loop passes no job, and becomes a job itself where the pool would make a job wait. */
static bool run_on_loan(struct covey__threads *threads, struct shared_loop *shared,
                        struct covey__steps steps)
{
    struct covey__loop *loop = shared->loop;
    if (loop->time_limit_ns != COVEY_FOREVER || loop->priority != COVEY_NORMAL)
        return false;
    struct covey__thread_worker *lender = covey__loan_begin(threads);
    if (!lender)
        return false;
    if (!covey__worker_may_start(lender, COVEY_NORMAL) ||
        !threads->base.events->loop_begins(threads->base.pool)) {
        covey__loan_end(lender);
        return false;
    }
    sigset_t signals;
    covey__loan_enter(lender, &signals);
    covey__worker_add_depth(lender, 1);
    walk_through(lender, shared, steps, true);
    covey__worker_add_depth(lender, -1);
    covey__worker_count_task(lender);
    threads->base.events->loop_ended(threads->base.pool, atomic_load(&loop->status));
    covey__loan_leave(lender, &signals);
    return true;
}

bool covey__threads_run_loop(struct covey__backend *backend, struct covey__loop *loop,
                             struct covey__steps steps)
{
    static const _Atomic uint8_t never_stopped = COVEY__JOB_RUNNING;
    struct covey__threads *threads = covey__threads_of(backend);
    struct shared_loop shared = {loop, &never_stopped, COVEY_FOREVER};
    struct covey__thread_worker *worker = covey__threads_current(threads);
    if (!worker)
        return run_on_loan(threads, &shared, steps);
    const covey_task *outer = covey__this_thread()->task;
    if (outer)
        shared = (struct shared_loop){loop, outer->stage, outer->deadline};
    worker->loops++;
    walk_through(worker, &shared, steps, true);
    worker->loops--;
    return true;
}
