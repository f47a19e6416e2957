/*
 * The thread-local state that a small task needs, in one struct. In a shared library each use of a
 * thread-local variable is a call, and a task would make over a dozen.
 */
#ifndef COVEY_BASE_THIS_THREAD_H
#define COVEY_BASE_THIS_THREAD_H

#include <stdbool.h>
#include <stdint.h>

#define COVEY__LARGEST_CACHED_JOB 360
#define COVEY__JOB_CLASSES ((COVEY__LARGEST_CACHED_JOB + 7) / 16 + 1)

/* A thread's own blocks: up to one batch of each size. */
struct covey__own_blocks {
    struct covey__free_block *top[COVEY__JOB_CLASSES];
    uint8_t count[COVEY__JOB_CLASSES];
    uint8_t capacity; /* a batch while the thread's exit is due to free them, and otherwise 0 */
    bool has_asked;   /* for that */
    unsigned misses;
};

/* It starts zeroed, and only its thread uses it. Each part belongs to the file named beside it. */
struct covey__this_thread {
    unsigned number; /* linux/thread.c */

    /*
     * backend/thread/worker_state.c: the worker that the thread acts as, and the source of that
     * pool's futures, or NULL. The source outlives the thread's tasks, so those need no reference
     * to it.
     */
    struct covey__thread_worker *worker;
    struct covey__source *source;
    struct covey_task *task; /* backend/thread: the innermost that it runs, or NULL */

    struct covey__deferred_queue { /* future/deferred.c */
        struct covey__deferred *first;
        struct covey__deferred *last;
        struct covey_attachment *attachments; /* to destroy, through `next` */
        int pauses;
    } deferred;

    struct covey__own_blocks blocks; /* cache/job_cache.c */
};

/* Since it is `const`, a function calls it once however often it says so. */
__attribute__((const, returns_nonnull)) struct covey__this_thread *covey__this_thread(void);

#endif
