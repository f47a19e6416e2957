/*
 * A task: one call, its job, and then its outcome. Those that return int give -1 on an exception.
 */
#ifndef COVEY_EXT_POOL_TASK_H
#define COVEY_EXT_POOL_TASK_H

#include "ext/pool/job.h"

/* One way to submit to a core: its options, and the class of its tasks. Constant. */
struct submitter {
    PyObject ob_base;
    PyTypeObject *task_type;
    struct job_settings settings; /* owns these references */
};

/* Whether a task's result waits to be asked for: see inputs.h. */
enum encoding {
    NOT_ENCODED,
    KEEPS_ENCODED, /* when it comes */
    IS_ENCODED,
    IS_BEING_DECODED
};

/* The core's lock guards all but `submitter`. `value` is constant once it is set and decoded. */
struct task {
    PyObject ob_base;
    struct submitter *submitter;
    struct covey__job *job; /* NULL once it has been received */
    PyObject *function;
    PyObject *arguments; /* kept for as long as a worker may depend on them */
    PyObject *keywords;
    PyObject *handle; /* of `job`, once one has been needed: see inputs.h */
    union {
        PyObject *watchers; /* until it has an outcome: a list of callables that are brief */
        PyObject *value;    /* from then on */
    };
    PyObject *callbacks; /* a list */
    PyObject *monitor;   /* (condition, waiters), for the standard wait() and as_completed() */
    _Atomic uint32_t throttled_kib; /* of its result, while that waits for a callback */
    _Atomic uint8_t outcome;
    _Atomic uint8_t encoding;
    atomic_bool calling_back; /* its callbacks have gone to their thread, and have not yet run */
    bool
        claimed; /* somebody is receiving it, or has; nobody else touches the call or frees `job` */
    bool listened;
    bool expects_callback; /* the throttle counts it */
    bool has_decoder;      /* a thread is decoding `value` */
    bool withdrawn; /* it was cancelled or stopped; written by its claimant, before the outcome */
};

static inline struct core *task_core(const struct task *task)
{
    return task->submitter->settings.core;
}

/* Borrows the task's references. */
static inline struct call task_call(const struct task *task)
{
    return (struct call){task->function, task->arguments, task->keywords, false};
}

static inline bool task_is_ending_here(const struct task *task)
{
    return activity_find(ACTIVITY_RECEIVING, task_core(task), task) != NULL;
}

/* Takes the right to receive a task. With `ended`, only if its job has ended. */
bool task_claim(struct task *task, bool ended);

/*
 * Gives the task its outcome and tells everybody, unless it has one: then it returns 0, not 1. It
 * takes the reference to `value`. Callbacks run in this thread if `here`.
 */
int task_publish(struct task *task, enum outcome outcome, PyObject *value, bool here);

/* Publishes the outcome of a claimed task whose job has ended, and lets go of that job. */
int task_end(struct task *task, enum outcome outcome, PyObject *value, bool here);

/* Receives the task if its job has ended and nobody else is doing so. */
int task_receive(struct task *task, bool here);

/* Receives the tasks of a core whose jobs have ended. */
int tasks_receive(struct core *core);

/* A reference to the job of a task that is not claimed, or NULL. */
covey_future *task_job(struct task *task);

/* Whether the task has an outcome by the deadline. It runs signal handlers meanwhile. */
int task_wait(struct task *task, int64_t deadline);

/* Has the service thread receive the task as soon as it can. Called under the lock. */
void task_listen(struct task *task);

/*
 * Calls function(argument) to its end, even if a signal handler raises: it is then called once
 * more, so that must be safe, and the handler's exception is raised afterwards.
 */
int call_to_end(PyObject *function, PyObject *argument);

/*
 * Submitter.submit(), for a caller that needs the job after the task has let go of it. Even if this
 * fails, the job may have been submitted, and `*job` is then set.
 */
PyObject *submit_keeping_job(struct submitter *self, PyObject *const call[3], covey_future **job);

extern PyType_Spec task_spec;
extern PyType_Spec future_task_spec;
extern PyType_Spec submitter_spec;

/* A reference to the handle of a task that has its job. Called under the lock. */
PyObject *handle_of_job(struct task *task);

#endif
