/* The type Submitter: a core together with the options for its tasks. */
#include "room.h"
#include "start.h"
#include "task.h"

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
    if (!PyArg_ParseTuple(args, "O!O!OO!LLKL", state->core_type, &core, &PyType_Type, &task_type,
                          &dumps, &PyDict_Type, &main_names, &time_limit_ns, &retries,
                          &memory_limit, &grace_ns))
        return NULL;
    if (!PyType_IsSubtype(task_type, state->task_type))
        return PyErr_Format(PyExc_TypeError, "%R is not a subclass of Task", task_type);

    /* _options.py has checked the limits. */
    struct submitter *self = (struct submitter *)type->tp_alloc(type, 0);
    if (self) {
        self->task_type = (PyTypeObject *)Py_NewRef(task_type);
        self->settings = (struct job_settings){
            .core = (struct core *)Py_NewRef(core),
            .sender = {state, Py_NewRef(dumps), Py_NewRef(main_names)},
            .options = {.size = sizeof(covey_submit_options),
                        .time_limit_ns = time_limit_ns,
                        .retries = retries,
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
    return 0;
}

static void dealloc(struct submitter *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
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
    PyTypeObject *type = self->task_type;
    struct task *task;
    if (type == self->settings.core->state->task_type) {
        task = PyObject_GC_New(struct task, type);
        if (task)
            memset((PyObject *)task + 1, 0, sizeof *task - sizeof(PyObject));
    } else {
        task = (struct task *)type->tp_alloc(type, 0);
        if (task)
            PyObject_GC_UnTrack(task);
    }
    if (task)
        task->submitter = (struct submitter *)Py_NewRef(self);
    return task;
}

/* If this fails, the task never runs. */
static int submit_task(struct core *core, struct task *task)
{
    if (room_take(core) < 0)
        return -1;
    struct job_request request = {.call = task_call(task), .group = &core->tasks};
    struct activity activity = {ACTIVITY_ENCODING, core, task, NULL};
    bool holds_room = covey__pool_is_bounded(core->pool);
    if (holds_room)
        activity_begin(&activity);
    struct covey__job *job = job_new(&task->submitter->settings, &request);
    if (holds_room)
        activity_end(&activity);
    if (!job) {
        covey__room_return(core->pool, job_priority(&task->submitter->settings), 0);
        return -1;
    }
    if (!request.needs_arguments) {
        Py_CLEAR(task->arguments);
        Py_CLEAR(task->keywords);
    }
    bool fails = job->hold == COVEY__HELD_TO_FAIL;
    covey__job_member(job)->tag = Py_NewRef(task);
    task->job = job;
    int status;
    Py_BEGIN_CRITICAL_SECTION(core);
    status = covey__pool_submit(core->pool, NULL, &job, 1);
    Py_END_CRITICAL_SECTION();
    if (status == COVEY_OK)
        return fails ? task_receive(task, true) : core_grow(core);
    task->job = NULL;
    Py_DECREF(task);
    job_clear(core, job);
    covey__job_abandon(core->pool, job);
    return core_refuse(core, status);
}

static PyObject *submit(struct submitter *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyTuple_CheckExact(args[1]) || !PyDict_CheckExact(args[2]))
        return PyErr_Format(PyExc_TypeError, "submit() takes a function, a tuple and a dict");
    struct core *core = self->settings.core;
    if (core_enter_started(core) < 0)
        return NULL;
    struct task *task = task_new(self);
    if (task) {
        task->function = Py_NewRef(args[0]);
        task->arguments = Py_NewRef(args[1]);
        task->keywords = PyDict_GET_SIZE(args[2]) > 0 ? Py_NewRef(args[2]) : NULL;
        if (submit_task(core, task) < 0)
            Py_CLEAR(task);
    }
    core_leave(core);
    return (PyObject *)task;
}

static PyObject *get_core(struct submitter *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(self->settings.core);
}

static PyMethodDef methods[] = {
    {"submit", METHOD(submit), METH_FASTCALL, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "core", .get = (getter)get_core},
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
