/* The loop of a worker thread. It finds each call through its job, and receives that job itself. */
#include "ext/pool/map/kept.h"
#include "ext/pool/service.h"
#include "ext/pool/start.h"
#include "ext/worker/emit.h"
#include "ext/worker/thread_call.h"
#include "ext/worker/worker.h"

/* One thread's loop. It borrows its references, from python/covey/_core/_threads.py. */
struct loop {
    struct core *core;
    struct covey__thread_worker *worker;
    struct worker_thread listed;
    struct unwrapper unwrapper;
    PyObject *begin; /* takes the worker's index, and says whether the worker is ready */
    PyObject *end;
    PyObject *pause;
};

/* For stats(). NULL means that it runs nothing. */
static void show_function(struct loop *loop, PyObject *function, int64_t started_ns)
{
    Py_BEGIN_CRITICAL_SECTION(loop->core);
    loop->listed.function = function;
    loop->listed.started_ns = started_ns;
    Py_END_CRITICAL_SECTION();
}

static bool is_to_be_retried(const struct submitter *submitter, PyObject *error)
{
    PyObject *classes = submitter->settings.sender.retry_on;
    return classes && PyErr_GivenExceptionMatches(error, classes);
}

/* These two give the job its outcome, and say whether that is a success. */
static bool run_lone_item(const struct loop *loop, struct map *map, struct covey__job *job)
{
    struct call call = map_call(map, job);
    PyObject *value = unwrapper_run(&loop->unwrapper, &call, false);
    PyObject *outcome = value ? value : PyErr_GetRaisedException();
    Py_XSETREF(*job_local_outcome(job), outcome); /* it may have that of an earlier attempt */
    call_clear(&call);
    return value != NULL;
}

/*
 * Each result takes its item's place. A chunk's outcome is the list of them, and a run's the last.
 */
static bool run_many_items(const struct loop *loop, struct map *map, const covey_task *task)
{
    struct covey__thread_worker *worker = loop->worker;
    struct covey__job *job = covey__thread_job(worker);
    PyObject *objects = kept_objects(covey__job_tag(job));
    struct call call = {.function = unwrapper_prepare(&loop->unwrapper, map->function),
                        .single = !map->spread};
    Py_ssize_t first = (Py_ssize_t) * (const size_t *)covey__task_data(task).arg;
    Py_ssize_t end = first;
    PyObject *value = NULL;
    while (call.function) {
        call.arguments = PySequence_GetItem(objects, end);
        if (!call.single)
            Py_SETREF(call.arguments, PySequence_Tuple(call.arguments));
        value = call.arguments ? unwrapper_run(&loop->unwrapper, &call, true) : NULL;
        Py_XDECREF(call.arguments);
        if (value)
            PyList_SetItem(objects, end++, value);
        if (!value || !covey__thread_next_item(worker))
            break;
    }
    Py_XDECREF(call.function);
    covey__thread_leave_run(worker, !value);
    if (value)
        value = covey__job_is_chunk(job) ? PyList_GetSlice(objects, first, end)
                                         : PySequence_GetItem(objects, end - 1);
    *job_local_outcome(job) = value ? value : PyErr_GetRaisedException();
    return value != NULL;
}

/* The engine says whether another attempt follows. If none does, the job has the outcome. */
static int fail_attempt(struct loop *loop, struct task *task, PyObject *error)
{
    Py_XSETREF(*job_local_outcome(covey__thread_job(loop->worker)), error);
    covey__thread_finish(loop->worker, CODE_RETRY);
    return task_receive(task, true);
}

static int end_task(struct loop *loop, struct task *task, enum outcome outcome, PyObject *value)
{
    task_claim(task, false); /* before its job ends, so that its callbacks run here */
    covey__thread_finish(loop->worker, outcome == OUTCOME_EXCEPTION ? CODE_RAISED : 0);
    count_add(&loop->core->busy_ns, (uint64_t)job_end(task->job).run_ns);
    return task_end(task, outcome, value, true);
}

/* These two say whether the function was bytecode, which hands the GIL to a thread that asks. */
static bool run_task(struct loop *loop, struct task *task)
{
    Py_INCREF(task);
    struct call call = task_call(task);
    bool is_bytecode = PyFunction_Check(call.function);
    show_function(loop, call.function, covey__thread_started_at(loop->worker));
    PyObject *value = unwrapper_run(&loop->unwrapper, &call, false);
    PyObject *error = value ? NULL : PyErr_GetRaisedException();
    show_function(loop, NULL, 0);
    int result = value ? end_task(loop, task, OUTCOME_RESULT, value)
                 : is_to_be_retried(task->submitter, error)
                     ? fail_attempt(loop, task, error)
                     : end_task(loop, task, OUTCOME_EXCEPTION, error);
    if (result < 0)
        PyErr_WriteUnraisable((PyObject *)task);
    Py_DECREF(task);
    return is_bytecode;
}

static bool run_items(struct loop *loop, struct map *map, const covey_task *task)
{
    Py_INCREF(map);
    struct covey__job *job = covey__thread_job(loop->worker);
    bool is_bytecode = PyFunction_Check(map->function);
    covey__thread_restart_clock(loop->worker);
    show_function(loop, map->function, covey__now());
    bool has_succeeded =
        covey__job_is_run(job) ? run_many_items(loop, map, task) : run_lone_item(loop, map, job);
    show_function(loop, NULL, 0);
    int failure = has_succeeded                                               ? 0
                  : is_to_be_retried(map->submitter, *job_local_outcome(job)) ? CODE_RETRY
                                                                              : CODE_RAISED;
    covey__thread_finish(loop->worker, failure);
    if (map_receive(map) < 0)
        PyErr_WriteUnraisable((PyObject *)map);
    Py_DECREF(map);
    return is_bytecode;
}

/* It is counted out before the jobs are read, and a submit counts its job before the threads. */
static int count_out(struct core *core)
{
    if (covey__pool_is_drained(core->pool))
        return 0;
    core->starts--;
    return core_regrow(core);
}

static void serve(struct loop *loop)
{
    struct covey__thread_worker *worker = loop->worker;
    covey_task *task;
    struct emitter emitter = {.task = &task};
    emitter_set(&emitter);
    for (;;) {
        int status = covey__thread_next(worker, false, &task);
        if (status == COVEY_ETIMEDOUT) {
            PyThreadState *thread = PyEval_SaveThread();
            while ((status = covey__thread_next(worker, true, &task)) == COVEY_ETIMEDOUT)
                continue;
            PyEval_RestoreThread(thread);
        }
        if (status != COVEY_OK)
            break;
        struct covey__job *job = covey__thread_job(worker);
        bool is_bytecode = covey__job_group(job) == loop->core->tasks
                               ? run_task(loop, covey__job_tag(job))
                               : run_items(loop, covey__job_window_context(job), task);
        if (!is_bytecode && discard(PyObject_CallNoArgs(loop->pause)) < 0)
            PyErr_WriteUnraisable(loop->pause);
    }
    emitter_set(NULL);
}

/* It holds its slot from the initializer to the clean-up, so that no other has its index. */
static void work_in_slot(struct loop *loop)
{
    struct core *core = loop->core;
    loop->listed =
        (struct worker_thread){.index = covey__thread_index(loop->worker), .is_starting = true};
    Py_BEGIN_CRITICAL_SECTION(core);
    covey__list_insert(&core->threads, &loop->listed.link);
    Py_END_CRITICAL_SECTION();
    PyObject *is_ready = PyObject_CallFunction(loop->begin, "i", loop->listed.index);
    if (!is_ready)
        PyErr_WriteUnraisable(loop->begin);
    Py_BEGIN_CRITICAL_SECTION(core);
    loop->listed.is_starting = false;
    Py_END_CRITICAL_SECTION();
    if (is_ready == Py_True)
        serve(loop);
    Py_XDECREF(is_ready);
    Py_BEGIN_CRITICAL_SECTION(core);
    loop->listed.is_leaving = true;
    Py_END_CRITICAL_SECTION();
    if (discard(PyObject_CallNoArgs(loop->end)) < 0)
        PyErr_WriteUnraisable(loop->end);
    Py_BEGIN_CRITICAL_SECTION(core);
    covey__list_remove(&loop->listed.link);
    Py_END_CRITICAL_SECTION();
}

int run_worker_thread(struct core *core, PyObject *arguments)
{
    struct loop loop = {.core = core, .unwrapper.state = core->state};
    struct unwrapper *unwrapper = &loop.unwrapper;
    if (!PyArg_ParseTuple(arguments, "OOOOO!(O!O!O!)", &loop.begin, &loop.end, &loop.pause,
                          &unwrapper->unwrap, &PyDict_Type, &unwrapper->objects, &PyType_Type,
                          &unwrapper->per_worker_type, &PyType_Type, &unwrapper->shared_type,
                          &PyType_Type, &unwrapper->partial_type))
        return -1;
    if (covey__thread_enter(core->backend, &loop.worker) == COVEY_OK) {
        work_in_slot(&loop);
        covey__thread_leave(loop.worker);
    }
    return count_out(core);
}
