/* The type Core: an engine pool whose workers a Python subclass starts. */
#include "ext/codec/snapshot.h"
#include "ext/pool/map.h"
#include "ext/pool/room.h"
#include "ext/pool/service.h"
#include "ext/pool/start.h"

#include "backend/process/process.h"
#include "backend/thread/backend.h"
#include "base/clock.h"

static int initialize(struct core *core, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    int processes;
    int breaks;
    long long max_pending;
    long long max_tasks;
    long long max_memory;
    long long idle_timeout_ns;
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "pipLLLLO", &processes, &options.workers, &breaks, &max_pending,
                          &max_tasks, &max_memory, &idle_timeout_ns, &capsule))
        return -1;
    struct remote_backend *remote =
        capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, BACKEND_CAPSULE);
    if (PyErr_Occurred())
        return -1;
    if (core->pool)
        return discard(PyErr_Format(PyExc_RuntimeError, "the pool exists already"));
    options.kind = processes ? COVEY_PROCESSES : COVEY_THREADS;
    options.on_crash = breaks ? COVEY_CRASH_BREAK : COVEY_CRASH_ISOLATE;
    options.max_pending = (uint64_t)max_pending;
    options.max_tasks_per_worker = (uint64_t)max_tasks;
    options.max_worker_memory = (uint64_t)max_memory;
    options.idle_timeout_ns = idle_timeout_ns;
    covey__backend_new_fn *create =
        processes ? covey__hosted_processes_new : covey__hosted_threads_new;
    int status = covey__pool_new(&core->pool, &options, remote ? remote->create : create,
                                 remote ? PyCapsule_GetContext(capsule) : NULL);
    if (status != COVEY_OK)
        return discard(raise_status(status));

    core->state = state_of_type(Py_TYPE(core));
    core->backend = covey__pool_backend(core->pool);
    core->host = remote ? remote->calls : (struct host_calls){covey__host_wait, covey__host_stack};
    core->fork_depth = covey__fork_depth;
    core->processes = processes;
    core->users = 1;
    covey__group_init(&core->tasks);
    covey__list_init(&core->maps);
    covey__pool_set_host(core->pool, &core->service);
    if (remote) { /* its workers have been started */
        core->starts = (size_t)core->backend->size;
        core->has_started = true;
        covey__pool_end_start(core->pool, true);
    }
    return 0;
}

/* Every task and every worker's thread holds a reference, so there is nothing to wait for. */
static void dealloc(struct core *core)
{
    PyTypeObject *type = Py_TYPE(core);
    if (core->users > 0)
        covey_pool_free(core->pool);
    repeats_forget(&core->repeats, MADE_NOW);
    Py_XDECREF(core->owner);
    Py_XDECREF(core->last_broken);
    type->tp_free(core);
    Py_DECREF(type);
}

/* A pool that was paused needs its threads again. */
static PyObject *shut_down_engine(struct core *core, int how)
{
    int result = 0;
    if (core_enter(core)) {
        covey_pool_shutdown(core->pool, how, 0);
        result = core->is_reordered ? core_regrow(core) : 0;
        core_leave(core);
    }
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *set_size(struct core *core, PyObject *args)
{
    int size;
    if (!PyArg_ParseTuple(args, "i", &size) || core_enter_started(core) < 0)
        return NULL;
    core->is_reordered = true;
    int status = covey_pool_resize(core->pool, size);
    int result = status == COVEY_OK ? core_regrow(core) : core_refuse(core, status);
    core_leave(core);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *shut_down(struct core *core, PyObject *argument)
{
    long how = PyLong_AsLong(argument);
    if (PyErr_Occurred())
        return NULL;
    return shut_down_engine(core, (int)how);
}

/* A finalizer in Python would swallow a Ctrl-C that came while it ran. */
static PyObject *close_for_owner(struct core *core, PyObject *Py_UNUSED(reference))
{
    return shut_down_engine(core, COVEY_SHUTDOWN_DRAIN);
}

static PyObject *close_with(struct core *core, PyObject *owner)
{
    static PyMethodDef callback = {"close", METHOD(close_for_owner), METH_O, NULL};
    PyObject *function = PyCFunction_New(&callback, (PyObject *)core);
    core->owner = function ? PyWeakref_NewRef(owner, function) : NULL;
    Py_XDECREF(function);
    return core->owner ? Py_NewRef(Py_None) : NULL;
}

static PyObject *start(struct core *core, PyObject *Py_UNUSED(unused))
{
    if (core_enter_started(core) < 0)
        return NULL;
    core_leave(core);
    Py_RETURN_NONE;
}

static void end_loan(PyObject *capsule)
{
    struct core *core = PyCapsule_GetContext(capsule);
    core_leave(core);
    Py_DECREF(core);
}

static PyObject *lend(struct core *core, PyObject *Py_UNUSED(unused))
{
    if (core_enter_started(core) < 0)
        return NULL;
    PyObject *capsule = PyCapsule_New(core->pool, POOL_CAPSULE, end_loan);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(core));
    else
        core_leave(core);
    return capsule;
}

/* The oldest jobs, one for each worker, run or have a worker on its way. */
static PyObject *cancel_waiting(struct core *core, PyObject *Py_UNUSED(unused))
{
    PyObject *maps = maps_of(core);
    size_t count = maps ? (size_t)PyList_GET_SIZE(maps) : 0;
    struct covey__group **groups = maps ? PyMem_Calloc(count + 1, sizeof(void *)) : NULL;
    if (groups && core_enter(core)) {
        covey_pool_shutdown(core->pool,
                            core->is_reordered ? COVEY_SHUTDOWN_CANCEL : COVEY_SHUTDOWN_DRAIN, 0);
        for (size_t i = 0; i < count; i++) {
            struct map *map = (struct map *)PyList_GET_ITEM(maps, (Py_ssize_t)i);
            map_close(map, COVEY_ECLOSED);
            groups[i] = covey__window_group(map->window);
        }
        groups[count] = &core->tasks;
        core_catch_up(core);
        Py_BEGIN_CRITICAL_SECTION(core);
        covey__groups_cancel(groups, count + 1, core->starts);
        Py_END_CRITICAL_SECTION();
        covey__event_signal(&core->service);
        core_leave(core);
    }
    PyMem_Free(groups);
    Py_XDECREF(maps);
    return groups ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

/*
 * Whoever waits for the pool's end takes no outcome, so no map may wait for that. A signal handler
 * that does so first reads the rest of the input that its thread was reading.
 */
static PyObject *prepare_to_wait(struct core *core, PyObject *Py_UNUSED(unused))
{
    for (const struct activity *each = activity_find(ACTIVITY_FEEDING, core, NULL); each;
         each = each->outer) {
        struct map *map = (struct map *)each->subject;
        if (each->kind != ACTIVITY_FEEDING || each->core != core ||
            covey__window_status(map->window) != COVEY_OK)
            continue;
        if (activity_find(ACTIVITY_ENCODING, core, map))
            return PyErr_Format(PyExc_RuntimeError,
                                "cannot wait for a pool in the middle of submitting a map to it");
        if (map_feed(map) < 0)
            return NULL;
    }
    PyObject *maps = maps_of(core);
    for (Py_ssize_t i = 0; maps && i < PyList_GET_SIZE(maps); i++) {
        struct map *map = (struct map *)PyList_GET_ITEM(maps, i);
        if (map->keeps_open)
            covey__window_set_most(map->window, 0);
    }
    return maps && discard(maps) == 0 ? Py_NewRef(Py_None) : NULL;
}

/* Maps that share a feeder go in the order of their places, or one could wait for the next. */
static PyObject *feed_next(struct core *core, PyObject *Py_UNUSED(unused))
{
    struct map *next = NULL;
    Py_BEGIN_CRITICAL_SECTION(core);
    for (struct covey__link *link = core->maps.next; !next && link != &core->maps;
         link = link->next) {
        struct map *map = COVEY__CONTAINER(link, struct map, link);
        next = map->awaits_feeder ? (struct map *)Py_NewRef(map) : NULL;
        map->awaits_feeder = false;
    }
    Py_END_CRITICAL_SECTION();
    int result = next ? map_feed(next) : 0;
    Py_XDECREF(next);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *receive(struct core *core, PyObject *Py_UNUSED(unused))
{
    int result = 0;
    if (core_enter(core)) {
        result = core_receive(core);
        core_leave(core);
    }
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static int try_drain(void *pool, int64_t timeout_ns)
{
    int status = covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, timeout_ns);
    return status == COVEY_OK ? COVEY_OK : COVEY_ETIMEDOUT;
}

/* One step of the wait for a stage of the pool's end. Gives a status as wait_step() does. */
static int await_stage(struct core *core, int cleanup, int64_t deadline)
{
    if (cleanup != CLEANUP_NONE) {
        struct covey__wait wait = covey__event_wait(&core->progress, deadline);
        if (core->cleanup < cleanup && host_wait(NULL, &wait, false) < 0)
            return COVEY__EINTERRUPTED;
        return core->cleanup < cleanup ? COVEY_ETIMEDOUT : COVEY_OK;
    }
    if (!core_enter(core))
        return COVEY_OK;
    int status = wait_step(try_drain, core->pool, covey__remaining(deadline));
    core_leave(core);
    return status;
}

static PyObject *await_end(struct core *core, PyObject *args)
{
    int cleanup;
    PyObject *timeout;
    int64_t deadline;
    if (!PyArg_ParseTuple(args, "iO", &cleanup, &timeout) || read_deadline(timeout, &deadline) < 0)
        return NULL;
    int status;
    do
        status = await_stage(core, cleanup, deadline);
    while (status == COVEY_ETIMEDOUT && !covey__passed(deadline));
    return status == COVEY__EINTERRUPTED ? NULL : PyBool_FromLong(status == COVEY_OK);
}

static PyObject *break_pool(struct core *core, PyObject *args)
{
    const char *message;
    if (!PyArg_ParseTuple(args, "y", &message))
        return NULL;
    if (core_enter(core)) {
        covey__pool_break(core->pool, message);
        core_leave(core);
    }
    Py_RETURN_NONE;
}

static PyObject *pending_tasks(struct core *core, PyObject *Py_UNUSED(unused))
{
    PyObject *tasks = PyList_New(0);
    int result = tasks ? 0 : -1;
    Py_BEGIN_CRITICAL_SECTION(core);
    size_t most = core_is_foreign(core) ? 0 : core->tasks.count;
    struct covey__job **jobs = PyMem_Calloc(most + 1, sizeof(void *));
    size_t count = jobs && most > 0 ? covey__group_pending(&core->tasks, 0, jobs, most) : 0;
    for (size_t i = 0; i < count; i++) {
        result = result < 0 ? -1 : PyList_Append(tasks, covey__job_member(jobs[i])->tag);
        covey_future_free(&jobs[i]->future);
    }
    PyMem_Free(jobs);
    Py_END_CRITICAL_SECTION();
    if (result < 0)
        Py_CLEAR(tasks);
    return tasks;
}

static PyObject *pending_maps(struct core *core, PyObject *Py_UNUSED(unused))
{
    return core_is_foreign(core) ? PyList_New(0) : maps_of(core);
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
    if (core_enter(core)) {
        status = covey_pool_stats(core->pool, &r);
        core_leave(core);
    } else if (core->last_broken) {
        r = core->last_report;
    } else {
        core_refuse(core, COVEY_EFORKED);
        return NULL;
    }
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
        PyThreadState *thread = PyEval_SaveThread(); /* it may have to ask another rank */
        status = covey_worker_stats(core->pool, index, &r);
        PyEval_RestoreThread(thread);
        core_leave(core);
    }
    uint64_t counts[] = {(uint64_t)r.pid, (uint64_t)r.tid,    (uint64_t)r.busy,
                         r.tasks,         (uint64_t)r.cpu_ns, r.memory};
    return status == COVEY_OK ? tuple_of(counts, sizeof counts / sizeof *counts)
                              : raise_status(status);
}

static PyObject *totals(struct core *core, PyObject *Py_UNUSED(unused))
{
    return tuple_of((uint64_t[]){core->busy_ns, core->sent_bytes}, 2);
}

static PyObject *serve(struct core *core, PyObject *arguments)
{
    int result = 0;
    if (core_enter(core)) {
        if (core->processes)
            run_service(core);
        else
            result = run_worker_thread(core, arguments);
        core_leave(core);
    }
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *next_event(struct core *core, PyObject *Py_UNUSED(unused))
{
    int index;
    PyThreadState *thread = PyEval_SaveThread();
    int event = core->host.wait(core->backend, &index);
    PyEval_RestoreThread(thread);
    if (event == COVEY__HOST_FINISHED)
        Py_RETURN_NONE;
    return PyLong_FromLong(event == COVEY__HOST_EXITED ? index : -1);
}

static PyObject *start_process(struct core *core, PyObject *Py_UNUSED(unused))
{
    bool is_wanted = covey__host_wants_worker(core->backend); /* a submitter may have started it */
    return is_wanted && core_start_process(core) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *reaped(struct core *core, PyObject *args)
{
    int index;
    struct covey__exit exit;
    if (!PyArg_ParseTuple(args, "iii", &index, &exit.signal, &exit.code))
        return NULL;
    if (!covey__host_reaped(core->backend, index, &exit))
        Py_RETURN_NONE;
    char cause[64];
    covey__describe_exit(exit, cause, sizeof cause);
    return PyUnicode_FromString(cause);
}

static PyObject *keep_state(struct core *core, PyObject *Py_UNUSED(unused))
{
    covey__host_keep_state(core->backend);
    Py_RETURN_NONE;
}

static PyObject *get_broken(struct core *core, void *Py_UNUSED(closure))
{
    if (!core_enter(core))
        return Py_NewRef(core->last_broken ? core->last_broken : Py_None);
    const char *message = covey__pool_broken(core->pool);
    PyObject *broken = message ? decode_message(message) : Py_NewRef(Py_None);
    core_leave(core);
    return broken;
}

/* Before the last step, the engine's figures are kept and it is let go. */
static PyObject *advance_cleanup(struct core *core, PyObject *argument)
{
    int cleanup = (int)PyLong_AsLong(argument);
    PyObject *broken = PyErr_Occurred() ? NULL : get_broken(core, NULL);
    if (!broken)
        return NULL;
    bool releases;
    Py_BEGIN_CRITICAL_SECTION(core);
    releases = cleanup == CLEANUP_DONE && !core->last_broken;
    if (releases) {
        core->last_report.size = sizeof core->last_report;
        covey_pool_stats(core->pool, &core->last_report);
        core->last_broken = Py_NewRef(broken);
    }
    Py_END_CRITICAL_SECTION();
    Py_DECREF(broken);
    if (releases)
        core_leave(core);
    if (releases || core->cleanup < CLEANUP_REAPED)
        core->cleanup = cleanup;
    covey__event_signal(&core->service);
    covey__event_signal(&core->progress);
    Py_RETURN_NONE;
}

static PyObject *get_closed(struct core *core, void *Py_UNUSED(closure))
{
    if (!core_enter(core))
        return PyBool_FromLong(core->last_broken || core->backend->mode != COVEY__OPEN);
    bool closed = covey__pool_state(core->pool) > COVEY__POOL_RUNNING;
    core_leave(core);
    return PyBool_FromLong(closed);
}

static PyObject *get_finished(struct core *core, void *Py_UNUSED(closure))
{
    if (!core_enter(core))
        return PyBool_FromLong(!core_is_foreign(core));
    /* The reaper that a start has yet to make will use the pool. */
    bool finished = covey__pool_has_finished(core->pool) && core_is_empty(core) &&
                    !(core->processes && covey__pool_is_starting(core->pool));
    core_leave(core);
    return PyBool_FromLong(finished);
}

static PyObject *get_foreign(struct core *core, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(core_is_foreign(core));
}

static PyObject *get_receiving(struct core *core, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(activity_find(ACTIVITY_RECEIVING, core, NULL) != NULL);
}

static PyObject *get_starting(struct core *core, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(activity_find(ACTIVITY_STARTING, core, NULL) != NULL);
}

static PyObject *cached_snapshot(struct core *core, PyObject *args)
{
    Py_buffer buffer;
    if (!PyArg_ParseTuple(args, "y*", &buffer))
        return NULL;
    struct covey__snapshot_request request = {.data = buffer.buf, .size = (size_t)buffer.len};
    if (request.size >= COVEY__LEAST_SNAPSHOT && core_enter(core)) {
        PyThreadState *thread = PyEval_SaveThread();
        covey__snapshot_cache_find(&core->backend->snapshot_cache, &request, 1, true, true);
        PyEval_RestoreThread(thread);
        core_leave(core);
    }
    PyBuffer_Release(&buffer);
    return request.snapshot ? snapshot_wrap(core->state, COVEY_OK, request.snapshot)
                            : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"start", METHOD(start), METH_NOARGS, NULL},
    {"lend", METHOD(lend), METH_NOARGS, NULL},
    {"set_size", METHOD(set_size), METH_VARARGS, NULL},
    {"shut_down", METHOD(shut_down), METH_O, NULL},
    {"close_with", METHOD(close_with), METH_O, NULL},
    {"cancel_waiting", METHOD(cancel_waiting), METH_NOARGS, NULL},
    {"break_pool", METHOD(break_pool), METH_VARARGS, NULL},
    {"prepare_to_wait", METHOD(prepare_to_wait), METH_NOARGS, NULL},
    {"await_end", METHOD(await_end), METH_VARARGS, NULL},
    {"advance_cleanup", METHOD(advance_cleanup), METH_O, NULL},
    {"cached_snapshot", METHOD(cached_snapshot), METH_VARARGS, NULL},
    {"feed_next", METHOD(feed_next), METH_NOARGS, NULL},
    {"receive", METHOD(receive), METH_NOARGS, NULL},
    {"pending_tasks", METHOD(pending_tasks), METH_NOARGS, NULL},
    {"pending_maps", METHOD(pending_maps), METH_NOARGS, NULL},
    {"pool_counts", METHOD(pool_counts), METH_NOARGS, NULL},
    {"worker_counts", METHOD(worker_counts), METH_VARARGS, NULL},
    {"totals", METHOD(totals), METH_NOARGS, NULL},
    {"call_with_room", METHOD(call_with_room), METH_VARARGS, NULL},
    {"await_room", METHOD(await_room), METH_VARARGS, NULL},
    {"serve", METHOD(serve), METH_VARARGS, NULL},
    {"next_event", METHOD(next_event), METH_NOARGS, NULL},
    {"start_process", METHOD(start_process), METH_NOARGS, NULL},
    {"keep_state", METHOD(keep_state), METH_NOARGS, NULL},
    {"reaped", METHOD(reaped), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "broken", .get = (getter)get_broken},
    {.name = "closed", .get = (getter)get_closed},
    {.name = "finished", .get = (getter)get_finished},
    {.name = "foreign", .get = (getter)get_foreign},
    {.name = "receiving", .get = (getter)get_receiving},
    {.name = "starting", .get = (getter)get_starting},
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
