/* The owner's side of the blocks that large results are written in. */
#include "backend/process/owner/result_blocks.h"

#include "snapshot/result.h"

static bool is_asking(const struct covey__worker_slot *slot)
{
    return covey__slot_has_worker(slot) && !slot->worker.damaged &&
           atomic_load(&slot->channel->block_request.is_open);
}

/* The store may have many pages to free first, so the lock is let go. */
static void answer_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__block_request *request = &slot->channel->block_request;
    uint64_t asker = slot->worker.mark;
    uint64_t size = atomic_load(&request->size);
    struct covey__snapshot *abandoned = covey__slot_take_block(slot);
    struct covey__snapshot *block = NULL;
    covey__owner_unlock(owner);
    covey__snapshot_release(abandoned);
    if (size >= COVEY__LEAST_MAPPED_RESULT && size <= SIZE_MAX)
        covey__snapshot_new_for_result(&block, (size_t)size);
    covey__lock(&owner->lock);

    if (slot->worker.mark != asker || !is_asking(slot)) { /* it has died meanwhile */
        covey__snapshot_release(block);
        return;
    }
    slot->worker.result_block = block;
    request->answer = block ? block->locator : (struct covey__snapshot_locator){0};
    atomic_store(&request->is_open, 0);
    covey__futex_wake(&request->is_open, 1, COVEY__SHARED);
}

void covey__result_blocks_grant(struct covey__owner *owner)
{
    if (!atomic_load(&owner->board->asks_for_block) ||
        !atomic_exchange(&owner->board->asks_for_block, 0))
        return;
    covey__lock(&owner->lock);
    for (int i = 0; i < owner->base.workers; i++) {
        if (is_asking(&owner->worker_slots[i]))
            answer_unlocking(owner, &owner->worker_slots[i]);
    }
    covey__owner_unlock(owner);
}
