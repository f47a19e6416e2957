/*
 * The thread-local state that a small task needs, in one place. In a shared library each use of a
 * thread-local variable is a call, and a task would make over a dozen.
 */
#ifndef COVEY_OS_THIS_THREAD_H
#define COVEY_OS_THIS_THREAD_H

#include "os/job_cache.h"

/* It starts zeroed, and only its thread uses it. Each part belongs to the file named beside it. */
struct covey__this_thread {
    unsigned number; /* os/thread.c */

    /*
     * thread/worker_state.c: the worker that the thread acts as, and the source of that pool's
     * futures, or NULL. The source outlives the thread's tasks, so those need no reference to it.
     */
    struct covey__thread_worker *worker;
    struct covey__source *source;

    struct covey__deferred_queue { /* future/deferred.c */
        struct covey__deferred *first;
        struct covey__deferred *last;
        int pauses;
    } deferred;

    struct covey__own_blocks blocks; /* os/job_cache.c */
};

/* Since it is `const`, a function calls it once however often it says so. */
__attribute__((const, returns_nonnull)) struct covey__this_thread *covey__this_thread(void);

#endif
