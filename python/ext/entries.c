/*
 * Reading a map's entries. Each is a bare Task, or the result itself if a sprint has brought that:
 * a result is then plain, and so never a Task.
 */
#include "core.h"

/* Results that are handed over at once, and so are kept until the last of them has been used. */
#define HANDFUL 256

static struct task *as_task(PyObject *module, PyObject *entry)
{
    struct state *state = PyModule_GetState(module);
    return Py_IS_TYPE(entry, state->task_type) ? (struct task *)entry : NULL;
}

PyObject *gather(PyObject *module, PyObject *args)
{
    PyObject *entries;
    PyObject *results;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O!nO!", &PyList_Type, &entries, &index, &PyList_Type, &results))
        return NULL;
    for (; index >= 0 && index < PyList_GET_SIZE(entries); index++) {
        PyObject *entry = PyList_GET_ITEM(entries, index);
        struct task *task = as_task(module, entry);
        if (task && task_settle(task, false) < 0)
            return NULL;
        if (task && task->outcome != OUTCOME_RESULT)
            break;
        if (PyList_Append(results, task ? task->value : entry) < 0)
            return NULL;
    }
    return PyLong_FromSsize_t(index);
}

PyObject *pop_results(PyObject *module, PyObject *entries)
{
    Py_ssize_t end = PyList_Check(entries) ? PyList_GET_SIZE(entries) : 0;
    Py_ssize_t start = end;
    while (start > 0 && end - start < HANDFUL &&
           !as_task(module, PyList_GET_ITEM(entries, start - 1)))
        start--;
    PyObject *results = PyList_GetSlice(entries, start, end);
    if (results && (PyList_Reverse(results) < 0 || PyList_SetSlice(entries, start, end, NULL) < 0))
        Py_CLEAR(results);
    return results;
}
