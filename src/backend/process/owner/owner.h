/*
 * The owner's state of a process pool. Each of these files uses only those above it:
 *
 *   worker_slot.c    the states of a worker's slot
 *   termination.c    the steps by which a worker is ended for its task
 *   runs.c           reads and halts a worker's progress through a run
 *   dispatch.c       posts jobs on the board, and takes them off again
 *   throttle.c       keeps jobs off the board while results wait for slow callbacks
 *   result_blocks.c  makes the snapshots that workers write large results in
 *   streams.c        gives tasks that emit their credit
 *   collect.c        takes results from the channels
 *   wait.c           has a thread that waits for a future do the collecting
 *   start_policy.c   when a worker is wanted, and when failed starts break the pool
 *   recovery.c       cleans up after a worker's death or its stray writes
 *   releases.c       has the workers let go of snapshots that have been released
 *   limits.c         keeps the limits on time and memory
 *   readiness.c      whether workers are ready, and the time limit of their initializers
 *   pool_size.c      makes the slots, and changes how many of them have workers
 *   stalls.c         cuts the runs that take too long
 *   supervisor.c     the thread that keeps time, checks the board, and collects when nobody waits
 *   backend.c        the operations that the pool calls
 *   ../launch/       starts and kills workers, through the fork server or through the host
 *
 * One lock guards the state, and no worker can hold it. A function that is called with it held
 * keeps it throughout, unless its name ends in `_unlocking`: such a one may release it around
 * something slow and take it again, so its caller must look afresh at all that it had read.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_OWNER_H
#define COVEY_BACKEND_PROCESS_OWNER_OWNER_H

#include "backend/functions.h"
#include "backend/process/owner/arena.h"
#include "backend/process/owner/throttle.h"
#include "linux/process/private_memory.h"

/* A job's `stage`, under the lock. */
enum {
    COVEY__IN_BACKLOG,
    COVEY__ON_BOARD,
    COVEY__BEING_KILLED, /* on the board still, as the `killed_job` of slot `holder` */
    COVEY__OFF_BOARD     /* it has ended, or its result is being copied */
};

enum covey__slot_state {
    COVEY__EMPTY,
    COVEY__RESERVED, /* a process is being started, and may already be at work */
    COVEY__OCCUPIED,
    COVEY__EXITED,    /* it has ended, and the host has yet to say how */
    COVEY__CLEANED_UP /* its tasks have ended, and the host has yet to reap it */
};

/* See termination.h. The launcher sends each step's signal once. */
enum covey__termination_step {
    COVEY__NO_STEP,
    COVEY__AWAITING_STACK,
    COVEY__IN_GRACE
};

/* The `kill_status` for a memory limit. The job ends with COVEY_EFAILED, and this as its code. */
#define COVEY__EMEMORY COVEY_ENOMEM

/* What the supervisor has seen of a worker's way through a chunk. */
struct covey__chunk_sighting {
    int64_t first_at;
    int64_t sampled_at; /* 0 until its items have begun */
    size_t reached;     /* by then */
};

/* The slot of one worker, and of each that replaces it. */
struct covey__worker_slot {
    int index; /* these three are constant */
    int channel_fd;
    struct covey__channel *channel;
    _Atomic uint32_t consumed; /* the true count; written under the lock */

    /* All that follows is guarded by the lock, but `spill` by `copying`. */
    bool copying; /* a thread is collecting from the channel without the lock */
    bool missed;  /* and another has skipped it meanwhile */
    struct covey__spill spill;
    int early_deaths; /* in a row */
    int64_t start_after;
    int64_t usual_start_ns; /* how long its last worker took to start, if that one died; or 0 */
    bool has_been_used;
    bool is_replacing; /* its next worker counts as a restart */
    bool keep_filled;  /* a worker is wanted whenever it is empty, and not only on demand */

    /* The present worker; zero while there is none. */
    struct covey__worker_process {
        enum covey__slot_state state;
        pid_t pid;
        uint64_t mark;
        int64_t since; /* when it reached its state, or its kill was requested */
        int64_t reserved_at;
        bool has_worked;
        bool is_past_init_limit;
        bool is_streaming; /* its task has a stream, or the credit of one that had is still set */
        bool died_idle;    /* between tasks, and nobody had asked for that */
        bool damaged;      /* its channel is not to be read any more */
        bool kill_requested;
        bool kill_sent;
        struct covey__snapshot *result_block; /* B9: a reference, or NULL */
        struct covey__job *killed_job;
        int kill_status; /* the status for `killed_job` */
        enum covey__termination_step step;
        enum covey__termination_step step_sent;
        int64_t step_until;
        bool stack_requested;
        uint32_t stack_answers; /* the channel's count before the request */
        struct covey__memory_gauge gauge;
        uint64_t seen_position; /* the task that it was last seen running, and since when */
        size_t seen_item;
        int64_t seen_at;
        uint64_t seen_run; /* the position, plus 1, of the uncut run that it had at the last look */
        struct covey__chunk_sighting chunk; /* if that run is a chunk */
        uint64_t cut_position;              /* of its latest run to be cut */
        bool has_open_part;                 /* that run may still have finished items */
    } worker;
};

struct covey__owner;

/* How workers come and go. The supervisor calls these without the lock. */
struct covey__launcher {
    /*
     * Starts the workers that are wanted and sends the kills that are requested. With `readable`,
     * one of the launcher's descriptors is. Returns the time by which it must be called again.
     */
    int64_t (*update)(struct covey__owner *owner, bool readable);

    /* Ends whatever process of the launcher's is left. May be called more than once. */
    void (*close)(struct covey__owner *owner);

    void (*destroy)(struct covey__owner *owner);
};

/* dispatch.c: the jobs that wait for the board, and the part of the board that is in use. */
struct covey__dispatch {
    uint64_t tail;                              /* the next position to be posted */
    uint64_t floor;                             /* no position below it is READY */
    uint64_t oldest;                            /* no job on the board has a lower position */
    size_t jobs;                                /* that have not ended */
    struct covey__link backlogs[COVEY__LEVELS]; /* those that wait for the board, oldest first */
    int last_priority;                          /* no READY job has a lower one */
    uint64_t depth;                             /* how far the tail may be ahead of the floor */
};

/* collect.c and wait.c: which thread collects the results. backend/wakeup.md has the protocol. */
struct covey__collection {
    unsigned submits;                 /* since results were last collected */
    uint64_t collected;               /* counts the results, to tell whether a nap brought any */
    const struct covey__wait *leader; /* the wait of the thread that is collecting for all */
    bool leader_asleep;
    bool napping;  /* the supervisor is napping: see COVEY__NAP_NS */
    int followers; /* threads that sleep and leave the collecting to others */
};

/* worker_slot.c and start_policy.c: whether more workers are wanted, and how starts have gone. */
struct covey__starts {
    int spare_slots;       /* empty, within the size, and not `keep_filled` */
    int64_t failing_since; /* the first failed start while there are jobs and no worker, or 0 */
    uint64_t restarts;
    int64_t init_time_limit_ns; /* or 0 */
};

/* limits.c: when the supervisor next checks the running tasks. dispatch.c counts the jobs. */
struct covey__limit_checks {
    size_t memory_limited_jobs;
    int64_t check_memory_at; /* COVEY_FOREVER while no job has a memory limit */
    size_t time_limited_jobs;
    int64_t shortest_time_ns; /* the shortest time limit since that count was last 0 */
    int64_t check_time_at;
};

/* recovery.c: if the only worker dies between tasks and had state, the next task fails for it. */
struct covey__state_loss {
    bool workers_hold_state;
    struct covey__death unreported_death; /* its pid is 0 if there is none */
};

/* supervisor.c: the thread, and how to wake it. */
struct covey__supervisor {
    int wake_fd;         /* constant */
    int poller;          /* constant: watches `wake_fd` and the launcher's descriptors */
    atomic_bool dormant; /* it has no timer running, so new work must wake it */
    bool has_started;    /* these two are written once, under the owner's lock */
    pthread_t thread;
};

/* releases.c: the pool's registration with the process's store of snapshots. */
struct covey__snapshot_access {
    int store_fd; /* borrowed, for as long as `reader` is registered */
    struct covey__snapshot_reader reader;
};

struct covey__owner {
    /* Constant once the pool is made, unless their own types say otherwise. */
    struct covey__backend base;
    const struct covey__launcher *launcher;
    void *launcher_state;
    struct covey__board *board;
    struct covey__arena_header *header;
    struct covey__wakeup wakeup;
    struct covey__worker_slot *worker_slots; /* room for the most; only `workers` are touched */
    int board_fd;
    int cpus;
    bool is_hosted; /* see covey__hosted_processes_new() */
    char name[COVEY__NAME_SIZE];
    struct covey__snapshot_access snapshots;
    struct covey__functions functions;
    struct covey__supervisor supervisor;

    covey__futex slots_changed; /* an event: a slot may need something of the host */
    atomic_bool listened; /* written under the lock: some job must end without being waited for */

    /* The lock guards all that follows, but for the arena, which has its own. */
    alignas(COVEY__LINE) covey__mutex lock;
    struct covey__dispatch dispatch;
    struct covey__collection collection;
    bool launcher_due;   /* the launcher has something to do */
    bool closed;         /* no worker is to start or to stay */
    bool is_terminating; /* some slot may have a `step` */
    struct covey__starts starts;
    struct covey__limit_checks limits;
    struct covey__throttle throttle;
    struct covey__state_loss state_loss;
    struct covey__job *board_jobs[COVEY__BOARD_SIZE]; /* by entry; NULL for a free one */

    struct covey__arena arena;
};

static inline struct covey__owner *covey__owner_of(struct covey__backend *backend)
{
    return COVEY__CONTAINER(backend, struct covey__owner, base);
}

static inline _Atomic uint64_t *covey__word_at(struct covey__owner *owner, uint64_t position)
{
    return &owner->board->words[position % COVEY__BOARD_SIZE];
}

/* The job that is on the board at a position, or NULL. */
static inline struct covey__job *covey__job_at(struct covey__owner *owner, uint64_t position)
{
    struct covey__job *job = owner->board_jobs[position % COVEY__BOARD_SIZE];
    return job && job->position == position ? job : NULL;
}

/* The next job of the backlog to be posted, or NULL. */
static inline struct covey__job *covey__first_of_backlog(struct covey__owner *owner)
{
    for (int level = 0; level < COVEY__LEVELS; level++) {
        if (!covey__list_empty(&owner->dispatch.backlogs[level]))
            return COVEY__CONTAINER(owner->dispatch.backlogs[level].next, struct covey__job, link);
    }
    return NULL;
}

/* Whether the slot has a worker that may have claimed tasks and is not cleaned up. */
static inline bool covey__slot_has_worker(const struct covey__worker_slot *slot)
{
    return slot->worker.state != COVEY__EMPTY && slot->worker.state != COVEY__CLEANED_UP;
}

/* The job that the slot's worker runs, unless its kill is under way; or NULL (B3). */
static inline struct covey__job *covey__running_job(struct covey__owner *owner,
                                                    const struct covey__worker_slot *slot)
{
    uint64_t position = atomic_load(&slot->channel->position);
    struct covey__job *job = covey__job_at(owner, position);
    return job && atomic_load(covey__word_at(owner, position)) ==
                       covey__word(position, slot->index, COVEY__RUNNING)
               ? job
               : NULL;
}

/* Relaxed, since the lock orders it. */
static inline void covey__set_stage(struct covey__job *job, uint8_t stage)
{
    atomic_store_explicit(&job->stage, stage, memory_order_relaxed);
}

/* Wakes the supervisor. It needs no lock. */
void covey__owner_wake_supervisor(struct covey__owner *owner);

/* With the lock: wakes the leader, if there is one and it sleeps. */
void covey__owner_wake_leader(struct covey__owner *owner);

/* Wakes the leader if its wait has ended meanwhile (N4), releases the lock, runs deferred work. */
void covey__owner_unlock(struct covey__owner *owner);

#endif
