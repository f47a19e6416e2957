/* A running task, and the calls that it makes, on any back end. */
#include "backend/task.h"

#include "base/clock.h"
#include "base/copy.h"
#include "linux/sizes.h"

#include <stdio.h>
#include <string.h>

static void *reserve(covey_task *task, size_t size)
{
    covey__task_reset(task);
    task->payload = task->reserve(task, size);
    task->payload_size = task->payload ? size : 0;
    return task->payload;
}

static void *reserve_failure(covey_task *task, int code, size_t size)
{
    char *message = reserve(task, size + 1);
    task->failed = true;
    task->code = code != 0 ? code : COVEY_EFAILED;
    if (message) {
        message[size] = '\0';
        task->payload_size = size;
    }
    return message;
}

int covey_fail(covey_task *task, int code, const char *format, ...)
{
    if (!task)
        return covey__error(COVEY_EINVAL, "the task is NULL");
    char text[COVEY__MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    size_t length = covey__format_message(text, format, arguments);
    va_end(arguments);
    void *message = reserve_failure(task, code, length);
    if (message)
        memcpy(message, text, length);
    return task->code;
}

void *covey__task_fail_buffer(covey_task *task, int code, size_t size)
{
    void *buffer = reserve_failure(task, code, size);
    if (!buffer)
        covey_fail(task, COVEY_ENOMEM,
                   "the task failed, and its report of %zu bytes has no room: %s", size,
                   covey_last_error());
    return buffer;
}

void *covey_return_buffer(covey_task *task, size_t size)
{
    if (!task) {
        covey__set_error("the task is NULL");
        return NULL;
    }
    int status = covey__check_size(size, "a result");
    void *buffer = status == COVEY_OK ? reserve(task, size) : NULL;
    if (!buffer)
        covey_fail(task, status == COVEY_OK ? COVEY_ENOMEM : status, "%s", covey_last_error());
    return buffer;
}

static bool is_part_of_result(const covey_task *task, const void *data, size_t size)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)task->payload;
    return data && task->payload && !task->failed && offset <= task->payload_size &&
           size <= task->payload_size - offset;
}

int covey_return(covey_task *task, const void *data, size_t size)
{
    if (!task)
        return covey__error(COVEY_EINVAL, "the task is NULL");
    if (!data && size > 0)
        return covey_fail(task, COVEY_EINVAL, "a result of %zu bytes is NULL", size);
    if (is_part_of_result(task, data, size)) {
        memmove(task->payload, data, size);
        task->payload_size = size;
        return 0;
    }
    void *buffer = covey_return_buffer(task, size);
    if (!buffer)
        return task->code;
    covey__copy(buffer, data, size);
    return 0;
}

int covey__task_interruption(const covey_task *task)
{
    if (task->stopping && task->stopping(task))
        return COVEY_ESTOPPED;
    return covey__passed(task->deadline) ? COVEY_EOVERTIME : COVEY_OK;
}

int covey_task_stopping(const covey_task *task)
{
    return task && covey__task_interruption(task) != COVEY_OK;
}

void *covey_task_context(const covey_task *task)
{
    return task ? task->context : NULL;
}

int covey_task_worker(const covey_task *task)
{
    if (!task)
        return covey__error(COVEY_EINVAL, "the task is NULL");
    return task->thread ? task->number_of(task) : task->worker;
}

const void *covey_task_shared(const covey_task *task, size_t *size)
{
    if (size)
        *size = task ? task->shared_size : 0;
    return task ? task->shared : NULL;
}

void *covey_task_buffer(const covey_task *task, size_t *size)
{
    void *buffer = task ? task->buffer : NULL;
    if (size)
        *size = buffer ? task->buffer_size : 0;
    return buffer;
}

int covey__task_conclude(covey_task *task, int returned)
{
    if (returned != 0 && !task->failed)
        covey_fail(task, returned, "the task failed with code %d", returned);
    if (returned != 0)
        task->code = returned;
    return task->failed ? COVEY_EFAILED : COVEY_OK;
}

/* An initializer has no future, so its message, or a result that nobody wants, is kept here. */
struct initialization {
    covey_task task;
    void *buffer;
};

static void *reserve_for_initializer(covey_task *task, size_t size)
{
    struct initialization *run = COVEY__CONTAINER(task, struct initialization, task);
    covey__buffer_free(run->buffer);
    run->buffer = covey__buffer_new(NULL, size);
    if (!run->buffer)
        covey__set_system_error(ENOMEM, "hold an initializer's result");
    return run->buffer;
}

int covey__task_initialize(covey_init_fn *init, const void *arg, size_t size, int worker,
                           void **context, char message[COVEY__MESSAGE_SIZE])
{
    *context = NULL;
    if (!init)
        return COVEY_OK;
    struct initialization run = {
        .task = {.deadline = COVEY_FOREVER, .worker = worker, .reserve = reserve_for_initializer}};
    int returned = init(&run.task, arg, size, context);
    if (run.task.failed && run.task.payload_size > 0)
        snprintf(message, COVEY__MESSAGE_SIZE, "a worker's initializer failed: %.3900s",
                 (const char *)run.task.payload);
    else
        snprintf(message, COVEY__MESSAGE_SIZE, "a worker's initializer failed with code %d",
                 run.task.failed ? run.task.code : returned);
    covey__buffer_free(run.buffer);
    return returned != 0 || run.task.failed ? COVEY_EBROKEN : COVEY_OK;
}

struct covey__task_data covey__task_data(const covey_task *task)
{
    return (struct covey__task_data){task->arg,         task->size,          task->shared,
                                     task->shared_size, task->shared_serial, task->input_count};
}

int covey__task_code(const covey_task *task)
{
    return task->failed ? task->code : 0;
}
