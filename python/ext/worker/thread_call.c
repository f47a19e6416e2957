/*
 * Calls with handles on a worker thread: see thread_call.h. The common cases are settled here: no
 * handle, or one of per_worker() as the function or an argument. Python's unwrap() has the others.
 */
#include "ext/worker/thread_call.h"

/* As in python/covey/_serialize/_shares.py. */
#define MOST_DEPTH 5
#define MOST_ITEMS 64

static bool may_hold_handle(const struct unwrapper *unwrapper, PyObject *value, int depth);

/* Takes the reference to a sequence. If that is NULL, Python is left to raise the error again. */
static bool any_may_hold_handle(const struct unwrapper *unwrapper, PyObject *parts, int depth)
{
    bool may_hold = !parts;
    for (Py_ssize_t i = 0; !may_hold && i < PySequence_Fast_GET_SIZE(parts); i++)
        may_hold = may_hold_handle(unwrapper, PySequence_Fast_GET_ITEM(parts, i), depth);
    if (!parts)
        PyErr_Clear();
    Py_XDECREF(parts);
    return may_hold;
}

static PyObject *parts_of_partial(struct state *state, PyObject *partial)
{
    return Py_BuildValue("NNN", PyObject_GetAttr(partial, NAME(state, func)),
                         PyObject_GetAttr(partial, NAME(state, args)),
                         PyObject_GetAttr(partial, NAME(state, keywords)));
}

/* It looks at copies of lists and dicts, which hold still. */
static bool may_hold_handle(const struct unwrapper *unwrapper, PyObject *value, int depth)
{
    PyTypeObject *type = Py_TYPE(value);
    if (type == unwrapper->per_worker_type || type == unwrapper->shared_type)
        return true;
    if (depth == 0)
        return false;
    if (type == unwrapper->partial_type)
        return any_may_hold_handle(unwrapper, parts_of_partial(unwrapper->state, value), depth - 1);
    if ((type != &PyTuple_Type && type != &PyList_Type && type != &PyDict_Type) ||
        PyObject_Size(value) > MOST_ITEMS)
        return false;
    PyObject *parts = type == &PyDict_Type ? PyDict_Values(value) : PySequence_Tuple(value);
    return any_may_hold_handle(unwrapper, parts, depth - 1);
}

/* A reference to the value or, for a handle, to its object. NULL, with no exception, for Python. */
static PyObject *unwrap_quickly(const struct unwrapper *unwrapper, PyObject *value)
{
    if (!Py_IS_TYPE(value, unwrapper->per_worker_type))
        return may_hold_handle(unwrapper, value, MOST_DEPTH) ? NULL : Py_NewRef(value);
    PyObject *token = PyObject_GetAttr(value, NAME(unwrapper->state, _token));
    PyObject *object = token ? look_up(unwrapper->objects, token) : NULL;
    if (!token)
        PyErr_Clear();
    Py_XDECREF(token);
    return object;
}

static PyObject *unwrap_arguments_quickly(const struct unwrapper *unwrapper, PyObject *arguments)
{
    PyObject *unwrapped = PyTuple_New(PyTuple_GET_SIZE(arguments));
    if (!unwrapped)
        PyErr_Clear();
    for (Py_ssize_t i = 0; unwrapped && i < PyTuple_GET_SIZE(arguments); i++) {
        PyObject *argument = unwrap_quickly(unwrapper, PyTuple_GET_ITEM(arguments, i));
        if (argument)
            PyTuple_SET_ITEM(unwrapped, i, argument);
        else
            Py_CLEAR(unwrapped);
    }
    return unwrapped;
}

/* Only the call has its dict of keywords, so that holds still. */
static PyObject *unwrap_keywords_quickly(const struct unwrapper *unwrapper, PyObject *keywords)
{
    PyObject *unwrapped = PyDict_New();
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; unwrapped && PyDict_Next(keywords, &position, &name, &value);) {
        PyObject *argument = unwrap_quickly(unwrapper, value);
        if (!argument || PyDict_SetItem(unwrapped, name, argument) < 0)
            Py_CLEAR(unwrapped);
        Py_XDECREF(argument);
    }
    PyErr_Clear();
    return unwrapped;
}

/* A map's `chunksize` makes a partial and a list of any length, all of whose items are calls. */
static bool may_be_long_chunk(const struct unwrapper *unwrapper, const struct call *call)
{
    return call->single && Py_IS_TYPE(call->function, unwrapper->partial_type) &&
           PyList_CheckExact(call->arguments) && PyList_GET_SIZE(call->arguments) > MOST_ITEMS;
}

/* Fills in `unwrapped`, which the caller clears in any case. */
static bool unwrap_call_quickly(const struct unwrapper *unwrapper, const struct call *call,
                                bool is_prepared, struct call *unwrapped)
{
    if (may_be_long_chunk(unwrapper, call))
        return false;
    unwrapped->single = call->single;
    unwrapped->function =
        is_prepared ? Py_NewRef(call->function) : unwrap_quickly(unwrapper, call->function);
    if (unwrapped->function)
        unwrapped->arguments = call->single ? unwrap_quickly(unwrapper, call->arguments)
                                            : unwrap_arguments_quickly(unwrapper, call->arguments);
    if (unwrapped->arguments && call->keywords)
        unwrapped->keywords = unwrap_keywords_quickly(unwrapper, call->keywords);
    return unwrapped->arguments && (unwrapped->keywords || !call->keywords);
}

static PyObject *run_through_python(const struct unwrapper *unwrapper, const struct call *call)
{
    PyObject *parts =
        PyObject_CallFunction(unwrapper->unwrap, call->single ? "O(O)O" : "OOO", call->function,
                              call->arguments, call->keywords ? call->keywords : Py_None);
    struct call unwrapped = {0};
    PyObject *value = NULL;
    if (parts && PyArg_ParseTuple(parts, "OO!O!", &unwrapped.function, &PyTuple_Type,
                                  &unwrapped.arguments, &PyDict_Type, &unwrapped.keywords))
        value = call_run(&unwrapped);
    Py_XDECREF(parts);
    return value;
}

PyObject *unwrapper_run_with_handles(const struct unwrapper *unwrapper, const struct call *call,
                                     bool is_prepared)
{
    struct call unwrapped = {0};
    PyObject *value = unwrap_call_quickly(unwrapper, call, is_prepared, &unwrapped)
                          ? call_run(&unwrapped)
                          : run_through_python(unwrapper, call);
    call_clear(&unwrapped);
    return value;
}

PyObject *unwrapper_prepare(const struct unwrapper *unwrapper, PyObject *function)
{
    if (PySet_GET_SIZE(unwrapper->state->share_handles) == 0)
        return Py_NewRef(function);
    PyObject *prepared = unwrap_quickly(unwrapper, function);
    if (prepared)
        return prepared;
    PyObject *parts = PyObject_CallFunction(unwrapper->unwrap, "O()O", function, Py_None);
    prepared = parts ? PySequence_GetItem(parts, 0) : NULL;
    Py_XDECREF(parts);
    return prepared;
}
