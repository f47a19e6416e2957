/**
 * @file covey/ipc.h
 * @brief Processes, commands, pipes, queues and dicts that survive a killed peer.
 *
 * The rules at the top of covey.h hold here too, with three additions.
 *
 * - A queue or dict handle stays usable in a forked child, which frees its own copy.
 * - Bytes that a call hands out through `void **` come from `malloc` and are the caller's to
 *   `free`. A zero byte follows them, outside their size. After a failure the pointer is NULL.
 * - COVEY_ECHANGED, and COVEY_ENOTFOUND for a key, are answers that leave covey_last_error() alone.
 */
#ifndef COVEY_IPC_H
#define COVEY_IPC_H

#include <covey.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup covey_process Processes and commands
 *  A process is known by its future, which ends when it does and can join any covey_set.
 *
 *  | The process              | The outcome of its future                    |
 *  | ------------------------ | -------------------------------------------- |
 *  | exits with 0             | COVEY_OK                                     |
 *  | exits with another code  | COVEY_EFAILED, with that code                |
 *  | dies of a signal         | COVEY_ECRASHED                               |
 *  | runs past its time limit | COVEY_EOVERTIME                              |
 *  | writes past `max_output` | COVEY_EFAILED, with the code COVEY_ETOOBIG   |
 *  | leaves its output open   | COVEY_EOVERTIME, if it exited with 0         |
 *  | is stopped               | COVEY_ESTOPPED                               |
 *
 *  covey_future_result() joins it and covey_future_stop() kills it. The bytes of the result are
 *  private: read them with covey_process_info(). Callbacks run on a thread of the process's own.
 *
 *  Nothing outlives a process: when it ends, so does every program that it started. It is killed
 *  when its owner exits or dies, but not when its future is freed. When a command exits, programs
 *  that still have its output open get 5 seconds to finish, within its time limit.
 *  @{ */

/** The body of a process. It returns the exit code; a value outside 0 to 255 becomes 255. */
typedef int covey_process_fn(void *context);

/** How to start a process. Nothing that it points to is needed after covey_process_start(). */
typedef struct covey_process_options {
    uint64_t size;         /**< The size of this struct. */
    int64_t time_limit_ns; /**< From its start. Default: none. */
    const int *keep_fds;   /**< Descriptors that it keeps, besides 0, 1 and 2. */
    size_t keep_fd_count;  /**< How many there are in `keep_fds`. */
} covey_process_options;

/** The initial value of a covey_process_options. */
#define COVEY_PROCESS_OPTIONS_INIT COVEY__SIZED(covey_process_options)

/**
 * Runs `fn` in a fork of the caller, so `context` may point at anything; NULL `options` gives the
 * defaults. The child has none of the caller's signal handlers, exit handlers or buffered output.
 * As after any fork, it must not need a lock that another thread held. Blocks until the child
 * exists. The caller frees `*future`.
 */
int covey_process_start(covey_process_fn *fn, void *context, const covey_process_options *options,
                        covey_future **future);

/** An external program, and how to run it. Nothing that it points to is needed after a call. */
typedef struct covey_command {
    uint64_t size;           /**< The size of this struct. */
    int64_t time_limit_ns;   /**< From its start. Default: none. */
    uint64_t max_output;     /**< It is killed if it writes more to one stream. Default: 64 MiB. */
    int32_t inherit_output;  /**< If 1, it writes to the caller's own output and error. */
    int32_t unchecked;       /**< If 1, the future succeeds however it ends, unless stopped. */
    const char *const *argv; /**< Ends with NULL. A first word with no slash is sought in PATH. */
    const char *const *env;  /**< All its "NAME=value", then NULL. Default: the caller's. */
    const char *cwd;         /**< Its working folder. Default: the caller's. */
    const void *input;       /**< What it reads as standard input. Default: nothing. */
    size_t input_size;       /**< The size of `input`. */
    void *reserved;          /**< NULL. */
} covey_command;

/** The initial value of a covey_command. */
#define COVEY_COMMAND_INIT COVEY__SIZED(covey_command)

/**
 * Runs a program, never through a shell, with no descriptors but 0, 1 and 2. PATH is that of `env`
 * or else the caller's, and a relative path starts in `cwd`. Blocks until the program has been
 * loaded. COVEY_ENOTFOUND means that it or its folder is missing. The caller frees `*future`.
 */
int covey_command_start(const covey_command *command, covey_future **future);

/** Makes the argument for covey_command_task(). The caller frees `*arg`. */
int covey_command_pack(const covey_command *command, void **arg, size_t *size);

/**
 * A #covey_fn that runs a packed command, so that a pool of any kind bounds how many run at once.
 * "The caller" of covey_command is then the worker. A task can only fail with COVEY_EFAILED, so its
 * code tells the cause: the exit code, or a status such as COVEY_ENOTFOUND or COVEY_EOVERTIME. A
 * failed task has no report, only a message that ends with the program's last errors; to get a
 * report every time, set `unchecked`.
 */
int covey_command_task(covey_task *task, const void *arg, size_t size);

/**
 * Sends a signal to the process alone: SIGTERM asks it to leave. Does not wait. COVEY_ETOOLATE if
 * the future has ended, and otherwise COVEY_ENOTSUP if it is not that of a process.
 */
int covey_process_signal(covey_future *future, int signal);

/** A process as data. Its figures include the programs that it started. */
typedef struct covey_process_report {
    uint64_t size;          /**< The size of this struct. */
    int32_t pid;            /**< Its process id. */
    int32_t alive;          /**< 1 until its future ends. */
    int32_t exit_code;      /**< Its exit code, if it has exited; else -1. */
    int32_t signal;         /**< The signal that ended it, or 0. */
    int32_t status;         /**< Its outcome as if `unchecked` were 0, or COVEY_ETIMEDOUT. */
    int32_t truncated;      /**< 1 if it passed `max_output`, or left its output open. */
    int64_t run_ns;         /**< How long it has run. */
    int64_t cpu_ns;         /**< The CPU time that it has used. */
    uint64_t resident;      /**< Its resident bytes now; 0 once it has ended. */
    uint64_t peak_resident; /**< The most resident bytes that any one of its processes has had. */
    const char *output;     /**< Once it has ended, its standard output and a zero byte; else "". */
    size_t output_size;     /**< The size of `output`, without that byte. */
    const char *error_output; /**< The same for its standard error. */
    size_t error_output_size; /**< The size of `error_output`. */
    uint64_t killed;          /**< How many programs that it started were killed at its end. */
} covey_process_report;

/** The initial value of a covey_process_report. */
#define COVEY_PROCESS_REPORT_INIT COVEY__SIZED(covey_process_report)

/**
 * Fills in `report`, whose pointers are valid until the future is freed. The future is that of a
 * process or command, at any time, or that of a covey_command_task() that has succeeded. Any other
 * gives COVEY_ENOTSUP.
 */
int covey_process_info(covey_future *future, covey_process_report *report);

/** @} */

/** @defgroup covey_pipe Pipes
 *  Whole messages of any size between two processes. Each end is a plain descriptor that closes on
 *  exec: list it in `keep_fds`, poll it and `close` it, but never read or write it directly. It is
 *  readable when covey_pipe_receive() would not wait. A peer is gone once every copy of its end is
 *  closed, so close the end that you hand to a child.
 *  @{ */

/** Which way messages go. */
enum covey_direction {
    COVEY_BOTH_WAYS = 0, /**< Each end sends and receives. */
    COVEY_ONE_WAY = 1    /**< `ends[0]` receives and `ends[1]` sends. */
};

/** Makes a pipe with a #covey_direction. The caller closes both ends. */
int covey_pipe_new(int ends[2], int direction);

/**
 * Waits for room and sends all of a message or none of it. Returns COVEY_OK, COVEY_ETIMEDOUT, or
 * COVEY_ECLOSED if nobody can receive it. It never raises SIGPIPE.
 */
int covey_pipe_send(int end, const void *data, size_t size, int64_t timeout_ns);

/**
 * Waits for a message. Returns COVEY_OK, COVEY_ETIMEDOUT, or COVEY_EEND once the peer is gone and
 * all that it sent has been received. The caller frees `*data`.
 */
int covey_pipe_receive(int end, int64_t timeout_ns, void **data, size_t *size);

/** @} */

/** @defgroup covey_queue Queues
 *  A peer that is killed at any instruction leaves a queue usable, with only whole items in it. An
 *  item that a killed consumer had already taken is lost. A peer that is suspended in the middle
 *  of a put holds up other puts, and likewise for gets; a wait then lasts a second at least.
 *  @{ */

/**
 * Where another process of the same user on this machine finds a queue or dict. It is plain data,
 * fit for the argument of a task, and good until the handle that gave it is freed.
 */
typedef struct covey_locator {
    int32_t pid; /**< The process that has the handle. */
    int32_t fd;  /**< Its descriptor. List it in `keep_fds` if /proc/PID/fd is out of bounds. */
    uint64_t id; /**< The same for all handles on one queue or dict. */
    uint64_t opaque[4]; /**< Private. */
} covey_locator;

/** A handle on items in shared memory, first in, first out, for any number of processes. */
typedef struct covey_queue covey_queue;

/** Makes a queue for at most `capacity` items, or for any number if 0. The caller frees it. */
int covey_queue_new(covey_queue **queue, size_t capacity);

/** Fills in `locator`, for covey_queue_open(). */
int covey_queue_locate(covey_queue *queue, covey_locator *locator);

/** Makes another handle on a queue, or gives COVEY_ENOTFOUND. The caller frees it. */
int covey_queue_open(covey_queue **queue, const covey_locator *locator);

/** Waits for room and adds a copy of `data`: COVEY_OK, COVEY_ETIMEDOUT or COVEY_ECLOSED. */
int covey_queue_put(covey_queue *queue, const void *data, size_t size, int64_t timeout_ns);

/**
 * Waits for an item and takes it: COVEY_OK, COVEY_ETIMEDOUT, or COVEY_EEND once the queue is
 * shut down and empty. The caller frees `*data`.
 */
int covey_queue_get(covey_queue *queue, int64_t timeout_ns, void **data, size_t *size);

/** The number of items at this moment, or a negative status. */
int64_t covey_queue_count(covey_queue *queue);

/**
 * Refuses further puts, in every process, and lets consumers take what is left. Blocks while a peer
 * copies an item. It may be repeated.
 */
int covey_queue_shutdown(covey_queue *queue);

/** Frees the handle. The queue goes with the last one, however its process ends. */
void covey_queue_free(covey_queue *queue);

/** @} */

/** @defgroup covey_dict Dicts
 *  Each call is atomic, and blocks while another is at work. A peer that is killed at any
 *  instruction leaves a dict usable, with its own last call either done or not done.
 *  @{ */

/** A handle on a table from bytes to bytes in shared memory, for any number of processes. */
typedef struct covey_dict covey_dict;

/** An entry of a snapshot. Key and value are aligned for any type, and a zero byte follows each. */
typedef struct covey_dict_item {
    const void *key;   /**< The key. */
    size_t key_size;   /**< The size of `key`. */
    const void *value; /**< Its value. */
    size_t value_size; /**< The size of `value`. */
} covey_dict_item;

/** The size of a value that is not there, for covey_dict_compare_and_set(). */
#define COVEY_ABSENT SIZE_MAX

/** Makes an empty dict. The caller frees it. */
int covey_dict_new(covey_dict **dict);

/** Fills in `locator`, for covey_dict_open(). */
int covey_dict_locate(covey_dict *dict, covey_locator *locator);

/** Makes another handle on a dict, or gives COVEY_ENOTFOUND. The caller frees it. */
int covey_dict_open(covey_dict **dict, const covey_locator *locator);

/** Gives a copy of a key's value, or COVEY_ENOTFOUND. The caller frees `*value`. */
int covey_dict_get(covey_dict *dict, const void *key, size_t key_size, void **value, size_t *size);

/** Gives a key a copy of `value`. */
int covey_dict_set(covey_dict *dict, const void *key, size_t key_size, const void *value,
                   size_t size);

/** Removes a key, or gives COVEY_ENOTFOUND. */
int covey_dict_delete(covey_dict *dict, const void *key, size_t key_size);

/**
 * Sets a key only if its value is `expected`, and otherwise gives COVEY_ECHANGED. An
 * `expected_size` of COVEY_ABSENT asks that the key be absent, and a `size` of COVEY_ABSENT removes
 * it.
 */
int covey_dict_compare_and_set(covey_dict *dict, const void *key, size_t key_size,
                               const void *expected, size_t expected_size, const void *value,
                               size_t size);

/** The number of keys, or a negative status. */
int64_t covey_dict_count(covey_dict *dict);

/**
 * Copies every entry as it is at one instant, in the order in which the keys were added. The copy
 * is one block: the caller frees `*items` and nothing else.
 */
int covey_dict_snapshot(covey_dict *dict, covey_dict_item **items, size_t *count);

/** Frees the handle. The dict goes with the last one, however its process ends. */
void covey_dict_free(covey_dict *dict);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
