/* What a map does for its window: items become jobs, and jobs that have ended become values. */
#include "map.h"
#include "start.h"

#include "os/clock.h"

/* Idle workers wait for a batch to be pickled. */
#define PICKLED_BATCH 32

struct call map_call(struct map *map, struct covey__job *job)
{
    return (struct call){Py_NewRef(map->function), Py_NewRef(covey__job_member(job)->tag), NULL,
                         !map->spread};
}

/* Keeps the exception that is set, for the end of the map. Only an interruption stays set. */
static int fail_input(struct map *map)
{
    bool interrupted = is_interruption(map_core(map));
    PyObject *error = PyErr_GetRaisedException();
    if (interrupted) {
        PyErr_SetRaisedException(error);
        return COVEY__EINTERRUPTED;
    }
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    map->input_error = error;
    Py_END_CRITICAL_SECTION();
    return COVEY_EFAILED;
}

int map_read_item(struct map *map)
{
    if (!map->next_item && !(map->next_item = PyIter_Next(map->items)))
        return PyErr_Occurred() ? fail_input(map) : COVEY_EEND;
    return COVEY_OK;
}

static int skip_items(struct map *map, uint64_t skip_to)
{
    uint64_t first = map->next_index;
    int status = COVEY_OK;
    for (; map->next_index < skip_to && (status = map_read_item(map)) == COVEY_OK;
         map->next_index++)
        Py_CLEAR(map->next_item);
    covey__window_skip(map->window, map->next_index - first);
    return status;
}

/* Makes a job for `next_item`. */
static int make_job(struct map *map, const struct job_settings *settings,
                    struct job_request *request, struct covey__job **job)
{
    covey_pool *pool = settings->core->pool;
    int status = covey__room_take(pool, request->reservation, job_priority(settings), 0, 0);
    if (status != COVEY_OK)
        return status;
    PyObject *item = map->next_item;
    map->next_item = NULL;
    if (map->spread && !PyTuple_CheckExact(item))
        Py_SETREF(item, PySequence_Tuple(item));
    request->call.arguments = item;
    *job = item ? job_new(settings, request) : job_new_failed(settings, request);
    if (!*job) {
        Py_XDECREF(item);
        covey__room_return(pool, job_priority(settings), 0);
        return fail_input(map);
    }
    if (request->needs_arguments)
        covey__job_member(*job)->tag = item;
    else
        Py_XDECREF(item);
    map->next_index++;
    return COVEY_OK;
}

static bool ends_batch(struct covey__job *job, size_t count, bool is_pickled)
{
    const struct covey__blob *blob = covey__job_blob(job);
    return (blob && blob->size + blob->snapshot_bytes >= COVEY__LARGE_ITEM) ||
           job->hold != COVEY__NOT_HELD || job->descriptors > 0 ||
           (is_pickled && count >= PICKLED_BATCH);
}

/* Another thread may close the map meanwhile, so this takes references of its own. */
static int read_items(void *context, struct covey__job **jobs, size_t most, size_t *count)
{
    struct map *map = context;
    struct job_settings settings;
    struct job_request request = {.call.single = !map->spread,
                                  .group = covey__window_group(map->window),
                                  .reservation = covey__window_reservation(map->window),
                                  .called_ns = map->called_ns};
    uint64_t skip_to;
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    settings = map->settings;
    covey__shared_ref(settings.options.shared);
    request.call.function = Py_XNewRef(map->function);
    skip_to = map->skip_to;
    Py_END_CRITICAL_SECTION();

    struct activity activity = {ACTIVITY_ENCODING, settings.core, map, NULL};
    activity_begin(&activity);
    int status = request.call.function ? COVEY_OK : COVEY_ECLOSED;
    if (status == COVEY_OK && skip_to > map->next_index)
        status = skip_items(map, skip_to);
    while (status == COVEY_OK && *count < most && (status = map_read_item(map)) == COVEY_OK &&
           (status = make_job(map, &settings, &request, &jobs[*count])) == COVEY_OK) {
        ++*count;
        if (ends_batch(jobs[*count - 1], *count,
                       request.needs_arguments && settings.core->processes))
            break;
    }
    activity_end(&activity);
    Py_XDECREF(request.call.function);
    covey_shared_free(settings.options.shared);
    return status;
}

static int on_submitted(void *context)
{
    return core_grow(map_core(context)) < 0 ? COVEY__EINTERRUPTED : COVEY_OK;
}

static void release_item(void *context, struct covey__job *job)
{
    struct covey__member *member = covey__job_member(job);
    PyObject *item = member->tag;
    if (item) {
        Py_BEGIN_CRITICAL_SECTION(map_core(context));
        member->tag = NULL;
        Py_END_CRITICAL_SECTION();
        Py_DECREF(item);
    }
    job_clear(map_core(context), job);
}

/* Whether a failure is the item's own. If not, the map, the pool or the program is ending. */
static bool is_items_failure(const covey_future *job, PyObject *error)
{
    return job->status != COVEY_ECANCELLED && job->status != COVEY_ESTOPPED &&
           job->status != COVEY_EBROKEN &&
           !PyErr_GivenExceptionMatches(error, PyExc_KeyboardInterrupt);
}

PyObject *map_value_of(struct map *map, struct covey__job *job, struct reader *listed,
                       struct covey__outcome *outcome)
{
    struct core *core = map_core(map);
    PyObject *value = NULL;
    enum outcome kind = listed ? job_read_outcome(core, job, listed, map->function, &value)
                               : job_outcome(core, job, map->function, &value);
    bool is_returned = kind == OUTCOME_EXCEPTION && map->returns_exceptions &&
                       is_items_failure(&job->future, value);
    outcome->failed = kind != OUTCOME_RESULT && !is_returned;
    if (kind == OUTCOME_EXCEPTION || kind == OUTCOME_CANCELLED) {
        Py_SETREF(value, PyObject_CallFunction(map->describe, "OK", value,
                                               (unsigned long long)outcome->index));
        if (!value && !is_interruption(core))
            value = PyErr_GetRaisedException();
    }
    return value;
}

/* Called under the lock. Gives a reference to drop. */
static PyObject *store_error(struct map *map, uint64_t index, PyObject *error)
{
    if (map->error && map->error_index < index)
        return error;
    PyObject *later = map->error;
    map->error = error;
    map->error_index = index;
    return later;
}

/* Called under the lock. Items end nearly in order, so the list seldom has a gap to fill. */
static int store_result(PyObject *results, Py_ssize_t index, PyObject *value)
{
    if (index < PyList_GET_SIZE(results))
        return PyList_SetItem(results, index, Py_NewRef(value));
    while (PyList_GET_SIZE(results) < index) {
        if (PyList_Append(results, Py_None) < 0)
            return -1;
    }
    return PyList_Append(results, value);
}

/* The standard Pool gives a chunk up at its first failure, and so does this. */
void map_gather(struct map *map, struct covey__outcome outcome, PyObject *value)
{
    uint64_t end = 0;
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    if (!outcome.failed && !map->error &&
        store_result(map->results, (Py_ssize_t)outcome.index, value) < 0) {
        Py_SETREF(value, PyErr_GetRaisedException());
        outcome.failed = true;
    }
    if (outcome.failed) {
        value = store_error(map, outcome.index, value);
        end = (outcome.index / map->share + 1) * map->share;
        map->skip_to = end > map->skip_to ? end : map->skip_to;
    }
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(value);
    if (outcome.index + UINT64_C(1) < end)
        covey__window_cancel(map->window, outcome.index, end, false);
}

/* A million cancelled items need no exception each. */
bool map_is_needless(struct map *map, const struct covey__job *job, uint64_t index)
{
    bool needless = job->future.status != COVEY_OK && job->future.attempts == 0 &&
                    job->future.code != COVEY__CODE_UNSENT;
    if (needless) {
        Py_BEGIN_CRITICAL_SECTION(map_core(map));
        needless = map->is_unwanted || (map->error && map->error_index < index);
        Py_END_CRITICAL_SECTION();
    }
    return needless;
}

static int receive_item(struct map *map, struct covey__job *job, struct covey__outcome *outcome)
{
    if (!map_is_needless(map, job, outcome->index)) {
        PyObject *value = map_value_of(map, job, NULL, outcome);
        if (!value)
            return COVEY__EINTERRUPTED;
        if (map->share > 0)
            map_gather(map, *outcome, value);
        else
            outcome->value = value;
    }
    release_item(map, job);
    covey_future_free(&job->future);
    return COVEY_OK;
}

/* The clock is read only for outcomes that take Python code or a long copy. */
static int receive(void *context, struct covey__job **jobs, struct covey__outcome *outcomes,
                   size_t count, size_t *done)
{
    struct activity activity = {ACTIVITY_RECEIVING, map_core(context), context, NULL};
    activity_begin(&activity);
    int status = COVEY_OK;
    for (int64_t deadline = 0; status == COVEY_OK && *done < count;) {
        const covey_future *job = &jobs[*done]->future;
        bool is_quick = job->status == COVEY_OK && job->size < COVEY__LARGE_ITEM &&
                        (job->size == 0 || is_built_in_message(job->payload, job->size));
        if (!is_quick && deadline == 0)
            deadline = covey__deadline(RECEIVING_NS);
        status = receive_item(context, jobs[*done], &outcomes[*done]);
        *done += status == COVEY_OK;
        if (status == COVEY_OK && !is_quick && covey__passed(deadline))
            status = COVEY_ETIMEDOUT;
    }
    activity_end(&activity);
    return status;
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

/* The map stays listed until its callback is handed over, so no pool ends before. */
static void complete(void *context)
{
    struct map *map = context;
    struct core *core = map_core(map);
    PyObject *error = PyErr_Occurred() ? PyErr_GetRaisedException() : NULL;
    if (map->on_complete && discard(PyObject_CallNoArgs(map->on_complete)) < 0)
        PyErr_WriteUnraisable((PyObject *)map);
    PyObject *function;
    PyObject *on_complete;
    covey_shared *shared;
    Py_BEGIN_CRITICAL_SECTION(core);
    covey__list_remove(&map->link);
    function = map->function;
    on_complete = map->on_complete;
    shared = map->settings.options.shared;
    map->function = map->on_complete = NULL;
    map->settings.options.shared = NULL;
    Py_END_CRITICAL_SECTION();
    if (on_complete)
        core_count_listener(core, -1);
    if (core->cleanup != CLEANUP_NONE)
        covey__event_signal(&core->service);
    covey_shared_free(shared);
    Py_XDECREF(on_complete);
    Py_DECREF(function);
    Py_DECREF(map); /* whoever got here holds another */
    if (error)
        PyErr_SetRaisedException(error);
}

const struct covey__window_ops map_window_ops = {
    .read = read_items,
    .submitted = on_submitted,
    .refused = release_item,
    .receive = receive,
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
