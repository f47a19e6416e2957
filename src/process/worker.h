/* A worker process's handle on its pool. */
#ifndef COVEY_PROCESS_WORKER_H
#define COVEY_PROCESS_WORKER_H

#include "backend/batching.h"
#include "process/board.h"

/* A read-only view of the arena, whose segments are mapped as they are first needed. */
struct covey__arena_view {
    int fd;
    struct covey__arena_header *header;
    const unsigned char *bases[COVEY__SEGMENTS];
};

/* The view must start zeroed. */
int covey__arena_view_open(struct covey__arena_view *view, int fd);
void covey__arena_view_close(struct covey__arena_view *view);

/* The block at a place. It stays mapped for as long as the view. */
int covey__arena_view_block(struct covey__arena_view *view, uint64_t place,
                            const struct covey__block **block);

/* The worker's end of its lane. Its own copies of the counts are the ones that it trusts. */
struct covey__channel_writer {
    struct covey__channel *channel;
    int fd;
    int supervisor_fd;
    uint32_t head;
    uint32_t consumed; /* when it last looked */
    struct covey__spill spill;
    size_t spill_used;      /* by records that may not have been collected */
    size_t spill_committed; /* the bytes that have their pages */
    uint32_t spill_head;    /* `head` after the last such record */
    size_t spill_peak;      /* since the last trim */
    int64_t trim_at;
    bool spilled; /* the present payload is at `spill_used` */
};

int covey__channel_writer_open(struct covey__channel_writer *writer, int channel_fd,
                               int supervisor_fd);

/* Whether the ring has room for any record. With `wait`, it sleeps once for that. */
bool covey__channel_writer_has_room(struct covey__channel_writer *writer, bool wait);

/* Memory for the next record's payload, or NULL with covey_last_error() set. */
void *covey__channel_writer_reserve(struct covey__channel_writer *writer, size_t size);

/* Publishes a record whose payload is the first `size` bytes of those last reserved. */
void covey__channel_writer_publish(struct covey__channel_writer *writer,
                                   struct covey__record record, size_t size);

/* Gives back the spill's pages that have not been needed lately. It is due at `trim_at`. */
void covey__channel_writer_trim(struct covey__channel_writer *writer);

struct covey__worker {
    covey_task task;
    struct covey__worker_params params;
    struct covey__arena_view view;
    struct covey__arena_header *header;
    struct covey__board *board;
    struct covey__wakeup wakeup;
    struct covey__channel_writer writer;
    uint16_t fork_depth;

    uint64_t cursor; /* it has seen every position below this claimed */
    uint64_t tail;   /* when it last looked */
    uint32_t rescans;
    bool was_idle;
    bool heeds_signals;
    bool retiring;
    uint64_t tasks;
    struct covey__batching batching;
    int64_t now; /* when its last task ended, or 0 if that is no longer now */
    int64_t weighed_at;

    const struct covey__descriptor *descriptor; /* the present task */
    uint64_t position;
    int64_t started;
    struct covey__proc owner; /* for the thread that follows it */
};

/* The whole life of a worker that runs C functions. */
_Noreturn void covey__worker_main(const struct covey__worker_params *params, pid_t server);

/* The family to kill with a worker: nothing of its finished tasks, and all of the present one's. */
struct covey__process_tree covey__worker_tree(struct covey__proc worker, uint64_t mark,
                                              int channel_fd);

/* Kills the workers, and the families of those that were running a task. It reorders them. */
void covey__workers_kill(struct covey__process_tree *trees, size_t count);

#endif
