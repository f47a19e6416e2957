/*
 * The owner's side of a pool: a core, the lanes into it, and their tasks.
 *
 * The engine ends a job without the GIL. Its task is "settled" afterwards, once, by whichever
 * Python thread comes first: one that asks for the outcome, the worker of a thread pool, or the
 * keeper thread of a process pool. Settling decodes the outcome, tells the listeners, and lets go
 * of the arguments.
 *
 * "Under the core's lock" means in its critical section, which is the GIL where there is one. No
 * Python code runs under it, and nothing that the garbage collector counts is allocated.
 */
#ifndef COVEY_EXT_CORE_H
#define COVEY_EXT_CORE_H

#include "call.h"

#include "pool/pool.h"

/* A wait looks for signals this often on the main thread. */
#define SIGNAL_INTERVAL COVEY_MS(20)

/* The fields up to `processes` are constant. The lock guards the writing of all the others. */
struct core {
    PyObject ob_base;
    struct state *state;
    covey_pool *pool; /* see core_enter() */
    struct covey__backend *backend;
    covey_set *watched; /* jobs that somebody listens to; each tag is a reference to the task */
    size_t workers;
    size_t max_pending;
    uint16_t fork_depth;
    bool processes;

    struct covey__link live;    /* tasks that have a job and are not settled; each is a reference */
    struct covey__link backlog; /* the same for those that wait to be pickled */
    atomic_size_t live_count;
    atomic_size_t backlog_count;
    atomic_size_t live_bytes;
    atomic_size_t started;         /* workers */
    uint64_t unsent_failed;        /* tasks that ended without a job */
    uint64_t unsent_cancelled;     /* likewise */
    uint64_t unsent_broken;        /* likewise */
    atomic_int shutdown;           /* NOT_SHUT_DOWN, or a covey_shutdown */
    bool keeper_idle;              /* it must be woken for a new task */
    bool submitted;                /* since the keeper last looked */
    atomic_bool finished;          /* the last worker has left */
    atomic_size_t users;           /* of `pool`: one until it is released, and each caller inside */
    covey_pool_report last_report; /* what the pool said before it was released */
    PyObject *last_broken;
    covey__futex bell;     /* wakes the keeper */
    covey__futex progress; /* counts tasks that end or leave the backlog */
};

#define NOT_SHUT_DOWN (-1)

/* For counts that are written under the lock, and are only hints to those who read without it. */
static inline void count_up(atomic_size_t *count, size_t step)
{
    atomic_store_explicit(count, *count + step, memory_order_relaxed);
}

static inline void count_down(atomic_size_t *count, size_t step)
{
    atomic_store_explicit(count, *count - step, memory_order_relaxed);
}

/* One way to submit to a core. Constant. Bare tasks hide it from the collector, so it holds nothing
 * of the program's. */
struct lane {
    PyObject ob_base;
    struct core *core;
    PyTypeObject *task_type;
    struct sender sender;
    covey_submit_options options;
    bool single; /* each item of a map is one argument */
};

enum outcome {
    OUTCOME_NONE,
    OUTCOME_RESULT,
    OUTCOME_EXCEPTION,
    OUTCOME_CANCELLED
};

/* The core's lock guards all but `lane`. `value` is constant once `outcome` is set. */
struct task {
    PyObject ob_base;
    struct lane *lane;
    covey_future *job; /* NULL in the backlog, and once settled */
    struct covey__link link;
    PyObject *function;
    PyObject *arguments; /* kept for as long as a worker may depend on them */
    PyObject *keywords;
    PyObject *value;
    PyObject *callbacks; /* a list */
    PyObject *watchers;  /* a list of callables that are brief and run in the settling thread */
    PyObject *monitor;   /* (condition, waiters), for the standard wait() and as_completed() */
    uint32_t kibibytes;  /* its part of `live_bytes` */
    _Atomic uint8_t outcome;
    atomic_bool calling_back; /* its callbacks have gone to their thread, and have not yet run */
    bool claimed : 1; /* somebody is settling it, or has; nobody else touches the call or frees
                         `job` */
    bool watched : 1;
    bool withdrawn; /* it was cancelled or stopped; written by its claimant, before the outcome */
};

static inline struct task *task_at(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct task, link);
}

/* Borrows the task's references. */
static inline struct call task_call(const struct task *task)
{
    return (struct call){task->function, task->arguments, task->keywords, task->lane->single};
}

/* core.c */

extern PyType_Spec core_spec;

/*
 * A finished pool is freed at once, or a kept future would keep its descriptors open. So the pool
 * may be used only between these two calls, or while the keeper or the reaper runs.
 */
bool core_enter(struct core *core);
void core_leave(struct core *core);

/* Raises what a submit gets from a pool that is closed, broken or another process's. Gives -1. */
int core_refuse(struct core *core);

/* Reads a time-out in seconds, or None. */
int read_deadline(PyObject *timeout, int64_t *deadline);

/* settle.c. Those that return int give -1 with an exception set. */

/* Whether this thread is in the middle of settling a task, which the pool's end waits for. */
bool is_settling(const struct core *core);
bool task_is_ending_here(const struct task *task);

/* Whether the exception that is set came from a signal handler, and so is no task's outcome. */
bool is_interruption(struct core *core);

/* Takes the right to settle a task. With `ended`, only if its job has ended. */
bool task_claim(struct task *task, bool ended);

/*
 * Gives the task its outcome and tells everybody, unless it has one: then it returns 0, not 1. It
 * takes the reference to `value`. Callbacks run in this thread if `here`.
 */
int task_publish(struct task *task, enum outcome outcome, PyObject *value, bool here);

/* Publishes the outcome of a claimed task, and takes the task off its list. */
int task_end(struct task *task, enum outcome outcome, PyObject *value, bool here);

/* Ends a claimed task that has no job, as if the engine had with `status`. */
int task_end_unsent(struct task *task, int status, bool here);

/* Settles the task if its job has ended and nobody else is doing so. */
int task_settle(struct task *task, bool here);

/* A reference to the job of a task that is not claimed, or NULL. */
covey_future *task_job(struct task *task);

/* Whether the task has an outcome by the deadline. It runs signal handlers meanwhile. */
int task_wait(struct task *task, int64_t deadline);

/* Has the keeper settle the task as soon as it can be. Called under the lock; gives a status. */
int task_watch(struct task *task);

/* task.c */

extern PyType_Spec task_spec;

struct task *task_new(struct lane *lane);

/* entries.c. Both take a list that no other thread changes. */

PyObject *gather(PyObject *module, PyObject *args);
PyObject *pop_results(PyObject *module, PyObject *entries);

/* lane.c */

extern PyType_Spec lane_spec;

/* submit.c */

/* Whether the pool is this process's, and not shut down. */
bool is_open(const struct core *core);

/* Enters an open pool, and starts its first workers: pickling depends on what they have. */
int begin_submit(struct core *core);

/* Whether a task may be pickled now. */
bool within_budget(const struct core *core);

/* Makes a job that holds the parcel, without waiting for room. Gives a status. */
int make_job(struct covey__job **job, struct lane *lane, const struct parcel *parcel);

/* Raises the exception for a status of make_job() or covey__pool_enqueue(). Gives -1. */
int raise_submit_error(struct core *core, int status);

/* Both take over a job that was submitted without a task. The second cancels it, if it can. */
PyObject *task_for_job(struct lane *lane, PyObject *function, struct covey__job *job);
void drop_job(struct covey__job *job);

/* Fails a new task with the exception that is set, unless that is an interruption. */
int reject_task(struct task *task);

/* Submits in order those that were not rejected. Even if that fails, the first `*taken` will end.
 */
int submit_tasks(struct core *core, struct task *const *tasks, size_t count, size_t *taken);

/* Gives jobs to the backlog's tasks while there is room. Returns whether any left it. */
bool drain_backlog(struct core *core);

/* sprint.c */

PyObject *run_sprint(struct lane *lane, PyObject *args);

/* keeper.c */

/* Settles the oldest tasks whose jobs have ended. Gives their number, or -1. */
int sweep(struct core *core);

PyObject *run_keeper(struct core *core, PyObject *unused);

#endif
