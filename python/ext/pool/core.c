/* Using a core safely while another thread may free its pool, or a signal handler may use it. */
#include "ext/pool/core.h"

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
    if (status == COVEY__EINTERRUPTED) /* a signal handler has raised already */
        return -1;
    if (status != COVEY_ECLOSED && status != COVEY_EBROKEN && status != COVEY_EFORKED)
        return discard(raise_status(status));
    PyObject *name = NAME(core->state, _refusal);
    return discard(raise_object(PyObject_CallMethodNoArgs((PyObject *)core, name)));
}

void core_catch_up(struct core *core)
{
    struct covey__wait poll = covey__event_wait(&core->service, 0);
    covey__pool_collect(core->pool, &poll);
}

void core_count_listener(struct core *core, int change)
{
    if (atomic_fetch_add(&core->listeners, (size_t)change) == 0)
        covey__event_signal(&core->service);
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
