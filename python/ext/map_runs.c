/* What a map does for its window once its items go in runs. Only small, plain items do. */
#include "map.h"

#include "os/clock.h"

/* Takes `next_item` if it suits the run. */
static bool add_item(struct map *map, struct covey__run_writer *writer)
{
    PyObject *item = map->next_item;
    if (map->spread && !PyTuple_CheckExact(item))
        return false;
    struct message message;
    message_init(&message);
    void *entry = call_encode_plain(&message, &map->settings.sender, item, !map->spread)
                      ? covey__run_add(writer, message.size)
                      : NULL;
    if (entry) {
        message_write(&message, entry);
        map->next_item = NULL;
        Py_DECREF(item);
    }
    message_free(&message);
    return entry != NULL;
}

/* A run lies within one share, so that a failure can give up the rest of that and no more. */
int map_read_run(void *context, struct covey__run_writer *writer)
{
    struct map *map = context;
    struct core *core = map_core(map);
    covey_submit_options options;
    bool skips;
    Py_BEGIN_CRITICAL_SECTION(core);
    options = map->settings.options;
    covey__shared_ref(options.shared);
    skips = map->skip_to > map->next_index;
    Py_END_CRITICAL_SECTION();
    if (map->share > 0 && writer->most > map->share - map->next_index % map->share)
        writer->most = map->share - map->next_index % map->share;

    struct covey__job_spec spec = {.options = &options, .group = covey__window_group(map->window)};
    int status = COVEY_OK;
    if (options.shared && !skips && covey__run_begin(writer, core->pool, spec)) {
        struct activity activity = {ACTIVITY_ENCODING, core, map, NULL};
        activity_begin(&activity);
        while (writer->count < writer->most && (status = map_read_item(map)) == COVEY_OK &&
               add_item(map, writer))
            continue;
        activity_end(&activity);
        map->next_index += writer->count;
        count_add(&core->sent_bytes, writer->end);
    }
    covey_shared_free(options.shared);
    return status;
}

/* Gives a plain result, or NULL and leaves the reader as it was. */
static PyObject *read_plain(struct reader *reader)
{
    if (!is_built_in_message(reader->data, reader->size))
        return NULL;
    PyObject *value = reader_value(reader);
    if (!value) {
        PyErr_Clear();
        reader->position = 0;
    }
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
    int status = COVEY_OK;
    for (int64_t deadline = 0; status == COVEY_OK && *done < count; ++*done) {
        struct covey__outcome *outcome = &outcomes[*done];
        struct reader reader = {.state = core->state, .owner = &job->future};
        if (list)
            reader.data = covey__entry_next(list, &offset, &reader.size);
        PyObject *value = read_plain(&reader);
        if (!value && !map_is_needless(map, job, outcome->index)) {
            deadline = deadline != 0 ? deadline : covey__deadline(RECEIVING_NS);
            if (!(value = map_value_of(map, job, list ? &reader : NULL, outcome))) {
                status = COVEY__EINTERRUPTED;
                break;
            }
            status = covey__passed(deadline) ? COVEY_ETIMEDOUT : COVEY_OK;
        }
        if (value && map->share > 0)
            map_gather(map, *outcome, value);
        else
            outcome->value = value;
    }
    activity_end(&activity);
    return status;
}
