/*
 * Reading a map's items, and making a job of each. Such a job's tag is its item, if that must stay
 * alive or has yet to be encoded.
 */
#include "ext/pool/map/map.h"

/* Idle workers wait for a batch to be pickled. */
#define PICKLED_BATCH 32

struct call map_call(struct map *map, struct covey__job *job)
{
    return (struct call){Py_NewRef(map->function), Py_NewRef(covey__job_tag(job)), NULL,
                         !map->spread};
}

/* Ctrl-C, or a handler's sys.exit(), stays set: it must not wait for the outcomes before it. */
int map_fail_input(struct map *map)
{
    if (is_interruption())
        return COVEY__EINTERRUPTED;
    PyObject *error = PyErr_GetRaisedException();
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    map->input_error = error;
    Py_END_CRITICAL_SECTION();
    return COVEY_EFAILED;
}

int map_read_item(struct map *map)
{
    if (!map->next.item && !(map->next.item = PyIter_Next(map->items)))
        return PyErr_Occurred() ? map_fail_input(map) : COVEY_EEND;
    return COVEY_OK;
}

void map_drop_next(struct map *map)
{
    struct next_call *next = &map->next;
    if (next->state == HAS_MESSAGE)
        message_free(&next->message);
    next->state = NOT_YET_ENCODED;
    Py_CLEAR(next->error);
    Py_CLEAR(next->item);
}

void reading_begin(struct reading *reading, struct map *map)
{
    reading->map = map;
    reading->request = (struct job_request){.call.single = !map->spread,
                                            .group = covey__window_group(map->window),
                                            .reservation = covey__window_reservation(map->window),
                                            .called_ns = map->called_ns};
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    reading->settings = map->settings;
    covey__shared_ref(map->settings.options.shared);
    reading->request.call.function = Py_XNewRef(map->function);
    reading->skip_to = map->skip_to;
    Py_END_CRITICAL_SECTION();
    reading->activity = (struct activity){ACTIVITY_ENCODING, map_core(map), map, NULL};
    activity_begin(&reading->activity);
}

void reading_end(struct reading *reading)
{
    activity_end(&reading->activity);
    Py_XDECREF(reading->request.call.function);
    covey_shared_free(reading->settings.options.shared);
}

/* A binding is a cell or a dict, the key in that, and the value. None stands for no value. */
static bool is_unchanged(PyObject *binding)
{
    PyObject *holder = PyTuple_GET_ITEM(binding, 0);
    PyObject *value =
        PyCell_Check(holder) ? PyCell_Get(holder) : look_up(holder, PyTuple_GET_ITEM(binding, 1));
    bool is_same = (value ? value : Py_None) == PyTuple_GET_ITEM(binding, 2);
    Py_XDECREF(value);
    return is_same;
}

/* Once the input has given the function another value for a variable, each item takes it along. */
static void check_bindings(struct reading *reading)
{
    struct map *map = reading->map;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(map->bindings); i++) {
        if (is_unchanged(PyTuple_GET_ITEM(map->bindings, i)))
            continue;
        Py_BEGIN_CRITICAL_SECTION(map_core(map));
        map->settings.function_is_apart = reading->settings.function_is_apart = false;
        Py_CLEAR(map->judge);
        Py_END_CRITICAL_SECTION();
        return;
    }
}

bool reading_prepare_item(struct reading *reading)
{
    struct map *map = reading->map;
    if (map->bindings && reading->settings.function_is_apart)
        check_bindings(reading);
    if (map->spread && !PyTuple_CheckExact(map->next.item)) {
        PyObject *arguments = PySequence_Tuple(map->next.item);
        if (!arguments)
            return false;
        Py_SETREF(map->next.item, arguments);
    }
    reading->request.call.arguments = map->next.item;
    return true;
}

static int skip_items(struct map *map, uint64_t skip_to)
{
    uint64_t first = map->next_index;
    int status = COVEY_OK;
    for (; map->next_index < skip_to && (status = map_read_item(map)) == COVEY_OK;
         map->next_index++)
        map_drop_next(map);
    covey__window_skip(map->window, map->next_index - first);
    return status;
}

/* An item that a run could not take may have been encoded, and must not be pickled again. */
static struct covey__job *job_of_next(struct reading *reading)
{
    struct next_call *next = &reading->map->next;
    struct job_request *request = &reading->request;
    request->encoded = next->state == HAS_MESSAGE ? &next->message : NULL;
    if (next->state == HAS_ERROR)
        PyErr_SetRaisedException(Py_NewRef(next->error));
    else if (reading_prepare_item(reading))
        return job_new(&reading->settings, request);
    else if (is_interruption())
        return NULL;
    return job_new_failed(&reading->settings, request);
}

/* After an interruption the item stays, for whichever thread reads on. */
static int make_job(struct reading *reading, struct covey__job **job)
{
    struct map *map = reading->map;
    covey_pool *pool = map_core(map)->pool;
    int priority = job_priority(&reading->settings);
    int status = covey__room_take(pool, reading->request.reservation, priority, 0, 0);
    if (status != COVEY_OK)
        return status;
    if (!(*job = job_of_next(reading))) {
        covey__room_return(pool, priority, 0);
        return is_main_thread() ? COVEY__EINTERRUPTED : map_fail_input(map);
    }
    if (reading->request.needs_arguments)
        covey__job_set_tag(*job, Py_NewRef(map->next.item));
    map_drop_next(map);
    map->next_index++;
    return COVEY_OK;
}

static int put_stored(struct map *map)
{
    PyObject *value = PyCell_Get(map->next.item);
    map_drop_next(map);
    if (map->span > 0) {
        map_gather(map, (struct covey__outcome){.index = map->next_index & INT64_MAX}, value);
        value = Py_NewRef(Py_None);
    }
    map->next_index++;
    return covey__window_put(map->window, value);
}

int map_read_items(void *context, struct covey__job **jobs, size_t most, size_t *count)
{
    struct map *map = context;
    struct reading reading;
    reading_begin(&reading, map);
    int status = reading.request.call.function ? COVEY_OK : COVEY_ECLOSED;
    if (status == COVEY_OK && reading.skip_to > map->next_index)
        status = skip_items(map, reading.skip_to);
    for (; status == COVEY_OK && most > 0 && (status = map_read_item(map)) == COVEY_OK; most--) {
        if (map_next_is_stored(map) && *count > 0)
            break; /* the jobs before it get their indices as they are submitted */
        if (map_next_is_stored(map)) {
            status = put_stored(map);
            continue;
        }
        if ((status = make_job(&reading, &jobs[*count])) != COVEY_OK)
            break;
        bool is_pickled = reading.request.needs_arguments && map_core(map)->processes;
        if (covey__job_ends_batch(jobs[(*count)++]) || (is_pickled && *count >= PICKLED_BATCH))
            break;
    }
    reading_end(&reading);
    return status;
}
