/* A worker's side of the blocks that large results are written in. */
#include "backend/process/worker/result_block.h"

#include "base/clock.h"
#include "base/kill_point.h"
#include "linux/descriptor.h"
#include "snapshot/result.h"

/* Another worker's stray write to the board may have hidden the request. */
#define ASK_AGAIN_NS COVEY_MS(100)

static struct covey__snapshot_locator ask(struct covey__result_block *block, size_t size)
{
    struct covey__block_request *request = block->request;
    atomic_store(&request->size, size);
    atomic_store(&request->is_open, 1);
    for (uint32_t seen; (seen = atomic_load(&request->is_open)) != 0;) {
        atomic_store(&block->board->asks_for_block, 1);
        covey__flag_raise(block->supervisor_fd);
        COVEY__KILL_POINT("block: asked");
        covey__futex_wait(&request->is_open, seen, covey__deadline(ASK_AGAIN_NS), COVEY__SHARED);
    }
    return request->answer;
}

void *covey__result_block_open(struct covey__result_block *block, size_t size)
{
    struct covey__snapshot_locator locator = ask(block, size);
    if (locator.size != size)
        return NULL;
    COVEY__KILL_POINT("block: granted");
    block->data = covey__result_begin_writing(&locator, block->store_fd);
    block->size = size;
    block->serial = locator.serial;
    COVEY__KILL_POINT("block: mapped");
    if (!block->data)
        ask(block, 0);
    return block->data;
}

static void unmap(struct covey__result_block *block)
{
    covey__result_end_writing(block->data, block->size);
    block->data = NULL;
}

struct covey__span covey__result_block_give_up(struct covey__result_block *block, size_t used)
{
    COVEY__KILL_POINT("block: written");
    unmap(block);
    COVEY__KILL_POINT("block: given up");
    return (struct covey__span){.offset = block->serial, .size = used};
}

void covey__result_block_abandon(struct covey__result_block *block)
{
    unmap(block);
    ask(block, 0);
}
