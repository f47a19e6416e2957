/* How a running task emits a value, on any back end. */
#include "backend/task.h"

#include "base/copy.h"
#include "linux/sizes.h"

static int explain(int refusal)
{
    switch (refusal) {
    case COVEY_ECLOSED:
        return covey__error(refusal, "nobody can read the task's values any more");
    case COVEY_EDEADLOCK:
        return covey__error(refusal, "the program waits for the task to end, and does not read its "
                                     "values: read them first, or stop the task");
    case COVEY_ENOMEM:
        return covey__error(refusal, "the reader has no memory for the task's values");
    default:
        return covey__error(COVEY_ESTOPPED, "the task has been asked to stop");
    }
}

int covey__task_await_room(covey_task *task, bool wait)
{
    int status = covey_task_stopping(task) ? COVEY_ESTOPPED : task->emitter->await_room(task, wait);
    return status == COVEY_OK || status == COVEY_ETIMEDOUT || status == COVEY_EFORKED
               ? status
               : explain(status);
}

void *covey__task_reserve_value(covey_task *task, size_t size)
{
    return task->emitter->reserve(task, size);
}

void covey__task_publish_value(covey_task *task, size_t size, size_t held)
{
    task->emitter->publish(task, size, held < COVEY__BYTES_AHEAD ? held : COVEY__BYTES_AHEAD);
}

static int emit(covey_task *task, const void *data, size_t size)
{
    if (!task->emitter || (task->call != COVEY__CALL_PLAIN && task->call != COVEY__CALL_PACKED))
        return covey__error(COVEY_ENOTSUP, "only a task that was submitted by itself can emit");
    /* In a worker process, the value would be written where the result is. */
    if (task->payload)
        return covey__error(COVEY_EINVAL, "a task cannot emit after it has set its result");
    int status = covey__check_bytes(data, size, "a value");
    if (status != COVEY_OK)
        return status;
    while ((status = covey__task_await_room(task, true)) == COVEY_ETIMEDOUT)
        continue;
    if (status != COVEY_OK)
        return status;
    void *value = covey__task_reserve_value(task, size);
    if (!value)
        return COVEY_ENOMEM;
    covey__copy(value, data, size);
    covey__task_publish_value(task, size, 0);
    return COVEY_OK;
}

/* A failure is kept, so that a task which ignores it cannot give a stream with a gap. */
int covey_task_emit(covey_task *task, const void *data, size_t size)
{
    if (!task)
        return covey__error(COVEY_EINVAL, "the task is NULL");
    if (task->failed)
        return covey__error(task->code < 0 ? task->code : COVEY_EFAILED,
                            "a task cannot emit after it has failed");
    int status = emit(task, data, size);
    if (status != COVEY_OK && status != COVEY_ECLOSED)
        covey_fail(task, status, "%s", covey_last_error());
    return status;
}
