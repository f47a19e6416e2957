/* Encoding and decoding calls: see call.h. */
#include "ext/codec/call.h"

#include "ext/codec/names.h"
#include "ext/codec/numpy.h"
#include "ext/codec/snapshot.h"

/* The size of a chunk's message at which it is cut ahead of time, if it may be. */
#define PIECE_SIZE ((size_t)128 << 10)
#define PIECE_OF_RANGE 16384

enum form {
    /* In a task's argument. The value is: */
    FORM_NAMED,          /* the arguments */
    FORM_NAMED_KEYWORDS, /* (arguments, keywords) */
    FORM_WHOLE,          /* (function, arguments, keywords or None) */
    FORM_SHARED,         /* the arguments */
    FORM_SHARED_SINGLE,  /* the one argument */

    /* In a chunk's argument, with or without FORM_SPREAD. The value is: */
    FORM_ITEMS,        /* a list */
    FORM_MARKED_ITEMS, /* the same with a marker before each */
    FORM_WHOLE_CHUNK,  /* (function, list) */
    FORM_MARKED_WHOLE, /* a marked list, whose last item is the function */
    FORM_RANGE,        /* no value, but the first number and the step */

    /* In shared data. */
    FORM_NAME,
    FORM_IMMUTABLE,
    FORM_MUTABLE,

    /* Before a task's form: a length of 64 bits, and so many bytes for call_retry_on(). */
    FORM_RETRY_ON,

    FORM_SPREAD = 0x80
};

/* Starts the message with `form` and the function's name, if a worker can find it by that. */
static bool add_name(struct message *message, PyObject *function, enum form form)
{
    return (PyFunction_Check(function) || PyCFunction_Check(function) ||
            PyType_CheckExact(function)) &&
           !programs_dumps(message->sender) && name_write(message, form, function);
}

/* Takes the reference to a value, which may be NULL. */
static int add_new_value(struct message *message, PyObject *value)
{
    int result = value ? message_add_value(message, value) : -1;
    Py_XDECREF(value);
    return result;
}

static int encode_with_function(struct message *message, PyObject *function, PyObject *arguments,
                                PyObject *keywords)
{
    if (!add_name(message, function, keywords ? FORM_NAMED_KEYWORDS : FORM_NAMED)) {
        message_add_byte(message, FORM_WHOLE);
        return add_new_value(message,
                             PyTuple_Pack(3, function, arguments, keywords ? keywords : Py_None));
    }
    if (keywords)
        return add_new_value(message, PyTuple_Pack(2, arguments, keywords));
    return message_add_value(message, arguments);
}

static bool add_retry_on(struct message *message, PyObject *names)
{
    uint64_t size = (uint64_t)PyBytes_GET_SIZE(names);
    return message_add_byte(message, FORM_RETRY_ON) && message_add(message, &size, sizeof size) &&
           message_add(message, PyBytes_AS_STRING(names), (size_t)size);
}

int call_encode(struct message *message, const struct call *call, bool is_apart)
{
    message->is_call = true;
    message->keywords = call->keywords;
    if (message->sender->retry_on && !add_retry_on(message, message->sender->retry_on))
        return discard(PyErr_NoMemory());
    if (is_apart) {
        message_add_byte(message, call->single ? FORM_SHARED_SINGLE : FORM_SHARED);
        return message_add_value(message, call->arguments);
    }
    PyObject *arguments =
        call->single ? PyTuple_Pack(1, call->arguments) : Py_NewRef(call->arguments);
    if (!arguments)
        return -1;
    int result = encode_with_function(message, call->function, arguments, call->keywords);
    Py_DECREF(arguments);
    return result;
}

int call_encode_function(struct message *message, PyObject *function, bool is_immutable)
{
    if (add_name(message, function, FORM_NAME))
        return 0;
    message_add_byte(message, is_immutable ? FORM_IMMUTABLE : FORM_MUTABLE);
    return message_add_value(message, function);
}

/* The list may have shrunk since the request was made. */
static PyObject *list_items(const struct chunk_request *request)
{
    Py_ssize_t first = (Py_ssize_t)request->first;
    PyObject *slice =
        PySequence_GetSlice(request->sequence, first, first + (Py_ssize_t)request->count);
    if (slice && !PyList_CheckExact(slice))
        Py_SETREF(slice, PySequence_List(slice));
    if (slice && (size_t)PyList_GET_SIZE(slice) != request->count) {
        Py_DECREF(slice);
        return PyErr_Format(PyExc_RuntimeError, "the map's input changed size while it was read");
    }
    return slice;
}

/* It has no other reference, and so is part of no other item. */
static bool starts_with_lone_array(struct state *state, const struct chunk_request *request)
{
    if ((size_t)PySequence_Fast_GET_SIZE(request->sequence) <= request->first)
        return false;
    PyObject *item = PySequence_Fast_ITEMS(request->sequence)[request->first];
    return Py_REFCNT(item) == 1 && numpy_is_large_array(state, item, PIECE_SIZE);
}

static int encode_range(struct message *message, struct chunk_request *request, bool may_cut)
{
    PyObject *first = PySequence_GetItem(request->sequence, (Py_ssize_t)request->first);
    PyObject *step = first ? PyObject_GetAttrString(request->sequence, "step") : NULL;
    if (step) {
        int64_t numbers[] = {PyLong_AsLongLong(first), PyLong_AsLongLong(step)};
        message_add(message, numbers, sizeof numbers);
    }
    request->may_cut = may_cut;
    if (may_cut && request->count > PIECE_OF_RANGE)
        request->count = PIECE_OF_RANGE;
    Py_XDECREF(first);
    return discard(step);
}

int chunk_encode(struct message *message, struct chunk_request *request)
{
    unsigned spread = request->spread ? FORM_SPREAD : 0;
    bool may_cut = !request->function && request->judge;
    struct direct_items direct = {request->sequence, request->first, request->count,
                                  .enough = may_cut ? PIECE_SIZE : SIZE_MAX};
    bool is_range = PyRange_Check(request->sequence);
    message_add_byte(message, (is_range ? FORM_RANGE : FORM_ITEMS) | spread);
    if (is_range && !request->function)
        return encode_range(message, request, may_cut);
    if (!request->function && direct_write_items(message, &direct)) {
        request->may_cut = may_cut && !direct.shares_mutable;
        request->count =
            request->is_to_the_end || (may_cut && direct.are_independent) ? direct.count : 0;
        return 0;
    }
    if (may_cut && starts_with_lone_array(message->sender->state, request)) {
        request->count = 1;
    } else if (!request->is_to_the_end) {
        request->count = 0;
        return 0;
    }
    PyObject *items = request->pickled = list_items(request);
    if (!items)
        return -1;
    if (request->function && request->judge) {
        message->head[0] = (unsigned char)(FORM_MARKED_WHOLE | spread);
        return pickle_write_items(message, items, request->function, request->judge,
                                  &request->may_cut);
    }
    if (request->function) {
        message->head[0] = (unsigned char)(FORM_WHOLE_CHUNK | spread);
        return add_new_value(message, PyTuple_Pack(2, request->function, items));
    }
    if (!request->judge)
        return pickle_write(message, items);
    message->head[0] = (unsigned char)(FORM_MARKED_ITEMS | spread);
    return pickle_write_items(message, items, NULL, request->judge, &request->may_cut);
}

static PyObject *read_name(struct reader *reader)
{
    struct name_texts name;
    return name_take(reader, &name) ? name_find(reader->state, name, false) : NULL;
}

/* The bytes that a message has before its form. */
static size_t retry_on_size(const unsigned char *message)
{
    uint64_t size;
    if (message[0] != FORM_RETRY_ON)
        return 0;
    memcpy(&size, message + 1, sizeof size);
    return 1 + sizeof size + (size_t)size;
}

PyObject *call_retry_on(const covey_task *task)
{
    const unsigned char *message = covey__task_data(task).arg;
    size_t size = retry_on_size(message);
    size_t start = size > 0 ? 1 + sizeof(uint64_t) : 0;
    return PyBytes_FromStringAndSize((const char *)message + start, (Py_ssize_t)(size - start));
}

/* The owner writes every message, so it has a form. */
static enum form begin(struct reader *reader, const struct receiver *receiver, const void *data,
                       size_t size)
{
    *reader = (struct reader){receiver->state, data, size, .position = retry_on_size(data)};
    return (enum form)reader->data[reader->position++];
}

static PyObject *read_shared_function(struct receiver *receiver, const covey_task *task)
{
    if (receiver->shared_function)
        return Py_NewRef(receiver->shared_function);
    struct reader reader;
    struct covey__task_data data = covey__task_data(task);
    enum form form = begin(&reader, receiver, data.shared, data.shared_size);
    if (form == FORM_IMMUTABLE && !(reader.received = PyList_New(0)))
        return NULL;
    PyObject *function = form == FORM_NAME ? read_name(&reader) : reader_value(&reader);
    if (form != FORM_MUTABLE)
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
    Py_CLEAR(receiver->chunk_items);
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

/* Lets go of what the last call left, apart from a map's function that this one has too. */
static int prepare(struct receiver *receiver, const covey_task *task, bool is_apart)
{
    uint64_t serial = covey__task_data(task).shared_serial;
    if (!is_apart || receiver->shared_serial != serial) {
        receiver->shared_serial = serial;
        receiver_clear(receiver);
    }
    /* A function that is kept still needs the globals that came with it. */
    return receiver->shared_function ? 0 : restore_globals(receiver->undo);
}

int call_decode(struct receiver *receiver, const covey_task *task, struct call *call)
{
    struct reader reader;
    struct covey__task_data data = covey__task_data(task);
    enum form form = begin(&reader, receiver, data.arg, data.size);
    if (prepare(receiver, task, form >= FORM_SHARED) < 0)
        return -1;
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

int chunk_decode(struct receiver *receiver, const covey_task *task, uint64_t serial,
                 struct chunk *chunk)
{
    struct reader reader;
    struct covey__task_data data = covey__task_data(task);
    unsigned form = begin(&reader, receiver, data.arg, data.size);
    chunk->spread = form & FORM_SPREAD;
    form &= ~(unsigned)FORM_SPREAD;
    chunk->is_marked = form == FORM_MARKED_ITEMS || form == FORM_MARKED_WHOLE;
    if (prepare(receiver, task, form != FORM_WHOLE_CHUNK && form != FORM_MARKED_WHOLE) < 0)
        return -1;
    if (form == FORM_MARKED_WHOLE) {
        if (!(chunk->items = reader_value(&reader)))
            return -1;
        Py_ssize_t length = PyList_GET_SIZE(chunk->items);
        chunk->function = Py_NewRef(PyList_GET_ITEM(chunk->items, length - 1));
        return PyList_SetSlice(chunk->items, length - 2, length, NULL);
    }
    if (form == FORM_WHOLE_CHUNK) {
        PyObject *pair = reader_value(&reader);
        chunk->function = pair ? Py_NewRef(PyTuple_GET_ITEM(pair, 0)) : NULL;
        chunk->items = pair ? Py_NewRef(PyTuple_GET_ITEM(pair, 1)) : NULL;
        return discard(pair);
    }
    if (!(chunk->function = read_shared_function(receiver, task)))
        return -1;
    if (form == FORM_RANGE)
        return reader_word(&reader, &chunk->range.start) && reader_word(&reader, &chunk->range.step)
                   ? 0
                   : -1;
    Py_ssize_t steps = PyList_GET_SIZE(receiver->undo);
    if (receiver->chunk_serial == serial)
        chunk->items = Py_XNewRef(receiver->chunk_items);
    Py_CLEAR(receiver->chunk_items);
    if (!chunk->items)
        chunk->items = reader_value(&reader);
    chunk->may_be_kept = PyList_GET_SIZE(receiver->undo) == steps; /* no item has set a global */
    return chunk->items ? 0 : -1;
}

int receiver_forget_released(struct receiver *receiver)
{
    if (any_is_released(receiver->shared_views))
        receiver_clear(receiver);
    return receiver->shared_function ? 0 : restore_globals(receiver->undo);
}
