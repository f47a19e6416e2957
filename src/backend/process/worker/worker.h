/* A worker process's handle on its pool. */
#ifndef COVEY_BACKEND_PROCESS_WORKER_WORKER_H
#define COVEY_BACKEND_PROCESS_WORKER_WORKER_H

#include "backend/batching.h"
#include "backend/process/worker/arena_view.h"
#include "backend/process/worker/channel.h"
#include "backend/process/worker/chunk.h"
#include "backend/process/worker/emit.h"
#include "backend/process/worker/run.h"
#include "backend/process/worker/snapshots.h"
#include "linux/process/private_memory.h"

struct covey__worker {
    covey_task task;
    struct covey__worker_params params;
    struct covey__arena_view view;
    struct covey__arena_header *header;
    struct covey__board *board;
    struct covey__wakeup wakeup;
    struct covey__channel_writer writer;
    struct covey__worker_views views;
    uint16_t fork_depth;

    uint64_t cursor; /* it has seen every position below this claimed */
    uint64_t tail;   /* when it last looked */
    uint32_t rescans;
    bool was_idle;
    bool heeds_signals;
    bool retiring;
    int64_t leave_at; /* if it is idle until then; 0 while it works */
    uint64_t tasks;
    struct covey__batching batching;
    int64_t now; /* when its last task ended, or 0 if that is no longer now */
    int64_t measured_at;
    struct covey__memory_gauge gauge;

    const struct covey__descriptor *descriptor; /* the present task */
    uint64_t position;
    int64_t started;
    int64_t loading_since; /* 0 unless its clock is stopped */
    int64_t loaded_ns;     /* how long that had been stopped before */
    struct covey__worker_run run;
    struct covey__worker_chunk chunk;
    struct covey__worker_stream stream;
    struct covey__proc owner; /* for the thread that follows it */
};

/* The tree to kill with a worker: nothing of its finished tasks, and all of the present one's. */
struct covey__process_tree covey__worker_tree(struct covey__proc worker, uint64_t mark,
                                              int channel_fd);

/* Kills the workers, and the process trees of those that were running a task. It reorders them. */
void covey__workers_kill(struct covey__process_tree *trees, size_t count);

#endif
