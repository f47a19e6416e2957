/* The back end on processes, and how a host starts the workers itself. */
#ifndef COVEY_BACKEND_PROCESS_PROCESS_H
#define COVEY_BACKEND_PROCESS_PROCESS_H

#include "backend/task.h"
#include "debug/stack_dump.h"

/* Starts its workers from a fork server. */
covey__backend_new_fn covey__processes_new;

/* Has covey_task_worker() count from `first`, for a pool that is part of a larger one. */
void covey__processes_number_from(struct covey__backend *backend, int first);

/*
 * Starts no worker and no thread, so that the host can fork first. For each worker the host calls
 * covey__host_reserve(), starts a process that has the params and their descriptors, and calls
 * covey__host_adopt() or covey__host_start_failed(). It also calls covey__host_supervise(): a pool
 * that is shut down before that kills its workers, and breaks if it has jobs. The back end watches
 * and kills these processes, and says when one is wanted; a thread of the host, in
 * covey__host_wait(), reaps and starts them.
 */
covey__backend_new_fn covey__hosted_processes_new;

enum {
    COVEY__WORKER_FDS = 5
};

/* What a process needs to become a worker. Plain data; the descriptors stay the pool's. */
struct covey__worker_params {
    int32_t fds[COVEY__WORKER_FDS]; /* the worker may have them under other numbers */
    int32_t index;
    int32_t owner;
    uint64_t mark;
};

/* Reserves an empty slot. COVEY_ECLOSED if none is past its pause, or the pool is ending. */
int covey__host_reserve(struct covey__backend *backend, struct covey__worker_params *params);

/*
 * Names the process in a reserved slot. `sentinel` must be readable once that has ended, and is
 * borrowed until covey__host_reaped(). With -1, the back end opens a descriptor of its own.
 */
void covey__host_adopt(struct covey__backend *backend, int index, pid_t pid, int sentinel);

/*
 * Gives a reserved slot up, and pauses it. A pool that has had jobs and no worker for 10 s breaks,
 * with "it has no worker, and `why`". A NULL `why` is for a start that was interrupted, and brings
 * no pause. A process that was started all the same is refused by covey__worker_attach(); if it is
 * past that, this call kills it, waits for its death and reaps it.
 */
void covey__host_start_failed(struct covey__backend *backend, int index, const char *why);

/*
 * Says that workers hold state. If the pool has only ever had room for one, and that dies between
 * tasks, the next task ends as if it had been running.
 */
void covey__host_keep_state(struct covey__backend *backend);

/* Starts the supervisor thread, if it has not started. After a failure it may be called again. */
int covey__host_supervise(struct covey__backend *backend);

enum covey__host_event {
    COVEY__HOST_EXITED,  /* reap the process of slot `*index`, and call covey__host_reaped() */
    COVEY__HOST_START,   /* reserve, start and adopt one worker */
    COVEY__HOST_FINISHED /* the pool has finished, and every exit has been given */
};

/*
 * Blocks until the host has something to do. A worker is wanted for an empty slot that has had a
 * worker or a failed start, once its pause is over, and for any other while there are more jobs
 * than workers. None is wanted in a pool that is drained or stopping.
 */
int covey__host_wait(struct covey__backend *backend, int *index);

/* Whether a worker is wanted now, in that sense. Another thread may have started it since. */
bool covey__host_wants_worker(struct covey__backend *backend);

/*
 * Empties the slot. The worker's task waits up to two seconds for this, and only if the back end
 * cannot read the exit status itself. Returns true if the worker died between tasks and nobody had
 * asked for that; `*exit` is then all that is known of how.
 */
bool covey__host_reaped(struct covey__backend *backend, int index, struct covey__exit *exit);

/*
 * Asks the worker that runs a job for its stack, and waits up to a second. Returns the length of
 * the text, which is 0 if the job does not run or the worker does not answer.
 */
size_t covey__host_stack(struct covey__backend *backend, struct covey__job *job,
                         char text[COVEY__STACK_TEXT_SIZE]);

/* Whether covey__worker_call_host() has been called since this was. Nothing wakes the host. */
bool covey__host_take_call(struct covey__backend *backend);

/*
 * The worker's side. A hosted worker runs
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

/* covey__stack_dump_install(), for which it fills in the first two options. */
bool covey__worker_report_stacks(struct covey__worker *worker,
                                 struct covey__stack_dump_options options);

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
 * `patience_ns`, which is cut at COVEY__LONGEST_LOADING_NS. If the task overruns meanwhile, its
 * message ends in "while its worker was `activity`". The two calls come once for a task, or never.
 * A chunk may make the first again, and not the second, while it encodes its results.
 */
void covey__worker_begin_loading(struct covey__worker *worker, const char *activity,
                                 int64_t patience_ns);
void covey__worker_end_loading(struct covey__worker *worker);

/* Whether the task that it has just claimed has inputs. If so, it is unpacked: see packed.h. */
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
