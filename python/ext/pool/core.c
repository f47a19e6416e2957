/* Using a core safely: beside its end, beside signal handlers, and without the GIL. */
#include "ext/pool/core.h"

#include "base/clock.h"

/* A wait looks for signals this often on the main thread. */
#define SIGNAL_INTERVAL COVEY_MS(20)

static _Thread_local const struct activity *innermost;

bool core_enter(struct core *core)
{
    uint64_t users = core_is_foreign(core) ? 0 : core->users;
#ifdef Py_GIL_DISABLED
    while (users > 0 && !atomic_compare_exchange_weak(&core->users, &users, users + 1))
        continue;
#else
    if (users > 0)
        count_add(&core->users, 1);
#endif
    return users > 0;
}

void core_leave(struct core *core)
{
    if (count_add(&core->users, (uint64_t)-1) == 0)
        covey_pool_free(core->pool);
}

int core_refuse(struct core *core, int status)
{
    if (status != COVEY_ECLOSED && status != COVEY_EBROKEN && status != COVEY_EFORKED)
        return discard(raise_status(status));
    PyObject *name = NAME(core->state, _refusal);
    return discard(raise_object(PyObject_CallMethodNoArgs((PyObject *)core, name)));
}

void core_catch_up(struct core *core)
{
    struct covey__wait poll = covey__event_wait(&core->service, 0);
    core->backend->ops->wait(core->backend, &poll, false);
}

void core_count_listener(struct core *core, int change)
{
    if (atomic_fetch_add(&core->listeners, (size_t)change) == 0)
        covey__event_signal(&core->service);
}

int64_t wait_step(int64_t deadline)
{
    int64_t remaining = covey__remaining(deadline);
    return is_main_thread() ? covey__sooner(remaining, SIGNAL_INTERVAL) : remaining;
}

int host_wait(struct covey__source *source, const struct covey__wait *wait, bool exclusive)
{
    if (wait && wait->deadline == 0) {
        covey__source_wait(source, wait, exclusive);
        return 0;
    }
    PyThreadState *thread = PyEval_SaveThread();
    if (wait) {
        struct covey__wait step = *wait;
        step.deadline = covey__deadline(wait_step(wait->deadline));
        covey__source_wait(source, &step, exclusive);
    }
    PyEval_RestoreThread(thread);
    return PyErr_CheckSignals();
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
    else if (seconds < 9e9)
        *deadline = covey__deadline((int64_t)(seconds * 1e9));
    return 0;
}

bool is_interruption(void)
{
    return is_main_thread() && !PyErr_ExceptionMatches(PyExc_Exception);
}

void activity_begin(struct activity *activity)
{
    activity->outer = innermost;
    innermost = activity;
}

void activity_end(const struct activity *activity)
{
    innermost = activity->outer;
}

const struct activity *activity_find(int kind, const struct core *core, const void *subject)
{
    const struct activity *each = innermost;
    while (each &&
           ((int)each->kind != kind || each->core != core || (subject && each->subject != subject)))
        each = each->outer;
    return each;
}
