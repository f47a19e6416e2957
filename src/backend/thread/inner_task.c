/* The covey_task of a range or of a stolen call. */
#include "backend/thread/inner_task.h"

#include <string.h>

static void *reserve(covey_task *task, size_t size)
{
    struct covey__inner_task *inner = COVEY__CONTAINER(task, struct covey__inner_task, task);
    covey__buffer_free(inner->buffer);
    inner->buffer = covey__buffer_new(NULL, size);
    if (!inner->buffer)
        covey__set_system_error(ENOMEM, "hold the task's result");
    return inner->buffer;
}

void covey__inner_task_enter(struct covey__inner_task *inner, const covey_task *model,
                             const struct covey__thread_worker *worker)
{
    struct covey__this_thread *thread = covey__this_thread();
    covey_task *task = &inner->task;
    memcpy(task, model, offsetof(covey_task, payload));
    covey__task_reset(task);
    task->context = worker->frame.task.context;
    task->thread = thread;
    task->reserve = reserve;
    task->emitter = NULL;
    inner->buffer = NULL;
    inner->outer = thread->task;
    thread->task = task;
}
