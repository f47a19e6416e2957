/*
 * The memory that a pool's owner shares with its workers.
 *
 * There are three kinds of file, by who may write them:
 *
 *   the arena   the owner alone: a header with the descriptors, then arguments and shared data
 *   the board   everybody: one word for each task, the wake-up state and the notify word
 *   a channel   one worker and the owner: that worker's state and results
 *
 * board.md has the protocol, and the rules B1 to B8 that comments cite.
 * Atomics are sequentially consistent unless a comment says why they need not be.
 */
#ifndef COVEY_BACKEND_PROCESS_BOARD_H
#define COVEY_BACKEND_PROCESS_BOARD_H

#include "backend/process/process.h"
#include "backend/wakeup.h"
#include "debug/stack_dump.h"
#include "future/stream.h"
#include "linux/memory.h"
#include "linux/process/process_tree.h"
#include "linux/thread.h"

/* A task's position is its number in the order of posting; its entry is that modulo this. */
#define COVEY__BOARD_SIZE 4096
#define COVEY__SEGMENTS 256

/* The order of the descriptors in struct covey__worker_params. */
enum {
    COVEY__ARENA_FD,
    COVEY__BOARD_FD,
    COVEY__SUPERVISOR_FD, /* wakes the supervisor */
    COVEY__STORE_FD,      /* the snapshots: see snapshot/snapshot.h */
    COVEY__CHANNEL_FD
};

/* A task's word holds its position, its worker and one of these. */
enum covey__word_state {
    COVEY__FREE,    /* owner: cancelled, or never used */
    COVEY__READY,   /* owner: posted */
    COVEY__RUNNING, /* worker: claimed */
    COVEY__DONE,    /* worker: its record is whole, and in the ring */
    COVEY__KILLING  /* owner: the worker is to be killed, and will claim nothing more */
};

static inline uint64_t covey__word(uint64_t position, int worker, enum covey__word_state state)
{
    return position << 16 | (uint64_t)worker << 4 | state;
}

static inline int covey__word_worker(uint64_t word)
{
    return (int)(word >> 4 & (COVEY__MOST_WORKERS - 1));
}

/* The id of a block of the arena: its segment plus 1, and its offset there. 0 is no block. */
static inline uint64_t covey__block_id(unsigned segment, uint64_t offset)
{
    return (uint64_t)(segment + 1) << 48 | offset;
}

static inline unsigned covey__block_segment(uint64_t block_id)
{
    return (unsigned)(block_id >> 48) - 1;
}

static inline size_t covey__block_offset(uint64_t block_id)
{
    return (size_t)(block_id & ((UINT64_C(1) << 48) - 1));
}

/* The start of a block. */
struct covey__block {
    uint64_t size;
    uint64_t serial; /* unique in the pool */
    alignas(64) unsigned char data[];
};

/* What to run. It is written before its word is READY, and constant until the task has ended. */
struct covey__descriptor {
    uint64_t function; /* the id of a block with a struct covey__symbol */
    uint64_t shared;   /* the id of a block, or 0 */
    uint64_t arg_size;
    uint16_t call;
    uint16_t shared_form; /* what the block at `shared` holds: an enum covey__shared_form */
    uint32_t has_time_limit;
    union {
        alignas(max_align_t) unsigned char bytes[COVEY__INLINE_ARG];
        uint64_t block_id;
    } arg;
};

struct covey__span {
    uint64_t offset; /* in the file */
    uint64_t size;
};

/* The start of the arena. What is not atomic is written before any worker can need it. */
struct covey__arena_header {
    alignas(COVEY__LINE) _Atomic uint64_t tail;  /* the next position to be posted */
    alignas(COVEY__LINE) _Atomic uint64_t floor; /* no position below it is READY */
    _Atomic uint32_t rescans;                    /* counts requests to look again from the floor */
    _Atomic uint32_t closed;                     /* workers are to leave */
    alignas(COVEY__LINE) _Atomic uint32_t releases; /* of snapshots: see snapshots.h */

    alignas(COVEY__LINE) atomic_int workers; /* these two are as in struct covey__backend */
    atomic_int size;
    atomic_int first_worker; /* what covey_task_worker() gives for slot 0 */
    int32_t owner_pid;
    int64_t idle_timeout_ns; /* or COVEY_FOREVER */
    uint64_t max_tasks;
    uint64_t max_memory;
    uint64_t init; /* these seven are ids of blocks */
    uint64_t fini;
    uint64_t init_arg;
    uint64_t keep_fds;
    uint64_t locale; /* these two are strings for a fresh run; the second is empty for none */
    uint64_t library_path;
    uint64_t pool_fds; /* the descriptors of a worker's params, but with each first channel's */
    char name[COVEY__NAME_SIZE];
    struct covey__span segments[COVEY__SEGMENTS];
    alignas(COVEY__LINE) struct covey__descriptor descriptors[COVEY__BOARD_SIZE];
};

/*
 * The bits of the notify word, which says who in the owner wants to hear from the workers, and
 * when. See rules N1 to N5 of backend/wakeup.md.
 */
enum {
    COVEY__NOTIFY_ON_RESULT = 1,
    COVEY__NOTIFY_ON_EMPTY = 2, /* when a worker finds nothing to claim */
    COVEY__NOTIFY_LEADER = 4    /* wake the thread that sleeps on the word, not the supervisor */
};

/* The values of the watch word: see rule R6 of runs.md. */
enum {
    COVEY__UNWATCHED,
    COVEY__WATCHED,
    COVEY__RUN_STARTED /* since the supervisor last looked */
};

/* The supervisor looks at runs this often, and cuts one that it sees twice. */
#define COVEY__STALL_NS COVEY_MS(1)

struct covey__board {
    struct covey__wakeup_state wakeup_state;
    alignas(COVEY__LINE) covey__futex notify;
    _Atomic uint32_t unmapped;       /* a view of a released snapshot has gone */
    _Atomic uint32_t calls_host;     /* any worker sets it, and the host clears it */
    _Atomic uint32_t asks_for_block; /* a worker has opened its block request */
    alignas(COVEY__LINE) _Atomic uint32_t watch;
    alignas(COVEY__LINE) _Atomic uint64_t words[COVEY__BOARD_SIZE];
};

/* Where a record's payload is. For the last two, a struct covey__span follows the record. */
enum covey__payload_place {
    COVEY__IN_RING,
    COVEY__IN_SPILL,
    COVEY__IN_BLOCK /* B9: the span's `offset` is the block's serial */
};

/* One result in a ring, or a part of a run. */
struct covey__record {
    alignas(16) uint32_t position; /* its low bits */
    /* For a chunk: the item reached. Otherwise, unless 0, the payload lists so many results. */
    uint32_t items;
    int64_t started_ns;
    int64_t run_ns;
    int32_t code;  /* if it failed */
    uint16_t size; /* of what follows */
    uint8_t failed;
    uint8_t spilled; /* an enum covey__payload_place */
};

/* B10: as a record's `items`, it marks a value. The record's `code` is then the value's `held`. */
#define COVEY__EMITTED UINT32_MAX

/* A channel's credit word. It names the task, so that the next one takes none of it. */
static inline uint64_t covey__credit_word(uint64_t position, struct covey__credit credit)
{
    return position << COVEY__CREDIT_BITS | covey__credit_pack(credit);
}

#define COVEY__RING ((uint32_t)256 << 10)
#define COVEY__INLINE_RESULT 4096
#define COVEY__LONGEST_RECORD ((uint32_t)sizeof(struct covey__record) + COVEY__INLINE_RESULT)

static inline uint32_t covey__record_length(uint32_t size)
{
    return (uint32_t)covey__round_up(sizeof(struct covey__record) + size, 16);
}

/* A channel's progress word: a run's position, the item that has been reached, and COVEY__CUT. */
#define COVEY__CUT (UINT64_C(1) << 31)

static inline uint64_t covey__progress(uint64_t position, uint32_t reached)
{
    return position << 32 | reached;
}

/* Values that stray writes are unlikely to make. */
enum covey__phase {
    COVEY__STARTING = 0,
    COVEY__SERVING = 0x5e5e5e01,
    COVEY__LOADING = 0x5e5e5e04, /* it loads a task's code, and `message` says which */
    COVEY__LEAVING = 0x5e5e5e02,
    COVEY__LEAVING_IDLE = 0x5e5e5e05, /* and needs no replacement until there is work */
    COVEY__START_FAILED = 0x5e5e5e03  /* it could not start, and `message` says why */
};

/* B9. The worker sets `size` and opens it. The owner sets `answer` and closes it. */
struct covey__block_request {
    covey__futex is_open;
    _Atomic uint64_t size;                 /* 0 only gives the last block back */
    struct covey__snapshot_locator answer; /* zero for a refusal */
};

/*
 * The start of a channel's file; the spill, for large results, is the rest. The worker writes all
 * but `consumed`, `terminating` and COVEY__CUT. The owner clears the channel for the next worker.
 */
struct covey__channel {
    /* B3: these three are set before each try at a claim. */
    _Atomic uint64_t progress;
    _Atomic uint64_t position;
    _Atomic int64_t busy_since; /* 0 between tasks */
    _Atomic uint64_t tasks;
    _Atomic int64_t unpacking_ns; /* of the chunk that it runs; 0 until the first item starts */
    _Atomic int64_t loading_ns; /* added to the task's time limit: see covey__loading_allowance() */
    atomic_int locks;           /* see covey__worker_count_locks() */

    alignas(COVEY__LINE) _Atomic uint32_t head; /* bytes of records published */
    _Atomic uint32_t phase;
    _Atomic int64_t ready_at;      /* when its initializer returned */
    _Atomic uint64_t registration; /* B8: the reservation's mark, then covey__registered() */

    alignas(COVEY__LINE) covey__futex consumed; /* bytes of records collected */
    _Atomic uint32_t writer_waiting;            /* the worker sleeps on `consumed` */

    _Atomic uint64_t credit;    /* B10: the owner writes it; 0 while the task has emitted nothing */
    covey__futex awaits_credit; /* the worker sleeps on it, and the owner clears it */

    covey__futex terminating; /* the owner has sent SIGTERM, and the task's grace has begun */

    struct covey__block_request block_request;

    char message[COVEY__MESSAGE_SIZE];
    struct covey__stack_dump stack;

    /* A record that starts near the end runs on past it, and is never split. */
    alignas(COVEY__LINE) unsigned char ring[COVEY__RING + COVEY__LONGEST_RECORD];
};

/* Longer than any wait that is meant, and far below most values that a stray write leaves. */
#define COVEY__LONGEST_LOADING_NS COVEY_SECONDS(7 * 24 * 3600)

/* The time that the running task has taken to load or, until it has loaded, may take. */
static inline int64_t covey__loading_allowance(const struct covey__channel *channel)
{
    int64_t allowance = atomic_load(&channel->loading_ns);
    return allowance > 0 && allowance <= COVEY__LONGEST_LOADING_NS ? allowance : 0;
}

#define COVEY__PID_BITS 22

/* What a worker swaps its mark for. It keeps the mark's high bits, to detect a stray write. */
static inline uint64_t covey__registered(uint64_t mark, pid_t pid)
{
    return ~mark >> COVEY__PID_BITS << COVEY__PID_BITS | (uint64_t)pid;
}

/* The process that has registered for the reservation with this mark, or 0. */
static inline pid_t covey__registered_pid(uint64_t registration, uint64_t mark)
{
    pid_t pid = (pid_t)(registration & ((1U << COVEY__PID_BITS) - 1));
    return registration == covey__registered(mark, pid) ? pid : 0;
}

#define COVEY__SPILL_OFFSET covey__round_up(sizeof(struct covey__channel), COVEY__PAGE)

/* One process's mapping of a channel's spill. */
struct covey__spill {
    unsigned char *data;
    size_t size;
};

/* Maps `size` bytes of the spill, and unmaps what was mapped before. */
static inline int covey__spill_map(struct covey__spill *spill, int fd, size_t size, int flags)
{
    covey__unmap(spill->data, spill->size);
    *spill = (struct covey__spill){0};
    void *data = NULL;
    int status = size > 0 ? covey__map(&data, fd, COVEY__SPILL_OFFSET, size, flags) : COVEY_OK;
    if (status == COVEY_OK)
        *spill = (struct covey__spill){data, size};
    return status;
}

#endif
