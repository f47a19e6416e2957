/*
 * The pool's back end on rank 0. It keeps the queue, and assigns its jobs to the rank agents.
 *
 *   coordinator.c       the back end's operations, which never call MPI
 *   progress_thread.c   the thread that does: it reads reports, and runs rank 0's own agent
 *   schedule.c          who gets which task, and who must give tasks back
 *   streams.c           the values that tasks emit, and their credit
 *   data_store.c        arguments, shared data and functions, and which ranks have a copy
 *   sent_snapshots.c    the same for snapshots: large results, and those that arguments name
 *
 * Rank 0's agent gets its orders through MPI like any other, so there is one path to be right.
 */
#ifndef COVEY_BACKEND_MPI_COORDINATOR_H
#define COVEY_BACKEND_MPI_COORDINATOR_H

#include "backend/functions.h"
#include "backend/mpi/rank.h"
#include "debug/stack_dump.h"
#include "linux/symbol.h"

#include <pthread.h>

/*
 * A job's `stage`, under the lock. From ASSIGNED on, `holder` is its rank and `position` its slot.
 */
enum {
    COVEY__STAGE_QUEUED,
    COVEY__STAGE_ASSIGNED,
    COVEY__STAGE_RUNNING,
    COVEY__STAGE_ENDED
};

/* A caller's wait for an agent. It lies on that caller's stack, and the lock guards it. */
struct covey__request {
    struct covey__link link;
    int kind;               /* CANCEL, STOP or STACK, of `job`; or INSPECT, of a rank's worker */
    struct covey__job *job; /* or NULL */
    int rank;
    int worker;
    covey_worker_report *report;
    struct covey__worker_activity *activity; /* or NULL */
    char *stack;
    size_t stack_length;
    int reply;
    bool answered;
};

/* What the coordinator knows of one agent. `workers` is constant, and the lock guards the rest. */
struct covey__agent_state {
    size_t workers;
    struct covey__job **jobs; /* by slot */
    uint32_t *free_slots;     /* a stack; slots from `assigned` plus its height on are unused too */
    size_t free_count;
    size_t assigned;
    size_t running;
    size_t bytes;   /* of the assigned tasks' arguments */
    int64_t run_ns; /* a moving average, or 0 before the first result */

    int64_t assigned_at;
    int64_t progressed_at;        /* since when its waiting tasks have not moved up */
    uint64_t assignments_by_then; /* the coordinator's count at that time */
    int64_t stalled_until;        /* it gets no tasks in advance before this, or before it moves */
    bool recalling;

    struct covey__link kept_results; /* these three are for sent_snapshots.c; the oldest is first */
    size_t kept_count;
    uint64_t kept_bytes;

    struct covey__link requests; /* sent to it, in order */
    struct covey__agent_counts counts;
    bool closed;
};

struct covey__data_store {
    struct covey__functions functions;
    _Atomic(struct covey__data_entry *) unshared; /* freed shared data of which ranks have copies */
};

/* The progress thread's, but for `any_released`. */
struct covey__sent_snapshots {
    struct covey__snapshot_reader reader;
    atomic_bool any_released;
    int64_t sweep_at;
    struct covey__catalog catalog;
    struct covey__link entries;
};

struct covey__coordinator {
    /* Constant once the pool is made, or guarded by locks of their own. */
    struct covey__backend base;
    struct covey__rank *rank; /* the progress thread's alone, until the rank leaves */
    bool is_hosted;
    int ranks;
    struct covey__agent_state *agents;
    pthread_t progress_thread;
    struct covey__data_store store;
    struct covey__sent_snapshots snapshots; /* open while the progress thread runs */
    covey__futex wakeup;                    /* an event: the progress thread has something to do */
    covey__futex answered;                  /* an event */
    covey__futex left;                      /* an event, which follows the end of a hosted pool */

    alignas(COVEY__LINE) covey__mutex lock;
    struct covey__link queue;
    struct covey__link long_chunks; /* running ones with `has_long_rest`, through their `link` */
    struct covey__link streams;     /* assigned jobs that have a stream, likewise */
    struct covey__link requests;    /* that have yet to be sent */
    size_t unanswered;
    uint64_t assignments;
    int mode_sent;
    bool closing;
    int open_agents;
    bool freed;
};

static inline struct covey__coordinator *covey__coordinator_of(struct covey__backend *backend)
{
    return COVEY__CONTAINER(backend, struct covey__coordinator, base);
}

static inline struct covey__job *covey__first_queued(struct covey__coordinator *coordinator)
{
    return COVEY__CONTAINER(coordinator->queue.next, struct covey__job, link);
}

/* Relaxed, since the lock orders it. */
static inline void covey__set_stage(struct covey__job *job, uint8_t stage)
{
    atomic_store_explicit(&job->stage, stage, memory_order_relaxed);
}

static inline bool covey__chunk_has_rest(struct covey__job *job)
{
    const struct covey__run *chunk = covey__job_chunk(job);
    return chunk && chunk->finished + 1 < chunk->count;
}

/* progress_thread.c */

void *covey__progress_thread_run(void *context);

/* schedule.c: all need the lock, and all but the first two are for the progress thread alone. */

/* Ends a job that is in no queue and no slot. */
void covey__schedule_end(struct covey__coordinator *coordinator, struct covey__job *job,
                         int status);

/* Ends the queued jobs, if the mode gives up on them. */
void covey__schedule_end_queued(struct covey__coordinator *coordinator);

/* Assigns queued jobs, and recalls those that would be better off elsewhere. */
void covey__schedule(struct covey__coordinator *coordinator, int64_t now);

/* Takes a job out of its slot. */
struct covey__job *covey__schedule_unassign(struct covey__agent_state *agent, uint32_t slot);

/* Takes in a report on a chunk. The items that it has lost are queued if they are `returned`. */
void covey__schedule_note_chunk(struct covey__coordinator *coordinator, struct covey__job *job,
                                const struct covey__chunk_progress *progress, bool returned);

/* A task has started or ended there, after `run_ns` if that is known and otherwise -1. */
void covey__schedule_progressed(struct covey__coordinator *coordinator,
                                struct covey__agent_state *agent, int64_t run_ns, int64_t now);

/* A task has left the agent unstarted: one assigned instead would be likely to follow. */
void covey__schedule_stall(struct covey__agent_state *agent, int64_t now);

/* streams.c: all need the lock, and all but the first are for the progress thread alone. */

/* Has the job's credit sent from now on, if it has a stream and a slot. */
void covey__streams_follow(struct covey__coordinator *coordinator, struct covey__job *job);
void covey__streams_forget(struct covey__job *job);

/* It lets the lock go for a large value. */
void covey__streams_take_value(struct covey__coordinator *coordinator, struct covey__job *job,
                               const struct covey__mpi_record *record);

void covey__streams_send_credit(struct covey__coordinator *coordinator);

/* data_store.c: the back end's operations, and then the progress thread's calls. */

int covey__data_store_add(struct covey__backend *backend, struct covey__blob *blob);
void covey__data_store_discard(struct covey__backend *backend, struct covey__blob *blob);
void covey__data_store_open(struct covey__data_store *store, int ranks);
int covey__data_store_prepare(struct covey__backend *backend, struct covey__job *job);

/* Orders a rank to run the job, after sending it whatever it lacks for that. */
void covey__data_store_send(struct covey__coordinator *coordinator, struct covey__job *job,
                            int rank, uint32_t slot);

/* Has the ranks drop their copies of shared data that has been freed. */
void covey__data_store_unshare(struct covey__coordinator *coordinator);

void covey__data_store_close(struct covey__data_store *store);

/* Its data, with a reference until that has been sent. */
struct covey__payload covey__snapshot_payload(struct covey__snapshot *snapshot);

/* sent_snapshots.c */

int covey__sent_snapshots_open(struct covey__sent_snapshots *sent);
void covey__sent_snapshots_close(struct covey__sent_snapshots *sent);

/* Comes just before the order whose payload names those of `list`, which may be NULL. */
void covey__sent_snapshots_send(struct covey__coordinator *coordinator,
                                const struct covey__snapshot_list *list, int rank);

/* The bytes that such a call would send. */
uint64_t covey__sent_snapshots_lacking(struct covey__coordinator *coordinator,
                                       const struct covey__snapshot_list *list, int rank);

/* The rank has kept a result under `key`. `snapshot` has the same bytes, unless it is NULL. */
void covey__sent_snapshots_note_result(struct covey__coordinator *coordinator,
                                       const struct covey__snapshot *snapshot, int rank,
                                       uint64_t key);

void covey__sent_snapshots_sweep(struct covey__coordinator *coordinator);

#endif
