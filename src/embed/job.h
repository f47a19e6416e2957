/*
 * Submitting in steps, for a host that encodes each argument straight into its job: take room, make
 * the job, write its argument, and submit it. A job is the engine's record of one task.
 */
#ifndef COVEY_EMBED_JOB_H
#define COVEY_EMBED_JOB_H

#include "embed/future.h"
#include "embed/pool.h"

struct covey__job;
struct covey__snapshot_list;

/* A map's right to submit to a pool that drains: see map.h. */
struct covey__reservation;

/* An argument up to this size is stored in its job, and a larger one by the back end. */
#define COVEY__INLINE_ARG 96

/* Never given to a user: there is no room for an argument until others have been freed. */
#define COVEY__EFULL (-100)

/* Why a job waits before the back end has it. A host gives only the three that a spec allows. */
enum covey__hold {
    COVEY__NOT_HELD,
    COVEY__HELD_FOR_ORDER,    /* it is ready, and something before it is not */
    COVEY__HELD_FOR_ARGUMENT, /* the host has yet to give it one */
    COVEY__HELD_FOR_STORAGE,  /* its argument is in a private buffer until the back end has room */
    COVEY__HELD_FOR_INPUTS,   /* it waits for other futures; a large argument is in a private buffer
                               */
    COVEY__HELD_TO_FAIL,      /* the host could not make its argument; it ends when submitted */
    COVEY__HELD_PLACE,        /* no task: it marks the place of a reservation */
    COVEY__ENDED_WHILE_HELD
};

/* The code of a job that COVEY__HELD_TO_FAIL ended. Its argument holds the host's error. */
#define COVEY__CODE_UNSENT INT32_MIN

/* What to make a job from. */
struct covey__job_spec {
    covey_fn *fn;
    size_t arg_size;
    const covey_submit_options *options; /* NULL, or whole and checked */
    struct covey__group *group;          /* or NULL */
    void *tag;
    uint8_t hold;        /* COVEY__NOT_HELD, COVEY__HELD_FOR_ARGUMENT or COVEY__HELD_TO_FAIL */
    uint8_t descriptors; /* that the host keeps open until a worker has read the argument */
};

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

/*
 * Makes a job, whose `arg_size` bytes at covey__job_data() the caller fills in. It takes no room.
 */
int covey__job_make(struct covey__job **made, covey_pool *pool, const struct covey__job_spec *spec);

/* Where the argument of a job that has just been made goes. */
void *covey__job_data(struct covey__job *job);

/*
 * The first word of the job's own memory, where an argument of up to COVEY__INLINE_ARG bytes also
 * starts. It lasts until the future is freed, so a host can leave an outcome there.
 */
void **covey__job_word(struct covey__job *job);

/*
 * Attaches the snapshots that a job's argument refers to, before the job is submitted. The job
 * keeps them alive until it ends. The argument must be larger than COVEY__INLINE_ARG. `bytes_read`
 * is how much was copied or compared for them, and counts against the budget.
 */
void covey__job_hold_snapshots(covey_pool *pool, struct covey__job *job,
                               struct covey__snapshot_list *snapshots, size_t bytes_read);

/* Whether the pool writes a timeline; and the number of a name on it, of which there are 16,383. */
bool covey__pool_is_traced(covey_pool *pool);
uint16_t covey__pool_trace_name(covey_pool *pool, const char *text);
void covey__job_set_name(struct covey__job *job, uint16_t name);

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

/* Adds an owner to shared data, who must call covey_shared_free() too. NULL is allowed. */
covey_shared *covey__shared_ref(covey_shared *shared);

/* Whether the back end of a host's pool has a job of a lower priority than this. */
bool covey__pool_has_less_urgent(covey_pool *pool, int priority);

static inline covey_future *covey__job_future(struct covey__job *job)
{
    return (covey_future *)(void *)job;
}

/* For a future that a pool has given. */
static inline struct covey__job *covey__job_of(covey_future *future)
{
    return (struct covey__job *)(void *)future;
}

/* What a job was submitted with. */
struct covey__job_settings {
    int64_t submitted_ns;
    int64_t time_limit_ns;
    uint64_t memory_limit;
    bool has_inputs;
};

struct covey__job_settings covey__job_settings(const struct covey__job *job);

/* The index of the worker that runs a job, or last did. */
int covey__job_worker(const struct covey__job *job);

/* Whether it was made as COVEY__HELD_TO_FAIL. Ask before it is submitted, or after it has ended. */
bool covey__job_is_unsent(const struct covey__job *job);

/* Arguments that are encoded late. */

/*
 * Whether a host should encode the next argument now. Encoded arguments take memory and
 * descriptors, so each priority has a budget for them. While this is false, the host submits jobs
 * as COVEY__HELD_FOR_ARGUMENT, and encodes each when covey__held_next_due() returns it.
 */
bool covey__pool_wants_arguments(covey_pool *pool, const struct covey__reservation *reservation,
                                 int priority);

/* Whether any job waits for the host to give it an argument. */
bool covey__pool_lacks_arguments(covey_pool *pool);

/* A reference to the job whose argument is now due, or NULL. */
struct covey__job *covey__held_next_due(covey_pool *pool);

/*
 * Moves the argument of `source`, a job of no group, to a held job, and frees `source`. If the held
 * job has ended meanwhile, it returns false and changes nothing.
 */
bool covey__held_give_argument(covey_pool *pool, struct covey__job *job, struct covey__job *source);

/* Jobs that wait for other futures, their inputs. */

/* Checks the options `after` and `after_count`. */
int covey__check_inputs(const covey_submit_options *options);

/*
 * Has the pool's dependents wait for `replacement` instead of `input`.
 * If `input` ends meanwhile, some may keep it. The caller holds a reference to both.
 */
void covey__dependents_redirect(covey_pool *pool, covey_future *input, covey_future *replacement);

#define COVEY__NO_INPUT UINT32_MAX

/* For a job that has ended: the index of the input whose cause it has, or COVEY__NO_INPUT. */
uint32_t covey__job_failed_input(struct covey__job *job);

/*
 * A group lists the jobs that were made for it: those that are pending, and those that have ended.
 * It holds the submitter's reference to each until that is removed.
 */

/* NULL if memory is short. Free it when no job is left in it; NULL is allowed. */
struct covey__group *covey__group_new(void);
void covey__group_free(struct covey__group *group);

/* The jobs in both lists. */
size_t covey__group_count(const struct covey__group *group);

/* A job's group, and the `tag` of its spec, which the host may change. */
struct covey__group *covey__job_group(struct covey__job *job);
void *covey__job_tag(struct covey__job *job);
void covey__job_set_tag(struct covey__job *job, void *tag);

/*
 * These two return jobs in their list's order, each with a new reference. A job is listed before
 * the back end has it, and cannot be cancelled in between. So do not call covey__group_pending()
 * while one of the group's submits is in progress.
 */
size_t covey__group_pending(struct covey__group *group, uint64_t from_index,
                            struct covey__job **jobs, size_t most);
size_t covey__group_ended(struct covey__group *group, struct covey__job **jobs, size_t most);

/* Takes out a job that has ended. The group's reference becomes the caller's. */
void covey__group_remove(struct covey__group *group, struct covey__job *job);

/* Has the job's end signal the host's event. Returns false if it has ended. */
bool covey__group_wake_host(struct covey__group *group, struct covey__job *job);

/* Cancels the jobs of several groups, apart from the `spared` oldest, unless those are runs. */
void covey__groups_cancel(struct covey__group *const *groups, size_t count, size_t spared);

/*
 * Allows a submitted job with `retry_code`, `retry_on` or `retry_delay_ns` no further attempt, and
 * leaves a running one alone. Returns true if the job was between two, and has ended as stopped.
 */
bool covey__retry_give_up(covey_pool *pool, struct covey__job *job);

#endif
