/*
 * The thread back end's state.
 *
 * There is no lock for the whole pool on a task's way. Each submitting thread keeps to one of
 * several queues, so its tasks are claimed in order, and workers take from all of them. The high
 * and the low priority have one queue each.
 */
#ifndef COVEY_BACKEND_THREAD_THREADS_H
#define COVEY_BACKEND_THREAD_THREADS_H

#include "backend/batching.h"
#include "backend/thread/backend.h"
#include "backend/thread/queue.h"
#include "backend/thread/runs.h"
#include "backend/thread/short_loop.h"
#include "backend/wakeup.h"
#include "linux/thread.h"

#define COVEY__OUTSIDE_QUEUES 8
#define COVEY__MOST_WORKER_QUEUES 64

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
    struct covey__frame_run run;
};

/* One thread's slot. Others read only its atomics and, under the back end's lock, what follows. */
struct covey__thread_worker {
    alignas(COVEY__LINE) struct covey__frame frame;
    int index;
    int queue;       /* where in `used` it looks first */
    unsigned streak; /* claims since it last moved on */
    struct covey__batching batching;
    bool was_idle;
    int64_t now; /* when its last task ended, or 0 if that is no longer now */
    bool must_trim;
    int64_t leave_at; /* if it is idle until then; 0 while it works */
    _Atomic uint64_t tasks;
    atomic_int depth;      /* tasks on its stack */
    atomic_int slot_state; /* see short_loop.h; a caller that borrows it may use all of the above */

    bool taken;
    pid_t tid; /* 0 until its thread runs */
    clockid_t cpu_clock;
};

struct covey__threads {
    struct covey__backend base;
    struct covey__wakeup wakeup;
    bool hosted;
    char name[COVEY__NAME_SIZE];
    pid_t pid;
    int cpus;
    int outside_queues; /* the first of `queues`; the next are for the workers' own submits */
    int normal_queues;  /* both kinds; then come the high queue and the low one */
    int queue_count;
    struct covey__queue *queues;
    /* The normal queues that have ever had a job: workers look at no others. Added under `lock`. */
    _Atomic uint8_t used[COVEY__OUTSIDE_QUEUES + COVEY__MOST_WORKER_QUEUES];
    atomic_int used_count;
    atomic_bool is_used[COVEY__OUTSIDE_QUEUES + COVEY__MOST_WORKER_QUEUES];
    atomic_bool uses_priorities; /* one of the last two has had a job */
    int64_t idle_timeout_ns;     /* or COVEY_FOREVER */
    bool counts_jobs;            /* in order to start threads on demand */
    size_t stack_size;
    covey_init_fn *init;
    covey_fini_fn *fini;
    void *init_arg;
    size_t init_arg_size;

    _Atomic int64_t trim_at;
    struct covey__stall_timer timer;

    covey__mutex lock; /* guards the writing of `present`, and the next three */
    atomic_int present;
    struct covey__thread_worker **workers;
    bool has_left;
    pthread_t last_to_leave;    /* nobody has joined it; it joins the one before */
    covey__futex slots_changed; /* an event: a slot has got its `tid`, or lost its thread */

    alignas(COVEY__LINE) atomic_int_least64_t jobs; /* that have not ended, with `counts_jobs` */

    alignas(COVEY__LINE) covey__futex out_of_work; /* an event: a worker has found no work */
    struct covey__wakeup_state wakeup_state;
    struct covey__short_loop short_loop;
};

static inline struct covey__threads *covey__threads_of(struct covey__backend *backend)
{
    return COVEY__CONTAINER(backend, struct covey__threads, base);
}

/* The calling thread's slot, if this back end started it. */
struct covey__thread_worker *covey__threads_current(struct covey__threads *threads);

/* Makes the calling thread act as this worker, or with NULL as none. */
void covey__worker_set_current(struct covey__thread_worker *worker);

/* Whether a job or a range waits for a worker. */
bool covey__threads_has_work(struct covey__threads *threads);

/* Whether its slot is past the pool's size. */
bool covey__worker_is_surplus(const struct covey__thread_worker *worker);

/* Whether an idle worker has something to do: a task, or to leave. */
bool covey__worker_is_wanted(struct covey__thread_worker *worker);

/* Whether the mode, the pool's size and the other priorities let it start such a task. */
bool covey__worker_may_start(struct covey__thread_worker *worker, int priority);

/* W3, for a worker that has claimed something. */
void covey__worker_end_idleness(struct covey__thread_worker *worker);

/* Only whoever has the slot writes its counts, and they order nothing, so these are relaxed. */
static inline void covey__worker_add_depth(struct covey__thread_worker *worker, int change)
{
    int depth = atomic_load_explicit(&worker->depth, memory_order_relaxed);
    atomic_store_explicit(&worker->depth, depth + change, memory_order_relaxed);
}

static inline void covey__worker_count_task(struct covey__thread_worker *worker)
{
    uint64_t tasks = atomic_load_explicit(&worker->tasks, memory_order_relaxed);
    atomic_store_explicit(&worker->tasks, tasks + 1, memory_order_relaxed);
}

/* Takes a job out of its queue, unless it has left it, and runs it on the worker's stack. */
void covey__threads_run_nested(struct covey__thread_worker *worker, struct covey__job *job);

static inline bool covey__threads_are_drained(struct covey__threads *threads)
{
    return atomic_load(&threads->base.mode) != COVEY__OPEN &&
           threads->base.events->drained(threads->base.pool);
}

static inline void covey__threads_end_job(struct covey__threads *threads, struct covey__job *job,
                                          int status)
{
    if (threads->counts_jobs)
        atomic_fetch_sub(&threads->jobs, 1);
    threads->base.events->ended(threads->base.pool, job, status);
}

/* Sets the part of a new slot that a running task uses. */
void covey__threads_prepare_frame(struct covey__thread_worker *worker);

/* Runs the initializer, the tasks and the finalizer of a thread that the back end has started. */
void covey__threads_serve(struct covey__thread_worker *worker);

/* slots.c */

/* Whether the back end should start another thread of its own. */
static inline bool covey__threads_are_too_few(struct covey__threads *threads)
{
    int present = atomic_load(&threads->present);
    return present < atomic_load(&threads->base.size) && !threads->hosted &&
           (!threads->counts_jobs || present < atomic_load(&threads->jobs));
}

/* Starts threads while that holds. If the pool is left without any, it breaks. */
void covey__threads_grow(struct covey__threads *threads);

/* The back end's operations. */
int covey__threads_resize(struct covey__backend *backend, int size);
void covey__threads_join(struct covey__backend *backend);

/* Reports that the pool has finished, if it has. */
void covey__threads_check_finished(struct covey__threads *threads);

#endif
