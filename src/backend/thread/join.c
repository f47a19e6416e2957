/* covey_join(): its second call is a fork. */
#include "backend/thread/inner_task.h"

#include "base/inlining.h"

#include <string.h>

struct second_call {
    struct covey__fork fork;
    covey_call_fn *fn;
    void *arg;
    const covey_task *task;

    /* The thief's, for the owner to read once the fork is done. */
    int returned;
    int code; /* from covey_fail(), or 0 */
    void *payload;
    size_t payload_size;
};

COVEY__OUT_OF_LINE static int check_interruption(const covey_task *task)
{
    int status = covey__task_interruption(task);
    return status == COVEY_OK ? COVEY_OK : covey__error(status, "%s", covey_strerror(status));
}

/* For a task on a thread. Only one with a time limit pays for the clock. */
static inline int check_task(const covey_task *task)
{
    bool is_plain = task->deadline == COVEY_FOREVER && !covey__thread_task_is_stopped(task);
    return __builtin_expect(is_plain, 1) ? COVEY_OK : check_interruption(task);
}

static void run_stolen(struct covey__fork *fork, struct covey__thread_worker *thief)
{
    struct second_call *call = COVEY__CONTAINER(fork, struct second_call, fork);
    struct covey__inner_task inner;
    covey__inner_task_enter(&inner, call->task, thief);
    int status = check_task(&inner.task);
    call->returned = status == COVEY_OK ? call->fn(&inner.task, call->arg) : status;
    call->code = covey__task_code(&inner.task);
    call->payload = inner.buffer;
    call->payload_size = inner.task.payload_size;
    covey__inner_task_leave(&inner);
}

/* Leaves the task as it would be if the second call had run after the first, on the same task. */
COVEY__OUT_OF_LINE static int await_stolen(covey_task *task, struct covey__thread_worker *worker,
                                           struct second_call *call, int first_returned)
{
    covey__fork_await(worker, &call->fork);
    if (first_returned == 0 && call->code != 0)
        covey_fail(task, call->code, "%s", call->payload ? (const char *)call->payload : "");
    else if (first_returned == 0 && call->payload)
        covey_return(task, call->payload, call->payload_size);
    covey__buffer_free(call->payload);
    return first_returned != 0 ? first_returned : call->returned;
}

COVEY__OUT_OF_LINE static int run_in_turn(covey_task *task, covey_call_fn *a, void *a_arg,
                                          covey_call_fn *b, void *b_arg)
{
    if (!task)
        return covey__error(COVEY_EINVAL, "the task is NULL");
    if (!a || !b)
        return covey_fail(task, covey__error(COVEY_EINVAL, "a function to join is NULL"),
                          "a function to join is NULL");
    int returned = check_interruption(task);
    if (returned == 0)
        returned = a(task, a_arg);
    if (returned == 0)
        returned = check_interruption(task);
    return returned == 0 ? b(task, b_arg) : returned;
}

int covey_join(covey_task *task, covey_call_fn *a, void *a_arg, covey_call_fn *b, void *b_arg)
{
    if (__builtin_expect(!task || !a || !b || !task->thread, 0))
        return run_in_turn(task, a, a_arg, b, b_arg);
    int returned = check_task(task);
    if (returned != 0)
        return returned;
    { /* The fork's life ends before `b` is called, which can then be a tail call. */
        struct covey__thread_worker *worker = task->thread->worker;
        struct second_call call;
        call.fork.run_stolen = run_stolen;
        call.fn = b;
        call.arg = b_arg;
        call.task = task;
        covey__worker_fork(worker, &call.fork);
        returned = a(task, a_arg);
        if (!covey__deque_pop(&worker->deque, &call.fork))
            return await_stolen(task, worker, &call, returned);
    }
    if (returned == 0)
        returned = check_task(task);
    return returned == 0 ? b(task, b_arg) : returned;
}
