/* The loop of a worker thread. A job's argument is a pointer to its task, which the core holds. */
#include "core.h"
#include "worker.h"

#include "thread/backend.h"

/* The task is claimed before its job ends, since the outcome is here and not in the job. */
static void run(struct covey__thread_worker *worker, struct task *task)
{
    struct call call = task_call(task);
    PyObject *value = call_run(&call);
    enum outcome outcome = value ? OUTCOME_RESULT : OUTCOME_EXCEPTION;
    if (!value)
        value = PyErr_GetRaisedException();
    task_claim(task, false);
    covey__thread_finish(worker, outcome == OUTCOME_EXCEPTION);
    if (task_end(task, outcome, value, true) < 0)
        PyErr_WriteUnraisable((PyObject *)task);
}

PyObject *serve_thread(struct core *core, PyObject *pause)
{
    struct covey__thread_worker *worker;
    if (covey__thread_enter(core->backend, &worker) != COVEY_OK)
        Py_RETURN_NONE;
    for (;;) {
        covey_task *job;
        int status = covey__thread_next(worker, false, &job);
        if (status == COVEY_ETIMEDOUT) {
            PyThreadState *thread = PyEval_SaveThread();
            while ((status = covey__thread_next(worker, true, &job)) == COVEY_ETIMEDOUT)
                continue;
            PyEval_RestoreThread(thread);
        }
        if (status != COVEY_OK)
            break;
        struct task *task = (struct task *)Py_NewRef(*(struct task *const *)job->arg);
        bool runs_bytecode = PyFunction_Check(task->function);
        run(worker, task);
        Py_DECREF(task);

        /* Only bytecode hands the GIL to a thread that asks for it. */
        if (!runs_bytecode && discard(PyObject_CallNoArgs(pause)) < 0)
            PyErr_WriteUnraisable(pause);
    }
    covey__thread_leave(worker);
    Py_RETURN_NONE;
}
