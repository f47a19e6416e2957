/* The owner's side of the blocks that large results are written in: see B9 in board.md. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_RESULT_BLOCKS_H
#define COVEY_BACKEND_PROCESS_OWNER_RESULT_BLOCKS_H

#include "backend/process/owner/owner.h"

/* Answers the workers that have asked for a block. The supervisor calls it without the lock. */
void covey__result_blocks_grant(struct covey__owner *owner);

/* Gives the reference to the block that the slot's worker has, or NULL. It needs the lock. */
static inline struct covey__snapshot *covey__slot_take_block(struct covey__worker_slot *slot)
{
    struct covey__snapshot *block = slot->worker.result_block;
    slot->worker.result_block = NULL;
    return block;
}

#endif
