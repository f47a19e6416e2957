/* The inputs of submit_after() in a worker process: see call_inputs.h. */
#include "ext/codec/call_inputs.h"

#include "ext/codec/snapshot.h"

static PyObject *read_input(struct state *state, const covey_task *task, size_t index)
{
    struct covey__item item;
    if (covey__task_packed_input(task, index, &item) != COVEY__ITEM_SNAPSHOT)
        return reader_value(&(struct reader){.state = state, .data = item.data, .size = item.size});
    PyObject *view = private_view_of(state, item.data);
    if (!view)
        return NULL;
    const struct covey__snapshot_locator *locator = item.data;
    PyObject *value =
        reader_value(&(struct reader){.state = state,
                                      .data = covey__view_data(((struct view *)view)->view),
                                      .size = (size_t)locator->size,
                                      .view = view});
    Py_DECREF(view);
    return value;
}

int fill_inputs(struct state *state, const covey_task *task, struct call *call)
{
    size_t count = covey__task_data(task).input_count;
    PyObject *results = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; results && i < count; i++) {
        PyObject *result = read_input(state, task, i);
        if (result)
            PyTuple_SET_ITEM(results, (Py_ssize_t)i, result);
        else
            Py_CLEAR(results);
    }
    PyObject *module = results ? PyImport_ImportModule("covey._api._inputs") : NULL;
    PyObject *filled =
        module ? PyObject_CallMethod(module, "fill", "OO", call->arguments, results) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(results);
    if (!filled)
        return -1;
    Py_SETREF(call->arguments, Py_NewRef(PyTuple_GET_ITEM(filled, 0)));
    Py_XSETREF(call->keywords, Py_NewRef(PyTuple_GET_ITEM(filled, 1)));
    Py_DECREF(filled);
    return 0;
}
