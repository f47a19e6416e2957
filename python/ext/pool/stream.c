/* The type Reader, which submits a task that emits and iterates over its values. */
#include "ext/pool/stream.h"

#include "ext/codec/leases.h"
#include "ext/codec/value.h"
#include "ext/pool/handle.h"
#include "ext/pool/signals.h"
#include "ext/pool/task.h"

/* Arrays keep the memory of a value from this size up, and are not copied out of it. */
#define LEAST_ALIASED ((size_t)16 << 10)

/* A value that has been taken. If it has an owner, that frees it. */
struct taken {
    struct covey__value *value;
    covey_future *owner;
};

/* The object's critical section guards the fields, which are all NULL once the stream is over. */
struct stream {
    PyObject ob_base;
    struct task *task;
    covey_future *future;     /* the task's job, which has the values */
    PyObject *pop;            /* on threads: gives the object for which a value stands */
    struct taken interrupted; /* a value whose decoding a signal handler has cut short */
};

/* What a call has taken out of a stream, or has references of its own to. */
struct parts {
    struct task *task;
    covey_future *future;
    PyObject *pop;
    struct taken taken;
};

static void free_value(struct state *state, struct taken taken)
{
    if (taken.value)
        Py_XDECREF(lease_claim(state, taken.value->data, taken.value->size));
    if (taken.owner)
        covey_future_free(taken.owner);
    else
        covey__value_free(taken.value);
}

static void free_parts(struct parts *parts)
{
    if (parts->task)
        free_value(task_core(parts->task)->state, parts->taken);
    covey_future_free(parts->future);
    Py_XDECREF(parts->pop);
    Py_XDECREF(parts->task);
}

/* Ends the stream. Only the first caller gets its parts. */
static struct parts detach(struct stream *self)
{
    struct parts parts;
    Py_BEGIN_CRITICAL_SECTION(self);
    parts = (struct parts){self->task, self->future, self->pop, self->interrupted};
    self->task = NULL;
    self->future = NULL;
    self->pop = NULL;
    self->interrupted = (struct taken){0};
    Py_END_CRITICAL_SECTION();
    return parts;
}

/* Gives the next value if that has arrived, and otherwise the future to wait for. */
static struct parts take(struct stream *self)
{
    struct parts parts;
    Py_BEGIN_CRITICAL_SECTION(self);
    parts = (struct parts){(struct task *)Py_XNewRef(self->task), NULL, Py_XNewRef(self->pop),
                           self->interrupted};
    self->interrupted = (struct taken){0};
    if (self->task && !parts.taken.value)
        parts.taken.value = covey__future_take_value(self->future);
    if (!parts.taken.value)
        parts.future = covey_future_ref(self->future);
    Py_END_CRITICAL_SECTION();
    return parts;
}

/* A watcher of the task. Values that nobody reads may hold descriptors, up to the last one. */
static PyObject *discard_values(PyObject *handle, PyObject *task)
{
    for (struct covey__value *value; (value = covey__future_take_value(handle_future(handle)));)
        free_value(task_core((struct task *)task)->state, (struct taken){value, NULL});
    Py_RETURN_NONE;
}

static int discard_values_at_end(struct task *task, covey_future *future)
{
    static PyMethodDef definition = {"discard_values", discard_values, METH_O, NULL};
    PyObject *handle = handle_new(covey_future_ref(future));
    PyObject *watcher = handle ? PyCFunction_New(&definition, handle) : NULL;
    PyObject *is_watched =
        watcher ? PyObject_CallMethod((PyObject *)task, "_watch", "O", watcher) : NULL;
    if (is_watched == Py_False)
        Py_DECREF(discard_values(handle, (PyObject *)task));
    Py_XDECREF(watcher);
    Py_XDECREF(handle);
    return discard(is_watched);
}

static PyObject *close_method(struct stream *self, PyObject *Py_UNUSED(unused))
{
    struct parts parts = detach(self);
    int result = 0;
    if (parts.task && !core_is_foreign(task_core(parts.task))) {
        covey_future_cancel(parts.future);
        covey__future_close_stream(parts.future);
        result = parts.pop ? task_receive(parts.task, true)
                           : discard_values_at_end(parts.task, parts.future);
    }
    free_parts(&parts);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *decode(struct stream *self, struct parts *parts)
{
    struct covey__value *value = parts->taken.value;
    covey_promise *promise;
    if (value->size >= LEAST_ALIASED && !parts->taken.owner &&
        covey_promise_new(&promise, &parts->taken.owner) == COVEY_OK) {
        covey__promise_give(promise, value, sizeof *value + value->size);
        covey_promise_free(promise);
    }
    struct reader reader = {.state = task_core(parts->task)->state,
                            .data = value->data,
                            .size = value->size,
                            .owner = parts->taken.owner};
    int64_t began = is_pickle(value->data, value->size) ? covey__now() : 0;
    PyObject *object = reader_value(&reader);
    if (object)
        return object;
    if (!decoding_was_interrupted(&reader, began))
        return PyObject_CallMethod((PyObject *)self, "_fail_to_read", "N",
                                   PyErr_GetRaisedException());
    Py_BEGIN_CRITICAL_SECTION(self);
    if (self->task && !self->interrupted.value) {
        self->interrupted = parts->taken;
        parts->taken = (struct taken){0};
    }
    Py_END_CRITICAL_SECTION();
    return NULL;
}

static int wait_for_value(void *future, int64_t timeout_ns)
{
    return covey__future_await_value(future, timeout_ns);
}

/* Gives COVEY_OK, COVEY_EEND or COVEY_ETIMEDOUT; or COVEY__EINTERRUPTED, with an exception set. */
static int await_value(const struct parts *parts, int64_t timeout_ns)
{
    int status = wait_step(wait_for_value, parts->future, timeout_ns);
    if (status == COVEY_EFORKED)
        core_refuse(task_core(parts->task), status);
    else if (status == COVEY_ENOMEM)
        raise_status(status);
    return PyErr_Occurred() ? COVEY__EINTERRUPTED : status;
}

static bool is_open(struct stream *self)
{
    bool has_task;
    Py_BEGIN_CRITICAL_SECTION(self);
    has_task = self->task != NULL;
    Py_END_CRITICAL_SECTION();
    return has_task;
}

/* After the last value: raises the task's exception, if it has one. */
static void finish(struct stream *self, struct task *task)
{
    if (!is_open(self) || task_wait(task, COVEY_FOREVER) < 0)
        return;
    struct parts parts = detach(self);
    if (parts.task)
        Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_raise_outcome", "O", task));
    free_parts(&parts);
}

/* A loop in C, as list() has, runs signal handlers only here. */
static PyObject *next(struct stream *self)
{
    for (int64_t timeout_ns = 0;; timeout_ns = COVEY_FOREVER) {
        struct parts parts = take(self);
        PyObject *object = NULL;
        int status = COVEY_EEND;
        if (parts.taken.value) {
            object = parts.pop ? PyObject_CallNoArgs(parts.pop) : decode(self, &parts);
        } else if (parts.task && PyErr_CheckSignals() == 0) {
            status = await_value(&parts, timeout_ns);
            if (status == COVEY_EEND)
                finish(self, parts.task);
        }
        free_parts(&parts);
        if (status != COVEY_OK && status != COVEY_ETIMEDOUT)
            return object;
    }
}

/* The parts of a stream, unless next() is sure not to wait. */
static struct parts parts_to_await(struct stream *self)
{
    struct parts parts = {0};
    Py_BEGIN_CRITICAL_SECTION(self);
    if (self->task && !self->interrupted.value) {
        parts.task = (struct task *)Py_NewRef(self->task);
        parts.future = covey_future_ref(self->future);
    }
    Py_END_CRITICAL_SECTION();
    return parts;
}

static PyObject *is_ready(struct stream *self, PyObject *Py_UNUSED(unused))
{
    struct parts parts = parts_to_await(self);
    int status = parts.task ? await_value(&parts, 0) : COVEY_EEND;
    free_parts(&parts);
    return status == COVEY__EINTERRUPTED ? NULL : PyBool_FromLong(status != COVEY_ETIMEDOUT);
}

static PyObject *signal_value(struct stream *self, PyObject *args)
{
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    struct parts parts = parts_to_await(self);
    int status = parts.task ? covey__future_signal_value(parts.future, fd) : COVEY_OK;
    if (status != COVEY_OK)
        raise_status(status);
    free_parts(&parts);
    return status == COVEY_OK ? Py_NewRef(Py_None) : NULL;
}

/* For an event loop. The engine looks for values by itself only while a task has a listener. */
static PyObject *listen_method(struct stream *self, PyObject *Py_UNUSED(unused))
{
    struct parts parts = parts_to_await(self);
    if (parts.task) {
        covey__future_signal_value(parts.future, -1);
        Py_BEGIN_CRITICAL_SECTION(task_core(parts.task));
        task_listen(parts.task);
        Py_END_CRITICAL_SECTION();
    }
    free_parts(&parts);
    Py_RETURN_NONE;
}

static PyObject *start(struct stream *self, PyObject *args)
{
    struct submitter *submitter;
    PyObject *call[3];
    PyObject *pop;
    if (!PyArg_ParseTuple(args, "O!OOOO", state_of_type(Py_TYPE(self))->submitter_type, &submitter,
                          &call[0], &call[1], &call[2], &pop))
        return NULL;
    covey_future *future = NULL;
    PyObject *task = submit_keeping_job(submitter, call, &future);
    if (!task) {
        if (future && covey_future_cancel(future) != COVEY_OK)
            covey__future_close_stream(future);
        covey_future_free(future);
        return NULL;
    }
    self->task = (struct task *)task;
    self->future = future;
    self->pop = pop != Py_None ? Py_NewRef(pop) : NULL;
    Py_RETURN_NONE;
}

/* In Python, a finalizer could swallow Ctrl-C. */
static void finalize(struct stream *self)
{
    PyObject *error = PyErr_Occurred() ? PyErr_GetRaisedException() : NULL;
    if (discard(close_method(self, NULL)) < 0)
        PyErr_WriteUnraisable((PyObject *)self);
    if (error)
        PyErr_SetRaisedException(error);
}

/* Finalizing has dropped these references, and so broken any cycle, before a clear could. */
static int traverse(struct stream *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->task);
    Py_VISIT(self->pop);
    return 0;
}

static PyMethodDef methods[] = {
    {"close", METHOD(close_method), METH_NOARGS,
     "close($self, /)\n--\n\nDiscard the unread values, and stop the task. Does not wait."},
    {"_start", METHOD(start), METH_VARARGS, NULL},
    {"_is_ready", METHOD(is_ready), METH_NOARGS, NULL},
    {"_listen", METHOD(listen_method), METH_NOARGS, NULL},
    {"_signal_value", METHOD(signal_value), METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_finalize, finalize),
    SLOT(Py_tp_traverse, traverse),
    SLOT(Py_tp_iter, PyObject_SelfIter),
    SLOT(Py_tp_iternext, next),
    {Py_tp_methods, methods},
    {0},
};

static PyType_Spec spec = {
    .name = "covey._covey.Reader",
    .basicsize = sizeof(struct stream),
    .flags = HEAP_TYPE | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};

bool add_stream_reader(PyObject *module)
{
    PyObject *type = PyType_FromModuleAndSpec(module, &spec, NULL);
    bool added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return added;
}
