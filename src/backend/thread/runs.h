/* Runs on threads: backend/process/runs.md has the rules. */
#ifndef COVEY_BACKEND_THREAD_RUNS_H
#define COVEY_BACKEND_THREAD_RUNS_H

#include "backend/run.h"

#include <pthread.h>

struct covey__frame;
struct covey__queue;
struct covey__threads;

/*
 * A worker's way through the run that it has claimed. `lock` guards what follows it, and the
 * frame's `started`. Lock order: the queue's, this, the group's.
 */
struct covey__frame_run {
    /* The worker's own. */
    bool is_active; /* it has several items, and the worker has not left it */
    size_t count;
    const void *arguments; /* their list, or NULL for a chunk */
    size_t next_argument;  /* an offset in that, or the index of a chunk's next item */
    size_t index;          /* of a chunk's present item: that is its argument */

    /* Guarded by the lock of the job's queue. */
    struct covey__link link; /* in the queue's `runs` until it is cut */
    bool was_seen;           /* by the timer */

    atomic_size_t progress; /* the items that are finished, and a bit for a cut */

    covey__mutex lock;
    void *results; /* their list, or NULL for a chunk */
    size_t results_size;
    size_t results_capacity;
};

/* The thread that cuts stalled runs. It starts with the first run. `lock` guards the rest. */
struct covey__stall_timer {
    covey__mutex lock;
    bool has_thread;
    bool is_asleep;
    bool is_stopped;
    uint64_t claims;
    pthread_t thread;
    covey__futex changed; /* an event */
};

/* As a worker claims the frame's job, under the lock of its queue. */
void covey__frame_claim_run(struct covey__frame *frame, struct covey__queue *queue);

/* Makes the next item's argument that of the frame's task. */
void covey__frame_load_item(struct covey__frame *frame);

/* Keeps the task's result, and moves on. Returns false if the run must end with this item. */
bool covey__frame_commit(struct covey__frame *frame);

/* Cuts the run, unless that has been done, so that the frame's job ends with its present item. */
void covey__frame_leave_run(struct covey__frame *frame, bool has_failed);

/* With the queue's lock held: cuts a job that is a run, and cancels the rest. */
void covey__queue_cancel_rest(struct covey__queue *queue, const struct covey__job *job);

/* Cuts all the runs that workers have claimed. */
void covey__threads_cut_runs(struct covey__threads *threads);

/* Whether there is any such run. */
bool covey__threads_have_runs(struct covey__threads *threads);

/* When the last worker has left. */
void covey__threads_stop_timer(struct covey__threads *threads);

#endif
