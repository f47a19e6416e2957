/* A running task, and the calls that it makes, on any back end. */
#ifndef COVEY_BACKEND_TASK_H
#define COVEY_BACKEND_TASK_H

#include "backend/backend.h"
#include "base/error.h"
#include "embed/task.h"

/* How a back end's tasks emit: see covey__task_await_room() and the two calls after it. */
struct covey__emitter {
    int (*await_room)(covey_task *task, bool wait);
    void *(*reserve)(covey_task *task, size_t size);
    void (*publish)(covey_task *task, size_t size, size_t held);
};

/* A back end embeds one in its worker, and sets the fields up to `stopping` for each task. */
struct covey_task {
    const void *arg;
    size_t size;
    const void *shared;
    size_t shared_size;
    uint64_t shared_serial; /* the same for the same covey_shared, and 0 for none */
    void *buffer;           /* or NULL, and then the next two are unset */
    size_t buffer_size;
    uint64_t buffer_serial; /* of its snapshot */
    void *context;
    int64_t deadline;
    int worker;

    /* Replaces the payload with `size` unset bytes, or sets covey_last_error() and gives NULL. */
    void *(*reserve)(covey_task *task, size_t size);
    /* Optional: whether the task has been asked to stop. */
    bool (*stopping)(const covey_task *task);
    const struct covey__emitter *emitter; /* or NULL */
    int call;                             /* an enum covey__call, set by covey__task_call() */

    /* NULL but on a thread that the library has started, or lent a slot. */
    struct covey__this_thread *thread;
    const _Atomic uint8_t *stage;             /* of the job that it is part of */
    const atomic_int *mode;                   /* of its pool */
    int (*number_of)(const covey_task *task); /* takes the place of `worker` */

    void *loop_context; /* NULL between tasks */

    /* See packed.h. Between tasks, there are no inputs. */
    size_t input_count;
    const uint64_t *input_table;
    struct covey__snapshot_view **input_views; /* by input, or NULL */

    /* A task writes only these as it runs, so another thread may copy all of the above. */
    void *payload;
    size_t payload_size;
    int code;    /* with `failed` */
    bool failed; /* the payload is a message, and has a terminator past its size */
};

/* Clears what the last task left. */
static inline void covey__task_reset(covey_task *task)
{
    task->payload = NULL;
    task->payload_size = 0;
    task->code = 0;
    task->failed = false;
}

static inline void covey__task_set_buffer(covey_task *task, void *data,
                                          const struct covey__snapshot_locator *locator)
{
    task->buffer = data;
    task->buffer_size = (size_t)locator->size;
    task->buffer_serial = locator->serial;
}

/* Gives the task shared data, and any buffer, that are in its own process. It may be NULL. */
static inline void covey__task_set_shared(covey_task *task, const covey_shared *shared)
{
    task->buffer = NULL;
    if (shared && shared->form == COVEY__SHARED_BUFFER) {
        covey__task_set_buffer(task, shared->snapshot->data, &shared->snapshot->locator);
        shared = shared->inner;
    }
    task->shared = shared ? shared->blob.data : NULL;
    task->shared_size = shared ? shared->blob.size : 0;
    task->shared_serial = shared ? shared->serial : 0;
}

/* COVEY_ESTOPPED or COVEY_EOVERTIME if the task should return, and otherwise COVEY_OK. */
int covey__task_interruption(const covey_task *task);

/* Calls a job's function, and returns what it returns. */
int covey__task_call(covey_task *task, covey_fn *fn, int call);

/* Settles the task's outcome from its function's return value: COVEY_OK or COVEY_EFAILED. */
int covey__task_conclude(covey_task *task, int returned);

/* Runs a worker's initializer, if any. On failure, `message` says why the pool breaks. */
int covey__task_initialize(covey_init_fn *init, const void *arg, size_t size, int worker,
                           void **context, char message[COVEY__MESSAGE_SIZE]);

#endif
