/*
 * The pool's back end on rank 0. It keeps the queue, and deals it out to the stations.
 *
 *   hub.c       the back end's operations, which never call MPI
 *   courier.c   the thread that does: it reads reports, and also works rank 0's own station
 *   deal.c      who gets which task, and who must give tasks back
 *   stock.c     arguments, shared data and functions, and which ranks have a copy
 *
 * Rank 0's station gets its orders through MPI like any other, so there is one path to be right.
 */
#ifndef COVEY_MPI_HUB_H
#define COVEY_MPI_HUB_H

#include "mpi/rank.h"
#include "os/symbol.h"

#include <pthread.h>

/* A job's `stage`, under the lock. From DEALT on, `function` is its rank and `position` its slot.
 */
enum {
    COVEY__IN_QUEUE,
    COVEY__DEALT,
    COVEY__AT_WORK,
    COVEY__OVER
};

/* A caller's wait for a station. It lies on that caller's stack, and the lock guards it. */
struct covey__question {
    struct covey__link link;
    int kind;               /* CANCEL or STOP, of `job`; or INSPECT, of a rank's worker */
    struct covey__job *job; /* or NULL */
    int rank;
    int worker;
    covey_worker_report *report;
    int verdict;
    bool answered;
};

/* What the hub knows of one station. `workers` is constant, and the lock guards the rest. */
struct covey__post {
    size_t workers;
    struct covey__job **jobs; /* by slot */
    uint32_t *free_slots;     /* a stack; slots from `held` plus its height on are unused too */
    size_t free_count;
    size_t held;
    size_t running;
    size_t bytes;   /* of the held tasks' arguments */
    int64_t run_ns; /* a moving average, or 0 before the first result */

    int64_t dealt_at;
    int64_t moved_at;       /* since when its waiting tasks have not moved up */
    uint64_t dealt_by_then; /* the hub's count at that time */
    int64_t stalled_until;  /* it gets no tasks in advance before this, or before it moves */
    bool recalling;

    struct covey__link questions; /* that it has been asked, in order */
    struct covey__counts counts;
    bool closed;
};

struct covey__stock {
    covey__mutex lock; /* guards `functions`; it comes after the hub's */
    struct covey__catalog functions;
    _Atomic(struct covey__entry *) latest;   /* the function last looked up */
    _Atomic(struct covey__entry *) unshared; /* freed shared data of which ranks have copies */
};

struct covey__hub {
    /* Constant once the pool is made, or guarded by locks of their own. */
    struct covey__backend base;
    struct covey__rank *rank; /* the courier's alone, and freed by `join` */
    int ranks;
    struct covey__post *posts;
    pthread_t courier;
    struct covey__stock stock;
    covey__futex alarm;    /* an event: the courier has something to do */
    covey__futex answered; /* an event */

    alignas(COVEY__LINE) covey__mutex lock;
    struct covey__link queue;
    struct covey__link questions; /* that have yet to be asked */
    size_t unanswered;
    uint64_t dealt;
    int mode_told;
    bool closing;
    int open_posts;
    bool freed;
};

/* Its context is rank 0's struct covey__rank, which it takes over if it succeeds. */
covey__backend_new_fn covey__hub_new;

static inline struct covey__hub *covey__hub_of(struct covey__backend *backend)
{
    return COVEY__CONTAINER(backend, struct covey__hub, base);
}

static inline struct covey__job *covey__hub_first(struct covey__hub *hub)
{
    return COVEY__CONTAINER(hub->queue.next, struct covey__job, link);
}

/* Relaxed, since the lock orders it. */
static inline void covey__hub_stage(struct covey__job *job, uint8_t stage)
{
    atomic_store_explicit(&job->stage, stage, memory_order_relaxed);
}

/* courier.c */

void *covey__courier_run(void *context);

/* deal.c: all need the lock, and only the first two may be called by others than the courier. */

/* Ends a job that is in no queue and no slot. */
void covey__deal_end(struct covey__hub *hub, struct covey__job *job, int status);

/* Ends the queued jobs, if the mode gives up on them. */
void covey__deal_sweep(struct covey__hub *hub);

/* Hands out queued jobs, and recalls those that would be better off elsewhere. */
void covey__deal(struct covey__hub *hub, int64_t now);

/* Takes a job out of its slot. */
struct covey__job *covey__deal_take(struct covey__post *post, uint32_t slot);

/* A task has started or ended there, after `run_ns` if that is known and otherwise -1. */
void covey__deal_moved(struct covey__hub *hub, struct covey__post *post, int64_t run_ns,
                       int64_t now);

/* A task has left the post unstarted: one dealt in its place would be likely to follow. */
void covey__deal_stall(struct covey__post *post, int64_t now);

/* stock.c: the back end's operations, and then the courier's calls. */

int covey__stock_store(struct covey__backend *backend, struct covey__blob *blob);
void covey__stock_discard(struct covey__backend *backend, struct covey__blob *blob);
int covey__stock_prepare(struct covey__backend *backend, struct covey__job *job);

/* Orders a rank to run the job, after sending it whatever it lacks for that. */
void covey__stock_send(struct covey__hub *hub, struct covey__job *job, int rank, uint32_t slot);

/* Has the ranks drop their copies of shared data that has been freed. */
void covey__stock_unshare(struct covey__hub *hub);

void covey__stock_close(struct covey__stock *stock);

#endif
