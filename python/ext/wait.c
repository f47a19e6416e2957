/* Waits that signal handlers can interrupt: see wait.h. */
#include "ext/wait.h"

/* The longest that the main thread goes without running signal handlers. */
#define SIGNAL_INTERVAL COVEY_MS(20)

int wait_step(wait_fn *wait, void *context, int64_t timeout_ns)
{
    if (timeout_ns <= 0)
        return wait(context, 0);
    if (is_main_thread())
        timeout_ns = covey__sooner(timeout_ns, SIGNAL_INTERVAL);
    PyThreadState *thread = PyEval_SaveThread();
    int status = wait(context, timeout_ns);
    PyEval_RestoreThread(thread);
    return status == COVEY_ETIMEDOUT && PyErr_CheckSignals() < 0 ? COVEY__EINTERRUPTED : status;
}

struct source_wait {
    struct covey__source *source;
    const struct covey__wait *wait;
    bool exclusive;
};

static int wait_for_source(void *context, int64_t timeout_ns)
{
    const struct source_wait *call = context;
    if (call->wait) {
        struct covey__wait step = *call->wait;
        step.deadline = covey__deadline(covey__sooner(timeout_ns, covey__remaining(step.deadline)));
        covey__source_wait(call->source, &step, call->exclusive);
    }
    return COVEY_ETIMEDOUT;
}

int host_wait(struct covey__source *source, const struct covey__wait *wait, bool exclusive)
{
    struct source_wait call = {source, wait, exclusive};
    int64_t timeout_ns = wait && wait->deadline == 0 ? 0 : COVEY_FOREVER;
    return wait_step(wait_for_source, &call, timeout_ns) == COVEY__EINTERRUPTED ? -1 : 0;
}

int read_deadline(PyObject *timeout, int64_t *deadline)
{
    *deadline = COVEY_FOREVER;
    if (timeout == Py_None)
        return 0;
    double seconds = PyFloat_AsDouble(timeout);
    if (seconds == -1 && PyErr_Occurred())
        return -1;
    if (!(seconds > 0))
        *deadline = 0;
    else if (seconds < 9e9) /* more would overflow in nanoseconds */
        *deadline = covey__deadline((int64_t)(seconds * 1e9));
    return 0;
}
