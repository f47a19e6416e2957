/* A pool's state, shared by the files of this folder. */
#ifndef COVEY_POOL_STATE_H
#define COVEY_POOL_STATE_H

#include "future/notifier.h"
#include "os/error.h"
#include "os/thread.h"
#include "pool/pool.h"

#define COVEY__COUNTER_SHARDS 16

enum covey__outcome {
    COVEY__SUCCEEDED,
    COVEY__FAILED,
    COVEY__CANCELLED,
    COVEY__STOPPED,
    COVEY__CRASHED,
    COVEY__OVERTIME,
    COVEY__BROKE,
    COVEY__OUTCOMES
};

/* The counts of the threads that share it, so that submitters and workers share no cache line. */
struct covey__counters {
    alignas(COVEY__LINE) _Atomic uint64_t submitted;
    _Atomic uint64_t ended[COVEY__OUTCOMES];
};

/* The bounds on pending work. `lock` guards the two counts. */
struct covey__room {
    uint64_t most_jobs; /* UINT64_MAX for no bound */
    uint64_t most_bytes;
    covey__mutex lock;
    covey__futex freed; /* an event */
    uint64_t jobs;
    uint64_t bytes;
};

/* What comes before `source` is constant, but for the three flags that are only ever set. */
struct covey_pool {
    uint16_t fork_depth;
    bool bounded;
    bool break_on_crash;
    struct covey__backend *backend;
    struct covey__buffer_cache *buffer_cache;
    int64_t time_limit_ns;
    char name[COVEY__NAME_SIZE];
    atomic_bool drained;
    atomic_bool broken; /* set once `why_broken` is written */
    covey__futex finished;

    alignas(COVEY__LINE) struct covey__source source; /* the pool's owner holds one reference */
    _Atomic uint64_t retries;
    _Atomic uint64_t shared_serial;
    struct covey__notifier notifier;
    covey__mutex break_lock;
    char why_broken[COVEY__MESSAGE_SIZE];

    alignas(COVEY__LINE) struct covey__room room;
    struct covey__counters tallies[COVEY__COUNTER_SHARDS];
};

/* The bit of `finished`, beside COVEY__SLEEPERS. */
#define COVEY__POOL_FINISHED 2U

static inline struct covey__counters *covey__own_counters(covey_pool *pool)
{
    return &pool->tallies[covey__thread_number() % COVEY__COUNTER_SHARDS];
}

/* Whether the caller is one of the pool's worker threads. */
static inline bool covey__pool_is_callers(covey_pool *pool)
{
    struct covey__backend *backend = pool->backend;
    return backend->ops->is_worker && backend->ops->is_worker(backend);
}

/* Has the back end look again at a shutdown that is under way. */
static inline void covey__pool_recheck(covey_pool *pool)
{
    if (atomic_load(&pool->backend->mode) != COVEY__OPEN)
        pool->backend->ops->shut_down(pool->backend);
}

/* Raises the mode, and wakes the submitters who wait for room. */
void covey__pool_raise_mode(covey_pool *pool, int mode);

/* Refuses the caller's submits to a pool that is shut down or broken. */
int covey__pool_check_open(covey_pool *pool);

/* covey_submit_with(), for options that are NULL or come from covey__submit_options(). */
int covey__submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                  const covey_submit_options *options, int64_t room_timeout_ns,
                  covey_future **future);

/* Gives back what a job holds: its argument, its shared data and its room. */
void covey__job_release(covey_pool *pool, struct covey__job *job);

extern const struct covey__events covey__pool_events;

#endif
