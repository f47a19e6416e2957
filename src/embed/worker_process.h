/* The loop of a worker process that a host has started. */
#ifndef COVEY_EMBED_WORKER_PROCESS_H
#define COVEY_EMBED_WORKER_PROCESS_H

#include "embed/processes.h"
#include "embed/task.h"

/*
 * A hosted worker runs
 *
 *     covey__worker_attach(&worker, &params);
 *     covey__worker_follow_owner(worker);
 *     covey__worker_ready(worker, initialize() ? NULL : "why the pool breaks");
 *     while ((status = covey__worker_next(worker, true, &task)) != COVEY_EEND)
 *         if (status == COVEY_OK)
 *             covey__worker_finish(worker, run(task));
 *
 * and then exits in any way that it likes.
 */
struct covey__worker;

/* Maps the pool's memory, whose descriptors must stay open. COVEY_ECLOSED if the slot is lost. */
int covey__worker_attach(struct covey__worker **attached,
                         const struct covey__worker_params *params);

/* Starts a thread that kills this process, and what its task has started, if the owner dies. */
int covey__worker_follow_owner(struct covey__worker *worker);

/*
 * Installs signal handlers that hand the owner this worker's stack, on a crash and on request.
 * `source_fd` is a file to which the interpreter's own handlers, installed on top of these, write
 * its stack before they pass the signal on. With `echoes`, a crash's stack goes to stderr too.
 * Faults are left alone if anything handles them already. Returns whether it handles them.
 *
 * With a `source_fd` of -1 the stack is the native one, up to the frame that returns to
 * `outermost`.
 */
bool covey__worker_report_stacks(struct covey__worker *worker, int source_fd, bool echoes,
                                 const void *outermost);

/*
 * For a host that acts on signals between calls of covey__worker_next(): a call that has spun then
 * returns soon, and one that sleeps for long does not spin first.
 */
void covey__worker_heed_signals(struct covey__worker *worker);

/*
 * Counts the locks, shared with other processes, that this worker takes or holds. If it dies with
 * any, the pool breaks. Any thread may call it; in a process that is no worker it does nothing.
 */
void covey__worker_count_locks(int change);

/* Raises a flag for the host, whose meaning is the host's own. */
void covey__worker_call_host(struct covey__worker *worker);

/* Ends the worker's start-up. A `failure`, cut at 4,000 bytes, breaks the pool. */
void covey__worker_ready(struct covey__worker *worker, const char *failure);

/*
 * Claims a task: COVEY_OK. Otherwise COVEY_EEND when it is time to leave, or COVEY_ETIMEDOUT to be
 * called again, as after a signal. Only with `wait` does it spin or sleep.
 */
int covey__worker_next(struct covey__worker *worker, bool wait, covey_task **task);

/*
 * Whether snapshots have been released since it was last asked, which ends a covey__worker_next()
 * early. The host should then drop what it keeps of them.
 */
bool covey__worker_saw_release(struct covey__worker *worker);

/*
 * Stops the clock of the running task's time limit while the worker loads its code, for at most
 * `patience_ns`. If the task overruns meanwhile, its message ends in "while its worker was
 * `activity`". The first call replaces a loading that is under way, and says whether one was. A
 * chunk needs no second call after it has encoded its results. Between tasks both do nothing.
 */
bool covey__worker_begin_loading(struct covey__worker *worker, const char *activity,
                                 int64_t patience_ns);
void covey__worker_end_loading(struct covey__worker *worker);

/*
 * Whether the task that it has just claimed has inputs. If so, covey_task_input() now gives them.
 */
bool covey__worker_unpack(struct covey__worker *worker);

/* Publishes the task's outcome. If the task was marked for killing, it never returns. */
void covey__worker_finish(struct covey__worker *worker, int returned);

/* Whether the present task is an item of a run of entries. After a finish, the next item is the
 * present task.
 */
bool covey__worker_is_in_run(const struct covey__worker *worker);

/* The items of a chunk that are this worker's to run. All pieces of a chunk have one `serial`. */
struct covey__chunk_slice {
    uint64_t serial;
    size_t first;
    size_t count;
};

/*
 * Whether the present task is a chunk. If so, the host decodes its argument, calls
 * covey__worker_begin_items(), and runs the first item. After each that succeeds, it runs the next
 * if covey__worker_next_item() allows that. It finishes the task with the results of them all.
 */
bool covey__worker_chunk(const struct covey__worker *worker, struct covey__chunk_slice *slice);
void covey__worker_begin_items(struct covey__worker *worker);
bool covey__worker_next_item(struct covey__worker *worker);

/* Before a finish: has the rest of the run, if there is one, go back to the queue. */
void covey__worker_leave_run(struct covey__worker *worker);

#endif
