/* Encoding and decoding calls: see call.h. */
#include "call.h"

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

static bool is_short_ascii(PyObject *text)
{
    return text && PyUnicode_CheckExact(text) && PyUnicode_IS_COMPACT_ASCII(text) &&
           PyUnicode_GET_LENGTH(text) <= UCHAR_MAX;
}

/* The item, or NULL. It never raises. */
static PyObject *look_up(PyObject *dict, PyObject *key)
{
    PyObject *value;
    if (PyDict_GetItemRef(dict, key, &value) < 0)
        PyErr_Clear();
    return value;
}

static bool holds(PyObject *dict, PyObject *key, PyObject *expected)
{
    PyObject *value = look_up(dict, key);
    Py_XDECREF(value);
    return value == expected;
}

/* Asked for every call, as pickle does, since a name can be bound again. */
static bool is_known_as(const struct sender *sender, PyObject *function, PyObject *module_name,
                        PyObject *name)
{
    PyObject *module = look_up(PyImport_GetModuleDict(), module_name);
    bool known =
        module && PyModule_Check(module) && holds(PyModule_GetDict(module), name, function);
    Py_XDECREF(module);
    if (known && PyUnicode_Compare(module_name, NAME(sender->state, __main__)) == 0)
        return holds(sender->main_names, name, function);
    return known && !holds(sender->main_names, module_name, Py_True);
}

static void add_text(struct message *message, PyObject *text)
{
    size_t length = (size_t)PyUnicode_GET_LENGTH(text);
    message_add_byte(message, (unsigned)length);
    message_add(message, PyUnicode_DATA(text), length);
}

/* Starts the message with `form` and the function's name, if a worker can find it by that. */
static bool add_name(struct message *message, const struct sender *sender, PyObject *function,
                     enum form form)
{
    if (!PyFunction_Check(function) && !PyCFunction_Check(function) && !PyType_CheckExact(function))
        return false;
    PyObject *module = PyObject_GetAttr(function, NAME(sender->state, __module__));
    PyObject *name = module ? PyObject_GetAttr(function, NAME(sender->state, __qualname__)) : NULL;
    if (!name)
        PyErr_Clear();
    bool named = is_short_ascii(module) && is_short_ascii(name) &&
                 is_known_as(sender, function, module, name);
    if (named) {
        message_add_byte(message, form);
        add_text(message, module);
        add_text(message, name);
    }
    Py_XDECREF(module);
    Py_XDECREF(name);
    return named;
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
    if (!add_name(message, sender, function, keywords ? FORM_NAMED_KEYWORDS : FORM_NAMED)) {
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

bool call_encode_plain(struct message *message, PyObject *item, bool single)
{
    return message_add_byte(message, single ? FORM_SHARED_SINGLE : FORM_SHARED) &&
           message_add_plain(message, item);
}

int call_encode_function(struct message *message, const struct sender *sender, PyObject *function,
                         bool reusable)
{
    if (add_name(message, sender, function, reusable ? FORM_REUSABLE_NAME : FORM_FRESH_NAME))
        return 0;
    message_add_byte(message, reusable ? FORM_REUSABLE : FORM_FRESH);
    return message_add_value(message, function, sender->dumps);
}

static const unsigned char *take_text(struct reader *reader)
{
    const unsigned char *text = reader_take(reader, 1);
    return text && reader_take(reader, text[0]) ? text : NULL;
}

/* Makes `*cached` the string with a text from take_text(). */
static bool refresh(PyObject **cached, const unsigned char *text)
{
    if (*cached && PyUnicode_GET_LENGTH(*cached) == text[0] &&
        memcmp(PyUnicode_DATA(*cached), text + 1, text[0]) == 0)
        return true;
    Py_XSETREF(*cached, PyUnicode_DecodeASCII((const char *)text + 1, text[0], NULL));
    if (*cached)
        PyUnicode_InternInPlace(cached);
    return *cached != NULL;
}

/* Only the strings are cached: a task may bind the name to something else. */
static PyObject *read_name(struct receiver *receiver, struct reader *reader)
{
    const unsigned char *module_text = take_text(reader);
    const unsigned char *text = module_text ? take_text(reader) : NULL;
    if (!text)
        return NULL;
    unsigned place = (text[0] + 3U * text[text[0]]) % NAME_CACHE_SIZE;
    PyObject **module_name = &receiver->names[place].module;
    PyObject **attribute = &receiver->names[place].attribute;
    if (!refresh(module_name, module_text) || !refresh(attribute, text))
        return NULL;
    PyObject *module = look_up(PyImport_GetModuleDict(), *module_name);
    if (!module)
        module = PyImport_Import(*module_name);
    PyObject *function = module ? PyObject_GetAttr(module, *attribute) : NULL;
    Py_XDECREF(module);
    return function;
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
    PyObject *function = named ? read_name(receiver, &reader) : reader_value(&reader);
    if (form == FORM_REUSABLE || form == FORM_REUSABLE_NAME)
        receiver->shared_function = Py_XNewRef(function);
    if (function && reader.received && PyList_GET_SIZE(reader.received) > 0)
        receiver->shared_views = Py_NewRef(reader.received);
    Py_XDECREF(reader.received);
    return function;
}

static void drop_shared_function(struct receiver *receiver)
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
        drop_shared_function(receiver);
    }
    /* A map's function that is kept still needs the globals that came with it. */
    if (!receiver->shared_function && restore_globals(receiver->undo) < 0)
        return -1;
    struct reader reader;
    enum form form = begin(&reader, receiver, task->arg, task->size);
    if (form != FORM_WHOLE) {
        call->function = form >= FORM_SHARED ? read_shared_function(receiver, task)
                                             : read_name(receiver, &reader);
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
        drop_shared_function(receiver);
    return receiver->shared_function ? 0 : restore_globals(receiver->undo);
}

void receiver_clear(struct receiver *receiver)
{
    drop_shared_function(receiver);
    for (int i = 0; i < NAME_CACHE_SIZE; i++) {
        Py_CLEAR(receiver->names[i].module);
        Py_CLEAR(receiver->names[i].attribute);
    }
}
