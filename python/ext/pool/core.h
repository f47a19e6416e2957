/*
 * A core: an engine pool, and the tasks and maps that Python has submitted to it.
 *
 * The engine ends a job without the GIL. Its task or map "receives" it afterwards, once, in
 * whichever Python thread comes first: one that asks for the outcome, the worker of a thread pool,
 * or the service thread of a process pool. Receiving decodes the outcome, tells the listeners, and
 * lets go of the arguments.
 *
 * "Under the core's lock" means in its critical section, which is the GIL where there is one. No
 * Python code runs under it, and nothing that the garbage collector counts is allocated.
 */
#ifndef COVEY_EXT_POOL_CORE_H
#define COVEY_EXT_POOL_CORE_H

#include "ext/capsules.h"
#include "ext/codec/repeats.h"
#include "ext/wait.h"

/* How far the end of a pool has come on the Python side, after the engine has finished. */
enum cleanup {
    CLEANUP_NONE,
    CLEANUP_REAPED, /* the last worker */
    CLEANUP_DONE    /* the last outcome has been received, and the engine freed */
};

/* A worker thread, on its own stack. The core's lock guards it. */
struct worker_thread {
    struct covey__link link;
    int index;
    bool is_starting;
    bool is_leaving;
    PyObject *function; /* borrowed: what it runs, or NULL */
    int64_t started_ns;
};

/* The fields up to `processes` are constant. The lock guards the writing of all the others. */
struct core {
    PyObject ob_base;
    struct state *state;
    covey_pool *pool; /* see core_enter() */
    struct covey__backend *backend;
    struct host_calls host;
    uint16_t fork_depth;
    bool processes;

    struct covey__group *tasks; /* each job's tag is a reference to its task */
    struct covey__link maps;    /* those that are not complete, oldest first; each is a reference */
    struct covey__link threads; /* each struct worker_thread that has a slot */
    atomic_size_t filling;      /* maps that are reading items into a run */
    atomic_size_t listeners;    /* tasks and maps whose end must be received at once */
    atomic_size_t starts; /* slots that have had a process; or threads started, less those gone */
    atomic_size_t thread_numbers; /* given out so far */
    atomic_bool is_reordered;     /* the oldest jobs may not be the next to start */
    atomic_bool has_started;
    PyObject *owner;             /* a weak reference that closes the pool */
    _Atomic uint64_t busy_ns;    /* how long the jobs that have been received ran */
    _Atomic uint64_t sent_bytes; /* of calls and maps' functions */

    struct repeats repeats; /* has a lock of its own */

    _Atomic uint64_t users;        /* of `pool`: one until it is released, and each caller inside */
    covey_pool_report last_report; /* what the pool said before it was released */
    PyObject *last_broken;
    atomic_int cleanup;
    covey__futex service;  /* an event: it wakes the service thread */
    covey__futex progress; /* an event: a task has got its outcome, or `cleanup` has advanced */
};

/*
 * Adds to a count that only Python threads change, and gives the sum. The GIL makes a locked
 * instruction unnecessary, and each would add 1% to the cost of a small task.
 */
static inline uint64_t count_add(_Atomic uint64_t *count, uint64_t change)
{
#ifdef Py_GIL_DISABLED
    return atomic_fetch_add(count, change) + change;
#else
    uint64_t sum = atomic_load_explicit(count, memory_order_relaxed) + change;
    atomic_store_explicit(count, sum, memory_order_relaxed);
    return sum;
#endif
}

/* Whether this process is a fork of the pool's owner. */
static inline bool core_is_foreign(const struct core *core)
{
    return core->fork_depth != covey__fork_depth;
}

/*
 * A finished pool is freed at once, or a kept future would keep its descriptors open. So the pool
 * may be used only between these two calls. A foreign one cannot be entered. Both need the GIL.
 */
bool core_enter(struct core *core);
void core_leave(struct core *core);

/* Raises the exception for a status with which the pool has refused something. Gives -1. */
int core_refuse(struct core *core, int status);

/* Has the engine notice, without waiting, the jobs that have ended. The core must be entered. */
void core_catch_up(struct core *core);

/* Adds 1 or -1 to `listeners`. The first listener wakes the service thread. */
void core_count_listener(struct core *core, int change);

/* Whether the exception that is set is Ctrl-C or an exit, in the main thread. */
bool is_interruption(void);

/*
 * What a thread is in the middle of. Signal handlers, finalizers and callbacks run there, and may
 * make any call; they must not wait for what they have interrupted.
 */
struct activity {
    enum {
        ACTIVITY_STARTING,  /* a worker */
        ACTIVITY_FEEDING,   /* a map that keeps the pool open */
        ACTIVITY_ENCODING,  /* a call or reading an item, perhaps while it holds room */
        ACTIVITY_RECEIVING, /* the outcome of a task or of a map's item */
        ACTIVITY_DECODING,  /* a result that was kept encoded */
    } kind;
    const struct core *core;
    const void *subject;
    const struct activity *outer;
};

void activity_begin(struct activity *activity);
void activity_end(const struct activity *activity);

/* The innermost one of a kind for a core and, unless that is NULL, a subject; or NULL. */
const struct activity *activity_find(int kind, const struct core *core, const void *subject);

extern PyType_Spec core_spec;

#endif
