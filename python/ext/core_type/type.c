/* The type Core: an engine pool whose workers a Python subclass starts. */
#include "ext/codec/snapshot.h"
#include "ext/core_type/methods.h"
#include "ext/pool/map/map.h"
#include "ext/pool/room.h"
#include "ext/pool/service.h"
#include "ext/pool/start.h"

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
    if (!core->tasks && !(core->tasks = covey__group_new()))
        return discard(PyErr_NoMemory());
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
    core->host =
        remote ? remote->calls
               : (struct host_calls){covey__host_wait, covey__host_stack, covey__host_activity};
    core->fork_depth = covey__fork_depth;
    core->processes = processes;
    core->users = 1;
    covey__list_init(&core->maps);
    covey__list_init(&core->threads);
    covey__pool_set_host(core->pool, &core->service);
    if (remote) { /* its workers have been started */
        core->starts = covey__pool_size(core->pool);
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
    covey__group_free(core->tasks);
    repeats_forget(&core->repeats, MADE_NOW);
    Py_XDECREF(core->owner);
    Py_XDECREF(core->last_broken);
    type->tp_free(core);
    Py_DECREF(type);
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

/* Feeds the oldest map first. A later one is queued behind it, and would block the one feeder. */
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
        covey__snapshot_cache_find(covey__pool_snapshot_cache(core->pool), &request, 1, true, true);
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
    {"shut_down", METHOD(shut_down_method), METH_O, NULL},
    {"close_with", METHOD(close_with_method), METH_O, NULL},
    {"cancel_waiting", METHOD(cancel_waiting_method), METH_NOARGS, NULL},
    {"break_pool", METHOD(break_pool_method), METH_VARARGS, NULL},
    {"prepare_to_wait", METHOD(prepare_to_wait_method), METH_NOARGS, NULL},
    {"await_end", METHOD(await_end_method), METH_VARARGS, NULL},
    {"advance_cleanup", METHOD(advance_cleanup_method), METH_O, NULL},
    {"cached_snapshot", METHOD(cached_snapshot), METH_VARARGS, NULL},
    {"feed_next", METHOD(feed_next), METH_NOARGS, NULL},
    {"receive", METHOD(receive), METH_NOARGS, NULL},
    {"pending_tasks", METHOD(pending_tasks_method), METH_NOARGS, NULL},
    {"pending_maps", METHOD(pending_maps_method), METH_NOARGS, NULL},
    {"pool_counts", METHOD(pool_counts_method), METH_NOARGS, NULL},
    {"worker_counts", METHOD(worker_counts_method), METH_VARARGS, NULL},
    {"worker_activity", METHOD(worker_activity_method), METH_VARARGS, NULL},
    {"start_all", METHOD(start_all_method), METH_NOARGS, NULL},
    {"limit_initializers", METHOD(limit_initializers_method), METH_VARARGS, NULL},
    {"totals", METHOD(totals_method), METH_NOARGS, NULL},
    {"call_with_room", METHOD(call_with_room), METH_VARARGS, NULL},
    {"await_room", METHOD(await_room), METH_VARARGS, NULL},
    {"serve", METHOD(serve), METH_VARARGS, NULL},
    {"next_event", METHOD(next_event_method), METH_NOARGS, NULL},
    {"start_process", METHOD(start_process_method), METH_NOARGS, NULL},
    {"keep_state", METHOD(keep_state_method), METH_NOARGS, NULL},
    {"reaped", METHOD(reaped_method), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "broken", .get = (getter)core_get_broken},
    {.name = "closed", .get = (getter)core_get_closed},
    {.name = "finished", .get = (getter)core_get_finished},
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
