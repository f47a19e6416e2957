/* Whose exception it is: see signals.h. */
#include "ext/pool/signals.h"

#include "ext/pool/core.h"

/* Has _signals.py repeat one of this module's functions. `second` may be NULL. */
static bool ask(int64_t began_ns, const char *function, PyObject *first, PyObject *second)
{
    PyObject *error = PyErr_GetRaisedException();
    double seconds = began_ns != 0 ? (double)(covey__now() - began_ns) / 1e9 : 0;
    PyObject *module = PyImport_ImportModule("covey._serialize._signals");
    PyObject *own = module ? PyImport_ImportModule("covey._covey") : NULL;
    PyObject *answer =
        own ? PyObject_CallMethod(module, "is_interruption", second ? "OdNOO" : "OdNO", error,
                                  seconds, PyObject_GetAttrString(own, function), first, second)
            : NULL;
    bool is_interrupted = answer != Py_False;
    if (answer)
        PyErr_SetRaisedException(error);
    else /* a handler has interrupted this too */
        Py_DECREF(error);
    Py_XDECREF(answer);
    Py_XDECREF(own);
    Py_XDECREF(module);
    return is_interrupted;
}

bool encoding_was_interrupted(const struct message *message, PyObject *value)
{
    return is_main_thread() &&
           ask(message->pickled_at, "try_encoding", value, message->sender->dumps);
}

bool decoding_was_interrupted(const struct reader *reader, int64_t began_ns)
{
    if (!is_main_thread())
        return false;
    PyObject *error = PyErr_GetRaisedException();
    PyObject *bytes =
        PyBytes_FromStringAndSize((const char *)reader->data, (Py_ssize_t)reader->size);
    PyErr_SetRaisedException(error);
    bool is_interrupted = bytes && ask(began_ns, "decode", bytes, NULL);
    Py_XDECREF(bytes);
    return is_interrupted;
}
