/* The type Lane: a core together with the options, and perhaps a map's shared data, for its tasks.
 */
#include "core.h"

static struct lane *lane_new(struct core *core, PyTypeObject *task_type, PyObject *dumps,
                             PyObject *main_names)
{
    PyTypeObject *type = core->state->lane_type;
    struct lane *lane = (struct lane *)type->tp_alloc(type, 0);
    if (lane) {
        lane->core = (struct core *)Py_NewRef(core);
        lane->task_type = (PyTypeObject *)Py_NewRef(task_type);
        lane->sender = (struct sender){core->state, Py_NewRef(dumps), Py_NewRef(main_names)};
    }
    return lane;
}

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    struct state *state = state_of_type(type);
    struct core *core;
    PyTypeObject *task_type;
    PyObject *dumps;
    PyObject *main_names;
    long long time_limit_ns;
    long long retries;
    if (!PyArg_ParseTuple(args, "O!O!OO!LL", state->core_type, &core, &PyType_Type, &task_type,
                          &dumps, &PyDict_Type, &main_names, &time_limit_ns, &retries))
        return NULL;
    if (!PyType_IsSubtype(task_type, state->task_type))
        return PyErr_Format(PyExc_TypeError, "%R is not a subclass of Task", task_type);

    /* _options.py has checked the limits. */
    struct lane *lane = lane_new(core, task_type, dumps, main_names);
    if (lane) {
        lane->options = (covey_submit_options){
            .size = sizeof lane->options, .time_limit_ns = time_limit_ns, .retries = retries};
    }
    return (PyObject *)lane;
}

static int traverse(struct lane *lane, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(lane));
    Py_VISIT(lane->core);
    Py_VISIT(lane->task_type);
    Py_VISIT(lane->sender.dumps);
    Py_VISIT(lane->sender.main_names);
    return 0;
}

static void dealloc(struct lane *lane)
{
    PyTypeObject *type = Py_TYPE(lane);
    PyObject_GC_UnTrack(lane);
    covey_shared_free(lane->options.shared);
    Py_DECREF(lane->sender.main_names);
    Py_DECREF(lane->sender.dumps);
    Py_DECREF(lane->task_type);
    Py_DECREF(lane->core);
    type->tp_free(lane);
    Py_DECREF(type);
}

static PyObject *submit(struct lane *lane, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyTuple_CheckExact(args[1]) || !PyDict_CheckExact(args[2]) || lane->single)
        return PyErr_Format(PyExc_TypeError, "submit() takes a function, a tuple and a dict");
    struct task *task = task_new(lane);
    if (!task)
        return NULL;
    task->function = Py_NewRef(args[0]);
    task->arguments = Py_NewRef(args[1]);
    task->keywords = PyDict_GET_SIZE(args[2]) > 0 ? Py_NewRef(args[2]) : NULL;
    size_t taken;
    if (submit_tasks(lane->core, &task, 1, &taken) < 0)
        Py_CLEAR(task);
    return (PyObject *)task;
}

static int share(struct lane *lane, const struct parcel *parcel)
{
    void *data = PyMem_Malloc(parcel->size);
    if (!data)
        return discard(PyErr_NoMemory());
    parcel_write(parcel, data);
    int status = covey_shared_new(&lane->options.shared, lane->core->pool, data, parcel->size);
    PyMem_Free(data);
    return status == COVEY_OK ? 0 : discard(raise_status(status));
}

/* If the function cannot be sent once, each task takes it along, or fails for that reason. */
static int share_function(struct lane *lane, PyObject *function, PyObject *dumps, bool reusable)
{
    struct sender sender = {lane->sender.state, dumps, lane->sender.main_names};
    struct parcel parcel;
    parcel_init(&parcel);
    int result = call_encode_function(&parcel, &sender, function, reusable);
    if (result == 0)
        result = share(lane, &parcel);
    parcel_free(&parcel);
    if (result < 0 && (!PyErr_ExceptionMatches(PyExc_Exception) || is_interruption(lane->core)))
        return -1;
    PyErr_Clear();
    return 0;
}

static PyObject *for_map(struct lane *origin, PyObject *args)
{
    PyObject *function;
    PyObject *dumps;
    int spread;
    int reusable;
    if (!PyArg_ParseTuple(args, "OppO", &function, &spread, &reusable, &dumps))
        return NULL;
    struct core *core = origin->core;
    struct lane *lane =
        lane_new(core, core->state->task_type, origin->sender.dumps, origin->sender.main_names);
    if (!lane)
        return NULL;
    lane->options = origin->options;
    lane->options.shared = NULL;
    lane->single = !spread;
    int result = begin_submit(core);
    if (result == 0) {
        result = core->processes ? share_function(lane, function, dumps, reusable) : 0;
        core_leave(core);
    }
    if (result < 0)
        Py_CLEAR(lane);
    return (PyObject *)lane;
}

static PyObject *task_for_item(struct lane *lane, PyObject *function, PyObject *item)
{
    struct task *task = task_new(lane);
    if (!task)
        return NULL;
    task->function = Py_NewRef(function);
    task->arguments = lane->single ? Py_NewRef(item) : PySequence_Tuple(item);
    if (!task->arguments && reject_task(task) < 0)
        Py_CLEAR(task);
    return (PyObject *)task;
}

/* The caller's list gets the tasks, so that neither a refusal nor a signal handler loses any. */
static int submit_into(PyObject *entries, struct core *core, struct task **tasks, size_t count)
{
    size_t taken;
    int result = submit_tasks(core, tasks, count, &taken);
    PyObject *error = result < 0 ? PyErr_GetRaisedException() : NULL;
    int appended = 0;
    for (size_t i = 0; i < taken && appended == 0; i++)
        appended = PyList_Append(entries, (PyObject *)tasks[i]);
    if (error)
        PyErr_SetRaisedException(error);
    return result < 0 ? result : appended;
}

static PyObject *submit_each(struct lane *lane, PyObject *args)
{
    PyObject *function;
    PyObject *items;
    PyObject *entries;
    if (!PyArg_ParseTuple(args, "OO!O!", &function, &PyList_Type, &items, &PyList_Type, &entries))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(items);
    PyObject *tasks = PyList_New(count);
    for (Py_ssize_t i = 0; tasks && i < count; i++) {
        PyObject *task = task_for_item(lane, function, PyList_GET_ITEM(items, i));
        if (task)
            PyList_SET_ITEM(tasks, i, task);
        else
            Py_CLEAR(tasks);
    }
    if (!tasks)
        return NULL;
    int result = submit_into(entries, lane->core, (struct task **)PySequence_Fast_ITEMS(tasks),
                             (size_t)count);
    Py_DECREF(tasks);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *get_core(struct lane *lane, void *Py_UNUSED(closure))
{
    return Py_NewRef(lane->core);
}

static PyMethodDef methods[] = {
    {"submit", METHOD(submit), METH_FASTCALL, NULL},
    {"for_map", METHOD(for_map), METH_VARARGS, NULL},
    {"submit_each", METHOD(submit_each), METH_VARARGS, NULL},
    {"sprint", METHOD(run_sprint), METH_VARARGS, NULL},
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

PyType_Spec lane_spec = {
    .name = "covey._covey.Lane",
    .basicsize = sizeof(struct lane),
    .flags = HEAP_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
