/*
 * A read-only view of the arena, whose segments are mapped as they are first needed.
 *
 * Segments double, and a backlog spreads over all of them. So where the address space is limited,
 * a worker maps a task's blocks alone, and leaves the room to the task.
 */
#ifndef COVEY_BACKEND_PROCESS_WORKER_ARENA_VIEW_H
#define COVEY_BACKEND_PROCESS_WORKER_ARENA_VIEW_H

#include "backend/process/board.h"

/*
 * A task's argument, shared data and buffer, its run's arguments, and its function's description.
 */
#define COVEY__TASK_BLOCKS 5

struct covey__arena_view {
    int fd;
    struct covey__arena_header *header;
    const unsigned char *bases[COVEY__SEGMENTS];
    bool has_task;
    size_t lone_count;
    struct covey__lone_block {
        void *start;
        size_t size;
    } lone[COVEY__TASK_BLOCKS];
};

/* The view must start zeroed. */
int covey__arena_view_open(struct covey__arena_view *view, int fd);
void covey__arena_view_close(struct covey__arena_view *view);

/* Ends the use of the previous task's blocks. Those from before the first task last for good. */
void covey__arena_view_begin_task(struct covey__arena_view *view);

/* The block with that id. */
int covey__arena_view_block(struct covey__arena_view *view, uint64_t block_id,
                            const struct covey__block **block);

#endif
