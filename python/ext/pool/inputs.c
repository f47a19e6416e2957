/* The inputs of submit_after(): see inputs.h. */
#include "ext/pool/inputs.h"
#include "ext/codec/leases.h"
#include "ext/pool/start.h"

#define PROMISE "covey._covey.promise"

static covey_future *future_in(PyObject *encoded)
{
    return handle_future(PyTuple_GET_ITEM(encoded, 0));
}

/* Once its receiver may have decoded it, the program may be writing to the payload. */
PyObject *handle_of(struct submitter *self, PyObject *future)
{
    struct core *core = self->settings.core;
    struct task *task = (struct task *)future;
    if (!core->processes || !PyObject_TypeCheck(future, core->state->task_type) ||
        task_core(task) != core)
        Py_RETURN_NONE;
    PyObject *found = NULL;
    Py_BEGIN_CRITICAL_SECTION(core);
    if (task->outcome == OUTCOME_NONE && (!task->claimed || task->encoding == KEEPS_ENCODED)) {
        task->encoding = KEEPS_ENCODED;
        found = handle_of_job(task);
    } else if (task->outcome == OUTCOME_RESULT && task->encoding == IS_ENCODED) {
        found = Py_NewRef(PyTuple_GET_ITEM(task->value, 0));
    }
    Py_END_CRITICAL_SECTION();
    return found || PyErr_Occurred() ? found : Py_NewRef(Py_None);
}

/* Its context is a reference to the handle of the promise's future. */
static void free_promise(PyObject *promise)
{
    covey_promise_free(PyCapsule_GetPointer(promise, PROMISE));
    Py_XDECREF(PyCapsule_GetContext(promise));
}

PyObject *new_promise(struct submitter *Py_UNUSED(self), PyObject *Py_UNUSED(unused))
{
    covey_promise *promise;
    covey_future *future;
    int status = covey_promise_new(&promise, &future);
    if (status != COVEY_OK)
        return raise_status(status);
    PyObject *handle = handle_new(future);
    PyObject *capsule = handle ? PyCapsule_New(promise, PROMISE, free_promise) : NULL;
    if (!capsule) {
        Py_XDECREF(handle);
        covey_promise_free(promise);
        return NULL;
    }
    PyCapsule_SetContext(capsule, Py_NewRef(handle));
    return Py_BuildValue("NN", capsule, handle);
}

static int return_encoded(covey_promise *promise, PyObject *handle, PyObject *value,
                          const struct sender *sender)
{
    struct message message;
    message_init(&message, sender);
    int result = message_add_value(&message, value);
    void *buffer = result == 0 ? covey__buffer_new(NULL, message.size) : NULL;
    if (buffer) {
        message_write(&message, buffer);
        if (!PyCapsule_GetContext(handle))
            PyCapsule_SetContext(handle, Py_XNewRef(message.lease));
        covey__promise_give(promise, buffer, message.size);
    } else if (result == 0) {
        result = discard(PyErr_NoMemory());
    }
    message_free(&message);
    return result;
}

/* Gives the exception if the value cannot be sent, and leaves the promise open. */
PyObject *keep_promise(struct submitter *self, PyObject *args)
{
    struct core *core = self->settings.core;
    PyObject *capsule;
    PyObject *value;
    covey_promise *promise = PyArg_ParseTuple(args, "OO", &capsule, &value)
                                 ? PyCapsule_GetPointer(capsule, PROMISE)
                                 : NULL;
    if (!promise)
        return NULL;
    if (core->processes) {
        return return_encoded(promise, PyCapsule_GetContext(capsule), value,
                              &self->settings.sender) == 0
                   ? Py_NewRef(Py_None)
                   : PyErr_GetRaisedException();
    }
    covey_promise_return(promise, NULL, 0);
    if (!core_enter(core))
        Py_RETURN_NONE;
    int result = core_regrow(core);
    core_leave(core);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *break_promise(struct submitter *Py_UNUSED(self), PyObject *args)
{
    PyObject *capsule;
    int cancelled;
    covey_promise *promise = PyArg_ParseTuple(args, "Op", &capsule, &cancelled)
                                 ? PyCapsule_GetPointer(capsule, PROMISE)
                                 : NULL;
    if (!promise)
        return NULL;
    if (cancelled)
        covey__future_try_cancel(handle_future(PyCapsule_GetContext(capsule)));
    else
        covey_promise_fail(promise, 0, "an input failed");
    Py_RETURN_NONE;
}

static int redirect(struct task *task, covey_future *job)
{
    struct core *core = task_core(task);
    PyObject *module = PyImport_ImportModule("covey._api._inputs");
    PyObject *link =
        module ? PyObject_CallMethod(module, "link_to", "OO", task->submitter, task) : NULL;
    PyObject *handle = link ? PyObject_GetAttrString(link, "handle") : NULL;
    if (handle && core_enter(core)) {
        covey__dependents_redirect(core->pool, job, handle_future(handle));
        core_leave(core);
    }
    Py_XDECREF(link);
    Py_XDECREF(module);
    return discard(handle);
}

int task_redirect_dependents(struct task *task)
{
    if (task->encoding != KEEPS_ENCODED || core_is_foreign(task_core(task)))
        return 0;
    covey_future *job = task_job(task);
    int result = job ? redirect(task, job) : 0;
    if (result == 0 && (!job || covey__future_has_ended(job)))
        result = task_wait(task, COVEY_FOREVER);
    covey_future_free(job);
    return result < 0 ? -1 : 0;
}

/*
 * Gives a reference to the encoded value, or NULL if there is none. Some values can be unpickled
 * only once, so it waits for any other thread that is at it.
 */
static int become_decoder(struct task *task, PyObject **encoded)
{
    struct core *core = task_core(task);
    bool may_wait = !core_is_foreign(core) && !activity_find(ACTIVITY_DECODING, core, task);
    for (;;) {
        struct covey__wait wait = covey__event_wait(&core->progress, COVEY_FOREVER);
        bool must_wait;
        Py_BEGIN_CRITICAL_SECTION(core);
        bool is_encoded = task->encoding >= IS_ENCODED;
        must_wait = is_encoded && may_wait && task->has_decoder;
        *encoded = is_encoded && !must_wait ? Py_NewRef(task->value) : NULL;
        if (*encoded) {
            task->encoding = IS_BEING_DECODED;
            task->has_decoder = true;
        }
        Py_END_CRITICAL_SECTION();
        if (!must_wait)
            return 0;
        if (host_wait(NULL, &wait, false) < 0)
            return -1;
    }
}

/* Arrays may use the payload's memory only if no task is going to read that. */
int task_decode(struct task *task)
{
    struct core *core = task_core(task);
    PyObject *encoded = NULL;
    if (task->encoding >= IS_ENCODED && become_decoder(task, &encoded) < 0)
        return -1;
    if (!encoded)
        return 0;
    struct activity decoding = {.kind = ACTIVITY_DECODING, .core = core, .subject = task};
    activity_begin(&decoding);
    covey_future *future = future_in(encoded);
    PyObject *value;
    bool is_last_reader =
        Py_REFCNT(PyTuple_GET_ITEM(encoded, 0)) == 1 && covey__future_is_unshared(future);
    struct covey__future_outcome end = covey__future_outcome(future);
    struct reader reader = {core->state, end.data, end.size,
                            .owner =
                                is_last_reader || covey__future_is_mapped(future) ? future : NULL};
    enum outcome outcome = job_read_outcome(core, covey__job_of(future), &reader,
                                            PyTuple_GET_ITEM(encoded, 1), &value);
    activity_end(&decoding);
    Py_BEGIN_CRITICAL_SECTION(core);
    task->has_decoder = false;
    if (outcome != OUTCOME_NONE && task->encoding == IS_BEING_DECODED) {
        task->value = value;
        value = encoded;
        task->outcome = (uint8_t)outcome;
        task->encoding = NOT_ENCODED;
    }
    Py_END_CRITICAL_SECTION();
    covey__event_signal(&core->progress);
    Py_XDECREF(value);
    Py_DECREF(encoded);
    return outcome == OUTCOME_NONE ? -1 : 0;
}
