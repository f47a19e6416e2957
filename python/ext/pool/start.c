/* Starting a core's workers: see start.h. This is C so that no signal handler can skip a step. */
#include "ext/pool/start.h"
#include "ext/worker/held_signals.h"

/* Keeps the first of several exceptions, if one is set. */
static void keep_first(PyObject **first)
{
    PyObject *error = PyErr_Occurred() ? PyErr_GetRaisedException() : NULL;
    if (*first)
        Py_XDECREF(error);
    else
        *first = error;
}

/*
 * Calls a method that can safely be called again, until no interruption cuts it short.
 * `*interruption` gets the first of those. With NULL, another exception is set.
 */
static PyObject *call_whole(struct core *core, PyObject *name, PyObject *argument,
                            PyObject **interruption)
{
    for (;;) {
        PyObject *result = PyObject_CallMethodOneArg((PyObject *)core, name, argument);
        if (result || !is_interruption())
            return result;
        keep_first(interruption);
    }
}

/* The same with a number, for a method's effect. Says whether it returned. */
static bool run_whole(struct core *core, PyObject *name, size_t number, PyObject **interruption)
{
    PyObject *argument = PyLong_FromSize_t(number);
    bool returned = argument && discard(call_whole(core, name, argument, interruption)) == 0;
    Py_XDECREF(argument);
    return returned;
}

/* Gives the slot up. The engine hears why only if it is to try again by itself. */
static void report_failed_start(struct core *core, int index, bool engine_retries)
{
    bool has_cause = engine_retries && !is_interruption();
    PyObject *error = PyErr_GetRaisedException();
    PyObject *text = has_cause ? PyUnicode_FromFormat("starting one raised %R", error) : NULL;
    const char *why = text ? PyUnicode_AsUTF8(text) : NULL;
    PyErr_Clear();
    covey__host_start_failed(core->backend, index, why || !has_cause ? why : "none would start");
    Py_XDECREF(text);
    PyErr_SetRaisedException(error);
}

/* Gives (pid, sentinel, process), or NULL. An exception may be set in either case. */
static PyObject *launch(struct core *core, PyObject *params)
{
    PyObject *name = NAME(core->state, _start_process);
    PyObject *started = PyObject_CallMethodOneArg((PyObject *)core, name, params);
    if (started)
        return started;
    PyObject *error = PyErr_GetRaisedException();
    started = call_whole(core, NAME(core->state, _recover_start), params, &error);
    if (started == Py_None)
        Py_CLEAR(started);
    PyErr_SetRaisedException(error);
    return started;
}

struct launched {
    int index;
    PyObject *process; /* as launch() gives it */
};

_Static_assert(COVEY__WORKER_FDS == 5, "the format lists the descriptors");

static PyObject *params_to_tuple(const struct covey__worker_params *params)
{
    const int32_t *fds = params->fds;
    return Py_BuildValue("iiK(iiiii)", params->index, params->owner,
                         (unsigned long long)params->mark, fds[0], fds[1], fds[2], fds[3], fds[4]);
}

/* Says whether a process has started in a slot. Even then, an interruption may be set. */
static bool launch_in_slot(struct core *core, struct launched *launched, bool engine_retries)
{
    struct covey__worker_params params;
    if (covey__host_reserve(core->backend, &params) != COVEY_OK)
        return false;
    PyObject *tuple = params_to_tuple(&params);
    *launched = (struct launched){params.index, tuple ? launch(core, tuple) : NULL};
    Py_XDECREF(tuple);
    if (!launched->process)
        report_failed_start(core, params.index, engine_retries);
    return launched->process != NULL;
}

/* Hands a process to the engine, or else ends it and raises. */
static bool adopt(struct core *core, struct launched launched, bool engine_retries)
{
    int pid;
    int sentinel;
    PyObject *process;
    PyObject *by_slot = PyObject_GetAttr((PyObject *)core, NAME(core->state, _by_slot));
    bool adopts = by_slot && PyArg_ParseTuple(launched.process, "iiO", &pid, &sentinel, &process) &&
                  PyList_SetItem(by_slot, launched.index, Py_NewRef(process)) == 0;
    if (adopts) {
        covey__host_adopt(core->backend, launched.index, pid, sentinel);
        if (core->starts <= (size_t)launched.index)
            core->starts = (size_t)launched.index + 1;
    } else {
        report_failed_start(core, launched.index, engine_retries);
        PyObject *error = PyErr_GetRaisedException();
        discard(call_whole(core, NAME(core->state, _undo_start), launched.process, &error));
        PyErr_SetRaisedException(error);
    }
    Py_XDECREF(by_slot);
    Py_DECREF(launched.process);
    return adopts;
}

/* Gives how many have started. All are launched first, so a launch's error is the one raised. */
static size_t start_processes(struct core *core, size_t wanted, bool engine_retries)
{
    struct launched *launched = PyMem_Calloc(wanted, sizeof *launched);
    if (!launched) {
        PyErr_NoMemory();
        return 0;
    }
    size_t count = 0;
    while (count < wanted && !PyErr_Occurred() &&
           launch_in_slot(core, &launched[count], engine_retries))
        count++;
    size_t adopted = 0;
    PyObject *error = NULL;
    keep_first(&error);
    for (size_t i = 0; i < count; i++) {
        adopted += adopt(core, launched[i], engine_retries);
        keep_first(&error);
    }
    PyMem_Free(launched);
    if (error)
        PyErr_SetRaisedException(error);
    return adopted;
}

/* Says whether a worker has started. Even then, an interruption may be set. */
static bool start_worker(struct core *core, bool engine_retries)
{
    struct activity activity = {.kind = ACTIVITY_STARTING, .core = core};
    activity_begin(&activity);
    PyObject *error = NULL;
    bool started = core->processes ? start_processes(core, 1, engine_retries) > 0
                                   : run_whole(core, NAME(core->state, _start_thread),
                                               core->thread_numbers++, &error);
    activity_end(&activity);
    keep_first(&error);
    if (error)
        PyErr_SetRaisedException(error);
    return started;
}

static int ignore_failure(void)
{
    if (PyErr_Occurred() && is_interruption())
        return -1;
    PyErr_Clear();
    return 0;
}

int core_start_process(struct core *core)
{
    start_worker(core, true);
    return ignore_failure();
}

static size_t workers_wanted(struct core *core)
{
    bool has_maps;
    Py_BEGIN_CRITICAL_SECTION(core);
    has_maps = !covey__list_empty(&core->maps);
    Py_END_CRITICAL_SECTION();
    return covey__pool_workers_wanted(core->pool, core->tasks, has_maps);
}

/*
 * The reaper may be starting the same worker. The method waits for that, so the worker gets the
 * environment that the program has during this submit, whichever thread starts it.
 */
static int grow_processes(struct core *core, size_t wanted)
{
    for (size_t starts; (starts = core->starts) < wanted;) {
        if (discard(PyObject_CallMethod((PyObject *)core, "_start_if_wanted", NULL)) < 0 ||
            core->starts == starts)
            break;
    }
    return ignore_failure();
}

static int grow_threads(struct core *core, size_t wanted)
{
    /* A thread may leave again at once, and then sees to a successor itself. */
    for (size_t starts, tries = 0; tries < wanted && (starts = core->starts) < wanted;) {
        if (!atomic_compare_exchange_strong(&core->starts, &starts, starts + 1))
            continue;
        tries++;
        bool started = start_worker(core, true);
        /* No engine tries again for a thread, so the next submit does. */
        if (!started && --core->starts == 0)
            covey__pool_break(core->pool, "the pool is broken: the system refused it a thread");
        if (!started || PyErr_Occurred())
            return ignore_failure();
    }
    return 0;
}

/* A job that has been submitted needs its worker even if a signal handler has raised. */
static int grow(struct core *core, size_t wanted)
{
    sigset_t held;
    PyObject *error = NULL;
    signals_hold(&held);
    keep_first(&error);
    (core->processes ? grow_processes : grow_threads)(core, wanted);
    signals_release(&held);
    keep_first(&error);
    if (error)
        PyErr_SetRaisedException(error);
    return error ? -1 : 0;
}

/* Workers are counted after the jobs are, or two submitters could both rely on one idle worker. */
int core_grow(struct core *core)
{
    if (core->starts >= covey__pool_size(core->pool))
        return 0;
    size_t wanted = workers_wanted(core);
    return core->starts >= wanted ? 0 : grow(core, wanted);
}

/* The reaper starts the processes. Other ranks have theirs to start. */
int core_fill(struct core *core)
{
    if (!core->processes)
        return grow(core, covey__pool_size(core->pool));
    if (core->host.wait == covey__host_wait)
        covey__host_fill_slots(core->backend);
    return 0;
}

int core_regrow(struct core *core)
{
    bool may_lack_threads =
        !core->processes && core->has_started && covey__pool_has_work(core->pool);
    return may_lack_threads ? core_grow(core) : 0;
}

/* A pool that has any worker goes on to run, whatever else has failed. */
static int start_pool(struct core *core)
{
    sigset_t held;
    PyObject *count =
        signals_hold(&held) == 0
            ? PyObject_CallMethodNoArgs((PyObject *)core, NAME(core->state, _before_start))
            : NULL;
    size_t wanted = count ? PyLong_AsSize_t(count) : 0;
    Py_XDECREF(count);
    if (core->processes && !PyErr_Occurred())
        start_processes(core, wanted, false);
    while (!core->processes && !PyErr_Occurred() && core->starts < wanted &&
           start_worker(core, false))
        core->starts++;
    PyObject *error = NULL;
    keep_first(&error);

    bool started = core->starts > 0;
    bool is_served = true;
    if (started) {
        int status = core->processes ? covey__host_supervise(core->backend) : COVEY_OK;
        is_served = status == COVEY_OK ? run_whole(core, NAME(core->state, _after_start), 0, &error)
                                       : raise_status(status) != NULL;
        keep_first(&error);
    }
    if (!is_served)
        covey__pool_break(core->pool, "the pool is broken: the system refused it a thread");
    core->has_started = started;
    covey__pool_end_start(core->pool, started);
    if (!is_served)
        run_whole(core, NAME(core->state, _after_failed_start), 0, &error);
    signals_release(&held);
    keep_first(&error);
    if (error)
        PyErr_SetRaisedException(error);
    return error ? -1 : 0;
}

static int try_begin_start(void *pool, int64_t timeout_ns)
{
    return covey__pool_begin_start(pool, timeout_ns);
}

/* Starts the pool, or waits for the thread that is starting it. */
static int await_running(struct core *core)
{
    int status = try_begin_start(core->pool, 0);
    while (status == COVEY_ETIMEDOUT)
        status = wait_step(try_begin_start, core->pool, COVEY_FOREVER);
    if (status != COVEY_OK)
        return status == COVEY_ETOOLATE ? 0 : core_refuse(core, status);
    struct activity activity = {.kind = ACTIVITY_STARTING, .core = core};
    activity_begin(&activity);
    int result = start_pool(core);
    activity_end(&activity);
    return result;
}

int core_enter_started(struct core *core)
{
    if (!core_enter(core))
        return core_refuse(core, COVEY_ECLOSED);
    if (core->has_started || await_running(core) == 0)
        return 0;
    core_leave(core);
    return -1;
}
