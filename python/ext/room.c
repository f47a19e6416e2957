/* Room for one task in a bounded pool: see room.h. The engine counts it, in src/pool/room.c. */
#include "room.h"

/* The pool of which this thread has room that no job has yet. */
static _Thread_local const struct core *has_room_of;

/* Gives -1 if a signal handler has raised. */
static int wait_and_take(struct core *core, int *status)
{
    *status = covey__room_take(core->pool, NULL, COVEY_NORMAL, 0, 0);
    while (*status == COVEY_ETIMEDOUT) {
        if (PyErr_CheckSignals() < 0)
            return -1;
        PyThreadState *thread = PyEval_SaveThread();
        *status = covey__room_take(core->pool, NULL, COVEY_NORMAL, 0, wait_step(COVEY_FOREVER));
        PyEval_RestoreThread(thread);
    }
    return 0;
}

int room_take(struct core *core)
{
    if (has_room_of == core) {
        has_room_of = NULL;
        return 0;
    }
    if (covey__pool_is_bounded(core->pool) && activity_find(ACTIVITY_ENCODING, core, NULL)) {
        covey__room_exceed(core->pool, COVEY_NORMAL);
        return 0;
    }
    int status;
    if (wait_and_take(core, &status) < 0)
        return -1;
    return status == COVEY_OK ? 0 : core_refuse(core, status);
}

/* A pool that is closed refuses in the function's own submit. */
PyObject *call_with_room(struct core *core, PyObject *function)
{
    if (!core_enter(core))
        return PyObject_CallNoArgs(function);
    int status = covey__room_take(core->pool, NULL, COVEY_NORMAL, 0, 0);
    const struct core *outer = has_room_of;
    has_room_of = status == COVEY_OK ? core : NULL;
    PyObject *result =
        status == COVEY_ETIMEDOUT ? Py_NewRef(Py_NotImplemented) : PyObject_CallNoArgs(function);
    if (has_room_of)
        covey__room_return(core->pool, COVEY_NORMAL, 0);
    has_room_of = outer;
    core_leave(core);
    return result;
}

PyObject *await_room(struct core *core, PyObject *Py_UNUSED(unused))
{
    if (!core_enter(core))
        Py_RETURN_NONE;
    int status;
    int result = wait_and_take(core, &status);
    if (status == COVEY_OK)
        covey__room_return(core->pool, COVEY_NORMAL, 0);
    core_leave(core);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}
