/* The loop of a worker thread. It finds each call through its job, and receives that job itself. */
#include "ext/pool/map_kept.h"
#include "ext/pool/service.h"
#include "ext/pool/start.h"
#include "ext/worker/emit.h"

/* What python/covey/_core/_threads.py gives the loop. */
struct helpers {
    PyObject *pause;
    PyObject *handles; /* a set, which is empty unless covey.share() is in use */
    PyObject *unwrap;
};

/* No pickle turns the handles of covey.share() into their objects here. */
static PyObject *run_call(const struct helpers *helpers, const struct call *call)
{
    if (PySet_GET_SIZE(helpers->handles) == 0)
        return call_run(call);
    PyObject *parts =
        PyObject_CallFunction(helpers->unwrap, call->single ? "O(O)O" : "OOO", call->function,
                              call->arguments, call->keywords ? call->keywords : Py_None);
    struct call unwrapped = {0};
    PyObject *value = NULL;
    if (parts && PyArg_ParseTuple(parts, "OO!O!", &unwrapped.function, &PyTuple_Type,
                                  &unwrapped.arguments, &PyDict_Type, &unwrapped.keywords))
        value = call_run(&unwrapped);
    Py_XDECREF(parts);
    return value;
}

/* These two give the job its outcome, and say whether that is a success. */
static bool run_lone_item(const struct helpers *helpers, struct map *map, struct covey__job *job)
{
    struct call call = map_call(map, job);
    PyObject *value = run_call(helpers, &call);
    *job_local_outcome(job) = value ? value : PyErr_GetRaisedException();
    call_clear(&call);
    return value != NULL;
}

/* Each result takes its item's place. A chunk's outcome is the list of them, and a run's the last.
 */
static bool run_many_items(struct covey__thread_worker *worker, const struct helpers *helpers,
                           struct map *map, const covey_task *task)
{
    struct covey__job *job = covey__thread_job(worker);
    PyObject *objects = kept_objects(covey__job_tag(job));
    struct call call = {.function = map->function, .single = !map->spread};
    Py_ssize_t first = (Py_ssize_t) * (const size_t *)covey__task_data(task).arg;
    Py_ssize_t end = first;
    PyObject *value;
    do {
        call.arguments = PySequence_GetItem(objects, end);
        if (!call.single)
            Py_SETREF(call.arguments, PySequence_Tuple(call.arguments));
        value = call.arguments ? run_call(helpers, &call) : NULL;
        Py_XDECREF(call.arguments);
        if (value)
            PyList_SetItem(objects, end++, value);
    } while (value && covey__thread_next_item(worker));
    covey__thread_leave_run(worker, !value);
    if (value)
        value = covey__job_is_chunk(job) ? PyList_GetSlice(objects, first, end)
                                         : PySequence_GetItem(objects, end - 1);
    *job_local_outcome(job) = value ? value : PyErr_GetRaisedException();
    return value != NULL;
}

/* These two say whether the function was bytecode, which hands the GIL to a thread that asks. */
static bool run_task(struct covey__thread_worker *worker, const struct helpers *helpers,
                     struct task *task)
{
    Py_INCREF(task);
    struct call call = task_call(task);
    bool is_bytecode = PyFunction_Check(call.function);
    PyObject *value = run_call(helpers, &call);
    enum outcome outcome = value ? OUTCOME_RESULT : OUTCOME_EXCEPTION;
    if (!value)
        value = PyErr_GetRaisedException();
    task_claim(task, false); /* before its job ends, so that its callbacks run here */
    covey__thread_finish(worker, outcome == OUTCOME_EXCEPTION);
    count_add(&task_core(task)->busy_ns, (uint64_t)job_end(task->job).run_ns);
    if (task_end(task, outcome, value, true) < 0)
        PyErr_WriteUnraisable((PyObject *)task);
    Py_DECREF(task);
    return is_bytecode;
}

static bool run_items(struct covey__thread_worker *worker, const struct helpers *helpers,
                      struct map *map, const covey_task *task)
{
    Py_INCREF(map);
    struct covey__job *job = covey__thread_job(worker);
    bool is_bytecode = PyFunction_Check(map->function);
    covey__thread_restart_clock(worker);
    bool has_succeeded = covey__job_is_run(job) ? run_many_items(worker, helpers, map, task)
                                                : run_lone_item(helpers, map, job);
    covey__thread_finish(worker, !has_succeeded);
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

int run_worker_thread(struct core *core, PyObject *arguments)
{
    struct helpers helpers;
    if (!PyArg_ParseTuple(arguments, "OO!O", &helpers.pause, &PySet_Type, &helpers.handles,
                          &helpers.unwrap))
        return -1;
    struct covey__thread_worker *worker;
    if (covey__thread_enter(core->backend, &worker) != COVEY_OK)
        return count_out(core);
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
        bool is_bytecode = covey__job_group(job) == core->tasks
                               ? run_task(worker, &helpers, covey__job_tag(job))
                               : run_items(worker, &helpers, covey__job_window_context(job), task);
        if (!is_bytecode && discard(PyObject_CallNoArgs(helpers.pause)) < 0)
            PyErr_WriteUnraisable(helpers.pause);
    }
    emitter_set(NULL);
    covey__thread_leave(worker);
    return count_out(core);
}
