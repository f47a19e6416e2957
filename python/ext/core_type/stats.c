/* What a core reports of its tasks and workers. */
#include "ext/core_type/methods.h"
#include "ext/pool/map/map.h"

PyObject *pending_tasks_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    PyObject *tasks = PyList_New(0);
    int result = tasks ? 0 : -1;
    Py_BEGIN_CRITICAL_SECTION(core);
    size_t most = core_is_foreign(core) ? 0 : covey__group_count(core->tasks);
    struct covey__job **jobs = PyMem_Calloc(most + 1, sizeof(void *));
    size_t count = jobs && most > 0 ? covey__group_pending(core->tasks, 0, jobs, most) : 0;
    for (size_t i = 0; i < count; i++) {
        result = result < 0 ? -1 : PyList_Append(tasks, covey__job_tag(jobs[i]));
        covey_future_free(covey__job_future(jobs[i]));
    }
    PyMem_Free(jobs);
    Py_END_CRITICAL_SECTION();
    if (result < 0)
        Py_CLEAR(tasks);
    return tasks;
}

PyObject *pending_maps_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    return core_is_foreign(core) ? PyList_New(0) : maps_of(core);
}

static PyObject *tuple_of(const uint64_t *numbers, Py_ssize_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(numbers[i]);
        if (number)
            PyTuple_SET_ITEM(tuple, i, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *pool_counts_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    covey_pool_report r = COVEY_POOL_REPORT_INIT;
    int status = COVEY_OK;
    if (core_enter(core)) {
        status = covey_pool_stats(core->pool, &r);
        core_leave(core);
    } else if (core->last_broken) {
        r = core->last_report;
    } else {
        core_refuse(core, COVEY_EFORKED);
        return NULL;
    }
    uint64_t counts[] = {r.submitted, r.queued,  r.running,  r.succeeded, r.failed,  r.cancelled,
                         r.stopped,   r.crashed, r.overtime, r.broken,    r.retries, r.restarts};
    return status == COVEY_OK ? tuple_of(counts, sizeof counts / sizeof *counts)
                              : raise_status(status);
}

PyObject *worker_counts_method(struct core *core, PyObject *args)
{
    int index;
    if (!PyArg_ParseTuple(args, "i", &index))
        return NULL;
    covey_worker_report r = COVEY_WORKER_REPORT_INIT;
    int status = COVEY_OK;
    if (core_enter(core)) {
        PyThreadState *thread = PyEval_SaveThread(); /* it may have to ask another rank */
        status = covey_worker_stats(core->pool, index, &r);
        PyEval_RestoreThread(thread);
        core_leave(core);
    }
    uint64_t counts[] = {(uint64_t)r.pid, (uint64_t)r.tid,    (uint64_t)r.busy,
                         r.tasks,         (uint64_t)r.cpu_ns, r.memory};
    return status == COVEY_OK ? tuple_of(counts, sizeof counts / sizeof *counts)
                              : raise_status(status);
}

PyObject *totals_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    return tuple_of((uint64_t[]){core->busy_ns, core->sent_bytes}, 2);
}
