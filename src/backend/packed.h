/*
 * A packed argument: a task's own argument and the results of its inputs, in one block. So a back
 * end carries a task that has inputs as it does any other.
 *
 *     the argument, each input, a word for each of those, the number of inputs
 *
 * Each item starts at a multiple of COVEY__ITEM_ALIGNMENT. Its word has its kind, and its end.
 */
#ifndef COVEY_BACKEND_PACKED_H
#define COVEY_BACKEND_PACKED_H

#include "backend/task.h"

#define COVEY__ITEM_ALIGNMENT alignof(max_align_t)

/* Writes a packed argument or, while `block` is NULL, only measures it. */
struct covey__packer {
    unsigned char *block;
    size_t size; /* of the block */
    size_t input_count;
    size_t items; /* these two start as zero */
    size_t end;
};

void covey__packer_add(struct covey__packer *packer, enum covey__item_kind kind,
                       struct covey__item item);

/* After the last item. Returns the block's size. */
size_t covey__packer_finish(struct covey__packer *packer);

/* Makes a task's `arg` and `size` those of its own argument, and sets its inputs. */
void covey__task_unpack(covey_task *task);

/* Unpacks a task and maps its snapshots. Close them afterwards, even if opening failed. */
int covey__task_open_inputs(covey_task *task);
void covey__task_close_inputs(covey_task *task);

#endif
