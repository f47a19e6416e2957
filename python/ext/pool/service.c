/*
 * A process pool's service thread. It receives at once the jobs that somebody listens to, and the
 * others at intervals, so that a stream of small tasks does not fight it for the GIL. It encodes
 * the calls of held jobs when they are due. It runs no callback, and sleeps while the pool has no
 * job.
 */
#include "ext/pool/service.h"
#include "ext/codec/leases.h"
#include "ext/pool/map/map.h"
#include "ext/pool/throttle.h"

#define INTERVAL COVEY_MS(25)

int core_receive(struct core *core)
{
    core_catch_up(core);
    bool takes_no_more =
        covey__pool_is_cancelling(core->pool) || covey__pool_has_finished(core->pool);
    PyObject *maps = tasks_receive(core) < 0 ? NULL : maps_of(core);
    int result = maps ? 0 : -1;
    for (Py_ssize_t i = 0; result == 0 && i < PyList_GET_SIZE(maps); i++) {
        struct map *map = (struct map *)PyList_GET_ITEM(maps, i);
        if (takes_no_more)
            map_close(map, COVEY_ECLOSED);
        result = map_receive(map);
    }
    Py_XDECREF(maps);
    return result;
}

bool core_is_empty(struct core *core)
{
    bool is_empty;
    Py_BEGIN_CRITICAL_SECTION(core);
    is_empty = covey__group_count(core->tasks) == 0 && covey__list_empty(&core->maps);
    Py_END_CRITICAL_SECTION();
    return is_empty;
}

/* Gives a reference to what keeps the settings alive, or NULL if the job has been cancelled. */
static PyObject *find_call(struct core *core, struct covey__job *job, struct job_settings *settings,
                           struct call *call)
{
    struct submitter *submitter = NULL;
    Py_BEGIN_CRITICAL_SECTION(core);
    if (!job_has_ended(job) && covey__job_group(job) == core->tasks) {
        struct task *task = covey__job_tag(job);
        submitter = task->submitter;
        *settings = submitter->settings;
        *call = (struct call){Py_NewRef(task->function), Py_NewRef(task->arguments),
                              Py_XNewRef(task->keywords), false};
    } else if (!job_has_ended(job)) {
        struct map *map = covey__job_window_context(job);
        submitter = map->submitter;
        *settings = map->settings;
        *call = map_call(map, job);
    }
    if (submitter)
        covey__shared_ref(settings->options.shared);
    Py_XINCREF(submitter);
    Py_END_CRITICAL_SECTION();
    return (PyObject *)submitter;
}

/* Says whether the job has been dealt with. If memory is short, it waits for the next round. */
static bool give_argument(struct core *core, struct covey__job *job)
{
    struct job_settings settings;
    struct job_request request = {
        .called_ns = covey__job_settings(job).submitted_ns, .is_due = true, .held = job};
    PyObject *submitter = find_call(core, job, &settings, &request.call);
    if (!submitter)
        return true;
    struct covey__job *source = job_new(&settings, &request);
    PyErr_Clear();
    if (source && !covey__held_give_argument(core->pool, job, source)) {
        lease_drop(core->state, job);
        job_clear(core, source);
        covey__job_destroy(core->pool, source);
    }
    jobs_encoded(core);
    covey_shared_free(settings.options.shared);
    call_clear(&request.call);
    Py_DECREF(submitter);
    return source != NULL;
}

/* Says whether more may be due. It stops now and then, so that outcomes are received meanwhile. */
static bool give_arguments(struct core *core)
{
    int64_t until = covey__deadline(COVEY_MS(1));
    for (struct covey__job *job; (job = covey__held_next_due(core->pool));) {
        bool given = give_argument(core, job);
        covey_future_free(covey__job_future(job));
        if (!given || covey__passed(until))
            return given;
    }
    return false;
}

/* A worker calls when it finds nobody serving leases. Only a pool on this machine has those. */
static void answer_workers(struct core *core)
{
    if (core->host.wait == covey__host_wait && covey__host_take_call(core->backend) &&
        discard(PyObject_CallMethod((PyObject *)core, "_serve_leases", NULL)) < 0)
        PyErr_WriteUnraisable((PyObject *)core);
}

void run_service(struct core *core)
{
    for (;;) {
        struct covey__wait wait = covey__event_wait(&core->service, COVEY_FOREVER);
        bool may_sleep = covey__pool_host_may_sleep(core->pool);
        bool is_last = core->cleanup != CLEANUP_NONE;
        answer_workers(core);
        if (core_receive(core) < 0)
            PyErr_WriteUnraisable((PyObject *)core);
        throttle_caught_up(core);
        jobs_encoded(core); /* the last that were held may have been cancelled */
        if (is_last && core_is_empty(core))
            return;
        bool has_more = give_arguments(core);
        bool is_urgent = core->listeners > 0 || covey__pool_lacks_arguments(core->pool);
        /* A job is counted as ended a moment before its group has it. */
        if (!may_sleep || covey__group_count(core->tasks) > 0)
            wait.deadline = covey__deadline(INTERVAL);

        PyThreadState *thread = PyEval_SaveThread();
        if (is_urgent && !may_sleep && !has_more)
            covey__pool_collect(core->pool, &wait);
        else if (!has_more)
            covey__wait_asleep(&wait);
        PyEval_RestoreThread(thread);
    }
}
