/*
 * A group: jobs of one pool that one party follows, such as a map's items.
 *
 * Like a covey_set, it lists jobs in the order in which they end. A set takes any future at any
 * time, and so needs an allocation and a listener for each. A job joins a group as it is made, and
 * has the list's link in its own block. The group holds the submitter's reference to each job until
 * the job is removed.
 */
#ifndef COVEY_POOL_GROUP_H
#define COVEY_POOL_GROUP_H

#include "pool/job.h"

/*
 * `lock` guards all but the events, and no callback runs under it. covey__group_init() sets the
 * group up.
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

    /* Events. They are signalled at thresholds, so that a waiter does not wake for each job. */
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

/* A job moves to `ended` just before its future ends. This waits until the future has. */
static inline void covey__member_await_end(struct covey__job *job)
{
    if (!covey__future_ended(&job->future))
        covey__future_await_ending(&job->future);
}

/* The pool adds jobs before they can start, and ends them here instead of covey__future_end(). */
void covey__group_add(struct covey__group *group, struct covey__job *const *jobs, size_t count);
void covey__group_end(struct covey__group *group, struct covey__job *job, int status,
                      covey__futex *host_event);

/* Cancels, or also stops, the jobs in a range of indices. Returns whether any ends that way. */
bool covey__group_cancel(struct covey__group *group, uint64_t from_index, uint64_t to_index,
                         bool stop);

/* Lets go of all jobs. `destroy` is called now, or by the last of them to end. */
void covey__group_abandon(struct covey__group *group, void (*destroy)(struct covey__group *group));

#endif
