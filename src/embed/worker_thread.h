/* A pool whose workers are threads of the host, and the loop of each. */
#ifndef COVEY_EMBED_WORKER_THREAD_H
#define COVEY_EMBED_WORKER_THREAD_H

#include "embed/job.h"
#include "embed/task.h"

/*
 * Starts no thread. The host brings up to `size` threads, whenever it likes, and each runs
 *
 *     covey__thread_enter(backend, &worker);
 *     while ((status = covey__thread_next(worker, true, &task)) != COVEY_EEND)
 *         if (status == COVEY_OK)
 *             covey__thread_finish(worker, run(task));
 *     covey__thread_leave(worker);
 *
 * The host sees to it that queued jobs have a thread, also after one has left because the pool has
 * shrunk or it was idle. Such a thread is no worker in the sense of covey.h: it runs no task while
 * it waits, and its submits meet bounds and shutdown like any other.
 */
covey__backend_new_fn covey__hosted_threads_new;

struct covey__thread_worker;

/* Takes a free slot, and keeps the pool from finishing. COVEY_ECLOSED if there is none. */
int covey__thread_enter(struct covey__backend *backend, struct covey__thread_worker **worker);

/* The number of its slot. */
int covey__thread_index(const struct covey__thread_worker *worker);

/* When the task that it has claimed began. It must be no run. */
int64_t covey__thread_started_at(const struct covey__thread_worker *worker);

/*
 * Claims a task: COVEY_OK. Otherwise COVEY_EEND when it is time to leave, or COVEY_ETIMEDOUT to be
 * called again. Only with `wait` does it spin or sleep, or ever return COVEY_EEND.
 */
int covey__thread_next(struct covey__thread_worker *worker, bool wait, covey_task **task);

/* The job of the task that it has claimed. */
struct covey__job *covey__thread_job(const struct covey__thread_worker *worker);

/* Counts the task's run time from now, since the host has had to wait for a lock of its own. */
void covey__thread_restart_clock(struct covey__thread_worker *worker);

/*
 * After a task that has succeeded: if its job is a run that goes on, makes the next item the task,
 * and returns true. The host then runs that, and finishes only the last. The argument of a
 * chunk's item is its index, as a size_t.
 */
bool covey__thread_next_item(struct covey__thread_worker *worker);

/* After a run's last item. From here on the job's items are settled, and the job is the host's. */
void covey__thread_leave_run(struct covey__thread_worker *worker, bool has_failed);

/* Ends the task with what its function returned. */
void covey__thread_finish(struct covey__thread_worker *worker, int returned);

void covey__thread_leave(struct covey__thread_worker *worker);

#endif
