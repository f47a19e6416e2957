/* How a task in a worker process or thread emits the values of an iterator. */
#include "ext/worker/emit.h"

#include "ext/codec/leases.h"
#include "ext/codec/value.h"

/* The owner keeps a value's descriptors open until that is read, so only 16 may be ahead. */
#define HELD_PER_DESCRIPTOR (COVEY__BYTES_AHEAD / 16)

static _Thread_local const struct emitter *this_emitter;

void emitter_set(const struct emitter *emitter)
{
    this_emitter = emitter;
}

/* Gives 1, or 0 if the stream is closed, or -1 with an exception set. */
static int await_room(covey_task *task)
{
    int status = covey__task_await_room(task, false);
    while (status == COVEY_ETIMEDOUT) {
        if (PyErr_CheckSignals() < 0)
            return -1;
        PyThreadState *thread = PyEval_SaveThread();
        status = covey__task_await_room(task, true);
        PyEval_RestoreThread(thread);
    }
    if (status == COVEY_OK || status == COVEY_ECLOSED)
        return status == COVEY_OK;
    PyErr_SetString(status == COVEY_ENOMEM ? PyExc_MemoryError : PyExc_RuntimeError,
                    covey_last_error());
    return -1;
}

static int emit_message(const struct emitter *emitter, struct message *message, PyObject *value)
{
    if (message_add_value(message, value) < 0 ||
        (message->lease && discard(PyObject_CallOneArg(emitter->deposit, message->lease)) < 0))
        return -1;
    void *buffer = covey__task_reserve_value(*emitter->task, message->size);
    if (!buffer)
        return discard(raise_status(COVEY_ENOMEM));
    message_write(message, buffer);
    size_t held = message->lease ? lease_count(message) * HELD_PER_DESCRIPTOR : 0;
    covey__task_publish_value(*emitter->task, message->size, held);
    return 0;
}

static int emit_encoded(const struct emitter *emitter, PyObject *value)
{
    output_flush(emitter->output);
    struct message message;
    message_init(&message, emitter->sender);
    int result = emit_message(emitter, &message, value);
    message_free(&message);
    return result;
}

/* The bytes of a string or a buffer. Nothing cheap tells the size of any other object. */
static size_t known_size(PyObject *value)
{
    if (PyUnicode_Check(value))
        return (size_t)PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value);
    Py_buffer view;
    if (!PyObject_CheckBuffer(value))
        return 0;
    if (PyObject_GetBuffer(value, &view, PyBUF_INDIRECT) < 0) {
        PyErr_Clear();
        return 0;
    }
    size_t size = (size_t)view.len;
    PyBuffer_Release(&view);
    return size;
}

static int emit_object(covey_task *task, PyObject *append, PyObject *value)
{
    if (discard(PyObject_CallOneArg(append, value)) < 0)
        return -1;
    if (!covey__task_reserve_value(task, 0))
        return discard(raise_status(COVEY_ENOMEM));
    covey__task_publish_value(task, 0, known_size(value));
    return 0;
}

PyObject *emit_all(PyObject *Py_UNUSED(module), PyObject *args)
{
    const struct emitter *emitter = this_emitter;
    PyObject *iterator;
    PyObject *outbox;
    if (!PyArg_ParseTuple(args, "OO", &iterator, &outbox))
        return NULL;
    if (!emitter || !PyIter_Check(iterator))
        return PyErr_Format(PyExc_RuntimeError, "only a worker can emit, and only an iterator");
    PyObject *append = emitter->sender ? NULL : PyObject_GetAttrString(outbox, "append");
    if (!emitter->sender && !append)
        return NULL;
    int goes_on = 1;
    for (PyObject *value; goes_on > 0 && (value = PyIter_Next(iterator));) {
        goes_on = await_room(*emitter->task);
        if (goes_on > 0 && (append ? emit_object(*emitter->task, append, value)
                                   : emit_encoded(emitter, value)) < 0)
            goes_on = -1;
        Py_DECREF(value);
    }
    Py_XDECREF(append);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(goes_on);
}
