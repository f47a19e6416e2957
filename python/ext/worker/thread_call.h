/*
 * Making a call on a worker thread. No pickle turns the handles of covey.share() and
 * covey.per_worker() into their objects there, so this does.
 */
#ifndef COVEY_EXT_WORKER_THREAD_CALL_H
#define COVEY_EXT_WORKER_THREAD_CALL_H

#include "ext/codec/call.h"

/* One worker thread's. It borrows its references, from python/covey/_core/_threads.py. */
struct unwrapper {
    struct state *state;
    PyObject *unwrap;  /* gives (function, arguments, keywords) with objects for the handles */
    PyObject *objects; /* a dict of what per_worker() has built in this thread, by token */
    PyTypeObject *per_worker_type;
    PyTypeObject *shared_type;
    PyTypeObject *partial_type;
};

PyObject *unwrapper_run_with_handles(const struct unwrapper *unwrapper, const struct call *call,
                                     bool is_prepared);

/* With `is_prepared`, the call's function has come from unwrapper_prepare(). */
static inline PyObject *unwrapper_run(const struct unwrapper *unwrapper, const struct call *call,
                                      bool is_prepared)
{
    return PySet_GET_SIZE(unwrapper->state->share_handles) == 0
               ? call_run(call)
               : unwrapper_run_with_handles(unwrapper, call, is_prepared);
}

/* A reference to a function that has no handle left in it, so that many calls can use it. */
PyObject *unwrapper_prepare(const struct unwrapper *unwrapper, PyObject *function);

#endif
