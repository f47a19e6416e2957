/* A worker process's handle on its pool. */
#ifndef COVEY_PROCESS_WORKER_H
#define COVEY_PROCESS_WORKER_H

#include "backend/pace.h"
#include "process/board.h"

/* A read-only view of the arena, whose segments are mapped as they are first needed. */
struct covey__view {
    int fd;
    struct covey__notice *notice;
    const unsigned char *bases[COVEY__SEGMENTS];
};

/* The view must start zeroed. */
int covey__view_open(struct covey__view *view, int fd);
void covey__view_close(struct covey__view *view);

/* The block at a place. It stays mapped for as long as the view. */
int covey__view_block(struct covey__view *view, uint64_t place, const struct covey__block **block);

/* The worker's end of its lane. Its own copies of the counts are the ones that it trusts. */
struct covey__outbox {
    struct covey__lane *lane;
    int fd;
    int alarm_fd;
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

int covey__outbox_open(struct covey__outbox *outbox, int lane_fd, int alarm_fd);

/* Whether the ring has room for any record. With `wait`, it sleeps once for that. */
bool covey__outbox_has_room(struct covey__outbox *outbox, bool wait);

/* Memory for the next record's payload, or NULL with covey_last_error() set. */
void *covey__outbox_reserve(struct covey__outbox *outbox, size_t size);

/* Publishes a record whose payload is the first `size` bytes of those last reserved. */
void covey__outbox_publish(struct covey__outbox *outbox, struct covey__record record, size_t size);

/* Gives back the spill's pages that have not been needed lately. It is due at `trim_at`. */
void covey__outbox_trim(struct covey__outbox *outbox);

struct covey__worker {
    covey_task task;
    struct covey__ticket ticket;
    struct covey__view view;
    struct covey__notice *notice;
    struct covey__commons *commons;
    struct covey__crew crew;
    struct covey__outbox outbox;
    uint16_t fork_depth;

    uint64_t cursor; /* it has seen every position below this claimed */
    uint64_t tail;   /* when it last looked */
    uint32_t rescans;
    bool was_idle;
    bool heeds_signals;
    bool retiring;
    uint64_t tasks;
    struct covey__pace pace;
    int64_t now; /* when its last task ended, or 0 if that is no longer now */
    int64_t weighed_at;

    const struct covey__descriptor *descriptor; /* the present task */
    uint64_t position;
    int64_t started;
    struct covey__proc owner; /* for the thread that follows it */
};

/* The whole life of a worker that runs C functions. */
_Noreturn void covey__worker_main(const struct covey__ticket *ticket, pid_t server);

/* The family to kill with a worker: nothing of its finished tasks, and all of the present one's. */
struct covey__family covey__worker_family(struct covey__proc worker, uint64_t mark, int lane_fd);

/* Kills the workers, and the families of those that were running a task. It reorders them. */
void covey__workers_kill(struct covey__family *families, size_t count);

#endif
