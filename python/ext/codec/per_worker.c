/* The handles of covey.per_worker() in the direct codec: see per_worker.h. */
#include "ext/codec/per_worker.h"

#include "ext/codec/snapshot.h"

bool per_worker_write(struct message *message, PyObject *object)
{
    PyObject *recipes = message->sender->recipes;
    if (!recipes || PyDict_GET_SIZE(recipes) == 0)
        return false;
    PyObject *key = PyLong_FromVoidPtr(object);
    if (!key) {
        PyErr_Clear();
        return false;
    }
    PyObject *sent = look_up(recipes, key);
    Py_DECREF(key);
    if (!sent)
        return false;
    PyObject *reference = PyTuple_GET_ITEM(sent, 0);
    message->names_several |= message->handle && message->handle != object;
    message->handle = object;
    bool is_written =
        message_add_byte(message, TAG_PER_WORKER) &&
        message_add(message, PyBytes_AS_STRING(reference), (size_t)PyBytes_GET_SIZE(reference));
    Py_DECREF(sent);
    return is_written;
}

static PyObject *build(struct state *state, PyObject *token, const void *locator_bytes)
{
    struct covey__snapshot_locator locator;
    memcpy(&locator, locator_bytes, sizeof locator);
    PyObject *receive = PyMapping_GetItemString(state->per_worker_hooks, "receive");
    PyObject *snapshot = receive ? snapshot_from(state, &locator) : NULL;
    PyObject *object =
        snapshot ? PyObject_CallFunctionObjArgs(receive, token, snapshot, NULL) : NULL;
    Py_XDECREF(snapshot);
    Py_XDECREF(receive);
    return object;
}

PyObject *per_worker_read(struct reader *reader)
{
    if (reader->owner) /* no result has one */
        return reader_fail();
    int64_t number;
    const void *locator = reader_word(reader, &number)
                              ? reader_take(reader, sizeof(struct covey__snapshot_locator))
                              : NULL;
    PyObject *token = locator ? PyLong_FromLongLong(number) : NULL;
    if (!token)
        return NULL;
    PyObject *object = look_up(reader->state->per_worker_objects, token);
    if (!object)
        object = build(reader->state, token, locator);
    Py_DECREF(token);
    return object;
}
