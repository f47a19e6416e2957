/* Ending a core: closing it, cancelling its tasks, waiting for it, and freeing its engine pool. */
#include "ext/core_type/methods.h"
#include "ext/pool/map/map.h"
#include "ext/pool/service.h"
#include "ext/pool/start.h"

/* A paused thread pool has no threads, and needs some again to finish its tasks. */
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

PyObject *shut_down_method(struct core *core, PyObject *argument)
{
    long how = PyLong_AsLong(argument);
    if (PyErr_Occurred())
        return NULL;
    return shut_down_engine(core, (int)how);
}

/* A finalizer in Python would swallow a Ctrl-C that came while it ran. */
static PyObject *close_for_owner(struct core *core, PyObject *Py_UNUSED(reference))
{
    PyObject *result = shut_down_engine(core, COVEY_SHUTDOWN_DRAIN);
    /* The collector leaves a dead reference its callback, which would keep the core for ever. */
    Py_CLEAR(core->owner);
    return result;
}

PyObject *close_with_method(struct core *core, PyObject *owner)
{
    static PyMethodDef callback = {"close", METHOD(close_for_owner), METH_O, NULL};
    PyObject *function = PyCFunction_New(&callback, (PyObject *)core);
    core->owner = function ? PyWeakref_NewRef(owner, function) : NULL;
    Py_XDECREF(function);
    return core->owner ? Py_NewRef(Py_None) : NULL;
}

/* Spares the oldest jobs, one for each worker: those run already, or their worker is starting. */
PyObject *cancel_waiting_method(struct core *core, PyObject *Py_UNUSED(unused))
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
        groups[count] = core->tasks;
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

PyObject *break_pool_method(struct core *core, PyObject *args)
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

/*
 * Prevents two deadlocks in join(). A signal handler that joins in the middle of a map's submit
 * first submits the rest of that map. And maps lose their `buffersize`, since the thread that joins
 * takes no more results from them.
 */
PyObject *prepare_to_wait_method(struct core *core, PyObject *Py_UNUSED(unused))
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
    if (core_enter(core)) {
        covey__pool_expect_end(core->pool);
        core_leave(core);
    }
    PyObject *maps = maps_of(core);
    for (Py_ssize_t i = 0; maps && i < PyList_GET_SIZE(maps); i++) {
        struct map *map = (struct map *)PyList_GET_ITEM(maps, i);
        if (map->keeps_open)
            covey__window_set_most(map->window, 0);
    }
    return maps && discard(maps) == 0 ? Py_NewRef(Py_None) : NULL;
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

PyObject *await_end_method(struct core *core, PyObject *args)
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

PyObject *core_get_broken(struct core *core, void *Py_UNUSED(closure))
{
    if (!core_enter(core))
        return Py_NewRef(core->last_broken ? core->last_broken : Py_None);
    const char *message = covey__pool_broken(core->pool);
    PyObject *broken = message ? decode_message(message) : Py_NewRef(Py_None);
    core_leave(core);
    return broken;
}

/* The last stage frees the engine pool, after saving what stats() and `broken` need of it. */
PyObject *advance_cleanup_method(struct core *core, PyObject *argument)
{
    int cleanup = (int)PyLong_AsLong(argument);
    PyObject *broken = PyErr_Occurred() ? NULL : core_get_broken(core, NULL);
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

PyObject *core_get_closed(struct core *core, void *Py_UNUSED(closure))
{
    if (!core_enter(core))
        return PyBool_FromLong(core->last_broken ||
                               covey__pool_state(core->pool) > COVEY__POOL_RUNNING);
    bool closed = covey__pool_state(core->pool) > COVEY__POOL_RUNNING;
    core_leave(core);
    return PyBool_FromLong(closed);
}

PyObject *core_get_finished(struct core *core, void *Py_UNUSED(closure))
{
    if (!core_enter(core))
        return PyBool_FromLong(!core_is_foreign(core));
    /* A start that is under way will make a reaper, which needs the pool. */
    bool finished = covey__pool_has_finished(core->pool) && core_is_empty(core) &&
                    !(core->processes && covey__pool_is_starting(core->pool));
    core_leave(core);
    return PyBool_FromLong(finished);
}
