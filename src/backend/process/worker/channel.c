/* A worker's end of its channel: the ring for records, and the spill for large results. */
#include "backend/process/worker/channel.h"

#include "base/clock.h"
#include "base/kill_point.h"
#include "linux/descriptor.h"
#include "snapshot/result.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Results pile up in the spill to this size before the worker waits for them to be collected. */
#define SPILL_BUDGET ((size_t)8 << 20)
#define REPEAT_WAKE_NS COVEY_MS(100)
/* How long a worker whose word is KILLING waits to be killed before it exits by itself. */
#define AWAIT_KILL_NS COVEY_SECONDS(30)

int covey__channel_writer_open(struct covey__channel_writer *writer, int channel_fd,
                               int supervisor_fd)
{
    *writer = (struct covey__channel_writer){
        .fd = channel_fd, .supervisor_fd = supervisor_fd, .trim_at = COVEY_FOREVER};
    return covey__map((void **)&writer->channel, channel_fd, 0, sizeof *writer->channel,
                      COVEY__WRITABLE);
}

/* Whether at most `allowed` bytes of the records before `head` are still to be collected. */
static bool is_collected(struct covey__channel_writer *writer, uint32_t allowed)
{
    if (writer->head - writer->consumed > allowed)
        writer->consumed = atomic_load(&writer->channel->consumed);
    return writer->head - writer->consumed <= allowed;
}

/* Wakes the supervisor, since nobody else need be waiting for these results, and sleeps once. */
static bool await_collection(struct covey__channel_writer *writer, uint32_t allowed)
{
    struct covey__channel *channel = writer->channel;
    atomic_store(&channel->writer_waiting, 1);
    if (!is_collected(writer, allowed)) {
        covey__flag_raise(writer->supervisor_fd);
        COVEY__KILL_POINT("worker: waiting for room");
        covey__futex_wait(&channel->consumed, writer->consumed, covey__deadline(REPEAT_WAKE_NS),
                          COVEY__SHARED);
    }
    atomic_store(&channel->writer_waiting, 0);
    return is_collected(writer, allowed);
}

bool covey__channel_writer_has_room(struct covey__channel_writer *writer, bool wait)
{
    const uint32_t allowed = COVEY__RING - COVEY__LONGEST_RECORD;
    return is_collected(writer, allowed) || (wait && await_collection(writer, allowed));
}

static const struct covey__spill_usage *spill_usage(struct covey__channel_writer *writer)
{
    writer->consumed = atomic_load(&writer->channel->consumed);
    covey__spill_usage_update(&writer->spill_usage, writer->head, writer->consumed);
    return &writer->spill_usage;
}

static size_t await_spill_room(struct covey__channel_writer *writer, size_t size)
{
    for (;;) {
        const struct covey__spill_usage *usage = spill_usage(writer);
        size_t offset = covey__spill_usage_find_room(usage, size);
        if (offset == 0 || offset + size <= SPILL_BUDGET)
            return offset;
        await_collection(writer, writer->head - usage->parts[0].head);
    }
}

static int extend_spill(struct covey__channel_writer *writer, size_t size)
{
    int status = covey__memfd_grow(writer->fd, COVEY__SPILL_OFFSET + size);
    return status == COVEY_OK ? covey__spill_map(&writer->spill, writer->fd, size, COVEY__WRITABLE)
                              : status;
}

static int grow_spill(struct covey__channel_writer *writer, size_t end)
{
    int status = COVEY_OK;
    /* Doubling keeps the remaps few; near a limit, only what is needed will have to do. */
    size_t doubled = 2 * writer->spill.size;
    if (end > writer->spill.size && (doubled < end || extend_spill(writer, doubled) != COVEY_OK))
        status = extend_spill(writer, end);
    if (status != COVEY_OK || end <= writer->spill_committed)
        return status;
    uint64_t offset = COVEY__SPILL_OFFSET + writer->spill_committed;
    status = covey__memfd_commit(writer->fd, offset, end - writer->spill_committed);
    if (status == COVEY_OK)
        writer->spill_committed = end;
    else
        covey__memfd_discard(writer->fd, offset, end - writer->spill_committed);
    return status;
}

static struct covey__record *next_record(const struct covey__channel_writer *writer)
{
    return (void *)(writer->channel->ring + writer->head % COVEY__RING);
}

/* B9 */
static void *reserve_block(struct covey__channel_writer *writer, size_t size)
{
    while (!is_collected(writer, writer->head - writer->block_head))
        await_collection(writer, writer->head - writer->block_head);
    return covey__result_block_open(&writer->block, size);
}

void *covey__channel_writer_reserve(struct covey__channel_writer *writer, size_t size)
{
    covey__channel_writer_unreserve(writer);
    if (covey__result_is_worth_mapping(size) && reserve_block(writer, size))
        return writer->block.data;
    return covey__channel_writer_reserve_copied(writer, size);
}

void *covey__channel_writer_reserve_copied(struct covey__channel_writer *writer, size_t size)
{
    if (size <= COVEY__INLINE_RESULT)
        return next_record(writer) + 1;
    writer->spill_offset = await_spill_room(writer, size);
    size_t end = covey__round_up(writer->spill_offset + size, COVEY__PAGE);
    if (writer->trim_at == COVEY_FOREVER)
        writer->trim_at = covey__deadline(COVEY__TRIM_NS);
    if (grow_spill(writer, end) != COVEY_OK)
        return NULL;
    if (end > writer->spill_peak)
        writer->spill_peak = end;
    writer->spilled = true;
    return writer->spill.data + writer->spill_offset;
}

void covey__channel_writer_publish(struct covey__channel_writer *writer,
                                   struct covey__record record, size_t size)
{
    struct covey__record *in_ring = next_record(writer);
    record.spilled = writer->block.data            ? COVEY__IN_BLOCK
                     : writer->spilled && size > 0 ? COVEY__IN_SPILL
                                                   : COVEY__IN_RING;
    record.size = (uint16_t)(record.spilled ? sizeof(struct covey__span) : size);
    /* A copy of the whole would read the fields back, and wait for every earlier store. */
    in_ring->position = record.position;
    in_ring->started_ns = record.started_ns;
    in_ring->run_ns = record.run_ns;
    in_ring->items = record.items;
    in_ring->code = record.code;
    in_ring->size = record.size;
    in_ring->failed = record.failed;
    in_ring->spilled = record.spilled;
    writer->head += covey__record_length(record.size);
    if (record.spilled == COVEY__IN_BLOCK) {
        struct covey__span span = covey__result_block_give_up(&writer->block, size);
        memcpy(in_ring + 1, &span, sizeof span);
        writer->block_head = writer->head;
    } else if (record.spilled == COVEY__IN_SPILL) {
        memcpy(in_ring + 1, &(struct covey__span){writer->spill_offset, size}, record.size);
        size_t end = writer->spill_offset + covey__round_up(size, 64);
        covey__spill_usage_add(&writer->spill_usage,
                               (struct covey__spill_part){writer->spill_offset, end, writer->head});
    }
    writer->spilled = false;
    COVEY__KILL_POINT("worker: wrote the record");
    atomic_store(&writer->channel->head, writer->head);
}

void covey__channel_writer_trim(struct covey__channel_writer *writer)
{
    size_t keep = covey__round_up(covey__spill_usage_end(spill_usage(writer)), COVEY__PAGE);
    if (keep < writer->spill_peak)
        keep = writer->spill_peak;
    if (keep < writer->spill_committed) {
        covey__memfd_discard(writer->fd, COVEY__SPILL_OFFSET + keep,
                             writer->spill_committed - keep);
        writer->spill_committed = keep;
    }
    writer->spill_peak = 0;
    writer->trim_at = writer->spill_committed > 0 ? covey__deadline(COVEY__TRIM_NS) : COVEY_FOREVER;
}

/*
 * B4. It waits, since the programs that the task started are surest to be found while it lives. But
 * the task's future should not wait out a grace that is no longer needed.
 */
_Noreturn void covey__channel_await_kill(struct covey__channel *channel, bool is_requested)
{
    COVEY__KILL_POINT("worker: awaiting its kill");
    covey__stack_dump_decline();
    int64_t deadline = covey__deadline(is_requested ? AWAIT_KILL_NS : 0);
    while (!atomic_load(&channel->terminating) && !covey__passed(deadline))
        covey__futex_wait(&channel->terminating, 0, deadline, COVEY__SHARED);
    _exit(EXIT_FAILURE);
}
