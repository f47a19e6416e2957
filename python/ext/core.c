/* The type Core: an engine pool whose workers a Python subclass starts. */
#include "core.h"
#include "worker.h"

#include "os/clock.h"
#include "os/thread.h"
#include "process/process.h"
#include "thread/backend.h"

bool core_enter(struct core *core)
{
    size_t users = core->users;
    while (users > 0 && !atomic_compare_exchange_weak(&core->users, &users, users + 1))
        continue;
    return users > 0;
}

void core_leave(struct core *core)
{
    if (atomic_fetch_sub(&core->users, 1) == 1)
        covey_pool_free(core->pool);
}

int core_refuse(struct core *core)
{
    PyObject *name = NAME(core->state, _refusal);
    return discard(raise_object(PyObject_CallMethodNoArgs((PyObject *)core, name)));
}

int read_deadline(PyObject *timeout, int64_t *deadline)
{
    *deadline = COVEY_FOREVER;
    if (timeout == Py_None)
        return 0;
    double seconds = PyFloat_AsDouble(timeout);
    if (seconds == -1 && PyErr_Occurred())
        return -1;
    if (!(seconds > 0))
        *deadline = 0;
    else if (seconds < 9e9)
        *deadline = covey__deadline((int64_t)(seconds * 1e9));
    return 0;
}

static int initialize(struct core *core, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    int processes;
    int breaks;
    long long max_pending;
    long long max_tasks;
    long long max_memory;
    if (!PyArg_ParseTuple(args, "pipLLL", &processes, &options.workers, &breaks, &max_pending,
                          &max_tasks, &max_memory))
        return -1;
    if (core->pool)
        return discard(PyErr_Format(PyExc_RuntimeError, "the pool exists already"));
    options.kind = processes ? COVEY_PROCESSES : COVEY_THREADS;
    options.on_crash = breaks ? COVEY_CRASH_BREAK : COVEY_CRASH_ISOLATE;
    options.max_pending = (uint64_t)max_pending;
    options.max_tasks_per_worker = (uint64_t)max_tasks;
    options.max_worker_memory = (uint64_t)max_memory;
    int status =
        covey__pool_new(&core->pool, &options,
                        processes ? covey__hosted_processes_new : covey__hosted_threads_new, NULL);
    if (status == COVEY_OK && processes && (status = covey_set_new(&core->watched)) != COVEY_OK)
        covey_pool_free(core->pool);
    if (status != COVEY_OK)
        return discard(raise_status(status));

    core->state = state_of_type(Py_TYPE(core));
    core->backend = covey__pool_backend(core->pool);
    core->workers = (size_t)options.workers;
    core->max_pending = (size_t)max_pending;
    core->fork_depth = covey__fork_depth;
    core->processes = processes;
    core->shutdown = NOT_SHUT_DOWN;
    core->users = 1;
    covey__list_init(&core->live);
    covey__list_init(&core->backlog);
    return 0;
}

/* Every task and every worker's thread holds a reference, so there is nothing to wait for. */
static void dealloc(struct core *core)
{
    PyTypeObject *type = Py_TYPE(core);
    covey_set_free(core->watched);
    if (core->users > 0)
        covey_pool_free(core->pool);
    Py_XDECREF(core->last_broken);
    type->tp_free(core);
    Py_DECREF(type);
}

static bool is_foreign(const struct core *core)
{
    return core->fork_depth != covey__fork_depth;
}

/* The backlog is work that was accepted, so the engine drains only after the keeper has sent it. */
static PyObject *shut_down(struct core *core, PyObject *argument)
{
    long how = PyLong_AsLong(argument);
    if (PyErr_Occurred())
        return NULL;
    bool entered = !is_foreign(core) && core_enter(core);
    Py_BEGIN_CRITICAL_SECTION(core);
    if (how > core->shutdown)
        core->shutdown = (int)how;
    if (entered && (how > COVEY_SHUTDOWN_DRAIN || core->backlog_count == 0))
        covey_pool_shutdown(core->pool, (int)how, 0);
    Py_END_CRITICAL_SECTION();
    if (entered)
        core_leave(core);
    covey__event_signal(&core->bell);
    Py_RETURN_NONE;
}

/* Called under the lock. The oldest jobs, one for each worker, run or have a worker on its way. */
static void cancel_waiting_jobs(struct core *core)
{
    size_t spared = 0;
    for (struct covey__link *link = core->live.next; link != &core->live; link = link->next) {
        covey_future *job = task_at(link)->job;
        if (spared == core->started)
            covey_future_cancel(job);
        else if (covey_future_result(job, 0, NULL, NULL) == COVEY_ETIMEDOUT)
            spared++;
    }
}

static PyObject *cancel_waiting(struct core *core, PyObject *Py_UNUSED(unused))
{
    if (is_foreign(core) || !core_enter(core))
        Py_RETURN_NONE;
    Py_BEGIN_CRITICAL_SECTION(core);
    if (core->shutdown < COVEY_SHUTDOWN_CANCEL)
        core->shutdown = COVEY_SHUTDOWN_CANCEL;
    cancel_waiting_jobs(core);
    covey_pool_shutdown(core->pool, COVEY_SHUTDOWN_DRAIN, 0);
    Py_END_CRITICAL_SECTION();
    core_leave(core);
    Py_RETURN_NONE;
}

static PyObject *await_engine(struct core *core, PyObject *Py_UNUSED(unused))
{
    int status;
    do {
        PyThreadState *thread = PyEval_SaveThread();
        status = covey_pool_shutdown(core->pool, COVEY_SHUTDOWN_DRAIN, SIGNAL_INTERVAL);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() < 0)
            return NULL;
    } while (status == COVEY_ETIMEDOUT);
    core->finished = true;
    covey__event_signal(&core->bell);
    Py_RETURN_NONE;
}

static PyObject *break_pool(struct core *core, PyObject *args)
{
    const char *message;
    if (!PyArg_ParseTuple(args, "y", &message))
        return NULL;
    covey__pool_break(core->pool, message);
    covey__event_signal(&core->bell);
    Py_RETURN_NONE;
}

static PyObject *live_tasks(struct core *core, PyObject *Py_UNUSED(unused))
{
    PyObject *tasks = PyList_New(0);
    int result = tasks ? 0 : -1;
    Py_BEGIN_CRITICAL_SECTION(core);
    for (struct covey__link *link = core->live.next; result == 0 && link != &core->live;
         link = link->next)
        result = PyList_Append(tasks, (PyObject *)task_at(link));
    Py_END_CRITICAL_SECTION();
    if (result < 0)
        Py_CLEAR(tasks);
    return tasks;
}

/* Adds the tasks that the engine has not seen. */
static void add_unsent(const struct core *core, covey_pool_report *report)
{
    report->queued += core->backlog_count;
    report->failed += core->unsent_failed;
    report->cancelled += core->unsent_cancelled;
    report->broken += core->unsent_broken;
    report->submitted +=
        core->backlog_count + core->unsent_failed + core->unsent_cancelled + core->unsent_broken;
}

static PyObject *tuple_of(const uint64_t *numbers, Py_ssize_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(numbers[i]);
        if (number)
            PyTuple_SET_ITEM(tuple, i, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *pool_counts(struct core *core, PyObject *Py_UNUSED(unused))
{
    covey_pool_report r = COVEY_POOL_REPORT_INIT;
    int status = COVEY_OK;
    bool entered = core_enter(core);
    Py_BEGIN_CRITICAL_SECTION(core);
    if (entered)
        status = covey_pool_stats(core->pool, &r);
    else
        r = core->last_report;
    add_unsent(core, &r);
    Py_END_CRITICAL_SECTION();
    if (entered)
        core_leave(core);
    uint64_t counts[] = {r.submitted, r.queued,  r.running,  r.succeeded, r.failed,  r.cancelled,
                         r.stopped,   r.crashed, r.overtime, r.broken,    r.retries, r.restarts};
    return status == COVEY_OK ? tuple_of(counts, sizeof counts / sizeof *counts)
                              : raise_status(status);
}

static PyObject *worker_counts(struct core *core, PyObject *args)
{
    int index;
    if (!PyArg_ParseTuple(args, "i", &index))
        return NULL;
    covey_worker_report r = COVEY_WORKER_REPORT_INIT;
    int status = COVEY_OK;
    if (core_enter(core)) {
        status = covey_worker_stats(core->pool, index, &r);
        core_leave(core);
    }
    uint64_t counts[] = {(uint64_t)r.pid, (uint64_t)r.tid,    (uint64_t)r.busy,
                         r.tasks,         (uint64_t)r.cpu_ns, r.memory};
    return status == COVEY_OK ? tuple_of(counts, sizeof counts / sizeof *counts)
                              : raise_status(status);
}

static PyObject *reserve(struct core *core, PyObject *Py_UNUSED(unused))
{
    struct covey__worker_params ticket;
    int status = covey__host_reserve(core->backend, &ticket);
    if (status == COVEY_ECLOSED)
        Py_RETURN_NONE;
    return status == COVEY_OK ? ticket_to_tuple(&ticket) : raise_status(status);
}

static PyObject *adopt(struct core *core, PyObject *args)
{
    int index;
    int pid;
    if (!PyArg_ParseTuple(args, "ii", &index, &pid))
        return NULL;
    covey__host_adopt(core->backend, index, pid);
    Py_RETURN_NONE;
}

static PyObject *supervise(struct core *core, PyObject *Py_UNUSED(unused))
{
    int status = covey__host_supervise(core->backend);
    return status == COVEY_OK ? Py_NewRef(Py_None) : raise_status(status);
}

static PyObject *next_ended(struct core *core, PyObject *Py_UNUSED(unused))
{
    int index;
    int status;
    PyThreadState *thread = PyEval_SaveThread();
    do
        status = covey__host_next(core->backend, COVEY_FOREVER, &index);
    while (status == COVEY_ETIMEDOUT);
    PyEval_RestoreThread(thread);
    return status == COVEY_OK ? PyLong_FromLong(index) : Py_NewRef(Py_None);
}

static PyObject *reaped(struct core *core, PyObject *args)
{
    int index;
    struct covey__exit exit;
    if (!PyArg_ParseTuple(args, "iii", &index, &exit.signal, &exit.code))
        return NULL;
    covey__host_reaped(core->backend, index, exit);
    Py_RETURN_NONE;
}

static PyObject *get_broken(struct core *core, void *Py_UNUSED(closure))
{
    if (!core_enter(core))
        return Py_NewRef(core->last_broken);
    const char *message = is_foreign(core) ? NULL : covey__pool_broken(core->pool);
    PyObject *broken = message ? decode_message(message) : Py_NewRef(Py_None);
    core_leave(core);
    return broken;
}

static PyObject *free_engine(struct core *core, PyObject *Py_UNUSED(unused))
{
    if (core->last_broken)
        Py_RETURN_NONE;
    core->last_broken = get_broken(core, NULL);
    if (!core->last_broken)
        return NULL;
    core->last_report.size = sizeof core->last_report;
    covey_pool_stats(core->pool, &core->last_report);
    core_leave(core);
    Py_RETURN_NONE;
}

static PyObject *get_closed(struct core *core, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(core->shutdown != NOT_SHUT_DOWN);
}

static PyObject *get_foreign(struct core *core, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(is_foreign(core));
}

static PyObject *get_settling(struct core *core, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(is_settling(core));
}

static PyObject *get_pending(struct core *core, void *Py_UNUSED(closure))
{
    uint64_t pending = core->backlog_count;
    if (core_enter(core)) {
        pending += covey__pool_pending(core->pool);
        core_leave(core);
    }
    return PyLong_FromUnsignedLongLong(pending);
}

static PyObject *get_backlog(struct core *core, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(core->backlog_count);
}

static PyObject *get_started(struct core *core, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(core->started);
}

static int set_started(struct core *core, PyObject *value, void *Py_UNUSED(closure))
{
    size_t started = PyLong_AsSize_t(value);
    if (PyErr_Occurred())
        return -1;
    core->started = started;
    return 0;
}

static PyMethodDef methods[] = {
    {"shut_down", METHOD(shut_down), METH_O, NULL},
    {"cancel_waiting", METHOD(cancel_waiting), METH_NOARGS, NULL},
    {"await_engine", METHOD(await_engine), METH_NOARGS, NULL},
    {"free_engine", METHOD(free_engine), METH_NOARGS, NULL},
    {"break_pool", METHOD(break_pool), METH_VARARGS, NULL},
    {"live_tasks", METHOD(live_tasks), METH_NOARGS, NULL},
    {"pool_counts", METHOD(pool_counts), METH_NOARGS, NULL},
    {"worker_counts", METHOD(worker_counts), METH_VARARGS, NULL},
    {"serve", METHOD(serve_thread), METH_O, NULL},
    {"keep", METHOD(run_keeper), METH_NOARGS, NULL},
    {"reserve", METHOD(reserve), METH_NOARGS, NULL},
    {"adopt", METHOD(adopt), METH_VARARGS, NULL},
    {"supervise", METHOD(supervise), METH_NOARGS, NULL},
    {"next_ended", METHOD(next_ended), METH_NOARGS, NULL},
    {"reaped", METHOD(reaped), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "broken", .get = (getter)get_broken},
    {.name = "closed", .get = (getter)get_closed},
    {.name = "foreign", .get = (getter)get_foreign},
    {.name = "settling", .get = (getter)get_settling},
    {.name = "pending", .get = (getter)get_pending},
    {.name = "backlog", .get = (getter)get_backlog},
    {.name = "started", .get = (getter)get_started, .set = (setter)set_started},
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_init, initialize),
    SLOT(Py_tp_dealloc, dealloc),
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};

PyType_Spec core_spec = {
    .name = "covey._covey.Core",
    .basicsize = sizeof(struct core),
    .flags = HEAP_TYPE | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};
