/* A worker's side of the blocks that large results are written in: see B9 in board.md. */
#ifndef COVEY_BACKEND_PROCESS_WORKER_RESULT_BLOCK_H
#define COVEY_BACKEND_PROCESS_WORKER_RESULT_BLOCK_H

#include "backend/process/board.h"

struct covey__result_block {
    struct covey__board *board; /* these four are constant */
    struct covey__block_request *request;
    int store_fd;
    int supervisor_fd;

    void *data; /* NULL unless the worker is writing one */
    size_t size;
    uint64_t serial;
};

/* Asks the owner for a block, and maps it. Gives NULL if either has no room. */
void *covey__result_block_open(struct covey__result_block *block, size_t size);

/* Unmaps the block for good, before its record is published. Gives what that record holds. */
struct covey__span covey__result_block_give_up(struct covey__result_block *block, size_t used);

/* Unmaps a block that will hold no result, and has the owner free it. */
void covey__result_block_abandon(struct covey__result_block *block);

#endif
