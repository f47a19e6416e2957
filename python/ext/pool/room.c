/* Waiting for `max_pending` to allow one more task: see room.h. The engine does the counting. */
#include "ext/pool/room.h"

/* The pool in which call_with_room() has taken room for this thread's next submit, or NULL. */
static _Thread_local const struct core *has_room_of;
static _Thread_local int priority_of_room;

struct room_request {
    covey_pool *pool;
    int priority;
};

static int try_take(void *context, int64_t timeout_ns)
{
    const struct room_request *request = context;
    return covey__room_take(request->pool, NULL, request->priority, 0, timeout_ns);
}

static int wait_and_take(struct core *core, int priority)
{
    struct room_request request = {core->pool, priority};
    int status = try_take(&request, 0);
    while (status == COVEY_ETIMEDOUT)
        status = wait_step(try_take, &request, COVEY_FOREVER);
    return status;
}

int room_take(struct core *core, int priority)
{
    if (has_room_of == core && priority_of_room == priority) {
        has_room_of = NULL;
        return 0;
    }
    /* A submit from inside another, by a __reduce__ or a handler, would deadlock if it waited. */
    if (covey__pool_is_bounded(core->pool) && activity_find(ACTIVITY_ENCODING, core, NULL)) {
        covey__room_exceed(core->pool, priority);
        return 0;
    }
    int status = wait_and_take(core, priority);
    return status == COVEY_OK ? 0 : core_refuse(core, status);
}

/* If the pool is closed the function is still called, and its submit raises the error. */
PyObject *call_with_room(struct core *core, PyObject *args)
{
    PyObject *function;
    int priority;
    if (!PyArg_ParseTuple(args, "Oi", &function, &priority))
        return NULL;
    if (!core_enter(core))
        return PyObject_CallNoArgs(function);
    int status = covey__room_take(core->pool, NULL, priority, 0, 0);
    const struct core *outer = has_room_of;
    int outer_priority = priority_of_room;
    priority_of_room = priority;
    has_room_of = status == COVEY_OK ? core : NULL;
    PyObject *result =
        status == COVEY_ETIMEDOUT ? Py_NewRef(Py_NotImplemented) : PyObject_CallNoArgs(function);
    if (has_room_of)
        covey__room_return(core->pool, priority, 0);
    has_room_of = outer;
    priority_of_room = outer_priority;
    core_leave(core);
    return result;
}

PyObject *await_room(struct core *core, PyObject *args)
{
    int priority;
    if (!PyArg_ParseTuple(args, "i", &priority))
        return NULL;
    if (!core_enter(core))
        Py_RETURN_NONE;
    int status = wait_and_take(core, priority);
    if (status == COVEY_OK)
        covey__room_return(core->pool, priority, 0);
    core_leave(core);
    return status == COVEY__EINTERRUPTED ? NULL : Py_NewRef(Py_None);
}
