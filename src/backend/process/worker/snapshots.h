/*
 * How a process pool's workers come to let go of the snapshots that their owner has released.
 *
 * The owner counts each release in the arena's header and wakes the workers. Between tasks, each
 * then closes its views of released snapshots, and says so on the board. The supervisor then has
 * the store free their pages. A worker's death stands for the same word.
 */
#ifndef COVEY_BACKEND_PROCESS_WORKER_SNAPSHOTS_H
#define COVEY_BACKEND_PROCESS_WORKER_SNAPSHOTS_H

#include "backend/process/board.h"
#include "backend/process/worker/arena_view.h"
#include "snapshot/view.h"

/* The worker's side. owner/releases.h has the owner's. */
struct covey__worker_views {
    const struct covey__arena_header *header;
    struct covey__board *board;
    int supervisor_fd;
    uint32_t releases; /* the header's count at the last sweep */
    int64_t sweep_at;  /* the earliest time for the next */
    bool has_swept;
    struct covey__snapshot_view *shared; /* of the last task's shared data, or NULL */
    struct covey__snapshot_view *buffer; /* and of its buffer */
};

/* The first three fields are set, and the rest are zero. */
void covey__worker_views_open(struct covey__worker_views *views, int store_fd);

bool covey__worker_views_sweep_is_due(const struct covey__worker_views *views);
void covey__worker_views_sweep(struct covey__worker_views *views);

/* Gives a task the shared data and the buffer that a block has or names, while the task runs. */
int covey__worker_views_load(struct covey__worker_views *views, struct covey__arena_view *arena,
                             uint64_t block_id, enum covey__shared_form form, covey_task *task);

#endif
