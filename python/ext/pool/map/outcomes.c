/* Making values of a map's jobs that have ended, and gathering those in a list. */
#include "ext/pool/map/map.h"
#include "ext/worker/worker.h"

/* Whether a failure is the item's own. If not, the map, the pool or the program is ending. */
static bool is_items_failure(int status, PyObject *error)
{
    return status != COVEY_ECANCELLED && status != COVEY_ESTOPPED && status != COVEY_EBROKEN &&
           !PyErr_GivenExceptionMatches(error, PyExc_KeyboardInterrupt);
}

/* Whether it is the items' or the results' one pickle that has failed, and not an item. */
static bool is_chunks_failure(const struct map *map, struct covey__future_outcome end)
{
    return map->has_chunks && (end.status == COVEY_OK || end.code == CODE_UNPICKLABLE ||
                               end.code == COVEY__CODE_UNSENT);
}

void map_log_result(struct map *map, uint64_t index, PyObject *result)
{
    if (!map->log)
        return;
    PyObject *entry = Py_BuildValue("KO", (unsigned long long)index, result);
    if (!entry || PyList_Append(map->log, entry) < 0)
        PyErr_WriteUnraisable((PyObject *)map);
    Py_XDECREF(entry);
}

PyObject *map_value_of(struct map *map, struct covey__job *job, struct reader *listed,
                       struct covey__outcome *outcome)
{
    struct core *core = map_core(map);
    PyObject *value = NULL;
    enum outcome kind = listed ? job_read_outcome(core, job, listed, map->function, &value)
                               : job_outcome(core, job, map->function, &value);
    bool is_returned = kind == OUTCOME_EXCEPTION && map->returns_exceptions &&
                       is_items_failure(job_end(job).status, value);
    outcome->failed = kind != OUTCOME_RESULT && !is_returned;
    if (kind == OUTCOME_RESULT)
        map_log_result(map, outcome->index, value);
    if (kind != OUTCOME_EXCEPTION && kind != OUTCOME_CANCELLED)
        return value;
    bool is_chunks = is_chunks_failure(map, job_end(job));
    uint64_t index = outcome->index;
    if (covey__job_is_chunk(job) && !is_chunks)
        index += covey__run_items(job).finished;
    Py_SETREF(value, PyObject_CallFunction(map->describe, "OKO", value, (unsigned long long)index,
                                           is_chunks ? Py_True : Py_False));
    return value || is_main_thread() ? value : PyErr_GetRaisedException();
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
    if (PyDict_CheckExact(results)) {
        PyObject *key = PyLong_FromSsize_t(index);
        int result = key ? PyDict_SetItem(results, key, value) : -1;
        Py_XDECREF(key);
        return result;
    }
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
        end = (outcome.index / map->span + 1) * map->span;
        map->skip_to = end > map->skip_to ? end : map->skip_to;
    }
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(value);
    if (outcome.index + UINT64_C(1) < end)
        covey__window_cancel(map->window, outcome.index, end, false);
}

/* A million cancelled items need no exception each. */
bool map_is_needless(struct map *map, struct covey__job *job, uint64_t index)
{
    struct covey__future_outcome end = job_end(job);
    bool needless = end.status != COVEY_OK && end.attempts == 0 && end.code != COVEY__CODE_UNSENT;
    if (needless) {
        Py_BEGIN_CRITICAL_SECTION(map_core(map));
        needless = map->is_unwanted || (map->error && map->error_index < index);
        Py_END_CRITICAL_SECTION();
    }
    return needless;
}

void map_release_item(struct map *map, struct covey__job *job)
{
    if (covey__job_is_run(job)) {
        kept_release(covey__job_tag(job), covey__run_items(job).count);
    } else if (covey__job_tag(job)) {
        PyObject *item = covey__job_tag(job);
        Py_BEGIN_CRITICAL_SECTION(map_core(map));
        covey__job_set_tag(job, NULL);
        Py_END_CRITICAL_SECTION();
        Py_DECREF(item);
    }
    job_clear(map_core(map), job);
}

static int receive_item(struct map *map, struct covey__job *job, struct covey__outcome *outcome)
{
    if (!map_is_needless(map, job, outcome->index)) {
        PyObject *value = map_value_of(map, job, NULL, outcome);
        if (!value)
            return COVEY__EINTERRUPTED;
        map->result_bytes += job_end(job).size;
        if (map->span > 0)
            map_gather(map, *outcome, value);
        else
            outcome->value = value;
    }
    map_release_item(map, job);
    covey_future_free(covey__job_future(job));
    return COVEY_OK;
}

/* The clock is read only for outcomes that take Python code or a long copy. */
int map_receive_items(void *context, struct covey__job **jobs, struct covey__outcome *outcomes,
                      size_t count, size_t *done)
{
    struct activity activity = {ACTIVITY_RECEIVING, map_core(context), context, NULL};
    activity_begin(&activity);
    int status = COVEY_OK;
    for (int64_t deadline = 0; status == COVEY_OK && *done < count;) {
        struct covey__future_outcome end = job_end(jobs[*done]);
        bool is_quick = end.status == COVEY_OK && end.size < COVEY__LARGE_ITEM &&
                        !is_pickle(end.data, end.size);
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
