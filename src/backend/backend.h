/*
 * The interface between a pool and its back end.
 *
 * The pool admits jobs and hands them over through struct covey__backend_ops. From then on the back
 * end alone decides how each job ends, and reports that through struct covey__events: exactly one
 * `ended`, or a `lost` that returns false.
 *
 * The back end may report an event while it holds its locks, since the pool then calls back nothing
 * but `discard`. An event may leave deferred work (future/deferred.h), so the thread that reported
 * it must call covey__deferred_flush() once it has released them.
 */
#ifndef COVEY_BACKEND_BACKEND_H
#define COVEY_BACKEND_BACKEND_H

#include "backend/loop.h"
#include "cache/job_cache.h"
#include "embed/job.h"
#include "future/deferred.h"
#include "linux/proc.h"
#include "snapshot/cache.h"

/* The number of priorities, and each one's index among them, the highest first. */
#define COVEY__LEVELS 3

static inline int covey__level(int priority)
{
    return COVEY_HIGH - priority;
}

/*
 * While tasks queue up, waking a waiter for each result would take a worker's CPU as often. So the
 * waiter first naps for this long, during which only a worker that runs out of tasks wakes it.
 */
#define COVEY__NAP_NS INT64_C(500000)

/* How often memory that is kept for reuse, and has not been needed, goes back to the system. */
#define COVEY__TRIM_NS COVEY_SECONDS(1)

/* How far a pool's shutdown has gone. It only ever rises. */
enum covey__mode {
    COVEY__OPEN,
    COVEY__DRAINING,   /* workers leave once the `drained` event says so */
    COVEY__CANCELLING, /* and queued jobs end */
    COVEY__STOPPING,   /* and running ones are stopped */
    COVEY__BROKEN      /* the same, but all end with COVEY_EBROKEN */
};

/* The signature of a job's function. */
enum covey__call {
    COVEY__CALL_PLAIN, /* covey_fn */
    COVEY__CALL_ITEM,  /* the same for an item of a map, which may not emit */
    COVEY__CALL_RANGE, /* covey_range_fn, with an argument that starts with a covey__loop_job */
    COVEY__CALL_RUN,   /* covey_fn, for each of several items: see backend/run.h */
    COVEY__CALL_PACKED /* covey_fn, with an argument as in backend/packed.h */
};

/* Bytes that a back end holds where its workers can read them. */
struct covey__blob {
    void *data; /* aligned for any type */
    size_t size;
    uint64_t id; /* by which the back end finds them */

    /* The pool's. */
    struct covey__snapshot_list *snapshots; /* those that the bytes name, or NULL */
    size_t snapshot_bytes; /* that were copied or compared for these, and count in the budget */
};

/* What the blob of a covey_shared holds. */
enum covey__shared_form {
    COVEY__SHARED_BYTES,   /* the data */
    COVEY__SHARED_LOCATOR, /* that of `snapshot`, which has the data */
    COVEY__SHARED_BUFFER   /* a struct covey__buffer_option; `snapshot` is the buffer's */
};

/* A job's option `buffer` travels in the place of its shared data, so other jobs pay nothing. */
struct covey__buffer_option {
    struct covey__snapshot_locator buffer;
    uint64_t shared; /* the id of the blob of the option `shared`, or 0 */
    uint64_t shared_form;
};

struct covey_shared {
    struct covey__blob blob;
    enum covey__shared_form form;
    struct covey__snapshot *snapshot; /* or NULL */
    covey_shared *inner;              /* beside a buffer: the option `shared`, or NULL */
    atomic_size_t references;         /* its owner, and each job that uses it */
    covey_pool *pool;                 /* holds a reference */
    uint64_t serial;                  /* unique in the pool, and never 0 */
    uint16_t fork_depth;
};

/*
 * A task in the owner's memory. The pool writes the fields from `fn` to `call` before it hands the
 * job over; those from `stage` to `position` are the back end's, and start as zero. Until the job
 * ends the back end also writes the future's payload, `code`, `pid`, `attempts` and times.
 */
struct covey__job {
    covey_future future;
    union {
        covey_fn *fn;                     /* NULL if the host runs the workers */
        struct covey__function *function; /* `prepare` may replace `fn` by this */
    };
    covey_shared *shared;
    int64_t submitted_ns;
    int64_t time_limit_ns; /* COVEY_FOREVER for none */
    size_t arg_size;
    uint16_t retries : 10;         /* after a crash, if the back end is to make them */
    uint16_t has_retry_policy : 1; /* see pool/retry/retry.h */
    uint16_t has_limits : 1;       /* see struct covey__limits */
    int16_t priority : 2;
    uint16_t has_inputs : 1; /* see pool/graph/dependent.h */
    uint8_t call;
    _Atomic uint8_t stage;
    uint32_t holder; /* the worker or rank that has it */
    struct covey__link link;
    uint64_t position;
    uint8_t hold; /* these five are the pool's: see pool/job.h */
    uint8_t member_offset;
    uint8_t descriptors;
    bool wakes_host;
    bool tried;
    uint8_t traced_attempts; /* these two are for pool/trace.h */
    uint16_t name;
    alignas(max_align_t) unsigned char arg[]; /* the argument, or a struct covey__blob with it */
};

_Static_assert(offsetof(struct covey__job, future) == 0, "covey__job_of() is a cast");

/* Asks for the cache lines of a job's fields. It may be NULL. */
static inline void covey__job_prefetch(const struct covey__job *job)
{
    for (size_t offset = 0; job && offset < sizeof *job; offset += 64)
        covey__prefetch((const char *)job + offset);
}

/* Limits that few jobs have. They are stored after the largest inline argument, if at all. */
struct covey__limits {
    int64_t grace_ns;      /* between SIGTERM and SIGKILL; 0 for no SIGTERM */
    uint64_t memory_limit; /* 0 for none */
};

static inline struct covey__limits covey__job_limits(const struct covey__job *job)
{
    if (!job->has_limits)
        return (struct covey__limits){0, 0};
    return *(const struct covey__limits *)(const void *)(job->arg + COVEY__INLINE_ARG);
}

/* The blob that holds a job's argument, or NULL if the argument is in the job. */
static inline struct covey__blob *covey__job_blob(struct covey__job *job)
{
    return job->arg_size > COVEY__INLINE_ARG ? (struct covey__blob *)(void *)job->arg : NULL;
}

/* Valid until the job ends or, if it is in the job, until the future is freed. */
static inline void *covey__job_arg(struct covey__job *job)
{
    struct covey__blob *blob = covey__job_blob(job);
    return blob ? blob->data : job->arg;
}

/* A worker's death, when nobody asked for it. */
struct covey__death {
    pid_t pid;
    struct covey__exit exit;
    const char *cause; /* reads like "was killed by SIGSEGV (signal 11)" */
};

enum covey__side {
    COVEY__FRONT,
    COVEY__BACK
};

/* What a back end reports. */
struct covey__events {
    /*
     * The job has ended. With COVEY_OK the future's payload is the result. With any other status it
     * is a message or empty. For COVEY_ECANCELLED and the statuses after it, the pool writes the
     * message.
     */
    void (*ended)(covey_pool *pool, struct covey__job *job, int status);

    /* The job's worker died under it. Returns true to have it queued again; otherwise it ends. */
    bool (*lost)(covey_pool *pool, struct covey__job *job, const struct covey__death *death);

    /*
     * A worker died, with or without a job, or was killed for one. Reported before the job's end.
     * It may raise the mode.
     */
    void (*worker_lost)(covey_pool *pool, const struct covey__death *death);

    /*
     * A loop that its caller runs has no job, but counts as a task. `loop_begins` asks whether the
     * pool admits it.
     */
    bool (*loop_begins)(covey_pool *pool);
    void (*loop_ended)(covey_pool *pool, int status);

    /*
     * Makes `piece`, from covey__piece_new(), a copy of a run, and moves to it `count` of the items
     * from one side. The back end then has both jobs.
     */
    void (*split)(covey_pool *pool, struct covey__job *job, struct covey__job *piece, size_t count,
                  enum covey__side side);

    /* So many items of a chunk have finished by now, and the next has started. */
    void (*progressed)(covey_pool *pool, struct covey__job *job, size_t finished);

    /*
     * How far a running job may emit. The back end asks after values have arrived, on
     * `renew_credit`, and at least once a second.
     */
    struct covey__credit (*credit)(covey_pool *pool, struct covey__job *job);

    /* The pool's host has results to receive before more tasks can start. */
    void (*wake_host)(covey_pool *pool);

    /* The pool cannot go on. It raises the mode, and the back end must then act on that. */
    void (*broken)(covey_pool *pool, const char *message);

    /* Whether the pool is shutting down and has no job left. Once true, no job comes again. */
    bool (*drained)(covey_pool *pool);

    /*
     * The pool is drained, every `ended` has returned, and the last worker has left. May be
     * reported more than once.
     */
    void (*finished)(covey_pool *pool);
};

/* The start of every back end's own struct. Only the atomics and `snapshot_cache` ever change. */
struct covey__backend {
    const struct covey__backend_ops *ops;
    covey_pool *pool;
    struct covey__source *source; /* of the pool's futures */
    const struct covey__events *events;
    struct covey__buffer_cache *buffer_cache; /* for results */
    atomic_int size;    /* the number of workers that it is to have; 0 while it is paused */
    atomic_int workers; /* the largest size so far, and so the number of slots */
    bool has_priorities;
    bool takes_runs;      /* of entries */
    bool maps_snapshots;  /* whether workers can open views of the owner's snapshots */
    bool shares_memory;   /* whether workers can follow the owner's pointers */
    bool has_inner_pools; /* other pools run its jobs, and write their trace */
    atomic_int mode;      /* written by the pool */
    struct covey__snapshot_cache snapshot_cache; /* for arguments; the back end closes it */
};

/*
 * What a back end fills in. Any thread may call these, also for a job that has ended, and after
 * `join`. Only `wait`, `run_here`, `run_loop`, `worker_stats` and `join` may sleep or copy a
 * large result. The others take only locks that are held briefly, so their caller may hold a lock
 * of its own; but they may report events before they return.
 */
struct covey__backend_ops {
    /*
     * `store` allocates `blob->size` bytes for the pool to fill in, and `discard` frees them.
     * `store` sets covey_last_error() for COVEY__EFULL as for any other failure.
     */
    int (*store)(struct covey__backend *backend, struct covey__blob *blob);
    void (*discard)(struct covey__backend *backend, struct covey__blob *blob);

    /* Optional: checks a job before it is admitted. Called once, in the call that submits it. */
    int (*prepare)(struct covey__backend *backend, struct covey__job *job);

    /* Queues jobs of one priority in order. It cannot fail. */
    void (*submit)(struct covey__backend *backend, struct covey__job *const *jobs, size_t count);

    /*
     * As in struct covey__source_ops. If the job is being cancelled by somebody else, `cancel`
     * returns only after it has ended. Of a run that has started, it ends the items that have not,
     * as a piece of their own.
     */
    bool (*cancel)(struct covey__backend *backend, struct covey__job *job);
    bool (*stop)(struct covey__backend *backend, struct covey__job *job);
    bool (*started)(struct covey__backend *backend, struct covey__job *job);
    void (*run_here)(struct covey__backend *backend, struct covey__job *job); /* optional */
    void (*wait)(struct covey__backend *backend, const struct covey__wait *wait, bool exclusive);
    void (*listened)(struct covey__backend *backend); /* optional */

    /*
     * Optional: has the caller run steps of a loop, while idle workers steal from it. Unless it is
     * a worker it may return false, having run nothing. Steps that meet a pause or more urgent work
     * are left in the loop.
     */
    bool (*run_loop)(struct covey__backend *backend, struct covey__loop *loop,
                     struct covey__steps steps);

    /* Optional: the job's `credit` has changed, and its task is in another process. */
    void (*renew_credit)(struct covey__backend *backend, struct covey__job *job);

    /* Optional: whether the caller is one of the workers. */
    bool (*is_worker)(struct covey__backend *backend);

    /*
     * Optional: sets `size`, and raises `workers` to it. No worker from that index on claims a job
     * that is submitted afterwards. One thread at a time calls it.
     */
    int (*resize)(struct covey__backend *backend, int size);

    /* Acts on the mode, and asks `drained` again. Called whenever either may have changed. */
    void (*shut_down)(struct covey__backend *backend);

    /*
     * Fill in `running`, `restarts` and any `retries` that did not go through `lost`; and all of a
     * worker's report but its size.
     */
    void (*pool_stats)(struct covey__backend *backend, covey_pool_report *report);
    void (*worker_stats)(struct covey__backend *backend, int index, covey_worker_report *report);

    /* After `finished`: waits for the back end's threads. Called once. */
    void (*join)(struct covey__backend *backend);

    /* Frees the rest, when no future or shared data needs it any more. */
    void (*destroy)(struct covey__backend *backend);
};

/*
 * A covey__backend_new_fn makes a back end, starting from a copy of `base`, in which it sets `ops`
 * and `shares_memory` and may change `workers`. It stores the back end in `*backend` before it can
 * report any event, and leaves NULL there if it fails. `options` are complete and checked, with
 * `workers` and `name` set.
 */

/* Whether memory is being kept for reuse. The back end must then trim it in due time. */
static inline bool covey__backend_keeps_memory(struct covey__backend *backend)
{
    return covey__buffer_cache_in_use(backend->buffer_cache) || covey__job_cache_in_use() ||
           atomic_load(&backend->snapshot_cache.snapshots) > 0 ||
           (!backend->shares_memory && covey__snapshots_keep_spares());
}

static inline void covey__backend_trim(struct covey__backend *backend)
{
    covey__buffer_cache_trim(backend->buffer_cache, false);
    covey__job_cache_trim(false);
    covey__snapshot_cache_trim(&backend->snapshot_cache);
    if (!backend->shares_memory)
        covey__snapshots_trim(false);
}

/* The status of a job that a shutdown ends. It depends on whether the job has ever started. */
static inline int covey__shutdown_status(int mode, bool has_started)
{
    if (mode == COVEY__BROKEN)
        return COVEY_EBROKEN;
    return has_started ? COVEY_ESTOPPED : COVEY_ECANCELLED;
}

#endif
