/* A worker's end of its channel: the ring for records, and the spill for large results. */
#ifndef COVEY_BACKEND_PROCESS_WORKER_CHANNEL_H
#define COVEY_BACKEND_PROCESS_WORKER_CHANNEL_H

#include "backend/process/worker/result_block.h"
#include "backend/process/worker/spill_usage.h"
#include "base/kill_point.h"
#include "linux/descriptor.h"

#include <limits.h>

/* The worker's own copies of the counts are the ones that it trusts. */
struct covey__channel_writer {
    struct covey__channel *channel;
    int fd;
    int supervisor_fd;
    uint32_t head;
    uint32_t consumed; /* when it last looked */
    struct covey__spill spill;
    struct covey__spill_usage spill_usage;
    size_t spill_offset;    /* of the present payload, if that is `spilled` */
    size_t spill_committed; /* the bytes that have their pages */
    size_t spill_peak;      /* since the last trim */
    int64_t trim_at;
    bool spilled;
    struct covey__result_block block; /* has the present payload while it is mapped */
    uint32_t block_head;              /* `head` after the last record that names a block */
};

int covey__channel_writer_open(struct covey__channel_writer *writer, int channel_fd,
                               int supervisor_fd);

/* Whether the ring has room for any record. With `wait`, it sleeps once for that. */
bool covey__channel_writer_has_room(struct covey__channel_writer *writer, bool wait);

/* Memory for the next record's payload, or NULL with covey_last_error() set. */
void *covey__channel_writer_reserve(struct covey__channel_writer *writer, size_t size);

/* Forgets the memory that was last reserved. */
static inline void covey__channel_writer_unreserve(struct covey__channel_writer *writer)
{
    writer->spilled = false;
    if (writer->block.data)
        covey__result_block_abandon(&writer->block);
}

/* The same for a payload that the owner will copy however large it is, and so needs no block. */
void *covey__channel_writer_reserve_copied(struct covey__channel_writer *writer, size_t size);

/* Publishes a record whose payload is the first `size` bytes of those last reserved. */
void covey__channel_writer_publish(struct covey__channel_writer *writer,
                                   struct covey__record record, size_t size);

/* Gives back the spill's pages that have not been needed lately. It is due at `trim_at`. */
void covey__channel_writer_trim(struct covey__channel_writer *writer);

/* N2. Returns whether it has made a system call. */
static inline bool covey__notify_owner(struct covey__board *board, int supervisor_fd, uint32_t when)
{
    if (!(atomic_load(&board->notify) & when))
        return false;
    uint32_t taken = atomic_exchange(&board->notify, 0);
    COVEY__KILL_POINT("worker: took the notify word");
    if (taken & COVEY__NOTIFY_LEADER)
        covey__futex_wake(&board->notify, INT_MAX, COVEY__SHARED);
    else if (taken != 0)
        covey__flag_raise(supervisor_fd);
    return true;
}

/* B4. Unless the kill `is_requested`, the worker exits at once. */
_Noreturn void covey__channel_await_kill(struct covey__channel *channel, bool is_requested);

#endif
