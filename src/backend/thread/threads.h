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
#include "backend/thread/forks.h"
#include "backend/thread/loan.h"
#include "backend/thread/numbers.h"
#include "backend/thread/queue.h"
#include "backend/thread/runs.h"
#include "backend/thread/spares.h"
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

/*
 * A slot, which belongs to the thread that is in it. Others read only its atomics and, under the
 * back end's lock, the last part. A thread that has no slot uses its *stand-in*, another of these.
 */
struct covey__thread_worker {
    alignas(COVEY__LINE) struct covey__frame frame; /* a host's task; else the model for tasks */
    int index;                                      /* past any size for a stand-in */
    int own_queue;   /* of its thread, wherever that is, so that its tasks start in order */
    int queue;       /* where in `used` it looks first */
    unsigned streak; /* claims since it last moved on */
    struct covey__batching batching;
    bool was_idle;
    int64_t now; /* when its last task ended, or 0 if that is no longer now */
    bool must_trim;
    int64_t leave_at; /* if it is idle until then; 0 while it works */
    _Atomic uint64_t tasks;
    atomic_int depth; /* tasks on its stack */

    /* See spares.h. */
    struct covey__thread_worker *stand_in; /* its thread's; NULL if that never gives up a slot */
    int loops;                             /* S1: that its thread has begun and not ended */
    int last_slot; /* `index`, or for a stand-in that of the slot that its thread gave up */

    /* See numbers.h. */
    struct covey__number number;
    _Atomic(struct covey__thread_worker *) numbered_by; /* the slot whose number its thread has */
    covey__mutex asking;                                /* held while its thread gets one */
    struct covey__thread_worker *slot_for_number; /* U1: a stand-in's, until its thread leaves */

    /* See loan.h. A caller that borrows the slot may use all of the above, and the deque. */
    alignas(COVEY__LINE) atomic_int slot_state;
    _Atomic uint32_t loans;           /* counts them */
    _Atomic uint64_t callers_signals; /* those that the caller takes outside the loop */

    alignas(COVEY__LINE) struct covey__deque deque;

    /* Thieves go round a ring of all slots, and of the stand-ins that have made a fork. */
    alignas(COVEY__LINE) _Atomic(struct covey__thread_worker *) next_slot;
    struct covey__link slotless_link; /* a stand-in's, in the lists of struct covey__spares */
    struct covey__link resuming_link;
    struct covey__thread_worker *assigned; /* the slot that a parked thread is to take */
    covey__futex unparked;                 /* an event */
    bool taken;
    bool is_in_ring;
    bool is_handed_on; /* it was freed for a wait, so the next thread goes on with its counts */
    pid_t tid;         /* 0 until its thread runs */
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
    atomic_bool uses_forks;      /* a worker has made one */
    int64_t idle_timeout_ns;     /* or COVEY_FOREVER */
    bool counts_jobs;            /* in order to start threads on demand */
    size_t stack_size;
    size_t stack_for_loan; /* that a caller needs; SIZE_MAX if none may borrow a slot */
    struct covey__thread_worker *first_slot;
    int (*number_of)(const covey_task *task); /* for its tasks */
    covey_init_fn *init;
    covey_fini_fn *fini;
    void *init_arg;
    size_t init_arg_size;

    _Atomic int64_t trim_at;
    struct covey__stall_timer timer;

    covey__mutex lock;  /* guards the writing of the next five */
    atomic_int present; /* slots that are taken */
    atomic_int vacant;  /* slots below the pool's size that are not */
    struct covey__thread_worker **workers;
    bool has_left;
    pthread_t last_to_leave;    /* nobody has joined it; it joins the one before */
    covey__futex slots_changed; /* an event: a slot has got its `tid`, or lost its thread */

    alignas(COVEY__LINE) atomic_int_least64_t jobs; /* that have not ended, with `counts_jobs` */

    alignas(COVEY__LINE) covey__futex out_of_work; /* an event: a worker has found no work */
    struct covey__wakeup_state wakeup_state;

    alignas(COVEY__LINE) struct covey__spares spares;
};

static inline struct covey__threads *covey__threads_of(struct covey__backend *backend)
{
    return COVEY__CONTAINER(backend, struct covey__threads, base);
}

/* The calling thread's slot, if this back end started it. */
struct covey__thread_worker *covey__threads_current(struct covey__threads *threads);

/* Makes the calling thread act as this worker, or with NULL as none. */
void covey__worker_set_current(struct covey__thread_worker *worker);

/* Whether a fork waits for a thief. */
bool covey__threads_has_forks(struct covey__threads *threads);

/* Whether a thread that is between tasks should leave its slot to one that resumes. */
static inline bool covey__threads_need_slot(struct covey__threads *threads)
{
    int resuming = atomic_load(&threads->spares.resuming_count);
    return resuming > 0 && resuming > atomic_load(&threads->vacant);
}

/* Whether a job, a fork or a thread that resumes waits for a worker. */
bool covey__threads_has_work(struct covey__threads *threads);

/* Whether its slot is past the pool's size. */
bool covey__worker_is_surplus(const struct covey__thread_worker *worker);

/* Whether an idle worker has something to do: a task, or to leave. */
bool covey__worker_is_wanted(struct covey__thread_worker *worker);

/* Whether the mode, the pool's size and the other priorities let it start such a task. */
bool covey__worker_may_start(struct covey__thread_worker *worker, int priority);

static inline bool covey__worker_is_stand_in(const struct covey__thread_worker *worker)
{
    return worker == worker->stand_in;
}

static inline struct covey__thread_worker *covey__stand_in_at(struct covey__link *slotless_link)
{
    return COVEY__CONTAINER(slotless_link, struct covey__thread_worker, slotless_link);
}

/* Whether a task on a thread has been asked to stop. */
static inline bool covey__thread_task_is_stopped(const covey_task *task)
{
    return atomic_load(task->stage) == COVEY__JOB_STOPPING ||
           atomic_load(task->mode) >= COVEY__STOPPING;
}

/* W3, for a worker that has claimed something. It wakes nobody in `busy_slot`. */
void covey__worker_end_idleness(struct covey__thread_worker *worker, int busy_slot);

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

/* Gives back the thread's number, if it has one. */
static inline void covey__number_release(struct covey__thread_worker *worker)
{
    struct covey__thread_worker *slot = atomic_load(&worker->numbered_by);
    if (!slot)
        return;
    /* Relaxed: the task has ended, so no other thread asks. */
    atomic_store_explicit(&worker->numbered_by, NULL, memory_order_relaxed);
    slot->number.users--;
    covey__unlock(&slot->number.lock);
}

/* Before a sleep in a wait or a join (U2). Pass the result to covey__number_resume() after it. */
static inline struct covey__number *covey__number_suspend(struct covey__thread_worker *worker)
{
    struct covey__thread_worker *slot = atomic_load(&worker->numbered_by);
    if (slot)
        covey__unlock(&slot->number.lock);
    return slot ? &slot->number : NULL;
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

/*
 * Runs the initializer, the tasks and the finalizer of a thread that the back end has started.
 * Returns the slot or the stand-in that the thread has in the end.
 */
struct covey__thread_worker *covey__threads_serve(struct covey__thread_worker *worker);

/* loop.c: the back end's `run_loop`. */
bool covey__threads_run_loop(struct covey__backend *backend, struct covey__loop *loop,
                             struct covey__steps steps);

/* slots.c */

/* Whether the back end should start another thread of its own. */
static inline bool covey__threads_are_too_few(struct covey__threads *threads)
{
    int vacant = atomic_load(&threads->vacant);
    if (vacant == 0 || threads->hosted)
        return false;
    int present = atomic_load(&threads->present);
    int size = atomic_load(&threads->base.size);
    return atomic_load(&threads->spares.resuming_count) < vacant &&
           present + atomic_load(&threads->spares.slotless_count) <
               size + COVEY__MOST_SPARES(size) &&
           (!threads->counts_jobs || present < atomic_load(&threads->jobs) ||
            covey__threads_has_forks(threads));
}

/* Starts threads while that holds. If the pool is left without any, it breaks. */
void covey__threads_grow(struct covey__threads *threads);

/* Announces a fork, and starts threads for it if slots are empty. */
void covey__threads_offer_fork(struct covey__thread_worker *worker);

/* Opens a fork, which the caller must pop. */
static inline void covey__worker_fork(struct covey__thread_worker *worker, struct covey__fork *fork)
{
    if (__builtin_expect(covey__deque_push(&worker->deque, fork), 0))
        covey__threads_offer_fork(worker);
}

/* These three are called with the lock held. The second gives NULL if no slot is free. */
void covey__slot_free(struct covey__thread_worker *worker);
struct covey__thread_worker *covey__slot_take_again(const struct covey__thread_worker *stand_in);
void covey__slots_await_change(struct covey__threads *threads, int64_t deadline);

/* The back end's operations. */
int covey__threads_resize(struct covey__backend *backend, int size);
void covey__threads_join(struct covey__backend *backend);

/* Reports that the pool has finished, if it has. */
void covey__threads_check_finished(struct covey__threads *threads);

#endif
