/* Room for one task in a bounded pool: see room.h. The engine counts it, in
 * src/pool/admission/room.c. */
#include "ext/pool/room.h"

/* The pool of which this thread has room that no job has yet. */
static _Thread_local const struct core *has_room_of;
static _Thread_local int priority_of_room;

/* Gives -1 if a signal handler has raised. */
static int wait_and_take(struct core *core, int priority, int *status)
{
    *status = covey__room_take(core->pool, NULL, priority, 0, 0);
    while (*status == COVEY_ETIMEDOUT) {
        if (PyErr_CheckSignals() < 0)
            return -1;
        PyThreadState *thread = PyEval_SaveThread();
        *status = covey__room_take(core->pool, NULL, priority, 0, wait_step(COVEY_FOREVER));
        PyEval_RestoreThread(thread);
    }
    return 0;
}

int room_take(struct core *core, int priority)
{
    if (has_room_of == core && priority_of_room == priority) {
        has_room_of = NULL;
        return 0;
    }
    if (covey__pool_is_bounded(core->pool) && activity_find(ACTIVITY_ENCODING, core, NULL)) {
        covey__room_exceed(core->pool, priority);
        return 0;
    }
    int status;
    if (wait_and_take(core, priority, &status) < 0)
        return -1;
    return status == COVEY_OK ? 0 : core_refuse(core, status);
}

/* A pool that is closed refuses in the function's own submit. */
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
    int status;
    int result = wait_and_take(core, priority, &status);
    if (status == COVEY_OK)
        covey__room_return(core->pool, priority, 0);
    core_leave(core);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}
