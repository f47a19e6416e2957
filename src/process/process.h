/* The back end on processes, and how a host starts the workers itself. */
#ifndef COVEY_PROCESS_PROCESS_H
#define COVEY_PROCESS_PROCESS_H

#include "backend/task.h"

/* Starts its workers from a fork server. */
covey__backend_new_fn covey__processes_new;

/*
 * Starts no worker and no thread, so that the host can fork first. For each worker the host calls
 * covey__host_reserve(), starts a process that has the ticket and its descriptors, and calls
 * covey__host_adopt(). It calls covey__host_supervise() once, before it submits or shuts down.
 * The engine watches and kills these processes, but never reaps or replaces one: a thread of the
 * host does that, on the word of covey__host_next(). The host sees to it that queued jobs have a
 * worker, or breaks the pool.
 */
covey__backend_new_fn covey__hosted_processes_new;

enum {
    COVEY__WORKER_FDS = 4
};

/* What a process needs to become a worker. Plain data; the descriptors stay the pool's. */
struct covey__worker_params {
    int32_t fds[COVEY__WORKER_FDS]; /* the worker may have them under other numbers */
    int32_t index;
    int32_t owner;
    uint64_t mark;
};

/* Reserves an empty place. COVEY_ECLOSED if there is none, or if no more workers are wanted. */
int covey__host_reserve(struct covey__backend *backend, struct covey__worker_params *params);

/* Names the process in a reserved place. A `pid` of 0 gives the place up again. */
void covey__host_adopt(struct covey__backend *backend, int index, pid_t pid);

/* Starts the supervisor thread. If that fails, the pool can still be freed. */
int covey__host_supervise(struct covey__backend *backend);

/*
 * Waits until a worker has ended and gives its place: COVEY_OK, COVEY_ETIMEDOUT, or COVEY_EEND
 * once the pool has finished and every end has been given. The host answers each, after reaping
 * the process, with covey__host_reaped(), which empties the place. A worker's task waits up to two
 * seconds for that answer, and only if the engine cannot read the exit status itself.
 */
int covey__host_next(struct covey__backend *backend, int64_t timeout_ns, int *index);
void covey__host_reaped(struct covey__backend *backend, int index, struct covey__exit exit);

/*
 * The worker's side. A hosted worker runs
 *
 *     covey__worker_attach(&worker, &ticket);
 *     covey__worker_follow_owner(worker);
 *     covey__worker_ready(worker, initialize() ? NULL : "why the pool breaks");
 *     while ((status = covey__worker_next(worker, true, &task)) != COVEY_EEND)
 *         if (status == COVEY_OK)
 *             covey__worker_finish(worker, run(task));
 *
 * and then exits in any way that it likes.
 */
struct covey__worker;

/* Maps the pool's memory. The ticket's descriptors must stay open. */
int covey__worker_attach(struct covey__worker **attached,
                         const struct covey__worker_params *params);

/* Starts a thread that kills this process, and what its task has started, if the owner dies. */
int covey__worker_follow_owner(struct covey__worker *worker);

/*
 * For a host that acts on signals between calls of covey__worker_next(): a call that has spun then
 * returns soon, and one that sleeps for long does not spin first.
 */
void covey__worker_heed_signals(struct covey__worker *worker);

/* Ends the worker's start-up. A `failure`, cut at 4,000 bytes, breaks the pool. */
void covey__worker_ready(struct covey__worker *worker, const char *failure);

/*
 * Claims a task: COVEY_OK. Otherwise COVEY_EEND when it is time to leave, or COVEY_ETIMEDOUT to be
 * called again, as after a signal. Only with `wait` does it spin or sleep.
 */
int covey__worker_next(struct covey__worker *worker, bool wait, covey_task **task);

/* Publishes the task's outcome. If the task was marked for killing, it never returns. */
void covey__worker_finish(struct covey__worker *worker, int returned);

#endif
