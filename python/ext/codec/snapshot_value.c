/* Values in snapshots: see snapshot_value.h. */
#include "ext/codec/snapshot_value.h"

#include "ext/codec/snapshot.h"
#include "ext/codec/value.h"

static PyObject *snapshot_of_value(PyObject *module, PyObject *args)
{
    struct state *state = PyModule_GetState(module);
    PyObject *value;
    PyObject *dumps;
    if (!PyArg_ParseTuple(args, "OO", &value, &dumps))
        return NULL;
    struct message message;
    message_init(&message, &(struct sender){.state = state, .dumps = dumps});
    PyObject *made = NULL;
    if (message_add_value(&message, value) == 0) {
        struct covey__snapshot *own;
        PyThreadState *thread = PyEval_SaveThread();
        int status = message_to_snapshot(&message, &own);
        PyEval_RestoreThread(thread);
        made = snapshot_wrap(state, status, own);
    }
    message_free(&message);
    return made;
}

static PyObject *load_snapshot(PyObject *module, PyObject *args)
{
    struct state *state = PyModule_GetState(module);
    struct snapshot *snapshot;
    if (!PyArg_ParseTuple(args, "O!", state->snapshot_type, &snapshot))
        return NULL;
    PyObject *view = private_view_of(state, &snapshot->locator);
    if (!view)
        return NULL;
    struct reader reader = {state, covey__view_data(((struct view *)view)->view),
                            (size_t)snapshot->locator.size, .view = view};
    PyObject *value = reader_value(&reader);
    PyObject *pair = value ? PyTuple_Pack(2, value, view) : NULL;
    Py_XDECREF(value);
    Py_DECREF(view);
    return pair;
}

bool add_snapshot_values(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"snapshot", snapshot_of_value, METH_VARARGS, NULL},
        {"load_snapshot", load_snapshot, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
