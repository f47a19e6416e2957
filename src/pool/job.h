/* Making and submitting jobs in steps, for callers that write arguments in place or in batches. */
#ifndef COVEY_POOL_JOB_H
#define COVEY_POOL_JOB_H

#include "backend/run.h"

struct covey__group;

/* A job's `hold`: why the back end does not have it. held.h says who may write it. */
enum covey__hold {
    COVEY__NOT_HELD,
    COVEY__HELD_FOR_ORDER,    /* it is ready, and something before it is not */
    COVEY__HELD_FOR_ARGUMENT, /* the host has yet to give it one */
    COVEY__HELD_FOR_STORAGE,  /* its argument is in a private buffer until the back end has room */
    COVEY__HELD_FOR_INPUTS,   /* see dependent.h; a large argument is in a private buffer */
    COVEY__HELD_TO_FAIL,      /* the host could not make its argument; it ends when submitted */
    COVEY__HELD_PLACE,        /* no task: it marks the place of a reservation */
    COVEY__ENDED_WHILE_HELD
};

/* The code of a job that COVEY__HELD_TO_FAIL ended. Its argument holds the host's error. */
#define COVEY__CODE_UNSENT INT32_MIN

/* What follows the argument, and any limits, of a job that belongs to a group. */
struct covey__member {
    struct covey__link link; /* guarded by the group's lock, as are `wakes_host` and `tried` */
    struct covey__group *group;
    void *tag;           /* the submitter's */
    uint64_t index : 56; /* of its first item; it changes only in a pending run, under that lock */
    uint64_t offset : 8; /* from the job's `arg` */
};

#define COVEY__LARGEST_JOB                                                                         \
    (sizeof(struct covey__job) + COVEY__INLINE_ARG + sizeof(struct covey__limits) +                \
     sizeof(struct covey__member))

#define COVEY__LAST_INDEX ((UINT64_C(1) << 56) - 1)

/* What to make a job from. */
struct covey__job_spec {
    covey_fn *fn;
    size_t arg_size;
    const covey_submit_options *options; /* NULL, or from covey__submit_options() */
    struct covey__group *group;          /* or NULL */
    void *tag;
    uint8_t hold;        /* COVEY__NOT_HELD, COVEY__HELD_FOR_ARGUMENT or COVEY__HELD_TO_FAIL */
    uint8_t descriptors; /* that the host keeps open until a worker has read the argument */
};

/*
 * A map's right to submit more jobs while it reads its input. A draining pool stays open until
 * every reservation has ended.
 *
 * A reservation may also have a place: a marker in the queue of held jobs. The map's own jobs go in
 * before the marker and later submits wait behind it, so they cannot overtake the map.
 */
struct covey__reservation {
    atomic_bool active;
    int priority;             /* constant: that of its jobs */
    struct covey__job *place; /* guarded by the lock of the held jobs */

    /* With either flag, the place is dropped if the input stalls: see expire() in held.c. */
    bool may_block;
    bool may_be_endless;
    _Atomic int64_t reading_since; /* when a read that may block began, or 0 */
};

/* The bytes of a job that an argument takes. */
static inline size_t covey__inline_size(size_t arg_size)
{
    return arg_size > COVEY__INLINE_ARG ? sizeof(struct covey__blob) : arg_size;
}

static inline struct covey__member *covey__job_member(struct covey__job *job)
{
    return job->member_offset ? (void *)(job->arg + (size_t)(job->member_offset - 1) * 8) : NULL;
}

static inline void covey__job_set_priority(struct covey__job *job, int64_t priority)
{
    if (priority > COVEY_NORMAL)
        job->priority = COVEY_HIGH;
    else
        job->priority = priority < COVEY_NORMAL ? COVEY_LOW : COVEY_NORMAL;
}

/* Checks a caller's submit options against a pool, and fills in the fields that it left out. */
int covey__submit_options(covey_submit_options *options, covey_pool *pool,
                          const covey_submit_options *given);

/*
 * Waits until a bounded pool has room for one job, and takes it. Fails if the pool is closed.
 * `reservation` may be NULL. The caller must use the room for a job or return it. It must first
 * submit any jobs that it has made, or it could wait for room that only they can free.
 */
int covey__room_take(covey_pool *pool, const struct covey__reservation *reservation, int priority,
                     size_t arg_size, int64_t timeout_ns);

/* Exceeds `max_pending` for a re-entrant submit, since waiting would deadlock. */
void covey__room_exceed(covey_pool *pool, int priority);
bool covey__pool_is_bounded(const covey_pool *pool);

void covey__room_return(covey_pool *pool, int priority, size_t arg_size);

/* Makes a job, whose `arg_size` bytes at covey__job_arg() the caller fills in. It takes no room. */
int covey__job_make(struct covey__job **made, covey_pool *pool, const struct covey__job_spec *spec);

/*
 * Attaches the snapshots that a job's argument refers to, before the job is submitted. The job
 * keeps them alive until it ends. The argument must be larger than COVEY__INLINE_ARG. `bytes_read`
 * is how much was copied or compared for them, and counts against the budget.
 */
void covey__job_hold_snapshots(covey_pool *pool, struct covey__job *job,
                               struct covey__snapshot_list *snapshots, size_t bytes_read);

/* Takes room and makes a job of no group. */
int covey__job_new(struct covey__job **job, covey_pool *pool, covey_fn *fn, size_t arg_size,
                   const covey_submit_options *options, int64_t room_timeout_ns);

/* Both free a job that was never submitted. covey__job_abandon() also returns its room. */
void covey__job_destroy(covey_pool *pool, struct covey__job *job);
void covey__job_abandon(covey_pool *pool, struct covey__job *job);

/*
 * Submits all of the jobs in order or, if the pool is closed or broken, none. They are of one
 * priority, and of one group or of none; one that has inputs goes alone. The caller then owns a
 * reference to each future. `reservation` may be NULL.
 */
int covey__pool_submit(covey_pool *pool, struct covey__reservation *reservation,
                       struct covey__job *const *jobs, size_t count);

/* covey__pool_submit() with no reservation. It abandons the jobs if they are refused. */
int covey__pool_enqueue(covey_pool *pool, struct covey__job *const *jobs, size_t count);

/*
 * Whether a host should encode the next argument now. Encoded arguments take memory and
 * descriptors, so each priority has a budget for them. While this is false, the host submits jobs
 * as COVEY__HELD_FOR_ARGUMENT, and encodes each when covey__held_next_due() returns it.
 */
bool covey__pool_wants_arguments(covey_pool *pool, const struct covey__reservation *reservation,
                                 int priority);

/* A reference to the job whose argument is now due, or NULL. */
struct covey__job *covey__held_next_due(covey_pool *pool);

/*
 * Moves the argument of `source`, a job of no group, to a held job, and frees `source`. If the held
 * job has ended meanwhile, it returns false and changes nothing.
 */
bool covey__held_give_argument(covey_pool *pool, struct covey__job *job, struct covey__job *source);

#endif
