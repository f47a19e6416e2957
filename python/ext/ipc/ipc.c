/* The engine's queue and dict as types that hold bytes, and the way between values and bytes. */
#include "ext/ipc/ipc.h"

#include "ext/codec/value.h"
#include "ext/wait.h"

#include <math.h>

/* Copying this much takes less than giving up the GIL does. */
#define SMALL 4096

/* Both types. One field is set, and it is constant. */
struct raw {
    PyObject ob_base;
    covey_queue *queue;
    covey_dict *dict;
};

/* One engine call, which may be tried more than once. */
struct request {
    int (*attempt)(struct request *request, const struct covey__wait_limits *limits);
    const struct raw *raw;
    int64_t deadline;
    size_t weight; /* about how many bytes it copies */
    struct covey__edit edit;
    struct covey__selection selection;
    struct covey__sink sink;
    size_t count;
};

/* Runs Python's signal handlers in the middle of a wait. */
static bool interrupted(void *context)
{
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    bool raised = PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return raised;
}

/*
 * A small call that need not wait keeps the GIL. The GIL is never retaken while a shared lock is
 * held, since that would stall other processes.
 */
static int perform(struct request *request)
{
    int status = COVEY_ETIMEDOUT;
    if (request->weight <= SMALL)
        status = request->attempt(request, &(struct covey__wait_limits){.nonblocking = true});
    if (status == COVEY_ETIMEDOUT) {
        PyThreadState *thread = PyEval_SaveThread();
        struct covey__wait_limits limits = {request->deadline, false, interrupted, &thread};
        status = request->attempt(request, &limits);
        PyEval_RestoreThread(thread);
    }
    return status;
}

/* COVEY_ESTOPPED means that a signal handler has already raised. */
static PyObject *fail(int status)
{
    if (status == COVEY_ECLOSED || status == COVEY_EEND)
        return PyErr_Format(PyExc_EOFError, "the queue has been shut down");
    return status == COVEY_ESTOPPED ? NULL : raise_status(status);
}

static bool is_answer(int status)
{
    return status == COVEY_ETIMEDOUT || status == COVEY_ENOTFOUND || status == COVEY_ECHANGED;
}

/* Whether the call took effect. */
static PyObject *confirm(struct request *request)
{
    int status = perform(request);
    return status == COVEY_OK || is_answer(status) ? PyBool_FromLong(status == COVEY_OK)
                                                   : fail(status);
}

/* The bytes that the call hands out, or None. Large ones go straight into their object. */
static PyObject *fetch(struct request *request)
{
    char small[SMALL];
    PyObject *large = NULL;
    struct covey__sink *sink = &request->sink;
    *sink = (struct covey__sink){small, sizeof small, 0};
    int status;
    while ((status = perform(request)) == COVEY_ETOOBIG) {
        Py_XSETREF(large, PyBytes_FromStringAndSize(NULL, (Py_ssize_t)sink->size));
        if (!large)
            break;
        *sink = (struct covey__sink){PyBytes_AS_STRING(large), sink->size, 0};
        request->weight = sink->capacity;
    }
    PyObject *result = NULL;
    if (status == COVEY_OK && large && sink->size == sink->capacity)
        result = Py_NewRef(large);
    else if (status == COVEY_OK)
        result = PyBytes_FromStringAndSize(sink->data, (Py_ssize_t)sink->size);
    else if (status != COVEY_ETOOBIG)
        result = is_answer(status) ? Py_NewRef(Py_None) : fail(status);
    Py_XDECREF(large);
    sink->data = NULL;
    return result;
}

/* None stands for no entry. */
static bool read_bytes(PyObject *object, struct covey__bytes *bytes)
{
    char *data = NULL;
    Py_ssize_t size = 0;
    bool read = object == Py_None || PyBytes_AsStringAndSize(object, &data, &size) == 0;
    *bytes = (struct covey__bytes){data, (size_t)size};
    return read;
}

static bool read_queue_deadline(PyObject *timeout, int64_t *deadline)
{
    if (read_deadline(timeout, deadline) == 0 && *deadline == 0 && isnan(PyFloat_AsDouble(timeout)))
        PyErr_SetString(PyExc_ValueError, "the timeout is NaN");
    return !PyErr_Occurred();
}

static bool has_arguments(Py_ssize_t count, Py_ssize_t least, Py_ssize_t most)
{
    if (count < least || count > most)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", most, count);
    return count >= least && count <= most;
}

static int try_put(struct request *request, const struct covey__wait_limits *limits)
{
    struct covey__bytes item = request->edit.value;
    return covey__queue_put(request->raw->queue, item.data, item.size, limits);
}

static PyObject *queue_put(struct raw *self, PyObject *const *arguments, Py_ssize_t count)
{
    struct request request = {.attempt = try_put, .raw = self};
    if (!has_arguments(count, 2, 2) || !read_bytes(arguments[0], &request.edit.value) ||
        !read_queue_deadline(arguments[1], &request.deadline))
        return NULL;
    request.weight = request.edit.value.size;
    return confirm(&request);
}

static int try_get(struct request *request, const struct covey__wait_limits *limits)
{
    return covey__queue_get(request->raw->queue, &request->sink, limits);
}

static PyObject *queue_get(struct raw *self, PyObject *timeout)
{
    struct request request = {.attempt = try_get, .raw = self};
    return read_queue_deadline(timeout, &request.deadline) ? fetch(&request) : NULL;
}

static PyObject *queue_size(struct raw *self, PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromLongLong(covey_queue_count(self->queue));
}

static int try_shutdown(struct request *request, const struct covey__wait_limits *Py_UNUSED(limits))
{
    return covey_queue_shutdown(request->raw->queue);
}

static PyObject *queue_shutdown(struct raw *self, PyObject *Py_UNUSED(nothing))
{
    /* It waits for both locks, so it never keeps the GIL. */
    int status =
        perform(&(struct request){.attempt = try_shutdown, .raw = self, .weight = SIZE_MAX});
    return status == COVEY_OK ? Py_NewRef(Py_None) : fail(status);
}

static int try_look_up(struct request *request, const struct covey__wait_limits *limits)
{
    struct covey__sink *sink = request->sink.data ? &request->sink : NULL;
    return covey__dict_get(request->raw->dict, request->edit.key, sink, limits);
}

static PyObject *dict_get(struct raw *self, PyObject *key)
{
    struct request request = {.attempt = try_look_up, .raw = self, .deadline = COVEY_FOREVER};
    return read_bytes(key, &request.edit.key) ? fetch(&request) : NULL;
}

static PyObject *dict_has(struct raw *self, PyObject *key)
{
    struct request request = {.attempt = try_look_up, .raw = self, .deadline = COVEY_FOREVER};
    return read_bytes(key, &request.edit.key) ? confirm(&request) : NULL;
}

static int try_edit(struct request *request, const struct covey__wait_limits *limits)
{
    return covey__dict_edit(request->raw->dict, &request->edit, limits);
}

static PyObject *dict_edit(struct raw *self, PyObject *const *arguments, Py_ssize_t count)
{
    struct request request = {.attempt = try_edit, .raw = self, .deadline = COVEY_FOREVER};
    struct covey__edit *edit = &request.edit;
    edit->compare = count == 3;
    if (!has_arguments(count, 2, 3) || !read_bytes(arguments[0], &edit->key) ||
        !read_bytes(arguments[1], &edit->value) ||
        (edit->compare && !read_bytes(arguments[2], &edit->expected)))
        return NULL;
    request.weight = edit->key.size + edit->value.size + edit->expected.size;
    return confirm(&request);
}

static int try_count(struct request *request, const struct covey__wait_limits *limits)
{
    int64_t size = covey__dict_count(request->raw->dict, limits);
    request->count = (size_t)size;
    return size < 0 ? (int)size : COVEY_OK;
}

static PyObject *dict_size(struct raw *self, PyObject *Py_UNUSED(nothing))
{
    struct request request = {.attempt = try_count, .raw = self, .deadline = COVEY_FOREVER};
    int status = perform(&request);
    return status == COVEY_OK ? PyLong_FromSize_t(request.count) : fail(status);
}

static int try_snapshot(struct request *request, const struct covey__wait_limits *limits)
{
    return covey__dict_snapshot(request->raw->dict, request->selection, &request->sink,
                                &request->count, limits);
}

static PyObject *dict_snapshot(struct raw *self, PyObject *arguments)
{
    Py_ssize_t newest;
    int keys_only;
    if (!PyArg_ParseTuple(arguments, "np", &newest, &keys_only))
        return NULL;
    struct request request = {.attempt = try_snapshot,
                              .raw = self,
                              .deadline = COVEY_FOREVER,
                              .weight = (size_t)newest,
                              .selection = {(size_t)newest, keys_only}};
    int status = perform(&request);
    PyObject *list = status == COVEY_OK ? PyList_New((Py_ssize_t)request.count) : fail(status);
    const covey_dict_item *item = request.sink.data;
    for (size_t i = 0; list && i < request.count; i++, item++) {
        PyObject *pair = Py_BuildValue("y#y#", item->key, (Py_ssize_t)item->key_size, item->value,
                                       (Py_ssize_t)item->value_size);
        if (pair)
            PyList_SET_ITEM(list, (Py_ssize_t)i, pair);
        else
            Py_CLEAR(list);
    }
    free(request.sink.data);
    return list;
}

static PyObject *locate(struct raw *self, PyObject *Py_UNUSED(nothing))
{
    covey_locator locator;
    int status = self->queue ? covey_queue_locate(self->queue, &locator)
                             : covey_dict_locate(self->dict, &locator);
    if (status != COVEY_OK)
        return raise_status(status);
    return Py_BuildValue("iiy#K", locator.pid, locator.fd, (const char *)locator.opaque,
                         (Py_ssize_t)sizeof locator.opaque, (unsigned long long)locator.id);
}

/* Opens what a locator names or, without one, makes something new. */
static PyObject *make(PyTypeObject *type, PyObject *arguments, bool is_queue)
{
    Py_ssize_t capacity = 0;
    covey_locator locator = {.fd = -1};
    const char *opaque = NULL;
    Py_ssize_t opaque_size = 0;
    unsigned long long id = 0;
    if (!PyArg_ParseTuple(arguments, "n|(iiy#K)", &capacity, &locator.pid, &locator.fd, &opaque,
                          &opaque_size, &id))
        return NULL;
    if (opaque_size == sizeof locator.opaque)
        memcpy(locator.opaque, opaque, sizeof locator.opaque);
    locator.id = id;
    struct raw *self = (struct raw *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    int status;
    if (PyTuple_GET_SIZE(arguments) == 1)
        status = is_queue ? covey_queue_new(&self->queue, (size_t)capacity)
                          : covey_dict_new(&self->dict);
    else
        status = is_queue ? covey_queue_open(&self->queue, &locator)
                          : covey_dict_open(&self->dict, &locator);
    if (status == COVEY_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    if (status == COVEY_ENOTFOUND)
        return PyErr_Format(PyExc_FileNotFoundError, "%s", covey_last_error());
    return raise_status(status);
}

static PyObject *queue_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    return make(type, arguments, true);
}

static PyObject *dict_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    return make(type, arguments, false);
}

static void deallocate(struct raw *self)
{
    PyTypeObject *type = Py_TYPE(self);
    covey_queue_free(self->queue);
    covey_dict_free(self->dict);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *encode_with(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                             bool forgoes_leases)
{
    if (!has_arguments(count, 2, 2))
        return NULL;
    struct sender sender = {.state = PyModule_GetState(module),
                            .dumps = arguments[1],
                            .forgoes_leases = forgoes_leases};
    struct message message;
    message_init(&message, &sender);
    PyObject *bytes =
        message_add_value(&message, arguments[0]) == 0 ? message_to_bytes(&message) : NULL;
    message_free(&message);
    return bytes;
}

static PyObject *encode(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    return encode_with(module, arguments, count, true);
}

/* Nobody will load these bytes, so their descriptors go to a lease that ends at once. */
static PyObject *try_encoding(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    return encode_with(module, arguments, count, false);
}

static PyObject *decode(PyObject *module, PyObject *object)
{
    struct covey__bytes bytes;
    if (!read_bytes(object, &bytes))
        return NULL;
    return reader_value(&(struct reader){
        .state = PyModule_GetState(module), .data = bytes.data, .size = bytes.size});
}

static PyMethodDef queue_methods[] = {
    {"put", METHOD(queue_put), METH_FASTCALL, NULL},
    {"get", METHOD(queue_get), METH_O, NULL},
    {"shutdown", METHOD(queue_shutdown), METH_NOARGS, NULL},
    {"size", METHOD(queue_size), METH_NOARGS, NULL},
    {"locate", METHOD(locate), METH_NOARGS, NULL},
    {0},
};

static PyMethodDef dict_methods[] = {
    {"get", METHOD(dict_get), METH_O, NULL},
    {"has", METHOD(dict_has), METH_O, NULL},
    {"edit", METHOD(dict_edit), METH_FASTCALL, NULL},
    {"size", METHOD(dict_size), METH_NOARGS, NULL},
    {"snapshot", METHOD(dict_snapshot), METH_VARARGS, NULL},
    {"locate", METHOD(locate), METH_NOARGS, NULL},
    {0},
};

static PyMethodDef functions[] = {
    {"try_encoding", METHOD(try_encoding), METH_FASTCALL, NULL},
    {"encode", METHOD(encode), METH_FASTCALL, NULL},
    {"decode", decode, METH_O, NULL},
    {0},
};

static bool add_raw_type(PyObject *module, const char *name, newfunc new, PyMethodDef *methods)
{
    PyType_Slot slots[] = {
        SLOT(Py_tp_new, new), SLOT(Py_tp_dealloc, deallocate), {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {name, sizeof(struct raw), 0, HEAP_TYPE, slots};
    PyObject *type = PyType_FromModuleAndSpec(module, &spec, NULL);
    bool added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return added;
}

bool add_ipc(PyObject *module)
{
    return add_raw_type(module, "covey._covey.RawQueue", queue_new, queue_methods) &&
           add_raw_type(module, "covey._covey.RawDict", dict_new, dict_methods) &&
           PyModule_AddFunctions(module, functions) == 0;
}
