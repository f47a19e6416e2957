/* Groups of jobs: see group.h. */
#include "pool/group.h"

#include "base/clock.h"

#include <limits.h>

#define CANCEL_BATCH 128

void covey__group_init(struct covey__group *group)
{
    *group = (struct covey__group){.low_water = SIZE_MAX};
    covey__list_init(&group->pending);
    covey__list_init(&group->ended);
}

/* Relaxed: the counts are written under the lock, and only hints to those who read without it. */
static size_t add_to(atomic_size_t *counter, size_t change)
{
    size_t count = atomic_load_explicit(counter, memory_order_relaxed) + change;
    atomic_store_explicit(counter, count, memory_order_relaxed);
    return count;
}

void covey__group_add(struct covey__group *group, struct covey__job *const *jobs, size_t count)
{
    covey__lock(&group->lock);
    for (size_t i = 0; i < count; i++) {
        struct covey__member *member = covey__job_member(jobs[i]);
        member->index = group->next_index & COVEY__LAST_INDEX;
        group->next_index += covey__job_items(jobs[i]);
        covey__list_insert(&group->pending, &member->link);
    }
    add_to(&group->pending_count, covey__jobs_items(jobs, count));
    add_to(&group->count, count);
    covey__unlock(&group->lock);
}

static void wake(covey__futex *event)
{
    covey__futex_wake(event, INT_MAX, COVEY__PRIVATE);
}

/* Another thread may free the group once it is unlocked. A futex wake-up uses only its address. */
void covey__group_end(struct covey__group *group, struct covey__job *job, int status,
                      covey__futex *host_event)
{
    struct covey__link *link = &covey__job_member(job)->link;
    covey__lock(&group->lock);
    void (*destroy)(struct covey__group *) = group->destroy;
    size_t items = covey__job_items(job);
    size_t left = add_to(&group->pending_count, -items);
    bool is_news = left == 0 || (!group->only_last && covey__list_empty(&group->ended));
    bool wakes_host = job->wakes_host || (left == 0 && group->wakes_host);
    job->wakes_host = true; /* too late to ask for that */
    covey__list_remove(link);
    if (!destroy)
        covey__list_insert(&group->ended, link);
    bool arrived = is_news && covey__event_advance(&group->arrived);
    bool thinned = left <= group->low_water && left + items > group->low_water &&
                   covey__event_advance(&group->thinned);
    covey__unlock(&group->lock);

    covey__future_end(&job->future, status);
    if (arrived)
        wake(&group->arrived);
    if (thinned)
        wake(&group->thinned);
    if (wakes_host && host_event)
        covey__event_signal(host_event);
    if (destroy)
        covey_future_free(&job->future);
    if (destroy && left == 0)
        destroy(group);
}

static size_t list(struct covey__group *group, struct covey__link *head, uint64_t from_index,
                   struct covey__job **jobs, size_t most)
{
    size_t count = 0;
    covey__lock(&group->lock);
    for (struct covey__link *link = head->next; link != head && count < most; link = link->next) {
        struct covey__job *job = covey__member_job(link);
        if (covey__job_member(job)->index >= from_index) {
            covey_future_ref(&job->future);
            jobs[count++] = job;
        }
    }
    covey__unlock(&group->lock);
    return count;
}

size_t covey__group_pending(struct covey__group *group, uint64_t from_index,
                            struct covey__job **jobs, size_t most)
{
    return list(group, &group->pending, from_index, jobs, most);
}

size_t covey__group_ended(struct covey__group *group, struct covey__job **jobs, size_t most)
{
    size_t count = list(group, &group->ended, 0, jobs, most);
    for (size_t i = 0; i < count; i++)
        covey__member_await_end(jobs[i]);
    return count;
}

void covey__group_remove(struct covey__group *group, struct covey__job *job)
{
    covey__lock(&group->lock);
    covey__list_remove(&covey__job_member(job)->link);
    add_to(&group->count, (size_t)-1);
    covey__unlock(&group->lock);
}

bool covey__group_wake_host(struct covey__group *group, struct covey__job *job)
{
    covey__lock(&group->lock);
    bool in_time = !job->wakes_host;
    job->wakes_host = true;
    covey__unlock(&group->lock);
    return in_time;
}

enum withdrawal {
    CANCEL,
    CANCEL_RUNS,
    STOP
};

static uint64_t index_of(struct covey__group *group, struct covey__job *job)
{
    covey__lock(&group->lock);
    uint64_t index = covey__job_member(job)->index;
    covey__unlock(&group->lock);
    return index;
}

/* In an outage, every item of a map may have started and be waiting for its next attempt. */
static bool cancel(struct covey__job *job)
{
    if (covey__future_try_cancel(&job->future))
        return true;
    covey__future_give_up_retries(&job->future);
    return false;
}

static bool withdraw_listed(struct covey__group *group, uint64_t from_index, uint64_t to_index,
                            enum withdrawal how)
{
    bool any = false;
    struct covey__job *jobs[CANCEL_BATCH];
    for (size_t count = CANCEL_BATCH; count == CANCEL_BATCH && from_index < to_index;) {
        count = covey__group_pending(group, from_index, jobs, CANCEL_BATCH);
        for (size_t i = 0; i < count; i++) {
            covey_future *future = &jobs[i]->future;
            from_index = index_of(group, jobs[i]) + 1;
            if (from_index <= to_index && (how != CANCEL_RUNS || covey__job_run(jobs[i])))
                any |= how == STOP ? covey_future_stop(future) == COVEY_OK : cancel(jobs[i]);
            covey_future_free(future);
        }
    }
    return any;
}

static uint64_t count_cuts(struct covey__group *group)
{
    covey__lock(&group->lock);
    uint64_t cuts = group->cuts;
    covey__unlock(&group->lock);
    return cuts;
}

/* Cutting a run makes new jobs of its unstarted items, which an earlier listing has missed. */
static bool withdraw_each(struct covey__group *group, uint64_t from_index, uint64_t to_index,
                          enum withdrawal how)
{
    for (bool any = false;; any = true) {
        uint64_t cuts = count_cuts(group);
        any |= withdraw_listed(group, from_index, to_index, how);
        if (count_cuts(group) == cuts)
            return any;
    }
}

/* The queued jobs go first, or they would start on the workers of those that are stopped. */
bool covey__group_cancel(struct covey__group *group, uint64_t from_index, uint64_t to_index,
                         bool stop)
{
    bool cancelled = withdraw_each(group, from_index, to_index, CANCEL);
    return (stop && withdraw_each(group, from_index, to_index, STOP)) || cancelled;
}

/* When the oldest job that is newer than `time` was submitted, and its index; or COVEY_FOREVER. */
static int64_t next_after(struct covey__group *group, int64_t time, uint64_t *index)
{
    int64_t found = COVEY_FOREVER;
    covey__lock(&group->lock);
    for (struct covey__link *link = group->pending.next;
         link != &group->pending && found == COVEY_FOREVER; link = link->next) {
        struct covey__job *job = covey__member_job(link);
        found = job->submitted_ns > time ? job->submitted_ns : COVEY_FOREVER;
        *index = covey__job_member(job)->index;
    }
    covey__unlock(&group->lock);
    return found;
}

void covey__groups_cancel(struct covey__group *const *groups, size_t count, size_t spared)
{
    uint64_t index = 0;
    int64_t last_spared = 0;
    for (; spared > 0 && last_spared != COVEY_FOREVER; spared--) {
        int64_t next = COVEY_FOREVER;
        for (size_t i = 0; i < count; i++)
            next = covey__sooner(next, next_after(groups[i], last_spared, &index));
        last_spared = next;
    }
    for (size_t i = 0; i < count && last_spared != COVEY_FOREVER; i++) {
        if (next_after(groups[i], last_spared, &index) != COVEY_FOREVER)
            covey__group_cancel(groups[i], index, UINT64_MAX, false);
    }
    for (size_t i = 0; i < count; i++)
        withdraw_each(groups[i], 0, UINT64_MAX, CANCEL_RUNS);
}

void covey__group_abandon(struct covey__group *group, void (*destroy)(struct covey__group *group))
{
    for (;;) {
        covey__lock(&group->lock);
        if (covey__list_empty(&group->ended))
            break;
        struct covey__job *job = covey__member_job(covey__list_pop(&group->ended));
        covey__unlock(&group->lock);
        covey_future_free(&job->future);
    }
    group->destroy = destroy;
    bool is_empty = covey__list_empty(&group->pending);
    covey__unlock(&group->lock);
    if (is_empty)
        destroy(group);
}
