/* A map as the user of its window: the window's operations, and the map's end. */
#include "ext/pool/map/map.h"
#include "ext/pool/start.h"
#include "ext/pool/throttle.h"

static int read_jobs(void *context, struct covey__job **jobs, size_t most, size_t *count)
{
    const struct map *map = context;
    return (map->has_chunks ? map_read_chunk : map_read_items)(context, jobs, most, count);
}

static void on_refused(void *context, struct covey__job *job)
{
    map_release_item(context, job);
}

static int on_submitted(void *context)
{
    return core_grow(map_core(context)) < 0 ? COVEY__EINTERRUPTED : COVEY_OK;
}

static void discard_value(void *value)
{
    Py_DECREF((PyObject *)value);
}

static int wait_for(void *Py_UNUSED(context), struct covey__source *source,
                    const struct covey__wait *wait, bool exclusive)
{
    return host_wait(source, wait, exclusive) < 0 ? COVEY__EINTERRUPTED : COVEY_OK;
}

/* The map stays listed until its results are stored and its callback is handed over, so no pool
 * ends before. */
static void complete(void *context)
{
    struct map *map = context;
    struct core *core = map_core(map);
    PyObject *error = PyErr_Occurred() ? PyErr_GetRaisedException() : NULL;
    if (map->close_log && discard(PyObject_CallNoArgs(map->close_log)) < 0)
        PyErr_WriteUnraisable((PyObject *)map);
    if (map->on_complete)
        throttle_add(core, &map->throttled_kib, map->result_bytes);
    if (map->on_complete && discard(PyObject_CallNoArgs(map->on_complete)) < 0)
        PyErr_WriteUnraisable((PyObject *)map);
    PyObject *function;
    PyObject *on_complete;
    PyObject *close_log;
    covey_shared *shared;
    Py_BEGIN_CRITICAL_SECTION(core);
    covey__list_remove(&map->link);
    function = map->function;
    on_complete = map->on_complete;
    shared = map->settings.options.shared;
    close_log = map->close_log;
    map->function = map->on_complete = map->close_log = NULL;
    map->settings.options.shared = NULL;
    Py_END_CRITICAL_SECTION();
    if (on_complete) {
        core_count_listener(core, -1);
        throttle_expect(core, -1);
    }
    if (core->cleanup != CLEANUP_NONE)
        covey__event_signal(&core->service);
    covey_shared_free(shared);
    Py_XDECREF(on_complete);
    Py_XDECREF(close_log);
    Py_DECREF(function);
    Py_DECREF(map); /* whoever got here holds another */
    if (error)
        PyErr_SetRaisedException(error);
}

const struct covey__window_ops map_window_ops = {
    .read = read_jobs,
    .submitted = on_submitted,
    .refused = on_refused,
    .receive = map_receive_items,
    .read_run = map_read_run,
    .receive_run = map_receive_run,
    .discard = discard_value,
    .wait = wait_for,
    .complete = complete,
};

/* A pool is freed only after all of its maps are complete. */
void map_close(struct map *map, int status)
{
    if (core_enter(map_core(map))) {
        covey__window_close(map->window, status);
        core_leave(map_core(map));
    }
}

int map_receive(struct map *map)
{
    return covey__window_receive(map->window, COVEY_FOREVER) == COVEY_OK ? 0 : -1;
}

void maps_submit_read_items(struct core *core)
{
    if (atomic_load(&core->filling) == 0)
        return;
    Py_BEGIN_CRITICAL_SECTION(core);
    for (struct covey__link *link = core->maps.next; link != &core->maps; link = link->next)
        covey__window_submit_read_items(COVEY__CONTAINER(link, struct map, link)->window);
    Py_END_CRITICAL_SECTION();
}

PyObject *maps_of(struct core *core)
{
    PyObject *maps = PyList_New(0);
    int result = maps ? 0 : -1;
    Py_BEGIN_CRITICAL_SECTION(core);
    for (struct covey__link *link = core->maps.next; result == 0 && link != &core->maps;
         link = link->next)
        result = PyList_Append(maps, (PyObject *)COVEY__CONTAINER(link, struct map, link));
    Py_END_CRITICAL_SECTION();
    if (result < 0)
        Py_CLEAR(maps);
    return maps;
}
