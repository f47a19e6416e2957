/*
 * A group: jobs of one pool that one party follows, such as a map's items.
 *
 * It does a set's work for jobs that join it as they are made, and needs no allocation or listener
 * for each. The group holds the submitter's reference to each job until that is taken out.
 */
#ifndef COVEY_POOL_GROUP_H
#define COVEY_POOL_GROUP_H

#include "pool/job.h"

/* `lock` guards all but the events. Nothing is called under it. Start it with covey__group_init().
 */
struct covey__group {
    void *context; /* its user's; constant */
    covey__mutex lock;
    struct covey__link pending;  /* in the order of submitting, which is that of `index` */
    struct covey__link ended;    /* in the order of ending */
    atomic_size_t pending_count; /* in items */
    atomic_size_t count;         /* of both lists, if jobs leave by covey__group_remove() */
    uint64_t next_index;
    uint64_t finished_early; /* items of chunks that have finished, and have not been received */
    uint64_t cuts; /* counts the times that items of a run have gone back as a job of their own */

    /* Events, for waiters who want to be woken seldom. */
    covey__futex arrived; /* `ended` has got a first member, or `pending` has lost its last */
    covey__futex thinned; /* `pending_count` has fallen to `low_water` */
    size_t low_water;
    bool only_last;  /* `arrived` tells only of the last */
    bool wakes_host; /* when `pending` loses its last */

    /* Set when nobody follows the group any more. The last job to end then calls it. */
    void (*destroy)(struct covey__group *group);
};

void covey__group_init(struct covey__group *group);

static inline struct covey__job *covey__member_job(struct covey__link *link)
{
    struct covey__member *member = COVEY__CONTAINER(link, struct covey__member, link);
    return COVEY__CONTAINER((unsigned char *)member - member->offset, struct covey__job, arg);
}

/* A job is among the ended a moment before its future says so. */
static inline void covey__member_await_end(struct covey__job *job)
{
    if (!covey__future_ended(&job->future))
        covey__future_await_ending(&job->future);
}

/* For the pool: before it lets jobs run, and instead of covey__future_end(). */
void covey__group_add(struct covey__group *group, struct covey__job *const *jobs, size_t count);
void covey__group_end(struct covey__group *group, struct covey__job *job, int status,
                      covey__futex *host_event);

/*
 * These two give jobs in their list's order, each with a new reference. A job is listed before it
 * can be cancelled, so the group's user must keep the first from running during one of its submits.
 */
size_t covey__group_pending(struct covey__group *group, uint64_t from_index,
                            struct covey__job **jobs, size_t most);
size_t covey__group_ended(struct covey__group *group, struct covey__job **jobs, size_t most);

/* Takes out a job that has ended. The group's reference becomes the caller's. */
void covey__group_remove(struct covey__group *group, struct covey__job *job);

/* Has the job's end signal the host's event. Returns false if it has ended. */
bool covey__group_wake_host(struct covey__group *group, struct covey__job *job);

/* Cancels, or also stops, the jobs in a range of indices. Returns whether any ends that way. */
bool covey__group_cancel(struct covey__group *group, uint64_t from_index, uint64_t to_index,
                         bool stop);

/* Cancels the jobs of several groups, apart from the `spared` oldest, unless those are runs. */
void covey__groups_cancel(struct covey__group *const *groups, size_t count, size_t spared);

/* Lets go of all jobs. `destroy` is called now, or by the last of them to end. */
void covey__group_abandon(struct covey__group *group, void (*destroy)(struct covey__group *group));

#endif
