/*
 * The thread back end's state.
 *
 * There is no lock for the whole pool on a task's way. Each submitting thread keeps to one of
 * several queues, so its tasks are claimed in order, and workers take from all of them.
 */
#ifndef COVEY_THREAD_THREADS_H
#define COVEY_THREAD_THREADS_H

#include "backend/batching.h"
#include "backend/wakeup.h"
#include "os/thread.h"
#include "thread/backend.h"
#include "thread/queue.h"

/* A job's `stage`. It leaves QUEUED only under the lock of its queue, whose index is `position`. */
enum {
    COVEY__JOB_QUEUED,
    COVEY__JOB_RUNNING,
    COVEY__JOB_STOPPING,
    COVEY__JOB_OVER
};

/* One task on a worker's stack. */
struct covey__frame {
    covey_task task;
    struct covey__threads *threads;
    struct covey__job *job;
    int64_t started;
};

/* One thread's slot. Others read only its atomics and, under the back end's lock, what follows. */
struct covey__thread_worker {
    alignas(COVEY__LINE) struct covey__frame frame;
    int index;
    int queue;       /* where it looks first */
    unsigned streak; /* claims since it last moved on */
    struct covey__batching batching;
    bool was_idle;
    int64_t now; /* when its last task ended, or 0 if that is no longer now */
    bool must_trim;
    _Atomic uint64_t tasks;
    atomic_int depth; /* tasks on its stack */

    bool taken;
    pid_t tid; /* 0 until its thread runs */
    clockid_t cpu_clock;
    pthread_t thread; /* the creator's; unless the host runs the threads */
};

struct covey__threads {
    struct covey__backend base;
    struct covey__wakeup wakeup;
    bool hosted;
    char name[COVEY__NAME_SIZE];
    pid_t pid;
    int cpus;
    int outside_queues; /* the first of `queues`; the rest are for the workers' own submits */
    int queue_count;
    struct covey__queue *queues;
    struct covey__thread_worker *workers;
    covey_init_fn *init;
    covey_fini_fn *fini;
    void *init_arg;
    size_t init_arg_size;
    int thread_count; /* started, and not yet joined */

    _Atomic int64_t trim_at;

    covey__mutex lock; /* guards `present` and the slots */
    int present;
    covey__futex registered; /* an event: a slot has got its `tid` */

    alignas(COVEY__LINE) covey__futex out_of_work; /* an event: a worker has found no work */
    struct covey__wakeup_state wakeup_state;
};

static inline struct covey__threads *covey__threads_of(struct covey__backend *backend)
{
    return COVEY__CONTAINER(backend, struct covey__threads, base);
}

/* The calling thread's slot, if this back end started it. */
struct covey__thread_worker *covey__threads_current(struct covey__threads *threads);

bool covey__threads_has_work(struct covey__threads *threads);

/* Takes a job out of its queue, unless it has left it, and runs it on the worker's stack. */
void covey__threads_run_nested(struct covey__thread_worker *worker, struct covey__job *job);

/* Reports that the pool has finished, if it has. */
void covey__threads_check_finished(struct covey__threads *threads);

/* The body of a thread that the back end starts, given the slot that was taken for it. */
void *covey__threads_main(void *slot);

/* Takes a slot on behalf of a thread. NULL if there is none, or no more work will come. */
struct covey__thread_worker *covey__threads_take_slot(struct covey__threads *threads);

#endif
