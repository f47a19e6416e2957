/*
 * The owner's side of a process pool.
 *
 *   dispatch.c     puts jobs on the board, and takes them off again to cancel or stop them
 *   collect.c      takes results from the lanes, in whichever thread is waiting for one
 *   seat.c         follows each worker from its start to its burial
 *   supervisor.c   the thread that keeps time, checks the board, and collects when nobody waits
 *   launch.c       starts and kills workers through the fork server; host.c, through the host
 *
 * One lock guards the engine. No worker can hold it, and it is let go around anything slow.
 */
#ifndef COVEY_PROCESS_OWNER_H
#define COVEY_PROCESS_OWNER_H

#include "process/functions.h"

/* A job's `stage`, under the lock. */
enum {
    COVEY__IN_BACKLOG,
    COVEY__ON_BOARD,
    COVEY__BEING_KILLED, /* on the board still, as the `victim` of seat `function` */
    COVEY__OFF_BOARD     /* it has ended, or its result is being copied */
};

enum covey__slot_state {
    COVEY__EMPTY,
    COVEY__RESERVED, /* a process is being started, and may already be at work */
    COVEY__OCCUPIED,
    COVEY__EXITED,    /* it has ended, and the host has yet to say how */
    COVEY__CLEANED_UP /* its tasks are settled, and the host has yet to reap it */
};

/* The place of one worker, and of each that replaces it. */
struct covey__worker_slot {
    int index; /* these three are constant */
    int channel_fd;
    struct covey__channel *channel;
    _Atomic uint32_t consumed; /* the true count; written under the lock */

    /* All that follows is guarded by the lock, but `spill` by `copying`. */
    bool copying; /* a thread is collecting from the lane without the lock */
    bool missed;  /* and another has passed it over meanwhile */
    struct covey__spill spill;
    int failed_starts; /* in a row */
    int64_t start_after;
    bool has_been_used;

    /* The present worker; zero while there is none. */
    struct covey__worker_process {
        enum covey__slot_state state;
        pid_t pid;
        uint64_t mark;
        int64_t since; /* when it reached its state, or was condemned */
        bool has_worked;
        bool damaged; /* its lane is not to be read any more */
        bool kill_requested;
        bool kill_sent;
        struct covey__job *killed_job;
        int kill_status;        /* the status for `victim` */
        uint64_t seen_position; /* the task that it was last seen running, and since when */
        int64_t seen_at;
    } worker;
};

struct covey__owner;

/* How workers come and go. The supervisor calls these without the lock. */
struct covey__launcher {
    /*
     * Starts the workers that are wanted and kills the condemned. With `news`, one of the
     * launcher's descriptors is readable. Returns the time by which it must be called again.
     */
    int64_t (*tend)(struct covey__owner *owner, bool news);

    /* Ends whatever process of the launcher's is left. May be called more than once. */
    void (*close)(struct covey__owner *owner);

    void (*destroy)(struct covey__owner *owner);
};

struct covey__owner {
    /* Constant once the pool is made, or guarded by locks of their own. */
    struct covey__backend base;
    const struct covey__launcher *launcher;
    void *launcher_state;
    struct covey__board *board;
    struct covey__arena_header *header;
    struct covey__wakeup wakeup;
    struct covey__worker_slot *worker_slots;
    int board_fd;
    int supervisor_fd;
    int epoll_fd;
    int cpus;
    char name[COVEY__NAME_SIZE];
    pthread_t supervisor;
    atomic_bool supervised;
    struct covey__functions functions;

    atomic_bool dormant;  /* the supervisor keeps no time until it is woken */
    atomic_bool listened; /* written under the lock: some job must end without being waited for */

    alignas(COVEY__LINE) covey__mutex lock;
    uint64_t tail;
    uint64_t floor;
    size_t jobs;                /* that have not ended */
    struct covey__link backlog; /* those for which the board has no room yet, oldest first */
    unsigned submits;           /* since results were last collected */
    uint64_t collected;
    const struct covey__wait *leader; /* the wait of the thread that is collecting for all */
    bool leader_asleep;
    bool napping;      /* the supervisor is; see COVEY__NAP_NS */
    int followers;     /* threads that sleep and leave the collecting to others */
    bool launcher_due; /* the launcher has something to do */
    bool closed;
    size_t limited_jobs;
    int64_t shortest_limit; /* among them, since there were none */
    int64_t check_limits_at;
    uint64_t restarts;
    struct covey__job *board_jobs[COVEY__BOARD_SIZE];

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

/* Whether the seat has a worker that may have claimed tasks and has not been buried. */
static inline bool covey__slot_has_worker(const struct covey__worker_slot *slot)
{
    return slot->worker.state != COVEY__EMPTY && slot->worker.state != COVEY__CLEANED_UP;
}

/* Relaxed, since the lock orders it. */
static inline void covey__set_stage(struct covey__job *job, uint8_t stage)
{
    atomic_store_explicit(&job->stage, stage, memory_order_relaxed);
}

/* engine.c */

/* Makes an engine with no worker and no thread. */
int covey__owner_new(struct covey__backend **backend, const struct covey__backend *base,
                     const covey_pool_options *options);

/* Wakes the supervisor. It needs no lock. */
void covey__supervisor_wake(struct covey__owner *owner);

/* Has the supervisor call the launcher with `news` when a descriptor is readable, or no longer. */
int covey__owner_watch(struct covey__owner *owner, int fd);
void covey__owner_unwatch(struct covey__owner *owner, int fd);

/* dispatch.c: the back end's operations, and then calls that need the lock. */

void covey__dispatch_submit(struct covey__backend *backend, struct covey__job *const *jobs,
                            size_t count);
bool covey__dispatch_cancel(struct covey__backend *backend, struct covey__job *job);
bool covey__dispatch_stop(struct covey__backend *backend, struct covey__job *job);
bool covey__dispatch_started(struct covey__backend *backend, struct covey__job *job);

/* Moves jobs from the backlog to the board. */
void covey__dispatch_refill(struct covey__owner *owner);

/* Moves the floor past the jobs that have been claimed or withdrawn. */
void covey__dispatch_raise_floor(struct covey__owner *owner);

/* Whether so many jobs are unclaimed that no worker will be idle after its present task. */
bool covey__dispatch_is_deep(struct covey__owner *owner);

/* Ends the jobs and condemns the workers that the mode gives up on. */
void covey__dispatch_sweep(struct covey__owner *owner);

/* Marks a running job for killing, to end with `verdict`. Returns false if it is not running. */
bool covey__dispatch_kill(struct covey__owner *owner, struct covey__job *job, int kill_status);

/* Takes a job off the board. It must then be ended or lost. */
void covey__dispatch_take(struct covey__owner *owner, struct covey__job *job);
void covey__dispatch_end(struct covey__owner *owner, struct covey__job *job, int status);
void covey__dispatch_lose(struct covey__owner *owner, struct covey__job *job,
                          const struct covey__death *death);

/* collect.c: the back end's operations, and then calls that need the lock and may let it go. */

void covey__collect_wait(struct covey__backend *backend, const struct covey__wait *wait,
                         bool exclusive);
void covey__collect_listened(struct covey__backend *backend);

void covey__collect_channel(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Collects from every lane, and refills the board. */
void covey__collect(struct covey__owner *owner);

/* Sets the bell for whoever now needs it, and collects what came before. */
void covey__collect_and_subscribe(struct covey__owner *owner);

/* Wakes the leader, if there is one and it sleeps. */
void covey__collect_wake_leader(struct covey__owner *owner);

/* Lets go of the lock, rousing the leader if its wait has ended meanwhile. */
void covey__owner_unlock(struct covey__owner *owner);

/* seat.c: all need the lock. */

/* Whether a worker should start in the seat, now or after its `start_after`. */
bool covey__slot_is_wanted(struct covey__owner *owner, const struct covey__worker_slot *slot);
void covey__slot_reserve(struct covey__worker_slot *slot);
void covey__slot_occupy(struct covey__owner *owner, struct covey__worker_slot *slot, pid_t pid);
void covey__slot_clear(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Has the worker killed. With `damaged`, it is taken to have written where it must not. */
void covey__slot_request_kill(struct covey__owner *owner, struct covey__worker_slot *slot,
                              bool damaged);

/* Settles a dead worker's tasks, and clears its lane. It may let the lock go. */
void covey__slot_clean_up(struct covey__owner *owner, struct covey__worker_slot *slot,
                          struct covey__exit exit);

/* Fails the jobs whose words no sound worker would have written. It may let the lock go. */
void covey__board_check(struct covey__owner *owner);

/* Ends the job for which the worker was condemned, if there is one. */
void covey__slot_end_killed_job(struct covey__owner *owner, struct covey__worker_slot *slot);

/* supervisor.c */

int covey__supervisor_start(struct covey__owner *owner);

#endif
