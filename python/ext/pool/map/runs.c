/* What a map does for its window once its items go in runs. */
#include "ext/pool/map/kept.h"

/* Gives `next` its message or its error, unless that is interrupted. */
static int encode(struct reading *reading)
{
    struct next_call *next = &reading->map->next;
    message_init(&next->message, &reading->map->submitter->settings.sender);
    enum encoding_status status =
        job_encode(&reading->settings, &reading->request.call, &next->message);
    if (status == ENCODED) {
        next->state = HAS_MESSAGE;
        return COVEY_OK;
    }
    message_free(&next->message);
    if (status == ENCODING_INTERRUPTED)
        return COVEY__EINTERRUPTED;
    next->state = HAS_ERROR;
    next->error = PyErr_GetRaisedException();
    return COVEY_OK;
}

/* Takes `next` if it suits the run. A snapshot or a descriptor needs a job to hold it. */
static bool add_next(struct map *map, struct covey__run_writer *writer, struct kept *kept)
{
    struct message *message = &map->next.message;
    if (map->next.state != HAS_MESSAGE || message->piece_count > 0 || message->lease ||
        !covey__run_fits(writer, message->size))
        return false;
    PyObject *needed = message_only_handle(message);
    if (!needed && message_needs_original(message))
        needed = map->next.item;
    if (kept_add(kept, 1, needed) < 0) {
        PyErr_Clear();
        return false;
    }
    message_write(message, covey__run_add(writer, message->size));
    covey__run_commit(writer);
    map_drop_next(map);
    return true;
}

static int add_for_thread(struct reading *reading, struct covey__run_writer *writer,
                          struct kept *kept)
{
    struct map *map = reading->map;
    if (!reading_prepare_item(reading) || kept_add(kept, 1, map->next.item) < 0)
        return map_fail_input(map);
    size_t index = covey__run_count(writer);
    memcpy(covey__run_add(writer, sizeof index), &index, sizeof index);
    covey__run_commit(writer);
    Py_CLEAR(map->next.item);
    return COVEY_OK;
}

static int fill(struct reading *reading, struct covey__run_writer *writer, struct kept *kept)
{
    struct map *map = reading->map;
    while (!covey__run_is_full(writer)) {
        int status = map_read_item(map);
        if (status == COVEY_OK && map_next_is_stored(map))
            break;
        if (status == COVEY_OK && map->next.state == NOT_YET_ENCODED) {
            if (map->spread && !PyTuple_CheckExact(map->next.item) &&
                !PyList_CheckExact(map->next.item))
                break; /* unpacking it could fail */
            if (!map_core(map)->processes) {
                if ((status = add_for_thread(reading, writer, kept)) != COVEY_OK)
                    return status;
                continue;
            }
            status = reading_prepare_item(reading) ? encode(reading) : map_fail_input(map);
        }
        if (status != COVEY_OK || !add_next(map, writer, kept))
            return status;
    }
    return COVEY_OK;
}

/* A run lies within one span, so that a failure can give up the rest of that and no more. */
int map_read_run(void *context, struct covey__run_writer *writer)
{
    struct map *map = context;
    struct core *core = map_core(map);
    if (map->span > 0 && writer->most > map->span - map->next_index % map->span)
        writer->most = map->span - map->next_index % map->span;
    if (!core->processes)
        writer->item_size = sizeof(size_t);
    struct kept *kept = kept_new();
    if (!kept)
        return map_fail_input(map);
    struct reading reading;
    reading_begin(&reading, map);
    const struct job_request *request = &reading.request;
    struct covey__job_spec spec = {
        .options = &reading.settings.options, .group = request->group, .tag = kept};
    int status = COVEY_OK;
    if (request->call.function && reading.skip_to <= map->next_index &&
        covey__pool_wants_arguments(core->pool, request->reservation,
                                    job_priority(&reading.settings)) &&
        covey__run_begin(writer, core->pool, spec)) {
        atomic_fetch_add(&core->filling, 1);
        status = fill(&reading, writer, kept);
        atomic_fetch_sub(&core->filling, 1);
        map->next_index += covey__run_count(writer);
        count_add(&core->sent_bytes, core->processes ? writer->end : 0);
    }
    reading_end(&reading);
    kept_release(kept, 1);
    return status;
}

/* Gives a result that is no pickle, or NULL and leaves the reader as it was. */
static PyObject *read_direct(struct reader *reader)
{
    /* The first of NumPy's objects may take an import, which a signal handler could interrupt. */
    reader->may_not_import = true;
    PyObject *value =
        reader->size > 0 && !is_pickle(reader->data, reader->size) ? direct_read(reader) : NULL;
    reader->may_not_import = false;
    if (!value) {
        PyErr_Clear();
        reader->position = 0;
    }
    return value;
}

/* Takes what a worker thread has left in the place of an item. */
static PyObject *take_from_thread(struct covey__job *job, size_t index)
{
    PyObject *objects = kept_objects(covey__job_tag(job));
    PyObject *value = PySequence_GetItem(objects, (Py_ssize_t)index);
    PyList_SetItem(objects, (Py_ssize_t)index, Py_NewRef(Py_None));
    return value;
}

/* As for other jobs, the clock is read only for outcomes that take Python code. */
int map_receive_run(void *context, struct covey__job *job, const void *list, size_t offset,
                    struct covey__outcome *outcomes, size_t count, size_t *done)
{
    struct map *map = context;
    struct core *core = map_core(map);
    struct activity activity = {ACTIVITY_RECEIVING, core, map, NULL};
    activity_begin(&activity);
    size_t first = covey__run_items(job).first;
    size_t first_offset = offset;
    int status = COVEY_OK;
    for (int64_t deadline = 0; status == COVEY_OK && *done < count; ++*done) {
        struct covey__outcome *outcome = &outcomes[*done];
        struct reader reader = {.state = core->state, .owner = covey__job_future(job)};
        if (list)
            reader.data = covey__entry_next(list, &offset, &reader.size);
        PyObject *value =
            list && !core->processes ? take_from_thread(job, first + *done) : read_direct(&reader);
        if (value)
            map_log_result(map, outcome->index, value);
        if (!value && !map_is_needless(map, job, outcome->index)) {
            deadline = deadline != 0 ? deadline : covey__deadline(RECEIVING_NS);
            if (!(value = map_value_of(map, job, list ? &reader : NULL, outcome))) {
                status = COVEY__EINTERRUPTED;
                break;
            }
            status = covey__passed(deadline) ? COVEY_ETIMEDOUT : COVEY_OK;
        }
        if (value && map->span > 0)
            map_gather(map, *outcome, value);
        else
            outcome->value = value;
    }
    map->result_bytes += offset - first_offset;
    if (list && !core->processes)
        count_add(&core->busy_ns, (uint64_t)job_end(job).run_ns * *done);
    if (*done > 0)
        job_clear(core, job);
    kept_release(covey__job_tag(job), *done);
    activity_end(&activity);
    return status;
}
