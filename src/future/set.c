/* Sets: futures of any origin, handed back in the order in which they end. */
#include "future/future.h"

#include "base/clock.h"
#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/thread.h"

#include <stdlib.h>

struct member {
    struct covey__listener listener;
    struct covey__link link; /* in one of the set's three lists */
    covey_set *set;
    covey_future *future; /* holds a reference */
    void *tag;
};

/* `lock` guards all that follows it. No future is locked, nor any source called, under it. */
struct covey_set {
    uint16_t fork_depth;
    covey__futex event; /* counts the changes that may end somebody's wait */
    covey__mutex lock;
    struct covey__link fresh; /* not ended */
    struct covey__link tried; /* not ended, and a worker thread has tried to run them */
    struct covey__link ended; /* in order */
    size_t failures;          /* among the ended */
    bool must_try_again;      /* one of the tried was not ready to run */
    int fd;                   /* raised while `ended` has members; -1 until it is asked for */
};

static struct member *member_at(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct member, link);
}

static struct member *oldest_unended(covey_set *set)
{
    if (!covey__list_empty(&set->tried))
        return member_at(set->tried.next);
    return covey__list_empty(&set->fresh) ? NULL : member_at(set->fresh.next);
}

static bool has_reached(covey_set *set, int until)
{
    if (!oldest_unended(set))
        return true;
    if (until == COVEY_FIRST_COMPLETED)
        return !covey__list_empty(&set->ended);
    return until == COVEY_FIRST_FAILURE && set->failures > 0;
}

static covey__futex *member_ended(struct covey__listener *listener)
{
    struct member *member = COVEY__CONTAINER(listener, struct member, listener);
    covey_set *set = member->set;
    bool failed = member->future->status != COVEY_OK;
    covey__lock(&set->lock);
    bool first = covey__list_empty(&set->ended);
    covey__list_remove(&member->link);
    covey__list_insert(&set->ended, &member->link);
    set->failures += failed;
    if (first && set->fd >= 0)
        covey__flag_raise(set->fd);
    bool news = first || (failed && set->failures == 1) || !oldest_unended(set);
    bool wake = news && covey__event_advance(&set->event);
    covey__unlock(&set->lock);
    return wake ? &set->event : NULL;
}

int covey_set_new(covey_set **set)
{
    if (!set)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the set");
    *set = NULL;
    int status = covey__count_forks();
    if (status != COVEY_OK)
        return status;
    covey_set *made = calloc(1, sizeof *made);
    if (!made)
        return covey__system_error(ENOMEM, "make a set");
    made->fork_depth = covey__fork_depth;
    covey__list_init(&made->fresh);
    covey__list_init(&made->tried);
    covey__list_init(&made->ended);
    made->fd = -1;
    *set = made;
    return COVEY_OK;
}

int covey_set_add(covey_set *set, covey_future *future, void *tag)
{
    int status = covey__check_handle(set, "the set");
    if (status == COVEY_OK)
        status = covey__check_handle(future, "the future");
    if (status != COVEY_OK)
        return status;
    struct member *member = malloc(sizeof *member);
    if (!member)
        return covey__system_error(ENOMEM, "add to a set");
    *member = (struct member){.listener.notify = member_ended,
                              .set = set,
                              .future = covey_future_ref(future),
                              .tag = tag};
    covey__lock(&set->lock);
    covey__list_insert(&set->fresh, &member->link);
    covey__unlock(&set->lock);
    if (!covey__future_listen(future, &member->listener)) {
        covey__futex *event = member_ended(&member->listener);
        if (event)
            covey__futex_wake(event, INT_MAX, COVEY__PRIVATE);
    }
    return COVEY_OK;
}

/* Called with the lock held. */
static void forget_tries(covey_set *set)
{
    for (struct covey__link *next = set->fresh.next; !covey__list_empty(&set->tried);)
        covey__list_insert(next, covey__list_pop(&set->tried));
    set->must_try_again = false;
}

/*
 * Waits once for the set. A worker thread runs a member itself if it can. Otherwise the thread
 * waits through the source of the oldest member. Called with the lock held, which it releases
 * meanwhile.
 */
static void wait_once(covey_set *set, int64_t deadline)
{
    struct covey__wait wait = covey__event_wait(&set->event, deadline);
    bool try_to_run =
        covey__thread_runs_tasks() && deadline != 0 && !covey__list_empty(&set->fresh);
    struct member *member = try_to_run ? member_at(set->fresh.next) : oldest_unended(set);
    if (try_to_run) {
        covey__list_remove(&member->link);
        covey__list_insert(&set->tried, &member->link);
    }
    bool tries_again = !try_to_run && covey__thread_runs_tasks() && set->must_try_again;
    if (tries_again)
        wait.deadline = covey__sooner(deadline, covey__deadline(COVEY__RUN_AGAIN_NS));
    covey_future *future = covey_future_ref(member->future);
    covey__unlock(&set->lock);

    struct covey__source *source = covey__future_source(future);
    bool was_ready = true;
    if (source) {
        if (!try_to_run)
            covey__source_wait(source, &wait, false);
        else if (source->ops->run_here)
            was_ready = source->ops->run_here(source, future);
        covey__source_release(source);
    }
    covey_future_free(future);
    covey__lock(&set->lock);
    if (tries_again)
        forget_tries(set);
    set->must_try_again |= !was_ready;
}

/* Called with the lock held. */
static int await(covey_set *set, int until, int64_t timeout_ns)
{
    if (has_reached(set, until))
        return COVEY_OK;
    int64_t deadline = covey__deadline(timeout_ns);
    do {
        wait_once(set, deadline);
        if (has_reached(set, until))
            return COVEY_OK;
    } while (!covey__passed(deadline));
    return COVEY_ETIMEDOUT;
}

/* Called with the lock held. */
static struct member *take_ended(covey_set *set)
{
    if (covey__list_empty(&set->ended))
        return NULL;
    struct member *member = member_at(set->ended.next);
    covey__list_remove(&member->link);
    set->failures -= member->future->status != COVEY_OK;
    if (covey__list_empty(&set->ended) && set->fd >= 0)
        covey__flag_clear(set->fd);
    return member;
}

int covey_set_next(covey_set *set, int64_t timeout_ns, covey_future **future, void **tag)
{
    if (future)
        *future = NULL;
    if (tag)
        *tag = NULL;
    int status = covey__check_handle(set, "the set");
    if (status != COVEY_OK)
        return status;
    covey__lock(&set->lock);
    status = await(set, COVEY_FIRST_COMPLETED, timeout_ns);
    struct member *member = take_ended(set);
    covey__unlock(&set->lock);
    if (!member)
        return status == COVEY_OK ? COVEY_EEND : status;
    if (tag)
        *tag = member->tag;
    if (future)
        *future = member->future;
    else
        covey_future_free(member->future);
    free(member);
    return COVEY_OK;
}

int covey_set_wait(covey_set *set, int until, int64_t timeout_ns)
{
    int status = covey__check_handle(set, "the set");
    if (status != COVEY_OK)
        return status;
    if (until < COVEY_FIRST_COMPLETED || until > COVEY_ALL_COMPLETED)
        return covey__error(COVEY_EINVAL, "%d is not a covey_until", until);
    covey__lock(&set->lock);
    status = await(set, until, timeout_ns);
    covey__unlock(&set->lock);
    return status;
}

int covey_set_fd(covey_set *set)
{
    int status = covey__check_handle(set, "the set");
    if (status != COVEY_OK)
        return status;
    covey__lock(&set->lock);
    int fd = set->fd;
    if (fd < 0 && (fd = covey__flag_new()) >= 0) {
        set->fd = fd;
        if (!covey__list_empty(&set->ended))
            covey__flag_raise(fd);
    }
    covey__unlock(&set->lock);
    return fd;
}

void covey_set_free(covey_set *set)
{
    if (!set || set->fork_depth != covey__fork_depth)
        return;
    covey__lock(&set->lock);
    for (struct member *member; (member = oldest_unended(set));) {
        covey__unlock(&set->lock);
        covey__future_unlisten(member->future, &member->listener);
        covey__lock(&set->lock);
        /* Whether or not it ended meanwhile, nobody else will move it now. */
        covey__list_remove(&member->link);
        covey__list_insert(&set->ended, &member->link);
    }
    covey__unlock(&set->lock);
    for (struct covey__link *next, *link = set->ended.next; link != &set->ended; link = next) {
        next = link->next;
        covey_future_free(member_at(link)->future);
        free(member_at(link));
    }
    covey__close(&set->fd);
    free(set);
}
