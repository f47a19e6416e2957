/* Encoding and decoding calls: see call.h. */
#include "call.h"

#include "names.h"
#include "snapshot.h"

#include "backend/task.h"

enum form {
    /* In a task's argument. The value is: */
    FORM_NAMED,          /* the arguments */
    FORM_NAMED_KEYWORDS, /* (arguments, keywords) */
    FORM_WHOLE,          /* (function, arguments, keywords or None) */
    FORM_SHARED,         /* the arguments */
    FORM_SHARED_SINGLE,  /* the one argument */

    /* In shared data. */
    FORM_REUSABLE_NAME,
    FORM_FRESH_NAME,
    FORM_REUSABLE,
    FORM_FRESH
};

/* Starts the message with `form` and the function's name, if a worker can find it by that. */
static bool add_name(struct message *message, PyObject *function, enum form form)
{
    return (PyFunction_Check(function) || PyCFunction_Check(function) ||
            PyType_CheckExact(function)) &&
           name_write(message, form, function);
}

/* Takes the reference to a value, which may be NULL. */
static int add_new_value(struct message *message, const struct sender *sender, PyObject *value)
{
    int result = value ? message_add_value(message, value, sender->dumps) : -1;
    Py_XDECREF(value);
    return result;
}

static int encode_with_function(struct message *message, const struct sender *sender,
                                PyObject *function, PyObject *arguments, PyObject *keywords)
{
    if (!add_name(message, function, keywords ? FORM_NAMED_KEYWORDS : FORM_NAMED)) {
        message_add_byte(message, FORM_WHOLE);
        return add_new_value(message, sender,
                             PyTuple_Pack(3, function, arguments, keywords ? keywords : Py_None));
    }
    if (keywords)
        return add_new_value(message, sender, PyTuple_Pack(2, arguments, keywords));
    return message_add_value(message, arguments, sender->dumps);
}

int call_encode(struct message *message, const struct sender *sender, const struct call *call,
                bool shared)
{
    message->sender = sender;
    if (shared) {
        message_add_byte(message, call->single ? FORM_SHARED_SINGLE : FORM_SHARED);
        return message_add_value(message, call->arguments, sender->dumps);
    }
    PyObject *arguments =
        call->single ? PyTuple_Pack(1, call->arguments) : Py_NewRef(call->arguments);
    if (!arguments)
        return -1;
    int result = encode_with_function(message, sender, call->function, arguments, call->keywords);
    Py_DECREF(arguments);
    return result;
}

bool call_encode_plain(struct message *message, const struct sender *sender, PyObject *item,
                       bool single)
{
    message->sender = sender;
    return message_add_byte(message, single ? FORM_SHARED_SINGLE : FORM_SHARED) &&
           message_add_plain(message, item);
}

int call_encode_function(struct message *message, const struct sender *sender, PyObject *function,
                         bool reusable)
{
    message->sender = sender;
    if (add_name(message, function, reusable ? FORM_REUSABLE_NAME : FORM_FRESH_NAME))
        return 0;
    message_add_byte(message, reusable ? FORM_REUSABLE : FORM_FRESH);
    return message_add_value(message, function, sender->dumps);
}

static PyObject *read_name(struct reader *reader)
{
    struct name_texts name;
    return name_take(reader, &name) ? name_find(reader->state, name, false) : NULL;
}

/* The owner writes every message, and begins each with its form. */
static enum form begin(struct reader *reader, const struct receiver *receiver, const void *data,
                       size_t size)
{
    *reader = (struct reader){receiver->state, data, size, .position = 1};
    return (enum form)reader->data[0];
}

static PyObject *read_shared_function(struct receiver *receiver, const covey_task *task)
{
    if (receiver->shared_function)
        return Py_NewRef(receiver->shared_function);
    struct reader reader;
    enum form form = begin(&reader, receiver, task->shared, task->shared_size);
    bool named = form == FORM_REUSABLE_NAME || form == FORM_FRESH_NAME;
    if (form == FORM_REUSABLE && !(reader.received = PyList_New(0)))
        return NULL;
    PyObject *function = named ? read_name(&reader) : reader_value(&reader);
    if (form == FORM_REUSABLE || form == FORM_REUSABLE_NAME)
        receiver->shared_function = Py_XNewRef(function);
    if (function && reader.received && PyList_GET_SIZE(reader.received) > 0)
        receiver->shared_views = Py_NewRef(reader.received);
    Py_XDECREF(reader.received);
    return function;
}

void receiver_clear(struct receiver *receiver)
{
    Py_CLEAR(receiver->shared_function);
    Py_CLEAR(receiver->shared_views);
}

static int restore_globals(PyObject *undo)
{
    while (PyList_GET_SIZE(undo) > 0) {
        PyObject *step = PyObject_CallMethod(undo, "pop", NULL);
        int result = step ? discard(PyObject_CallNoArgs(step)) : -1;
        Py_XDECREF(step);
        if (result < 0)
            return -1;
    }
    return 0;
}

int call_decode(struct receiver *receiver, const covey_task *task, struct call *call)
{
    /* No task sees what an earlier one wrote to the large arrays of a map's function. */
    if (receiver->shared_serial != task->shared_serial || any_is_dirty(receiver->shared_views)) {
        receiver->shared_serial = task->shared_serial;
        receiver_clear(receiver);
    }
    /* A map's function that is kept still needs the globals that came with it. */
    if (!receiver->shared_function && restore_globals(receiver->undo) < 0)
        return -1;
    struct reader reader;
    enum form form = begin(&reader, receiver, task->arg, task->size);
    if (form != FORM_WHOLE) {
        call->function =
            form >= FORM_SHARED ? read_shared_function(receiver, task) : read_name(&reader);
        if (!call->function)
            return -1;
    }
    PyObject *value = reader_value(&reader);
    if (!value)
        return -1;
    if (form != FORM_WHOLE && form != FORM_NAMED_KEYWORDS) {
        call->single = form == FORM_SHARED_SINGLE;
        call->arguments = value;
        return 0;
    }
    Py_ssize_t next = 0;
    if (form == FORM_WHOLE)
        call->function = Py_NewRef(PyTuple_GET_ITEM(value, next++));
    call->arguments = Py_NewRef(PyTuple_GET_ITEM(value, next++));
    if (PyTuple_GET_ITEM(value, next) != Py_None)
        call->keywords = Py_NewRef(PyTuple_GET_ITEM(value, next));
    Py_DECREF(value);
    return 0;
}

int receiver_forget_released(struct receiver *receiver)
{
    if (any_is_released(receiver->shared_views))
        receiver_clear(receiver);
    return receiver->shared_function ? 0 : restore_globals(receiver->undo);
}
