/* The type Submitter: a core together with the options for its tasks. */
#include "ext/pool/inputs.h"
#include "ext/pool/map/map.h"
#include "ext/pool/room.h"
#include "ext/pool/start.h"
#include "ext/pool/throttle.h"
#include "ext/worker/worker.h"

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    struct state *state = state_of_type(type);
    struct core *core;
    PyTypeObject *task_type;
    PyObject *dumps;
    PyObject *main_names;
    long long time_limit_ns;
    long long retries;
    unsigned long long memory_limit;
    long long grace_ns;
    int priority;
    PyObject *retry_on;
    unsigned retried_limits;
    long long retry_delay_ns;
    PyObject *recipes;
    if (!PyArg_ParseTuple(args, "O!O!OO!LLKLiOILO!", state->core_type, &core, &PyType_Type,
                          &task_type, &dumps, &PyDict_Type, &main_names, &time_limit_ns, &retries,
                          &memory_limit, &grace_ns, &priority, &retry_on, &retried_limits,
                          &retry_delay_ns, &PyDict_Type, &recipes))
        return NULL;
    if (!PyType_IsSubtype(task_type, state->task_type))
        return PyErr_Format(PyExc_TypeError, "%R is not a subclass of Task", task_type);

    bool has_retry_on = core->processes ? PyBytes_Check(retry_on) : PyTuple_Check(retry_on);

    /* _options.py has checked the limits. */
    struct submitter *self = (struct submitter *)type->tp_alloc(type, 0);
    if (self) {
        if (priority != COVEY_NORMAL || has_retry_on || retry_delay_ns != 0)
            core->is_reordered = true;
        self->task_type = (PyTypeObject *)Py_NewRef(task_type);
        self->settings = (struct job_settings){
            .core = (struct core *)Py_NewRef(core),
            .sender = {state, Py_NewRef(dumps), Py_NewRef(main_names),
                       .has_memory_limit = memory_limit != 0, .recipes = Py_NewRef(recipes),
                       .retry_on = has_retry_on ? Py_NewRef(retry_on) : NULL},
            .options = {.size = sizeof(covey_submit_options),
                        .time_limit_ns = time_limit_ns,
                        .priority = priority,
                        .retries = retries,
                        .retry_code = has_retry_on ? CODE_RETRY : 0,
                        .retry_on = retried_limits,
                        .retry_delay_ns = retry_delay_ns,
                        .memory_limit = memory_limit,
                        .grace_ns = grace_ns},
        };
    }
    return (PyObject *)self;
}

static int traverse(struct submitter *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->task_type);
    Py_VISIT(self->settings.core);
    Py_VISIT(self->settings.sender.dumps);
    Py_VISIT(self->settings.sender.main_names);
    Py_VISIT(self->settings.sender.recipes);
    Py_VISIT(self->settings.sender.retry_on);
    return 0;
}

static void dealloc(struct submitter *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->settings.sender.retry_on);
    Py_DECREF(self->settings.sender.recipes);
    Py_DECREF(self->settings.sender.main_names);
    Py_DECREF(self->settings.sender.dumps);
    Py_DECREF(self->task_type);
    Py_DECREF(self->settings.core);
    type->tp_free(self);
    Py_DECREF(type);
}

/*
 * The collector sees no task until task_publish(): the core holds it until then, and looking
 * through a million of them again and again would double the cost of each.
 */
static struct task *task_new(struct submitter *self)
{
    struct task *task = (struct task *)self->task_type->tp_alloc(self->task_type, 0);
    if (task) {
        PyObject_GC_UnTrack(task);
        task->submitter = (struct submitter *)Py_NewRef(self);
    }
    return task;
}

/* If this fails, the task never runs. `inputs` is NULL unless the settings have any. */
static int submit_task(struct core *core, struct task *task, const struct job_settings *settings,
                       PyObject *inputs, PyObject *handles)
{
    if (room_take(core, job_priority(settings)) < 0)
        return -1;
    struct job_request request = {
        .call = task_call(task), .group = core->tasks, .is_due = inputs != NULL};
    struct activity activity = {ACTIVITY_ENCODING, core, task, NULL};
    bool holds_room = covey__pool_is_bounded(core->pool);
    if (holds_room)
        activity_begin(&activity);
    bool keeps_inputs = inputs && core->processes; /* a thread's call ends with them already */
    PyObject *kept = keeps_inputs ? PyTuple_Pack(3, task->arguments, handles, inputs) : NULL;
    struct covey__job *job = kept || !keeps_inputs ? job_new(settings, &request) : NULL;
    if (holds_room)
        activity_end(&activity);
    if (!job) {
        Py_XDECREF(kept);
        covey__room_return(core->pool, job_priority(settings), 0);
        return -1;
    }
    if (kept) {
        Py_SETREF(task->arguments, kept);
    } else if (!request.needs_arguments || request.only_handle) {
        Py_SETREF(task->arguments, Py_XNewRef(request.only_handle));
        Py_CLEAR(task->keywords);
    }
    bool fails = covey__job_is_unsent(job);
    covey__job_set_tag(job, Py_NewRef(task));
    task->job = job;
    int status;
    Py_BEGIN_CRITICAL_SECTION(core);
    status = covey__pool_submit(core->pool, NULL, &job, 1);
    if (settings->kept && status == COVEY_OK)
        *settings->kept = covey_future_ref(covey__job_future(job));
    Py_END_CRITICAL_SECTION();
    if (status == COVEY_OK)
        return fails ? task_receive(task, true) : core_grow(core);
    task->job = NULL;
    Py_DECREF(task);
    job_clear(core, job);
    covey__job_abandon(core->pool, job);
    return core_refuse(core, status);
}

static PyObject *submit_call(struct submitter *self, PyObject *const *args,
                             const struct job_settings *settings, PyObject *inputs,
                             enum encoding encoding)
{
    if (!PyTuple_CheckExact(args[1]) || !PyDict_CheckExact(args[2]))
        return PyErr_Format(PyExc_TypeError, "a call is a function, a tuple and a dict");
    struct core *core = settings->core;
    if (core_enter_started(core) < 0)
        return NULL;
    maps_submit_read_items(core);
    struct task *task = task_new(self);
    if (task) {
        task->function = Py_NewRef(args[0]);
        task->arguments = Py_NewRef(args[1]);
        task->keywords = PyDict_GET_SIZE(args[2]) > 0 ? Py_NewRef(args[2]) : NULL;
        atomic_init(&task->encoding, (uint8_t)encoding);
        if (submit_task(core, task, settings, inputs, inputs ? args[4] : NULL) < 0)
            Py_CLEAR(task);
    }
    core_leave(core);
    return (PyObject *)task;
}

static PyObject *submit(struct submitter *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "submit() takes a function, a tuple and a dict");
    return submit_call(self, args, &self->settings, NULL, NOT_ENCODED);
}

PyObject *submit_keeping_job(struct submitter *self, PyObject *const call[3], covey_future **job)
{
    struct job_settings settings = self->settings;
    settings.kept = job;
    return submit_call(self, call, &settings, NULL, NOT_ENCODED);
}

static PyObject *submit_after(struct submitter *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 5 || !PyTuple_CheckExact(args[3]) || !PyTuple_CheckExact(args[4]) ||
        PyTuple_GET_SIZE(args[3]) != PyTuple_GET_SIZE(args[4]))
        return PyErr_Format(PyExc_TypeError, "submit_after() takes a call, inputs and handles");
    struct job_settings settings = self->settings;
    covey_future **futures = futures_of(args[4]);
    if (!futures)
        return NULL;
    settings.options.after = futures;
    settings.options.after_count = (size_t)PyTuple_GET_SIZE(args[4]);
    if (!settings.core->is_reordered)
        settings.core->is_reordered = true;
    int status = covey__check_inputs(&settings.options);
    PyObject *task = NULL;
    if (status == COVEY_OK)
        task = submit_call(self, args, &settings, settings.options.after_count ? args[3] : NULL,
                           settings.core->processes ? KEEPS_ENCODED : NOT_ENCODED);
    else if (status == COVEY_EFORKED)
        core_refuse(settings.core, status);
    else
        raise_status(status);
    PyMem_Free(futures);
    return task;
}

static PyObject *begin_callback_method(struct submitter *self, PyObject *work)
{
    struct core *core = self->settings.core;
    if (PyObject_TypeCheck(work, core->state->task_type))
        throttle_take(core, &((struct task *)work)->throttled_kib);
    else if (PyObject_TypeCheck(work, core->state->map_type))
        throttle_take(core, &((struct map *)work)->throttled_kib);
    Py_RETURN_NONE;
}

static PyObject *call_to_end_method(struct submitter *Py_UNUSED(self), PyObject *args)
{
    PyObject *function;
    PyObject *argument;
    if (!PyArg_ParseTuple(args, "OO", &function, &argument) || call_to_end(function, argument) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *get_priority(struct submitter *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLong(job_priority(&self->settings));
}

static PyObject *get_core(struct submitter *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(self->settings.core);
}

static PyMethodDef methods[] = {
    {"submit", METHOD(submit), METH_FASTCALL, NULL},
    {"submit_after", METHOD(submit_after), METH_FASTCALL, NULL},
    {"begin_callback", METHOD(begin_callback_method), METH_O, NULL},
    {"call_to_end", METHOD(call_to_end_method), METH_VARARGS, NULL},
    {"handle_of", METHOD(handle_of), METH_O, NULL},
    {"new_promise", METHOD(new_promise), METH_NOARGS, NULL},
    {"keep_promise", METHOD(keep_promise), METH_VARARGS, NULL},
    {"break_promise", METHOD(break_promise), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "core", .get = (getter)get_core},
    {.name = "priority", .get = (getter)get_priority},
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, construct), SLOT(Py_tp_dealloc, dealloc), SLOT(Py_tp_traverse, traverse),
    {Py_tp_methods, methods},   {Py_tp_getset, attributes},   {0},
};

PyType_Spec submitter_spec = {
    .name = "covey._covey.Submitter",
    .basicsize = sizeof(struct submitter),
    .flags = HEAP_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
