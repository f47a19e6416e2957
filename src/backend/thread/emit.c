/* How a task on a thread emits: straight into the stream of its future. */
#include "backend/thread/emit.h"

#include "backend/thread/threads.h"
#include "base/clock.h"

/* Only the reader wakes a task that waits for room. It sees anything else this late. */
#define LOOK_AGAIN_NS COVEY_MS(50)

static struct covey__frame *frame_of(covey_task *task)
{
    return COVEY__CONTAINER(task, struct covey__frame, task);
}

static int await_room(covey_task *task, bool wait)
{
    struct covey__frame *frame = frame_of(task);
    struct covey__backend *backend = &frame->threads->base;
    struct covey__stream *stream = covey__future_open_stream(&frame->job->future);
    if (!stream)
        return COVEY_ENOMEM;
    struct covey__wait change = covey__event_wait(&stream->credit_changed, COVEY_FOREVER);
    int status = covey__credit_status(backend->events->credit(backend->pool, frame->job),
                                      atomic_load(&stream->emitted));
    if (status == COVEY_ETIMEDOUT && wait && !covey__wait_awake(&change)) {
        change.deadline = covey__sooner(task->deadline, covey__deadline(LOOK_AGAIN_NS));
        struct covey__thread_worker *worker = covey__threads_current(frame->threads);
        if (worker)
            covey__spares_sleep(worker, &change); /* the reader may need the slot */
        else
            covey__wait_asleep(&change);
    }
    return status;
}

static void *reserve(covey_task *task, size_t size)
{
    struct covey__value *value = covey__value_new(frame_of(task)->threads->base.buffer_cache, size);
    if (!value)
        covey__set_system_error(ENOMEM, "hold the task's value");
    covey__future_stream(&frame_of(task)->job->future)->reserved = value;
    return value ? value->data : NULL;
}

static void publish(covey_task *task, size_t size, size_t held)
{
    struct covey__stream *stream = covey__future_stream(&frame_of(task)->job->future);
    stream->reserved->size = size;
    stream->reserved->held = held;
    covey__stream_put(stream, stream->reserved);
}

const struct covey__emitter covey__thread_emitter = {await_room, reserve, publish};
