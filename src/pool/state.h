/* A pool's state, shared by the files of this folder. */
#ifndef COVEY_POOL_STATE_H
#define COVEY_POOL_STATE_H

#include "base/error.h"
#include "future/notifier.h"
#include "linux/thread.h"
#include "pool/admission/held.h"
#include "pool/graph/dependent.h"
#include "pool/pool.h"
#include "pool/stream.h"
#include "pool/trace.h"

#define COVEY__COUNTER_SHARDS 16

enum covey__ending {
    COVEY__SUCCEEDED,
    COVEY__FAILED,
    COVEY__CANCELLED,
    COVEY__STOPPED,
    COVEY__CRASHED,
    COVEY__OVERTIME,
    COVEY__BROKE,
    COVEY__OUTCOMES
};

/* One shard of the pool's counts. Threads use different shards, to avoid false sharing. */
struct covey__counters {
    alignas(COVEY__LINE) _Atomic uint64_t submitted;
    _Atomic uint64_t ended[COVEY__OUTCOMES]; /* counted before the future ends */
    _Atomic uint64_t published;              /* counted after the future has ended */
};

/* The bounds on pending work. `lock` guards the two counts. */
struct covey__room {
    uint64_t most_jobs; /* UINT64_MAX for no bound */
    uint64_t most_bytes;
    covey__mutex lock;
    uint64_t jobs[COVEY__LEVELS]; /* of that level or a higher one */
    uint64_t bytes[COVEY__LEVELS];
};

/* The memory and descriptors that a host's encoded arguments hold, for one priority. */
struct covey__budget {
    _Atomic uint64_t bytes;
    _Atomic uint64_t descriptors;
    _Atomic uint64_t released; /* the jobs that the back end has; not counted for COVEY_NORMAL */
};

/* Every submit reads the fields before `held`, so those are constant or seldom written. */
struct covey_pool {
    uint16_t fork_depth;
    bool bounded;
    bool break_on_crash;
    struct covey__backend *backend;
    struct covey__buffer_cache *buffer_cache;
    covey__futex *host_event;   /* or NULL */
    struct covey__trace *trace; /* or NULL */
    int64_t time_limit_ns;
    int64_t grace_ns;
    uint64_t memory_limit;
    char name[COVEY__NAME_SIZE];
    _Atomic unsigned starter; /* COVEY__STARTED, COVEY__UNSTARTED, or says which thread starts it */
    atomic_int end_watchers;  /* threads for which each job's end must signal `changed` */
    atomic_bool host_sleeps;  /* the next submit must signal `host_event` */
    atomic_bool drained;
    atomic_bool broken; /* set once `why_broken` is written */
    covey__futex finished;

    alignas(COVEY__LINE) struct covey__held held;
    alignas(COVEY__LINE) struct covey__dependents dependents;
    alignas(COVEY__LINE) struct covey__retries retries;

    alignas(COVEY__LINE) struct covey__source source; /* the pool's owner holds one reference */
    _Atomic uint64_t shared_serial;
    atomic_size_t reservations;
    struct covey__notifier notifier;
    covey__mutex resize_lock;
    int size_before_pause; /* guarded by that */
    covey__mutex break_lock;
    char why_broken[COVEY__MESSAGE_SIZE];

    /* An event: the state, the held jobs or the room have changed. */
    alignas(COVEY__LINE) covey__futex changed;
    struct covey__room room;
    struct covey__stream_waits stream_waits;
    struct covey__budget budgets[COVEY__LEVELS];
    struct covey__counters counters[COVEY__COUNTER_SHARDS];
};

enum {
    COVEY__STARTED,
    COVEY__UNSTARTED
};

/* The bit of `finished`, beside COVEY__SLEEPERS. */
#define COVEY__POOL_FINISHED 2U

static inline struct covey__counters *covey__own_counters(covey_pool *pool)
{
    return &pool->counters[covey__thread_number() % COVEY__COUNTER_SHARDS];
}

/* Whether the caller is one of the pool's worker threads. */
static inline bool covey__pool_is_callers(covey_pool *pool)
{
    struct covey__backend *backend = pool->backend;
    return backend->ops->is_worker && backend->ops->is_worker(backend);
}

/* Signals `changed`, and the host if it may have an argument to give. */
static inline void covey__pool_announce(covey_pool *pool)
{
    covey__event_signal(&pool->changed);
    if (pool->host_event && atomic_load(&pool->held.for_argument) > 0)
        covey__event_signal(pool->host_event);
}

/*
 * Prepares a wait for `changed`. With `ends`, the end of any job signals that event too. Call
 * covey__pool_unwatch() with the same `ends` afterwards.
 */
static inline struct covey__wait covey__pool_watch(covey_pool *pool, bool ends)
{
    atomic_fetch_add(&pool->end_watchers, ends);
    return covey__event_wait(&pool->changed, COVEY_FOREVER);
}

static inline void covey__pool_unwatch(covey_pool *pool, bool ends)
{
    atomic_fetch_sub(&pool->end_watchers, ends);
}

/* status.c */

/* Refuses the caller's submits to a pool that is shut down or broken. `reservation` may be NULL. */
int covey__pool_check_open(covey_pool *pool, const struct covey__reservation *reservation);

/* Has the back end act on a shutdown that is under way. */
void covey__pool_recheck_backend(covey_pool *pool);

/* life_cycle.c */

/* Raises the mode, and wakes whoever waits for a change. It calls nothing in the back end. */
void covey__pool_raise_mode(covey_pool *pool, int mode);

/* Applies a shutdown that is under way to the back end and to the jobs that the pool holds. */
void covey__pool_recheck(covey_pool *pool);

/* The `broken` and `finished` callbacks of struct covey__events. */
void covey__pool_on_broken(covey_pool *pool, const char *message);
void covey__pool_on_finished(covey_pool *pool);

/* pool.c */

extern const struct covey__source_ops covey__pool_source_ops;

/* job.c */

/* A dependent's argument before packing: in `buffer`, which the caller frees, or else `bytes`. */
struct covey__old_argument {
    void *buffer;
    unsigned char bytes[COVEY__INLINE_ARG];
};

/* Gives a dependent `size` unset bytes as its argument, and ends its hold for inputs. */
int covey__job_enlarge_argument(covey_pool *pool, struct covey__job *job, size_t size,
                                struct covey__old_argument *old);

/* job_release.c */

/* Moves the argument and its hold from a job that was never submitted to one that has none. */
void covey__job_move_argument(struct covey__job *job, struct covey__job *source);

/* Gives back a job's argument and its shared data. */
void covey__job_release_argument(covey_pool *pool, struct covey__job *job);

/* room.c */

/* Adds a job's argument to the budget, or with a `sign` of -1 takes it off. */
void covey__budget_count(covey_pool *pool, struct covey__job *job, int sign);

/* The same for the arguments that the pieces of a run share. */
void covey__budget_count_run(covey_pool *pool, struct covey__job *job, int sign);

/* Whether the budget allows one more argument for the back end. */
bool covey__pool_has_budget(covey_pool *pool, int priority);

/* Counts jobs that the back end gets, or with a negative `change` has ended. */
static inline void covey__budget_count_released(covey_pool *pool, int priority, int64_t change)
{
    if (priority != COVEY_NORMAL && pool->host_event)
        atomic_fetch_add(&pool->budgets[covey__level(priority)].released, (uint64_t)change);
}

/* dependent.c */

/* Whether the back end has the job, or has had it. */
bool covey__job_is_released(covey_pool *pool, struct covey__job *job);

/* Calls the back end's `run_here`, if it has one and the job has been handed to it. */
void covey__pool_run_if_released(covey_pool *pool, struct covey__job *job);

/* held.c */

/* Holds jobs that have been counted, or hands them over. `reservation` may be NULL. */
void covey__pool_queue(covey_pool *pool, const struct covey__reservation *reservation,
                       struct covey__job *const *jobs, size_t count);

/* submit.c: the `loop_begins` callback of struct covey__events. */
bool covey__pool_on_loop_begins(covey_pool *pool);

/*
 * outcome.c: the callbacks `ended`, `lost`, `loop_ended` and `progressed`. The pool also calls
 * covey__job_end() itself, for a job that never reached the back end.
 */

void covey__job_end(covey_pool *pool, struct covey__job *job, int status);
bool covey__job_lose(covey_pool *pool, struct covey__job *job, const struct covey__death *death);
void covey__pool_on_loop_ended(covey_pool *pool, int status);
void covey__chunk_progress(covey_pool *pool, struct covey__job *job, size_t finished);

/* stats.c */

/* As covey__pool_pending(), but a job counts until its future has ended. */
uint64_t covey__pool_unended(covey_pool *pool);

/* The jobs that the back end has. */
uint64_t covey__pool_released(covey_pool *pool);

#endif
