/* Reading a map's items in chunks, each of which is one job and one message. */
#include "ext/codec/leases.h"
#include "ext/pool/map/kept.h"
#include "ext/pool/signals.h"

/* So many items of an iterator are read before it is known whether their chunk may be cut. */
#define FIRST_READ 8192

/* Reads on until it has the items up to `end`, or the last. */
static int read_ahead(struct map *map, uint64_t end)
{
    PyObject *items = map->read_ahead;
    if (!items || map->read_ahead_index + (uint64_t)PyList_GET_SIZE(items) == map->next_index) {
        Py_XSETREF(map->read_ahead, items = PyList_New(0));
        map->read_ahead_index = map->next_index;
    }
    for (PyObject *item; items && map->read_ahead_index + (uint64_t)PyList_GET_SIZE(items) < end &&
                         (item = PyIter_Next(map->items));) {
        if (PyList_Append(items, item) < 0)
            items = NULL;
        Py_DECREF(item);
    }
    return PyErr_Occurred() ? map_fail_input(map) : COVEY_OK;
}

/*
 * Finds the next items, and with `to_the_end` all that are left of the standard library's chunk. A
 * list, tuple or range is read in place. That leaves an item its one reference, by which the direct
 * codec knows that nothing else has it.
 */
static int find_items(struct map *map, bool to_the_end, struct chunk_request *request)
{
    uint64_t end = (map->next_index / map->span + 1) * map->span;
    uint64_t wanted = end;
    request->sequence = map->items;
    request->first = (size_t)map->next_index;
    if (PyIter_Check(map->items)) {
        bool has_any =
            map->read_ahead &&
            map->read_ahead_index + (uint64_t)PyList_GET_SIZE(map->read_ahead) > map->next_index;
        uint64_t start = has_any ? map->read_ahead_index : map->next_index;
        if (!to_the_end && start + FIRST_READ < end)
            wanted = start + FIRST_READ;
        int status = read_ahead(map, wanted);
        if (status != COVEY_OK)
            return status;
        request->sequence = map->read_ahead;
        request->first = (size_t)(map->next_index - map->read_ahead_index);
    }
    size_t length = (size_t)PySequence_Size(request->sequence);
    size_t left = length > request->first ? length - request->first : 0;
    request->count = left < end - map->next_index ? left : (size_t)(end - map->next_index);
    request->is_to_the_end = wanted == end || map->next_index + left >= end;
    return request->count > 0 ? COVEY_OK : COVEY_EEND;
}

static bool was_interrupted(const struct message *message, const struct chunk_request *request)
{
    PyObject *error = PyErr_GetRaisedException();
    PyObject *whole = PyTuple_Pack(2, request->function ? request->function : Py_None,
                                   request->pickled ? request->pickled : Py_None);
    PyErr_SetRaisedException(error);
    bool is_interrupted = whole && encoding_was_interrupted(message, whole);
    Py_XDECREF(whole);
    return is_interrupted;
}

/* Gives `next` its message or its error, unless that is interrupted or the input has ended. */
static int encode(struct reading *reading, bool to_the_end)
{
    struct map *map = reading->map;
    struct next_call *next = &map->next;
    bool is_apart = reading->settings.function_is_apart;
    struct chunk_request request = {.function = is_apart ? NULL : reading->request.call.function,
                                    .spread = map->spread,
                                    .judge = map->judge};
    int status = find_items(map, to_the_end, &request);
    if (status != COVEY_OK)
        return status;
    message_init(&next->message, &map->submitter->settings.sender);
    int result = chunk_encode(&next->message, &request);
    next->count = request.count;
    if (result == 0 && request.count == 0) {
        message_free(&next->message);
        return encode(reading, true);
    }
    if (result == 0) {
        next->state = HAS_MESSAGE;
        next->may_cut = request.may_cut;
        next->item = request.pickled;
        return COVEY_OK;
    }
    bool is_interrupted = was_interrupted(&next->message, &request);
    message_free(&next->message);
    Py_XDECREF(request.pickled);
    if (is_interrupted)
        return COVEY__EINTERRUPTED;
    next->state = HAS_ERROR;
    next->error = PyErr_GetRaisedException();
    return COVEY_OK;
}

/* Gives COVEY_OK, COVEY__EFULL, or COVEY_EFAILED with an exception set. */
static int make_chunk(struct reading *reading, uint16_t name, struct covey__job **job)
{
    struct core *core = map_core(reading->map);
    struct next_call *next = &reading->map->next;
    struct message *message = &next->message;
    struct covey__job_spec spec = {.options = &reading->settings.options,
                                   .group = reading->request.group,
                                   .arg_size = message->size};
    struct pickle_holdings holdings = {0};
    struct kept *kept = NULL;
    if (message->pickled_at) {
        spec.descriptors = lease_count(message);
        next->may_cut &= spec.descriptors == 0;
        spec.tag = kept = kept_new();
        if (!kept || kept_add(kept, 0, next->item) < 0 || kept_add(kept, 0, message->lease) < 0 ||
            job_prepare_pickle(core, message, reading->request.called_ns, &spec, &holdings) < 0) {
            kept_release(kept, 1);
            return COVEY_EFAILED;
        }
    }
    int status = covey__chunk_make(job, core->pool, spec, next->count, next->may_cut);
    if (status == COVEY_OK) {
        if (kept)
            kept_add(kept, next->count, NULL);
        covey__job_set_name(*job, name);
        covey__chunk_hold_snapshots(*job, holdings.snapshots);
        message_write(message, covey__job_data(*job));
        count_add(&core->sent_bytes, message->size);
    } else {
        covey__snapshot_list_free(holdings.snapshots);
    }
    kept_release(kept, 1);
    if (status == COVEY_OK || status == COVEY__EFULL)
        return status;
    raise_status(status);
    return COVEY_EFAILED;
}

/* Threads need no message, and no task could tell where their chunk is cut. */
static int make_chunk_for_threads(struct reading *reading, uint16_t name, struct covey__job **job)
{
    struct map *map = reading->map;
    struct chunk_request request;
    int status = find_items(map, true, &request);
    if (status != COVEY_OK)
        return status;
    PyObject *items = PySequence_GetSlice(request.sequence, (Py_ssize_t)request.first,
                                          (Py_ssize_t)(request.first + request.count));
    if (items && !PyList_CheckExact(items))
        Py_SETREF(items, PySequence_List(items));
    struct kept *kept = items ? kept_new() : NULL;
    if (!kept) {
        Py_XDECREF(items);
        return map_fail_input(map);
    }
    size_t count = (size_t)PyList_GET_SIZE(items);
    kept_take(kept, items);
    struct covey__job_spec spec = {
        .options = &reading->settings.options, .group = reading->request.group, .tag = kept};
    status =
        count > 0 ? covey__chunk_make(job, map_core(map)->pool, spec, count, true) : COVEY_EEND;
    if (status == COVEY_OK) {
        kept_add(kept, count, NULL);
        covey__job_set_name(*job, name);
        map->next_index += count;
    }
    kept_release(kept, 1);
    return status;
}

/* A chunk that cannot be sent becomes a job for its first item, which fails. */
static int make_job(struct reading *reading, struct covey__job **job)
{
    struct map *map = reading->map;
    struct next_call *next = &map->next;
    int name = job_trace_name(map_core(map), reading->request.call.function);
    int status = name < 0 ? COVEY__EINTERRUPTED : COVEY_OK;
    if (status == COVEY_OK && !map_core(map)->processes)
        return make_chunk_for_threads(reading, (uint16_t)name, job);
    if (status == COVEY_OK && next->state == NOT_YET_ENCODED)
        status = encode(reading, false);
    if (status != COVEY_OK)
        return status;
    if (next->state == HAS_ERROR)
        PyErr_SetRaisedException(Py_NewRef(next->error));
    else if ((status = make_chunk(reading, (uint16_t)name, job)) == COVEY__EFULL)
        return status;
    if (PyErr_Occurred()) {
        if (!(*job = job_new_failed(&reading->settings, &reading->request)))
            return map_fail_input(map);
        map->unsent = next->count - 1;
    }
    map->next_index += next->count;
    map_drop_next(map);
    return COVEY_OK;
}

/* Passes over the rest of a chunk whose earlier piece has failed. */
static int skip_rest(struct map *map, uint64_t end)
{
    map_drop_next(map);
    uint64_t first = map->next_index;
    struct chunk_request request;
    int status = COVEY_OK;
    while (map->next_index < end && (status = find_items(map, false, &request)) == COVEY_OK)
        map->next_index += request.count;
    covey__window_skip(map->window, map->next_index - first);
    return status;
}

int map_read_chunk(void *context, struct covey__job **jobs, size_t Py_UNUSED(most), size_t *count)
{
    struct map *map = context;
    covey_pool *pool = map_core(map)->pool;
    covey__window_skip(map->window, map->unsent);
    map->unsent = 0;
    struct reading reading;
    reading_begin(&reading, map);
    int priority = job_priority(&reading.settings);
    int status = reading.request.call.function ? COVEY_OK : COVEY_ECLOSED;
    if (status == COVEY_OK && reading.skip_to > map->next_index)
        status = skip_rest(map, reading.skip_to);
    if (status == COVEY_OK)
        status = covey__room_take(pool, reading.request.reservation, priority, 0, 0);
    if (status == COVEY_OK && (status = make_job(&reading, jobs)) != COVEY_OK)
        covey__room_return(pool, priority, 0);
    *count = status == COVEY_OK;
    reading_end(&reading);
    return status;
}
