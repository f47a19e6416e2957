/* The type Task, over a job of the engine; and FutureTask, which adds the methods of a future. */
#include "ext/pool/inputs.h"
#include "ext/pool/throttle.h"

static struct state *state_of(struct task *task)
{
    return task_core(task)->state;
}

static int traverse(struct task *task, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(task));
    Py_VISIT(task->submitter);
    Py_VISIT(task->value);
    Py_VISIT(task->callbacks);
    Py_VISIT(task->monitor);
    return 0;
}

static int clear(struct task *task)
{
    task->encoding = NOT_ENCODED;
    if (task->outcome != OUTCOME_NONE && task->value)
        Py_SETREF(task->value, Py_NewRef(Py_None));
    Py_CLEAR(task->callbacks);
    Py_CLEAR(task->monitor);
    return 0;
}

static void dealloc(struct task *task)
{
    PyTypeObject *type = Py_TYPE(task);
    struct call call = task_call(task);
    PyObject_GC_UnTrack(task);
    call_clear(&call);
    Py_XDECREF(task->value);
    Py_XDECREF(task->callbacks);
    Py_XDECREF(task->monitor);
    Py_DECREF(task->submitter);
    type->tp_free(task);
    Py_DECREF(type);
}

/* Programs count on a future's callbacks having run when a wait for it returns. Gives 1 or -1. */
static int await_callbacks(struct task *task)
{
    if (!task->calling_back)
        return 1;
    PyObject *core = (PyObject *)task_core(task);
    PyObject *name = NAME(state_of(task), _await_callbacks);
    return discard(PyObject_CallMethodOneArg(core, name, (PyObject *)task)) < 0 ? -1 : 1;
}

/* Waits as a method with one optional argument, `timeout`, does. */
static int wait_for(struct task *task, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named > 1 || (named && PyUnicode_CompareWithASCIIString(
                                           PyTuple_GET_ITEM(keywords, 0), "timeout") != 0)) {
        PyErr_SetString(PyExc_TypeError, "the only argument is 'timeout'");
        return -1;
    }
    if (task->outcome != OUTCOME_NONE)
        return await_callbacks(task);
    int64_t deadline;
    if (read_deadline(count + named ? args[0] : Py_None, &deadline) < 0)
        return -1;
    int waited = task_wait(task, deadline);
    return waited > 0 ? await_callbacks(task) : waited;
}

/* Whether a wait has left the task with a result or an exception. If not, it raises. */
static bool has_finished(struct task *task, int waited)
{
    if (waited == 0)
        PyErr_SetNone(PyExc_TimeoutError);
    else if (waited > 0 && task->outcome == OUTCOME_CANCELLED)
        PyErr_SetNone(state_of(task)->cancelled_error);
    else
        return waited > 0 && task_decode(task) == 0;
    return false;
}

static PyObject *get_value(struct task *task, enum outcome wanted)
{
    if (task->outcome == OUTCOME_NONE)
        Py_RETURN_NONE;
    return task_decode(task) < 0 ? NULL
                                 : Py_NewRef(task->outcome == wanted ? task->value : Py_None);
}

static PyObject *result(struct task *task, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords)
{
    if (!has_finished(task, wait_for(task, args, count, keywords)))
        return NULL;
    PyObject *value = Py_NewRef(task->value);
    return task->outcome == OUTCOME_EXCEPTION ? raise_object(value) : value;
}

static PyObject *exception(struct task *task, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords)
{
    if (!has_finished(task, wait_for(task, args, count, keywords)))
        return NULL;
    return get_value(task, OUTCOME_EXCEPTION);
}

static PyObject *boolean(int answer)
{
    return answer < 0 ? NULL : PyBool_FromLong(answer);
}

static PyObject *wait_method(struct task *task, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords)
{
    return boolean(wait_for(task, args, count, keywords));
}

/* Whether a task without an outcome has been started. One that is being received has. */
static bool has_started(struct task *task)
{
    covey_future *job = task_job(task);
    int state = job ? covey_future_state(job) : COVEY_RUNNING;
    bool started = state == COVEY_RUNNING ||
                   (state == COVEY_DONE && covey__future_outcome(job).status != COVEY_ECANCELLED);
    covey_future_free(job);
    return started;
}

/* Brings the task up to date without waiting, and says whether it has an outcome. */
static int refresh(struct task *task)
{
    if (task->outcome != OUTCOME_NONE)
        return 1;
    covey_future *job = task_job(task);
    if (job)
        covey_future_result(job, 0, NULL, NULL);
    covey_future_free(job);
    return task_receive(task, false) < 0 ? -1 : task->outcome != OUTCOME_NONE;
}

static PyObject *done(struct task *task, PyObject *Py_UNUSED(unused))
{
    return boolean(refresh(task));
}

/* Unlike done(), it is also true of a task that has run and that another thread is receiving. */
static PyObject *has_ended(struct task *task, PyObject *Py_UNUSED(unused))
{
    bool ended;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    ended = task->outcome != OUTCOME_NONE ||
            (job_has_ended(task->job) && job_end(task->job).attempts > 0);
    Py_END_CRITICAL_SECTION();
    return PyBool_FromLong(ended);
}

static PyObject *await_callback_method(struct task *task, PyObject *Py_UNUSED(unused))
{
    throttle_add_task(task);
    Py_RETURN_NONE;
}

static PyObject *cancelled(struct task *task, PyObject *Py_UNUSED(unused))
{
    return refresh(task) < 0 ? NULL : PyBool_FromLong(task->outcome == OUTCOME_CANCELLED);
}

static PyObject *running(struct task *task, PyObject *Py_UNUSED(unused))
{
    bool started = has_started(task);
    int ended = refresh(task);
    return ended < 0 ? NULL : PyBool_FromLong(started && !ended);
}

/* Cancels the task, or with `stop` also stops it. Says whether it ends in one of those ways. */
static int withdraw(struct task *task, bool stop)
{
    if (task_is_ending_here(task))
        return task->withdrawn;
    covey_future *job;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    job = task->job ? covey_future_ref(covey__job_future(task->job)) : NULL;
    Py_END_CRITICAL_SECTION();
    if (!job)
        return task_wait(task, COVEY_FOREVER) < 0 ? -1 : task->withdrawn;

    int status = stop ? covey_future_stop(job) : covey_future_cancel(job);
    bool never_ran = covey__future_has_ended(job) && covey__future_outcome(job).attempts == 0;
    covey_future_free(job);
    if (!never_ran)
        return status == COVEY_OK;
    if (task_receive(task, true) < 0 || task_wait(task, COVEY_FOREVER) < 0)
        return -1;
    return task->withdrawn;
}

static PyObject *cancel(struct task *task, PyObject *Py_UNUSED(unused))
{
    if (task->outcome == OUTCOME_NONE && withdraw(task, false) < 0)
        return NULL;
    return PyBool_FromLong(task->outcome == OUTCOME_CANCELLED);
}

/* Says whether the task was between two attempts, and has now ended. */
static int give_up_retries(struct task *task)
{
    struct core *core = task_core(task);
    if (!core_enter(core))
        return false;
    covey_future *job = task_job(task);
    bool has_ended = job && covey__retry_give_up(core->pool, covey__job_of(job));
    covey_future_free(job);
    core_leave(core);
    return has_ended && task_receive(task, true) < 0 ? -1 : has_ended;
}

static PyObject *give_up_retries_method(struct task *task, PyObject *Py_UNUSED(unused))
{
    return boolean(give_up_retries(task));
}

/* Nothing can stop a Python thread. */
static PyObject *stop(struct task *task, PyObject *Py_UNUSED(unused))
{
    bool processes = task_core(task)->processes;
    int stopped = withdraw(task, processes);
    return boolean(stopped != 0 || processes ? stopped : give_up_retries(task));
}

static PyObject *dump_stack(struct core *core, struct covey__job *job)
{
    char *text = PyMem_Malloc(COVEY__STACK_TEXT_SIZE);
    if (!text)
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    size_t length = core->host.stack(core->backend, job, text);
    PyEval_RestoreThread(thread);
    PyObject *dump = PyBytes_FromStringAndSize(text, (Py_ssize_t)length);
    PyMem_Free(text);
    return dump;
}

/* Where a running task is: its process's stack dump, or its thread's id. Otherwise None. */
static PyObject *locate(struct task *task, PyObject *Py_UNUSED(unused))
{
    struct core *core = task_core(task);
    if (!core_enter(core))
        Py_RETURN_NONE;
    covey_future *job = task_job(task);
    covey_worker_report worker = COVEY_WORKER_REPORT_INIT;
    PyObject *location;
    if (!job || covey_future_state(job) != COVEY_RUNNING) {
        location = Py_NewRef(Py_None);
    } else if (core->processes) {
        location = dump_stack(core, covey__job_of(job));
    } else {
        covey_worker_stats(core->pool, covey__job_worker(covey__job_of(job)), &worker);
        location = PyLong_FromLong(worker.tid);
    }
    covey_future_free(job);
    core_leave(core);
    return location;
}

/*
 * Appends to one of the task's lists of listeners, unless it has an outcome. Says if it did. A
 * listener that neither is a callback nor posts one is there to end a wait.
 */
static PyObject *add_listener(struct task *task, PyObject **list, PyObject *listener,
                              bool calls_back)
{
    PyObject *fresh = task_receive(task, false) < 0 ? NULL : PyList_New(0);
    if (!fresh)
        return NULL;
    int added = 0;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    if (task->outcome == OUTCOME_NONE) {
        task_listen(task);
        if (calls_back)
            throttle_expect_task(task);
        if (!*list)
            *list = Py_NewRef(fresh);
        added = PyList_Append(*list, listener) < 0 ? -1 : 1;
    }
    Py_END_CRITICAL_SECTION();
    Py_DECREF(fresh);
    if (added > 0 && !calls_back)
        throttle_note_wait(task_core(task));
    return boolean(added);
}

static PyObject *add_callback(struct task *task, PyObject *callback)
{
    return add_listener(task, &task->callbacks, callback, true);
}

static PyObject *watch(struct task *task, PyObject *watcher)
{
    return add_listener(task, &task->watchers, watcher, false);
}

static PyObject *watch_for_callback(struct task *task, PyObject *watcher)
{
    return add_listener(task, &task->watchers, watcher, true);
}

static PyObject *unwatch(struct task *task, PyObject *watcher)
{
    int removed = 0;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    PyObject *list = task->outcome == OUTCOME_NONE ? task->watchers : NULL;
    for (Py_ssize_t i = list ? PyList_GET_SIZE(list) - 1 : -1; i >= 0 && removed == 0; i--) {
        if (PyList_GET_ITEM(list, i) == watcher)
            removed = PyList_SetSlice(list, i, i + 1, NULL) < 0 ? -1 : 1;
    }
    Py_END_CRITICAL_SECTION();
    return boolean(removed);
}

static PyObject *set_outcome(struct task *task, PyObject *args)
{
    int failed;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "pO", &failed, &value) || refresh(task) < 0 ||
        task_redirect_dependents(task) < 0)
        return NULL;
    enum outcome outcome = failed ? OUTCOME_EXCEPTION : OUTCOME_RESULT;
    int first = task_publish(task, outcome, Py_NewRef(value), true);
    return first > 0 && withdraw(task, false) < 0 ? NULL : boolean(first);
}

static PyObject *existing(struct task *task, PyObject *const *field)
{
    PyObject *value;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    value = Py_XNewRef(*field);
    Py_END_CRITICAL_SECTION();
    (void)task;
    return value;
}

static PyObject *make_monitor(struct task *task)
{
    /* Receiving a dependent may wait for its input, whose condition the caller may hold. */
    covey_future *job = task_core(task)->processes ? task_job(task) : NULL;
    bool has_inputs = job && covey__job_settings(covey__job_of(job)).has_inputs;
    covey_future_free(job);
    if (!has_inputs && refresh(task) < 0)
        return NULL;
    PyObject *fresh = Py_BuildValue("(N[])", PyObject_CallNoArgs(state_of(task)->condition_type));
    if (!fresh)
        return NULL;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    task_listen(task);
    if (!task->monitor)
        task->monitor = Py_NewRef(fresh);
    Py_END_CRITICAL_SECTION();
    Py_DECREF(fresh);
    return existing(task, &task->monitor);
}

static PyObject *get_monitor_part(struct task *task, Py_ssize_t index)
{
    PyObject *monitor = existing(task, &task->monitor);
    if (!monitor)
        monitor = make_monitor(task);
    PyObject *part = monitor ? Py_NewRef(PyTuple_GET_ITEM(monitor, index)) : NULL;
    Py_XDECREF(monitor);
    return part;
}

/* The standard wait() asks for this once more before it returns. */
static PyObject *get_condition(struct task *task, void *Py_UNUSED(closure))
{
    return await_callbacks(task) < 0 ? NULL : get_monitor_part(task, 0);
}

static PyObject *get_waiters(struct task *task, void *Py_UNUSED(closure))
{
    if (task->outcome == OUTCOME_NONE) /* the standard wait() is about to add its waiter */
        throttle_note_wait(task_core(task));
    return get_monitor_part(task, 1);
}

/* If there is a condition, the caller may hold it; receiving is then left to the service. */
static PyObject *get_state(struct task *task, void *Py_UNUSED(closure))
{
    struct state *state = state_of(task);
    PyObject *monitor = existing(task, &task->monitor);
    Py_XDECREF(monitor);
    if (!monitor && refresh(task) < 0)
        return NULL;
    if (task->outcome == OUTCOME_NONE)
        return Py_NewRef(has_started(task) ? NAME(state, RUNNING) : NAME(state, PENDING));
    return Py_NewRef(task->outcome == OUTCOME_CANCELLED ? NAME(state, CANCELLED_AND_NOTIFIED)
                                                        : NAME(state, FINISHED));
}

static PyObject *get_result(struct task *task, void *Py_UNUSED(closure))
{
    return get_value(task, OUTCOME_RESULT);
}

static PyObject *get_exception(struct task *task, void *Py_UNUSED(closure))
{
    return get_value(task, OUTCOME_EXCEPTION);
}

static PyObject *get_callbacks(struct task *task, void *Py_UNUSED(closure))
{
    PyObject *callbacks = existing(task, &task->callbacks);
    return callbacks ? callbacks : PyList_New(0);
}

static PyObject *get_calling_back(struct task *task, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(task->calling_back);
}

static int set_calling_back(struct task *task, PyObject *value, void *Py_UNUSED(closure))
{
    task->calling_back = value == Py_True;
    return 0;
}

static PyObject *get_core(struct task *task, void *Py_UNUSED(closure))
{
    return Py_NewRef(task_core(task));
}

static PyObject *get_submitter(struct task *task, void *Py_UNUSED(closure))
{
    return Py_NewRef(task->submitter);
}

static PyMethodDef methods[] = {
    {"stop", METHOD(stop), METH_NOARGS,
     "stop($self, /)\n--\n\n"
     "Cancel the call, or kill the process that runs it. Return whether it ends that way."},
    {"_give_up_retries", METHOD(give_up_retries_method), METH_NOARGS, NULL},
    {"_get", METHOD(result), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_error", METHOD(exception), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_done", METHOD(done), METH_NOARGS, NULL},
    {"_has_ended", METHOD(has_ended), METH_NOARGS, NULL},
    {"_await_callback", METHOD(await_callback_method), METH_NOARGS, NULL},
    {"_running", METHOD(running), METH_NOARGS, NULL},
    {"_locate", METHOD(locate), METH_NOARGS, NULL},
    {"_wait", METHOD(wait_method), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_watch", METHOD(watch), METH_O, NULL},
    {"_watch_for_callback", METHOD(watch_for_callback), METH_O, NULL},
    {"_unwatch", METHOD(unwatch), METH_O, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "_core", .get = (getter)get_core},
    {.name = "_submitter", .get = (getter)get_submitter},
    {0},
};

static PyMethodDef future_methods[] = {
    {"result", METHOD(result), METH_FASTCALL | METH_KEYWORDS,
     "result($self, /, timeout=None)\n--\n\n"
     "Wait for the call, and return its result or raise its exception."},
    {"exception", METHOD(exception), METH_FASTCALL | METH_KEYWORDS,
     "exception($self, /, timeout=None)\n--\n\n"
     "Wait for the call, and return its exception or None."},
    {"done", METHOD(done), METH_NOARGS,
     "done($self, /)\n--\n\nWhether the call has finished or was cancelled."},
    {"running", METHOD(running), METH_NOARGS,
     "running($self, /)\n--\n\nWhether the call has started and not finished."},
    {"cancelled", METHOD(cancelled), METH_NOARGS,
     "cancelled($self, /)\n--\n\nWhether the call was cancelled."},
    {"cancel", METHOD(cancel), METH_NOARGS,
     "cancel($self, /)\n--\n\nCancel the call unless it has started. Return whether it is "
     "cancelled."},
    {"_add_callback", METHOD(add_callback), METH_O, NULL},
    {"_set_outcome", METHOD(set_outcome), METH_VARARGS, NULL},
    {0},
};

/* All but the last are the standard Future's, which other libraries read. */
static PyGetSetDef future_attributes[] = {
    {.name = "_condition", .get = (getter)get_condition},
    {.name = "_waiters", .get = (getter)get_waiters},
    {.name = "_state", .get = (getter)get_state},
    {.name = "_result", .get = (getter)get_result},
    {.name = "_exception", .get = (getter)get_exception},
    {.name = "_done_callbacks", .get = (getter)get_callbacks},
    {.name = "_calling_back", .get = (getter)get_calling_back, .set = (setter)set_calling_back},
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_dealloc, dealloc), SLOT(Py_tp_traverse, traverse), SLOT(Py_tp_clear, clear),
    {Py_tp_methods, methods},     {Py_tp_getset, attributes},     {0},
};

PyType_Spec task_spec = {
    .name = "covey._covey.Task",
    .basicsize = sizeof(struct task),
    .flags =
        HEAP_TYPE | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};

static PyType_Slot future_slots[] = {
    SLOT(Py_tp_dealloc, dealloc),    SLOT(Py_tp_traverse, traverse),    SLOT(Py_tp_clear, clear),
    {Py_tp_methods, future_methods}, {Py_tp_getset, future_attributes}, {0},
};

PyType_Spec future_task_spec = {
    .name = "covey._covey.FutureTask",
    .flags =
        HEAP_TYPE | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = future_slots,
};
