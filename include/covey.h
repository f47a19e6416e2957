/**
 * @file covey.h
 * @brief Futures and worker pools, on threads or on crash-isolated processes.
 *
 * These rules hold for every call unless its own text says otherwise.
 *
 * - A call that returns `int` gives COVEY_OK or a negative status. After a failure,
 *   covey_last_error() names the cause and nothing has been created.
 * - Any thread may make any call, and several may use one handle at once. A handle must not be
 *   freed while another thread still uses it.
 * - A call does not block unless it takes a time-out or says that it blocks.
 * - Durations are nanoseconds on the monotonic clock. A wait of zero or less polls.
 * - A pointer through which a call only reports something may be NULL. Freeing NULL does nothing.
 * - Option and report structs start with their size, and zero means the default. Start each from
 *   its `_INIT` macro. An option that the pool cannot honour is refused with COVEY_ENOTSUP. An
 *   older library leaves the fields of a report that it lacks zero, and lowers `size` to say so.
 * - A handle belongs to the process that made it. In a forked child, calls on it give
 *   COVEY_EFORKED and freeing it does nothing; only a future that had ended stays readable.
 */
#ifndef COVEY_H
#define COVEY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @cond */
#if defined(__GNUC__)
#define COVEY__PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define COVEY__PRINTF(string, first)
#endif
#ifdef __cplusplus
#define COVEY__SIZED(type)                                                                         \
    ([] {                                                                                          \
        type value{};                                                                              \
        value.size = sizeof value;                                                                 \
        return value;                                                                              \
    }())
#else
#define COVEY__SIZED(type)                                                                         \
    {                                                                                              \
        .size = sizeof(type)                                                                       \
    }
#endif
/** @endcond */

/** @defgroup covey_basics Statuses, durations and versions
 *  @{ */

#define COVEY_VERSION_MAJOR 0 /**< The major version of this header. */
#define COVEY_VERSION_MINOR 3 /**< The minor version of this header. */
#define COVEY_VERSION_PATCH 0 /**< The patch level of this header. */

/** What a call returns. Those from COVEY_EFAILED on are the outcomes of a task. */
enum covey_status {
    COVEY_OK = 0,          /**< Success. */
    COVEY_EINVAL = -1,     /**< An argument or option is wrong. */
    COVEY_ENOMEM = -2,     /**< Memory ran out. */
    COVEY_ESYSTEM = -3,    /**< The system refused, as when descriptors or processes run out. */
    COVEY_ETOOBIG = -4,    /**< A size or count is past a limit. */
    COVEY_ENOTSUP = -5,    /**< This kind of pool or future cannot do that. */
    COVEY_ETIMEDOUT = -6,  /**< The wait ran out. Nothing else has changed. */
    COVEY_ECLOSED = -7,    /**< It takes no more: it was shut down or closed. */
    COVEY_EEND = -8,       /**< It gives no more: the last item has been taken. */
    COVEY_ETOOLATE = -9,   /**< The task has already started or ended. */
    COVEY_EFORKED = -10,   /**< The handle belongs to another process. */
    COVEY_EDEADLOCK = -11, /**< The caller would be waiting for itself. */
    COVEY_ENOTFOUND = -12, /**< There is no such key, program or shared object. */
    COVEY_ECHANGED = -13,  /**< The value is not the one that was expected. */

    COVEY_EFAILED = -32,    /**< The task reported a failure. */
    COVEY_ECANCELLED = -33, /**< The task was cancelled and never ran. */
    COVEY_ESTOPPED = -34,   /**< The task was stopped while it ran. */
    COVEY_ECRASHED = -35,   /**< The process that ran the task died. */
    COVEY_EOVERTIME = -36,  /**< The task ran past its time limit. */
    COVEY_EBROKEN = -37     /**< The pool broke, or a promise was dropped, before the task ended. */
};

#define COVEY_FOREVER INT64_MAX                       /**< A wait or a limit that never runs out. */
#define COVEY_MS(n) ((int64_t)((n)*INT64_C(1000000))) /**< Milliseconds as a duration. */
#define COVEY_SECONDS(n) ((int64_t)((n)*INT64_C(1000000000))) /**< Seconds as a duration. */

/** The version of the library in use, such as "0.3.0". The text is static. */
const char *covey_version(void);

/** A short description of a status. The text is static and never NULL. */
const char *covey_strerror(int status);

/**
 * Why the calling thread's latest failed call failed. Never NULL. The text is the thread's own
 * and lasts until its next covey call. A wait that ran out, the end of a sequence and the outcome
 * of a future are answers, not failures, and leave it as it was.
 */
const char *covey_last_error(void);

/**
 * Lets process pools start their workers from a fresh run of the program instead of a fork, which
 * is the safe way in a program that has threads. Make it the first statement of `main`. It returns
 * at once in the program itself; in the fresh run it serves the pool and never returns. In a
 * program that has gained rights, as through set-uid, or that was started as `ld.so PROGRAM`, pools
 * fork all the same.
 */
void covey_main(void);

/** @} */

/** @defgroup covey_task Inside a task
 *  Only the thread that runs a task may use its covey_task, and only until the task returns.
 *  @{ */

/** What a running task sees. */
typedef struct covey_task covey_task;

/**
 * A task: bytes in, bytes out, so that one function runs on every kind of pool. `arg` is a
 * read-only copy, aligned for any type, that lasts until the function returns. Return zero for
 * success; any other value fails the future with COVEY_EFAILED and becomes its code. Keep to
 * positive codes: where covey itself fails a task, the code is a #covey_status.
 */
typedef int covey_fn(covey_task *task, const void *arg, size_t size);

/**
 * Sets the task's result to a copy of `data`, replacing any earlier result or failure. Gives the
 * value for the task to return. If there is no room for the copy, the task fails.
 */
int covey_return(covey_task *task, const void *data, size_t size);

/**
 * Gives `size` uninitialised bytes, aligned for any type, that are the task's result: fill them
 * and return zero. To use fewer, pass the part to keep to covey_return(). Gives NULL, and fails
 * the task, if there is no room.
 */
void *covey_return_buffer(covey_task *task, size_t size);

/**
 * Fails the task with a code and a printf-style message, which is cut at 4,000 bytes. Gives the
 * value for the task to return: `code`, or COVEY_EFAILED if that is zero. The task fails even if
 * it returns zero, unless it goes on to set a result.
 */
int covey_fail(covey_task *task, int code, const char *format, ...) COVEY__PRINTF(3, 4);

/**
 * Sends a copy of `data` to covey_future_next(), as the task's next value. Blocks while 1,024
 * values, or 8 MiB, have not been read; that time counts against the task's limit. A task that has
 * emitted is never retried.
 *
 * After any status but COVEY_OK, the task should return. COVEY_ECLOSED means that its future has
 * been freed. Any other also fails the task: COVEY_ESTOPPED if covey_task_stopping(), COVEY_EINVAL
 * once it has set its result, COVEY_ENOTSUP in an initializer, a map or a loop, and COVEY_EDEADLOCK
 * as covey_future_next() describes.
 */
int covey_task_emit(covey_task *task, const void *data, size_t size);

/**
 * Nonzero once the task has been asked to stop or is past its time limit. A long task on a thread
 * polls this and returns; nothing else can stop it. A worker process is killed instead, and sees
 * this only in its `grace_ns`.
 */
int covey_task_stopping(const covey_task *task);

/** What this worker's initializer stored in its `context`, or NULL. */
void *covey_task_context(const covey_task *task);

/**
 * The shared data that the task was submitted with, and its size, or NULL. It is read-only,
 * aligned for any type, and lasts until the task returns.
 */
const void *covey_task_shared(const covey_task *task, size_t *size);

/**
 * The memory of the buffer that the task was submitted with, and its size, or NULL. The task may
 * read and write it until it returns. Its address differs from process to process.
 */
void *covey_task_buffer(const covey_task *task, size_t *size);

/**
 * The result of future `index` of the task's option `after`, and its size; or NULL if there is no
 * such input. It is read-only, aligned for any type, and lasts until the task returns.
 */
const void *covey_task_input(const covey_task *task, size_t index, size_t *size);

/**
 * The slot of the worker that runs the task, as covey_worker_stats() counts it. No other worker
 * has it meanwhile, and it is below the largest size that the pool has had. An initializer may ask
 * too; on MPI it alone gets the slot within its rank. A task on a thread that has asked keeps its
 * slot through its waits; one that first asks after a wait may block until a slot is free.
 */
int covey_task_worker(const covey_task *task);

/** One of the two calls of covey_join(). It returns as a #covey_fn does. */
typedef int covey_call_fn(covey_task *task, void *arg);

/**
 * Runs `a` and `b`, in parallel if a worker thread is free, and blocks until they are done. It
 * makes no future and allocates nothing, and calls may nest to any depth. In a worker process `b`
 * runs after `a`. Each call must use the covey_task that it is given, which has its own worker's
 * slot and context and all else of `task`. Neither may emit, or leave by `longjmp` or an exception.
 *
 * Returns zero, or what the first of them to fail in that order has returned; its message from
 * covey_fail() is then the task's. After `a` has failed, `b` does not start. A task that has been
 * stopped, or is past its time limit, starts no call and gets COVEY_ESTOPPED or COVEY_EOVERTIME.
 */
int covey_join(covey_task *task, covey_call_fn *a, void *a_arg, covey_call_fn *b, void *b_arg);

/** @} */

/** @defgroup covey_future Futures
 *  @{ */

/** An outcome that arrives later. It ends exactly once, and may outlive its pool. */
typedef struct covey_future covey_future;

/** Where a future is in its life. */
enum covey_state {
    COVEY_QUEUED = 0,  /**< Not started; it can be cancelled. */
    COVEY_RUNNING = 1, /**< Started, or between two attempts. */
    COVEY_DONE = 2     /**< Ended, in whichever way. */
};

/** A future's outcome as data. Until it ends, `exit_code` is -1 and the rest from `code` on 0. */
typedef struct covey_future_report {
    uint64_t size;     /**< The size of this struct. */
    int32_t state;     /**< A #covey_state. */
    int32_t status;    /**< What a poll with covey_future_result() returns. */
    int32_t code;      /**< With COVEY_EFAILED, the task's own code. */
    int32_t signal;    /**< The signal that ended the task's process, or 0. */
    int32_t exit_code; /**< The exit code, if the task's process exited under it; else -1. */
    int32_t pid;       /**< The process of the last attempt, or 0 if there was none. */
    int64_t attempts;  /**< How often the task was started. */
    int64_t queued_ns; /**< From the submit to the start of the last attempt, or to the cancel. */
    int64_t run_ns;    /**< How long the last attempt ran. For a map's tiny items, an average. */
} covey_future_report;

/** The initial value of a covey_future_report. */
#define COVEY_FUTURE_REPORT_INIT COVEY__SIZED(covey_future_report)

/**
 * Waits for the future to end and returns its outcome, or COVEY_ETIMEDOUT. With COVEY_OK, `*data`
 * is the result, aligned for any type and valid until the future is freed; otherwise it is NULL.
 *
 * A worker thread that waits for an unstarted task of its own pool runs that task itself, however
 * long it takes, so recursion cannot deadlock. The two tasks then share one covey_task_context().
 * If the task has started, a spare thread takes the waiter's slot meanwhile, unless the pool has an
 * `init` or a `fini`. A poll never runs a task. The same holds for the waits on sets and maps.
 */
int covey_future_result(covey_future *future, int64_t timeout_ns, const void **data, size_t *size);

/**
 * Waits for the next value that the task has emitted. With COVEY_OK, `*data` is that value, aligned
 * for any type and valid until the next call or until the future is freed; otherwise it is NULL.
 * Every value comes once and in order, however the task ends. After the last comes COVEY_EEND if
 * the task succeeded, and otherwise its outcome. For one thread at a time.
 *
 * A thread may also wait for the task or its pool without reading. After a second of that, up to
 * 128 MiB of values are kept for later. If the task still cannot end, its covey_task_emit() fails
 * with COVEY_EDEADLOCK.
 */
int covey_future_next(covey_future *future, int64_t timeout_ns, const void **data, size_t *size);

/**
 * Why the future failed; empty if it succeeded or has not ended. Never NULL, and valid until the
 * future is freed.
 */
const char *covey_future_message(const covey_future *future);

/**
 * Where the task was when its worker process crashed, or was ended for a limit on time or memory:
 * a line for each frame, the innermost first, as in "#0 parse_row (/usr/bin/importer+0x11a9)".
 * Empty for any other outcome, and if the worker could not say, as after SIGKILL. Never NULL, and
 * valid until the future is freed.
 */
const char *covey_future_backtrace(const covey_future *future);

/** The future's #covey_state at this moment, or a negative status. */
int covey_future_state(covey_future *future);

/** Fills in `report`. */
int covey_future_info(covey_future *future, covey_future_report *report);

/**
 * Cancels a task that has not started. Returns COVEY_OK if and only if the task never ran and
 * never will, and otherwise COVEY_ETOOLATE.
 */
int covey_future_cancel(covey_future *future);

/**
 * Cancels the task or, if it has started, stops it: a worker process is killed together with the
 * programs that the task started, and a thread sees covey_task_stopping(). Does not wait. After
 * COVEY_OK the future ends with COVEY_ECANCELLED or, once the task no longer runs, with
 * COVEY_ESTOPPED. COVEY_ETOOLATE means that it ends, or has ended, in some other way. A promise
 * that has started gives COVEY_ENOTSUP.
 */
int covey_future_stop(covey_future *future);

/** Told that `future` has ended. It borrows the future, and may make any covey call. */
typedef void covey_done_fn(covey_future *future, void *context);

/**
 * Has `done` called once when the future ends, even if the future is freed before that. A pool
 * runs its callbacks one at a time, in the order in which they become due, on a thread of its own,
 * so a slow one delays no result. A promise runs them in the thread that ends it; where callbacks
 * that end promises are nested 16 deep, the next run after the innermost has returned. If the
 * future has already ended, `done` runs now, in this thread. If this call fails, `done` never runs.
 */
int covey_future_on_done(covey_future *future, covey_done_fn *done, void *context);

/** Adds an owner, who must call covey_future_free() too. Returns `future`. */
covey_future *covey_future_ref(covey_future *future);

/** Gives up the caller's reference to the future, at any time. Its task still runs. */
void covey_future_free(covey_future *future);

/** @} */

/** @defgroup covey_attachment Objects that a future owns
 *  For what cannot be copied as bytes, such as a closure or an exception.
 *  @{ */

/** The first member of an object that a future owns, and destroys exactly once. */
typedef struct covey_attachment {
    /** Frees the object, in whichever thread ends or frees the future. It may make covey calls. */
    void (*destroy)(struct covey_attachment *attachment);
    struct covey_attachment *next; /**< For covey's own use. */
} covey_attachment;

/**
 * Gives an object to the task's future, which destroys it when it is freed, whatever the outcome.
 * It clears any result or failure, so set that afterwards. A future takes one attachment. Gives
 * COVEY_ENOTSUP unless the task is on a thread, and from a submit or covey_map_generator().
 */
int covey_task_attach(covey_task *task, covey_attachment *attachment);

/**
 * The attachment of a future that has ended, or NULL. It is valid until the future is freed. A task
 * that never ran because one of its inputs failed has that input's.
 */
covey_attachment *covey_future_attachment(const covey_future *future);

/** @} */

/** @defgroup covey_promise Futures completed by hand
 *  @{ */

/** The right to end one future. */
typedef struct covey_promise covey_promise;

/** Makes a queued future and its promise. The caller frees both. */
int covey_promise_new(covey_promise **promise, covey_future **future);

/**
 * Marks the future as running, so that it can no longer be cancelled. Returns COVEY_ECANCELLED if
 * it already was, and COVEY_ETOOLATE if it has otherwise started or ended. This step is optional.
 */
int covey_promise_start(covey_promise *promise);

/** Ends the future with a copy of `data`. COVEY_ETOOLATE if it has ended or was cancelled. */
int covey_promise_return(covey_promise *promise, const void *data, size_t size);

/** Ends the future with COVEY_EFAILED, as covey_fail() would. COVEY_ETOOLATE as above. */
int covey_promise_fail(covey_promise *promise, int code, const char *format, ...)
    COVEY__PRINTF(3, 4);

/** Frees the promise. A future that it has not ended ends now, with COVEY_EBROKEN. */
void covey_promise_free(covey_promise *promise);

/** @} */

/** @defgroup covey_set Waiting for many futures
 *  @{ */

/** Futures of any origin, handed back in the order in which they end, at constant cost each. */
typedef struct covey_set covey_set;

/** What covey_set_wait() waits for. */
enum covey_until {
    COVEY_FIRST_COMPLETED = 0, /**< Any member has ended. */
    COVEY_FIRST_FAILURE = 1,   /**< A member has ended with a status but COVEY_OK, or all have. */
    COVEY_ALL_COMPLETED = 2    /**< Every member has ended. */
};

/** Makes an empty set. The caller frees it. */
int covey_set_new(covey_set **set);

/** Adds a future with a tag of the caller's choice. The set takes a reference of its own. */
int covey_set_add(covey_set *set, covey_future *future, void *tag);

/**
 * Waits for a member to end and takes it out of the set. The caller frees `*future`. Returns
 * COVEY_OK whatever that future's outcome, COVEY_ETIMEDOUT, or COVEY_EEND if the set is empty.
 */
int covey_set_next(covey_set *set, int64_t timeout_ns, covey_future **future, void **tag);

/**
 * Waits for a #covey_until and takes nothing out. Returns COVEY_OK, at once for an empty set, or
 * COVEY_ETIMEDOUT.
 */
int covey_set_wait(covey_set *set, int until, int64_t timeout_ns);

/**
 * A descriptor for an event loop, or a negative status. It is readable for as long as
 * covey_set_next() has a future to give. It belongs to the set: poll it, never read or close it.
 */
int covey_set_fd(covey_set *set);

/** Frees the set and its references to its members. Their tasks still run. */
void covey_set_free(covey_set *set);

/** @} */

/** @defgroup covey_pool Pools
 *  @{ */

/** Workers and the tasks that wait for them. */
typedef struct covey_pool covey_pool;

/** Read-only data that many tasks of one pool see without a copy for each. */
typedef struct covey_shared covey_shared;

/** Memory that the process that made it, and the workers of all its pools, read and write. */
typedef struct covey_buffer covey_buffer;

/** What the workers are. */
enum covey_kind {
    COVEY_PROCESSES = 0, /**< Processes: a task can crash, leak or be killed. */
    COVEY_THREADS = 1 /**< Threads: a task sees the program's memory, and no signal but faults. */
};

/** Where worker processes come from. */
enum covey_start {
    COVEY_START_AUTO = 0, /**< COVEY_START_EXEC if covey_main() was called, else a fork. */
    COVEY_START_FORK = 1, /**< A copy of the program as it is when the pool is made. */
    COVEY_START_EXEC = 2  /**< A fresh run of the program, as far as its covey_main(). */
};

/**
 * What the death of a worker process costs. Break the pool if its workers share a lock that a death
 * could leave held. A kill for a stop or a limit can do that too, and so counts as a death.
 */
enum covey_on_crash {
    COVEY_CRASH_ISOLATE = 0, /**< Its task fails, and the worker is replaced. */
    COVEY_CRASH_BREAK = 1    /**< Its task fails, and all others end with COVEY_EBROKEN. */
};

/** A task starts before every task of a lower priority that has not started. */
enum covey_priority {
    COVEY_LOW = -1,   /**< It starts only while nothing else is queued. */
    COVEY_NORMAL = 0, /**< The default. */
    COVEY_HIGH = 1    /**< It passes the queue. */
};

/** How much covey_pool_shutdown() gives up. */
enum covey_shutdown {
    COVEY_SHUTDOWN_DRAIN = 0,  /**< Nothing: all tasks run. They may still submit; callbacks not. */
    COVEY_SHUTDOWN_CANCEL = 1, /**< Tasks that have not started are cancelled. */
    COVEY_SHUTDOWN_STOP = 2    /**< Running tasks are stopped too, and processes killed. */
};

/**
 * Prepares a worker before its first task. `arg` is the pool's copy of `init_arg` and lasts as
 * long as the worker. Returning nonzero, best through covey_fail(), breaks the pool.
 */
typedef int covey_init_fn(covey_task *task, const void *arg, size_t size, void **context);

/** Runs in a worker that leaves in good order. It does not run in one that is killed. */
typedef void covey_fini_fn(void *context);

/** How to make a pool. Nothing that it points to is needed after covey_pool_new(). */
typedef struct covey_pool_options {
    uint64_t size;    /**< The size of this struct. */
    int32_t kind;     /**< A #covey_kind. */
    int32_t workers;  /**< At most 4,096. Default: the CPUs that this process may use. */
    int32_t start;    /**< Processes only: a #covey_start. */
    int32_t on_crash; /**< Processes only: a #covey_on_crash. */

    int64_t time_limit_ns;         /**< The limit for tasks that set none. Default: none. */
    uint64_t max_pending;          /**< The most tasks queued or running. Default: no bound. */
    uint64_t max_pending_bytes;    /**< The same for their arguments; a larger one goes alone. */
    uint64_t max_tasks_per_worker; /**< Processes only: replace a worker after so many tasks. */
    uint64_t max_worker_memory;    /**< Processes only: or when it holds so many private bytes. */

    covey_init_fn *init;  /**< Runs in each worker, replacements too, as it starts. */
    covey_fini_fn *fini;  /**< Runs in each worker as it leaves. */
    const void *init_arg; /**< Copied once, and seen by every `init`. */
    size_t init_arg_size; /**< The size of `init_arg`. */
    const int *keep_fds;  /**< Descriptors that worker processes keep, besides 0, 1 and 2. */
    size_t keep_fd_count; /**< How many there are in `keep_fds`. */
    const char *name;     /**< Workers show as "NAME-3" in ps and debuggers. Default: "covey". */
    size_t stack_size;    /**< Threads only: bytes of stack for each. Default: the system's. */

    uint64_t memory_limit; /**< Processes only: that of tasks that set none. Default: none. */
    int64_t grace_ns;      /**< Processes only: that of tasks that set none. Default: none. */

    /** A worker that has had no task for this long leaves, and new tasks bring another. */
    int64_t idle_timeout_ns;
} covey_pool_options;

/** The initial value of a covey_pool_options. */
#define COVEY_POOL_OPTIONS_INIT COVEY__SIZED(covey_pool_options)

/** The limits whose breach `retry_on` has retried. They are bits. */
enum covey_retry_on {
    COVEY_RETRY_OVERTIME = 1,    /**< The time limit. */
    COVEY_RETRY_MEMORY_LIMIT = 2 /**< The memory limit. */
};

/** How to run one task. */
typedef struct covey_submit_options {
    uint64_t size;         /**< The size of this struct. */
    int64_t time_limit_ns; /**< From the task's start. Default: the pool's. Or COVEY_FOREVER. */
    int64_t retries;       /**< Further attempts, up to 1,000: after a crash, and see below. */
    covey_shared *shared;  /**< What covey_task_shared() gives the task. */
    void *reserved;        /**< NULL. */

    /**
     * Processes only: the task is killed if its worker's private memory passes so many bytes. It
     * then ends with COVEY_EFAILED, the code COVEY_ENOMEM and the signal SIGKILL. Default: the
     * pool's. Or UINT64_MAX for none.
     */
    uint64_t memory_limit;

    /**
     * Processes only: a stop or the time limit sends SIGTERM to the worker and the task's programs,
     * and SIGKILL to what is left after this long. Default: the pool's, or else SIGKILL at once.
     */
    int64_t grace_ns;

    /**
     * A #covey_priority; not on MPI. In a pool with a bound, tasks of a lower priority take none of
     * this one's room.
     */
    int64_t priority;

    /**
     * Futures of any origin, which the caller may free after the submit; not for maps or loops.
     * The task is queued when all have succeeded, and covey_task_input() gives their results. If
     * one ends otherwise, the task never runs, and ends with that status, code and message.
     */
    covey_future *const *after;
    size_t after_count; /**< How many there are in `after`, up to 2^24. */

    covey_buffer *buffer; /**< What covey_task_buffer() gives the task; not on MPI. */

    /**
     * With `retries`, a task that fails with this code is retried too, and on threads as well. So
     * is one that passes a limit in `retry_on`. The last attempt is the outcome. Not for loops.
     */
    int32_t retry_code;
    uint32_t retry_on; /**< Bits of #covey_retry_on. */

    /**
     * The wait before the first retry, which holds no worker. It doubles with each retry, up to ten
     * minutes, and a random part of up to half is added. With any of these three options, a stop or
     * a shutdown that cancels ends a task that is between two attempts, with COVEY_ESTOPPED.
     */
    int64_t retry_delay_ns;

    /**
     * An object that the future owns once the submit has succeeded; not for maps or loops. If the
     * task ends without having started, it is destroyed then, and otherwise with the future.
     */
    covey_attachment *attachment;
} covey_submit_options;

/** The initial value of a covey_submit_options. */
#define COVEY_SUBMIT_OPTIONS_INIT COVEY__SIZED(covey_submit_options)

/** A pool's counts. While tasks flow they are read one after another, not at one instant. */
typedef struct covey_pool_report {
    uint64_t size;      /**< The size of this struct. */
    uint64_t workers;   /**< The size of the pool. */
    uint64_t submitted; /**< Tasks accepted: the sum of the next nine. */
    uint64_t queued;    /**< Waiting for a worker. */
    uint64_t running;   /**< Running now. */
    uint64_t succeeded; /**< Ended with COVEY_OK. */
    uint64_t failed;    /**< Ended with COVEY_EFAILED, or could not be delivered. */
    uint64_t cancelled; /**< Ended with COVEY_ECANCELLED. */
    uint64_t stopped;   /**< Ended with COVEY_ESTOPPED. */
    uint64_t crashed;   /**< Ended with COVEY_ECRASHED. */
    uint64_t overtime;  /**< Ended with COVEY_EOVERTIME. */
    uint64_t broken;    /**< Ended with COVEY_EBROKEN. */
    uint64_t retries;   /**< Attempts that were repeated. */
    uint64_t restarts;  /**< Workers started to replace another. */
} covey_pool_report;

/** The initial value of a covey_pool_report. */
#define COVEY_POOL_REPORT_INIT COVEY__SIZED(covey_pool_report)

/** One worker's figures, since it started. All are zero while its slot is empty. */
typedef struct covey_worker_report {
    uint64_t size;   /**< The size of this struct. */
    int32_t pid;     /**< Its process id, which for a thread is the program's. */
    int32_t tid;     /**< The id of the thread that runs its tasks. */
    int64_t busy;    /**< 1 while it runs a task. */
    uint64_t tasks;  /**< The tasks that it has finished. */
    int64_t cpu_ns;  /**< The CPU time that it has used. */
    uint64_t memory; /**< Its private resident bytes; 0 for a thread. */
} covey_worker_report;

/** The initial value of a covey_worker_report. */
#define COVEY_WORKER_REPORT_INIT COVEY__SIZED(covey_worker_report)

/**
 * Makes a pool; NULL `options` gives the defaults. Blocks until the workers exist, but not for
 * their initializers. The caller frees the pool.
 */
int covey_pool_new(covey_pool **pool, const covey_pool_options *options);

/**
 * Submits `fn` with a copy of `arg`. The caller frees `*future`; pass NULL to do without one.
 * Blocks only while a pool with a bound is full, and never in a task of the same pool. One
 * thread's tasks of one priority start in the order submitted. A pool that has been shut down gives
 * COVEY_ECLOSED, and one that has broken COVEY_EBROKEN.
 *
 * For worker processes, `fn` must be in the program or in a shared library, and `arg` must hold
 * no pointer to memory that the workers lack.
 */
int covey_submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                 covey_future **future);

/**
 * As covey_submit(), with options, which may be NULL. If a pool with a bound is still full after
 * `room_timeout_ns`, it gives COVEY_ETIMEDOUT. That wait is no limit on the task.
 */
int covey_submit_with(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                      const covey_submit_options *options, int64_t room_timeout_ns,
                      covey_future **future);

/**
 * Refuses further submits with COVEY_ECLOSED, gives up what the #covey_shutdown `how` says, and
 * waits until every task has ended and every worker has left. Returns COVEY_OK or COVEY_ETIMEDOUT;
 * in a task of the same pool, which cannot wait for that, COVEY_EDEADLOCK. In each case the
 * shutdown goes on, and a later call can wait again or give up more. A drain waits for the inputs
 * of tasks too, even for one that never ends.
 */
int covey_pool_shutdown(covey_pool *pool, int how, int64_t timeout_ns);

/**
 * Waits until the pool has no task that is queued, running or waiting for its inputs, and leaves it
 * open. Every future has then ended, though its callbacks may have yet to run. Returns COVEY_OK or
 * COVEY_ETIMEDOUT; in a task of the same pool, COVEY_EDEADLOCK.
 */
int covey_pool_wait(covey_pool *pool, int64_t timeout_ns);

/**
 * Changes the number of workers, up to 4,096; not on MPI. New ones start at once, and those in
 * slots from `workers` on leave when they have no task. Zero pauses the pool: it takes tasks and
 * starts none, until it is resized or shut down. A shutdown gives it back its last size.
 */
int covey_pool_resize(covey_pool *pool, int workers);

/** Fills in `report`. */
int covey_pool_stats(covey_pool *pool, covey_pool_report *report);

/** Fills in `report` for the worker in slot `index`, counted from 0. */
int covey_worker_stats(covey_pool *pool, int index, covey_worker_report *report);

/**
 * Blocks until the work submitted and its callbacks are done, then frees the pool. Called from one
 * of the pool's own tasks or callbacks, it returns at once and the rest happens in the background.
 */
void covey_pool_free(covey_pool *pool);

/** Copies `data` once, for the `shared` option of tasks of `pool`. The caller frees it. */
int covey_shared_new(covey_shared **shared, covey_pool *pool, const void *data, size_t size);

/** Frees shared data, at any time: tasks already submitted keep it for as long as they need it. */
void covey_shared_free(covey_shared *shared);

/**
 * Makes a buffer of `size` zero bytes, before or after the pools that use it. The caller frees it.
 * All of its memory is taken now, so that no later write can fault. A task sees what was written
 * before its submit, and its own writes are seen once its future has ended. There is no lock, and a
 * task that crashes leaves what it had written, for its retry too.
 */
int covey_buffer_new(covey_buffer **buffer, size_t size);

/**
 * The buffer's memory, aligned to 64 bytes and valid until the buffer is freed, and its size. A
 * forked child has no such memory, and gets NULL.
 */
void *covey_buffer_data(const covey_buffer *buffer, size_t *size);

/** Frees a buffer, at any time: tasks and maps that have it keep it for as long as they need it. */
void covey_buffer_free(covey_buffer *buffer);

/** @} */

/** @defgroup covey_map Maps and loops
 *  @{ */

/**
 * One task for each item of a sequence, submitted as results are taken. For one thread at a time.
 */
typedef struct covey_map covey_map;

/** The order in which a map hands back its futures. */
enum covey_order {
    COVEY_IN_ORDER = 0,    /**< That of the items. */
    COVEY_AS_COMPLETED = 1 /**< That in which they end. */
};

/** How to run a map. Nothing that it points to is needed after the map is made. */
typedef struct covey_map_options {
    uint64_t size;      /**< The size of this struct. */
    int32_t order;      /**< A #covey_order. */
    int32_t read_ahead; /**< The most items submitted and not yet handed back. Default: 512 for
                             each worker, and fewer once they hold 64 MiB. */
    const covey_submit_options *submit; /**< For every task. */
    void *reserved;                     /**< NULL. */
} covey_map_options;

/** The initial value of a covey_map_options. */
#define COVEY_MAP_OPTIONS_INIT COVEY__SIZED(covey_map_options)

/**
 * Yields a map's next item, which must stay valid until the next call. Returns COVEY_OK,
 * COVEY_EEND when there are no more, or any other value to fail. It runs in the thread that makes
 * the map or calls covey_map_next(), and need never end. After a call that took over 1 ms, results
 * that are ready are handed back before the next.
 */
typedef int covey_generator_fn(void *context, const void **item, size_t *size);

/**
 * Starts to run `fn` on each of `count` items of `item_size` bytes. The array and the pool must
 * outlast the map, which the caller frees.
 */
int covey_map_array(covey_map **map, covey_pool *pool, covey_fn *fn, const void *items,
                    size_t count, size_t item_size, const covey_map_options *options);

/** As covey_map_array(), for the items that `generator` yields. */
int covey_map_generator(covey_map **map, covey_pool *pool, covey_fn *fn,
                        covey_generator_fn *generator, void *context,
                        const covey_map_options *options);

/**
 * Waits for the next future to end, and gives it with the index of its item. The caller frees
 * `*future`. Returns COVEY_OK whatever that future's outcome, COVEY_ETIMEDOUT, or COVEY_EEND after
 * the last. If the generator or a submit fails, the futures before it come first. Then comes, in
 * the place of COVEY_EEND, COVEY_EFAILED for the generator or the submit's own status.
 */
int covey_map_next(covey_map *map, int64_t timeout_ns, covey_future **future, size_t *index);

/**
 * Has the map read no more items, and cancels its tasks that have not started. covey_map_next()
 * still hands back the future of each task, so a caller can wait until none runs. With
 * `retry_code`, `retry_on` or `retry_delay_ns`, no task is tried again, and one between attempts is
 * stopped.
 */
int covey_map_cancel(covey_map *map);

/** Cancels the map as covey_map_cancel() does, and frees it. Tasks that run go on. */
void covey_map_free(covey_map *map);

/**
 * The body of covey_for(), for items `first` to `first + count - 1`. `in` and `out` point at item
 * `first` of their arrays. Unless they are the same, `out` starts uninitialised, and every item
 * must be written. It returns as a #covey_fn does, but has no result to give.
 */
typedef int covey_range_fn(covey_task *task, size_t first, size_t count, const void *in, void *out);

/** How to run a loop. */
typedef struct covey_for_options {
    uint64_t size;                      /**< The size of this struct. */
    const covey_submit_options *submit; /**< For every range. */
    void *reserved;                     /**< NULL. */

    void *context;       /**< What covey_task_loop_context() gives the body. */
    size_t context_size; /**< Processes see a read-only copy of so many bytes, and need this. */

    /**
     * If not NULL, it gets the future of the worker process's task that failed the loop, which the
     * caller frees; or NULL if there is none, as on threads.
     */
    covey_future **failure;
} covey_for_options;

/** The initial value of a covey_for_options. */
#define COVEY_FOR_OPTIONS_INIT COVEY__SIZED(covey_for_options)

/**
 * Runs `fn` over `count` items, in ranges whose length it chooses, and blocks until all are done.
 * `in` and `out` are arrays of `count` items, the same or apart; either may be NULL with an item
 * size of 0. Threads work on them in place. So do processes on this machine, on one that lies in a
 * covey_buffer, unless it is both `in` and `out` and there are `retries`; otherwise they work on
 * copies. `options` may be NULL.
 *
 * On threads, the caller may run ranges in the slot of an idle worker, with a worker's signals
 * blocked. It never does in a pool with an `init`, a `fini`, a bound or an idle time-out, under a
 * time limit, or if its own stack is short of a worker's. A task of the same pool always runs
 * ranges. If the caller is a task on a thread, its stop or time limit ends the loop too.
 *
 * Returns COVEY_OK, or the outcome of the first range that failed with its message in
 * covey_last_error(); `out` is then only partly written. After a crash, the message has the items
 * and the backtrace. No range runs after the call returns.
 */
int covey_for(covey_pool *pool, covey_range_fn *fn, size_t count, const void *in,
              size_t in_item_size, void *out, size_t out_item_size,
              const covey_for_options *options);

/** Folds the partial result `right` into `left`, which is that of the items before. */
typedef void covey_combine_fn(void *context, void *left, const void *right);

/**
 * Reduces `count` items to one result of `result_size` bytes, and blocks meanwhile. `*result` holds
 * the identity at first, such as 0 for a sum, and is unchanged if the call fails. All else is as
 * for covey_for().
 *
 * The items are divided evenly into blocks: one for each 4,096, but from 128 to 1,024 and no more
 * than there are items. `fn` is called once for each, and folds its items into `out`, which starts
 * as a copy of the identity. The calling thread then combines these from left to right, with the
 * option `context`. So the order depends only on `count`: a floating-point sum is the same, bit for
 * bit, on every pool.
 */
int covey_reduce(covey_pool *pool, covey_range_fn *fn, covey_combine_fn *combine, size_t count,
                 const void *in, size_t in_item_size, void *result, size_t result_size,
                 const covey_for_options *options);

/** The option `context` of the loop or reduction whose body this is, or NULL. */
void *covey_task_loop_context(const covey_task *task);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
