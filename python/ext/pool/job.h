/*
 * From a call to a job of the engine, and from a job that has ended to an outcome. Single tasks and
 * the items of maps both go this way.
 *
 * For a process, a job's argument is the encoded call. For a thread, and for a call that could not
 * be encoded, it is a reference to the outcome, which never leaves this process.
 */
#ifndef COVEY_EXT_POOL_JOB_H
#define COVEY_EXT_POOL_JOB_H

#include "ext/codec/call.h"
#include "ext/pool/core.h"

/* What all the jobs of a submitter, or of a map, have in common. It borrows its references. */
struct job_settings {
    struct core *core;
    struct sender sender;
    covey_submit_options options;
    covey_future **kept;    /* NULL, or where a submit leaves a reference to its job */
    bool function_is_apart; /* a map's is, as the shared data of the options */
};

static inline int job_priority(const struct job_settings *settings)
{
    return (int)settings->options.priority;
}

/* One call to make a job for. */
struct job_request {
    struct call call;
    struct covey__group *group;
    const struct covey__reservation *reservation;
    int64_t called_ns;       /* when the program made the call; 0 for now */
    bool is_due;             /* it must be encoded now, whatever the budget */
    struct covey__job *held; /* NULL, or the job that is to get the new one's argument */
    struct message *encoded; /* NULL, unless job_encode() has made its message already */

    bool needs_arguments;  /* set: they must be kept until the job ends */
    PyObject *only_handle; /* set: unless NULL, it is enough to keep this one of them */
};

enum outcome {
    OUTCOME_NONE,
    OUTCOME_RESULT,
    OUTCOME_EXCEPTION,
    OUTCOME_CANCELLED,
    OUTCOME_ENCODED /* only for task_publish(): a result, in the form that inputs.h describes */
};

/* How an encoding has gone. With the last two, an exception is set. */
enum encoding_status {
    ENCODED,
    UNENCODABLE,
    ENCODING_INTERRUPTED /* by a signal handler, whose exception is for the program */
};

/* Encodes a call for a process, into a message that has been initialized. */
enum encoding_status job_encode(const struct job_settings *settings, const struct call *call,
                                struct message *message);

/* The snapshots that a message names, and the bytes that were read to make or to check them. */
struct pickle_holdings {
    struct covey__snapshot_list *snapshots;
    size_t bytes_read;
};

/*
 * For a message that has a pickle: puts snapshots in the place of its large buffers, and sets the
 * spec's size. Gives -1 with an exception set.
 */
int job_prepare_pickle(struct core *core, struct message *message, int64_t called_ns,
                       struct covey__job_spec *spec, struct pickle_holdings *holdings);

/* The function's name on the pool's timeline, or 0 if it has none. -1 is an interruption. */
int job_trace_name(struct core *core, PyObject *function);

/*
 * Makes a job, which is held if the pool's budget leaves no room for its argument, and fails when
 * submitted if that cannot be encoded. It takes no room. Gives NULL with an exception set. The core
 * must be entered.
 */
struct covey__job *job_new(const struct job_settings *settings, struct job_request *request);

/* The same for a call that has failed already, with the exception that is set. */
struct covey__job *job_new_failed(const struct job_settings *settings, struct job_request *request);

/* Lets go of a job's reference to its outcome and of its lease, if it has those, before it is
 * freed. */
void job_clear(const struct core *core, struct covey__job *job);

static inline bool job_has_ended(struct covey__job *job)
{
    return covey__future_has_ended(covey__job_future(job));
}

/* How a job has ended. */
static inline struct covey__future_outcome job_end(struct covey__job *job)
{
    return covey__future_outcome(covey__job_future(job));
}

/* Where a worker thread leaves a reference to the result or the exception. */
static inline PyObject **job_local_outcome(struct covey__job *job)
{
    return (PyObject **)covey__job_word(job);
}

/*
 * The outcome of a job that has ended, with a reference in `*value`. OUTCOME_NONE, with an
 * exception set, means that a signal handler has interrupted this, and that it can be tried again.
 */
enum outcome job_outcome(struct core *core, struct covey__job *job, PyObject *function,
                         PyObject **value);

/* The same from a worker's message, which for an item of a run is a part of the job's payload. */
enum outcome job_read_outcome(struct core *core, struct covey__job *job, struct reader *reader,
                              PyObject *function, PyObject **value);

/* Sends a map's function once, as the settings' shared data. If it cannot, each job takes it. */
int job_share_function(struct job_settings *settings, PyObject *function, PyObject *dumps,
                       bool is_immutable);

/* After a run of calls that were made earlier: unless more are held, lets go of their buffers. */
void jobs_encoded(struct core *core);

#endif
