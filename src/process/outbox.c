/* A worker's end of its lane: the ring for records, and the spill for large results. */
#include "process/worker.h"

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/kill_point.h"

#include <string.h>

/* Results pile up in the spill to this size before the worker waits for them to be collected. */
#define SPILL_BUDGET ((size_t)8 << 20)
#define REMINDER_NS COVEY_MS(100)

int covey__outbox_open(struct covey__outbox *outbox, int lane_fd, int alarm_fd)
{
    *outbox = (struct covey__outbox){.fd = lane_fd, .alarm_fd = alarm_fd, .trim_at = COVEY_FOREVER};
    return covey__map((void **)&outbox->lane, lane_fd, 0, sizeof *outbox->lane, COVEY__WRITABLE);
}

/* Whether at most `allowed` bytes of the records before `head` are still to be collected. */
static bool is_collected(struct covey__outbox *outbox, uint32_t allowed)
{
    if (outbox->head - outbox->consumed > allowed)
        outbox->consumed = atomic_load(&outbox->lane->consumed);
    return outbox->head - outbox->consumed <= allowed;
}

/* Calls the supervisor, since nobody else need be waiting for these results, and sleeps once. */
static bool await_collection(struct covey__outbox *outbox, uint32_t allowed)
{
    struct covey__lane *lane = outbox->lane;
    atomic_store(&lane->cramped, 1);
    if (!is_collected(outbox, allowed)) {
        covey__flag_raise(outbox->alarm_fd);
        COVEY__KILL_POINT("worker: waiting for room");
        covey__futex_wait(&lane->consumed, outbox->consumed, covey__deadline(REMINDER_NS),
                          COVEY__SHARED);
    }
    atomic_store(&lane->cramped, 0);
    return is_collected(outbox, allowed);
}

bool covey__outbox_has_room(struct covey__outbox *outbox, bool wait)
{
    const uint32_t allowed = COVEY__RING - COVEY__LONGEST_RECORD;
    return is_collected(outbox, allowed) || (wait && await_collection(outbox, allowed));
}

/* The spill is used from its start again whenever all that was in it has been collected. */
static bool is_spill_free(struct covey__outbox *outbox)
{
    if (outbox->spill_used > 0 && is_collected(outbox, outbox->head - outbox->spill_head))
        outbox->spill_used = 0;
    return outbox->spill_used == 0;
}

static int extend_spill(struct covey__outbox *outbox, size_t size)
{
    int status = covey__memfd_grow(outbox->fd, COVEY__SPILL_OFFSET + size);
    return status == COVEY_OK ? covey__spill_map(&outbox->spill, outbox->fd, size, COVEY__WRITABLE)
                              : status;
}

static int grow_spill(struct covey__outbox *outbox, size_t end)
{
    int status = COVEY_OK;
    /* Doubling keeps the remaps few; near a limit, only what is needed will have to do. */
    size_t doubled = 2 * outbox->spill.size;
    if (end > outbox->spill.size && (doubled < end || extend_spill(outbox, doubled) != COVEY_OK))
        status = extend_spill(outbox, end);
    if (status != COVEY_OK || end <= outbox->spill_committed)
        return status;
    uint64_t offset = COVEY__SPILL_OFFSET + outbox->spill_committed;
    status = covey__memfd_commit(outbox->fd, offset, end - outbox->spill_committed);
    if (status == COVEY_OK)
        outbox->spill_committed = end;
    else
        covey__memfd_discard(outbox->fd, offset, end - outbox->spill_committed);
    return status;
}

static struct covey__record *next_record(const struct covey__outbox *outbox)
{
    return (void *)(outbox->lane->ring + outbox->head % COVEY__RING);
}

void *covey__outbox_reserve(struct covey__outbox *outbox, size_t size)
{
    outbox->spilled = false;
    if (size <= COVEY__INLINE_RESULT)
        return next_record(outbox) + 1;
    while (!is_spill_free(outbox) && outbox->spill_used + size > SPILL_BUDGET)
        await_collection(outbox, outbox->head - outbox->spill_head);
    size_t end = covey__round_up(outbox->spill_used + size, COVEY__PAGE);
    if (outbox->trim_at == COVEY_FOREVER)
        outbox->trim_at = covey__deadline(COVEY__TRIM_NS);
    if (grow_spill(outbox, end) != COVEY_OK)
        return NULL;
    if (end > outbox->spill_peak)
        outbox->spill_peak = end;
    outbox->spilled = true;
    return outbox->spill.data + outbox->spill_used;
}

void covey__outbox_publish(struct covey__outbox *outbox, struct covey__record record, size_t size)
{
    struct covey__record *place = next_record(outbox);
    record.spilled = outbox->spilled && size > 0;
    record.size = (uint16_t)(record.spilled ? sizeof(struct covey__segment) : size);
    *place = record;
    outbox->head += covey__record_length(record.size);
    if (record.spilled) {
        memcpy(place + 1, &(struct covey__segment){outbox->spill_used, size}, record.size);
        outbox->spill_used += covey__round_up(size, 64);
        outbox->spill_head = outbox->head;
    }
    outbox->spilled = false;
    COVEY__KILL_POINT("worker: wrote the record");
    atomic_store(&outbox->lane->head, outbox->head);
}

void covey__outbox_trim(struct covey__outbox *outbox)
{
    size_t keep = is_spill_free(outbox) ? 0 : covey__round_up(outbox->spill_used, COVEY__PAGE);
    if (keep < outbox->spill_peak)
        keep = outbox->spill_peak;
    if (keep < outbox->spill_committed) {
        covey__memfd_discard(outbox->fd, COVEY__SPILL_OFFSET + keep,
                             outbox->spill_committed - keep);
        outbox->spill_committed = keep;
    }
    outbox->spill_peak = 0;
    outbox->trim_at = outbox->spill_committed > 0 ? covey__deadline(COVEY__TRIM_NS) : COVEY_FOREVER;
}
