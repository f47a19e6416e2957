/* The lifetimes of leases: see leases.h. */
#include "ext/codec/leases.h"

#include "ext/codec/value.h"

static _Thread_local struct message *collector;

struct message *lease_collect_for(struct message *message)
{
    struct message *outer = collector;
    collector = message;
    return outer;
}

PyObject *current_lease(PyObject *Py_UNUSED(module), PyObject *make)
{
    if (!collector || collector->sender->forgoes_leases)
        Py_RETURN_NONE;
    if (!collector->lease)
        collector->lease = PyObject_CallNoArgs(make);
    return Py_XNewRef(collector->lease);
}

int lease_key(const struct message *message, uint64_t *key)
{
    *key = 0;
    if (!message->lease)
        return 0;
    PyObject *number = PyObject_GetAttrString(message->lease, "key");
    if (number)
        *key = PyLong_AsUnsignedLongLong(number);
    return discard(number);
}

uint8_t lease_count(const struct message *message)
{
    return message->lease ? (uint8_t)Py_MIN(PyList_GET_SIZE(message->lease), UINT8_MAX) : 0;
}

int lease_hold(const struct message *message, const void *job, bool loads_once)
{
    if (loads_once && PyObject_SetAttrString(message->lease, "loads_once", Py_True) < 0)
        return -1;
    PyObject *key = PyLong_FromUnsignedLongLong((uintptr_t)job);
    int result = key ? PyDict_SetItem(message->sender->state->leases, key, message->lease) : -1;
    Py_XDECREF(key);
    return result;
}

/* It leaves any exception as it finds it. */
static PyObject *take(struct state *state, uint64_t key)
{
    if (PyDict_GET_SIZE(state->leases) == 0)
        return NULL;
    PyObject *error = PyErr_Occurred() ? PyErr_GetRaisedException() : NULL;
    PyObject *lease =
        PyObject_CallMethod(state->leases, "pop", "KO", (unsigned long long)key, Py_None);
    PyErr_Clear();
    if (error)
        PyErr_SetRaisedException(error);
    if (lease == Py_None)
        Py_CLEAR(lease);
    return lease;
}

/* Without the GIL, dropping the lease would close them only once its maker's thread runs again. */
static void close_own_descriptors(PyObject *lease)
{
    PyObject *error = PyErr_Occurred() ? PyErr_GetRaisedException() : NULL;
    PyObject *entries = PyList_AsTuple(lease);
    for (Py_ssize_t i = 0; entries && i < PyTuple_GET_SIZE(entries); i++) {
        PyObject *held = PyTuple_GET_ITEM(entries, i);
        PyObject *keeper = PyTuple_Check(held) ? PyTuple_GET_ITEM(held, 0) : Py_None;
        if (strcmp(Py_TYPE(keeper)->tp_name, "select.epoll") == 0 &&
            discard(PyObject_CallMethod(keeper, "close", NULL)) < 0)
            PyErr_Clear();
    }
    Py_XDECREF(entries);
    PyErr_Clear();
    if (error)
        PyErr_SetRaisedException(error);
}

void lease_drop(struct state *state, const void *job)
{
    PyObject *lease = take(state, (uintptr_t)job);
    if (lease)
        close_own_descriptors(lease);
    Py_XDECREF(lease);
}

PyObject *lease_claim(struct state *state, const unsigned char *data, size_t size)
{
    uint64_t key = 0;
    if (is_pickle(data, size) && size > sizeof key)
        memcpy(&key, data + 1, sizeof key);
    return key != 0 ? take(state, key) : NULL;
}
