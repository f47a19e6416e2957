/*
 * The thread that keeps time, checks the board, and collects when nobody waits.
 *
 * It hears of no task's start. It wakes at least as often as the shortest time limit, finds who is
 * running what, and so learns each deadline before it falls. With no work and no memory to give
 * back, it keeps no time at all.
 */
#include "process/owner.h"

#include "os/clock.h"
#include "os/descriptor.h"

#include <sys/epoll.h>

#define TICK_NS COVEY_SECONDS(1)
/* Shorter time limits are kept only to within this, or the supervisor would never sleep. */
#define FINEST_LIMIT_NS COVEY_MS(1)
/* A killed worker that is still there after this long, as in a hung disk read, is not waited for.
 */
#define DYING_NS COVEY_SECONDS(10)

struct watch {
    int64_t tick_at;
    int64_t tend_at;
    int64_t nap_until;
    uint64_t floor_at_tick;
};

/* When the seat's task runs out of time. A worker's own word can bring that forward only. */
static int64_t check_limit(struct covey__owner *owner, struct covey__worker_slot *slot, int64_t now)
{
    uint64_t position = atomic_load(&slot->channel->position);
    int64_t started = atomic_load(&slot->channel->busy_since);
    struct covey__job *job = covey__job_at(owner, position);
    if (!job || job->time_limit_ns == COVEY_FOREVER)
        return COVEY_FOREVER;
    if (atomic_load(covey__word_at(owner, position)) !=
        covey__word(position, slot->index, COVEY__RUNNING))
        return COVEY_FOREVER;
    struct covey__worker_process *worker = &slot->worker;
    if (worker->seen_at == 0 || worker->seen_position != position) {
        worker->seen_position = position;
        worker->seen_at = covey__now(); /* `now` may be from before the task began */
    }
    if (started < job->submitted_ns || started > worker->seen_at)
        started = worker->seen_at;
    int64_t deadline = covey__after(started, job->time_limit_ns);
    if (deadline > now)
        return deadline;
    covey__dispatch_kill(owner, job, COVEY_EOVERTIME);
    return COVEY_FOREVER;
}

static void check_limits(struct covey__owner *owner, int64_t now)
{
    if (owner->limited_jobs == 0 && owner->check_limits_at != 0)
        owner->shortest_limit = COVEY_FOREVER;
    int64_t shortest = owner->shortest_limit;
    int64_t next = covey__after(now, shortest > FINEST_LIMIT_NS ? shortest : FINEST_LIMIT_NS);
    for (int i = 0; i < owner->base.workers; i++)
        next = covey__sooner(next, check_limit(owner, &owner->worker_slots[i], now));
    owner->check_limits_at = next;
}

/* Undoes whatever a worker's stray writes may have done to the wake-ups. */
static void check_board(struct covey__owner *owner, struct watch *watch, int64_t now)
{
    covey__board_check(owner);
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        atomic_store(&slot->channel->consumed, atomic_load(&slot->consumed));
        /* One that only looks busy corrects that when it wakes. */
        if (atomic_load(&slot->channel->busy_since) != 0)
            covey__wake_worker(&owner->wakeup, i);
        if (slot->worker.killed_job && now - slot->worker.since > DYING_NS)
            covey__slot_end_killed_job(owner, slot);
    }
    covey__dispatch_raise_floor(owner);
    bool stuck = owner->floor < owner->tail && owner->floor == watch->floor_at_tick;
    if (stuck)
        atomic_fetch_add(&owner->header->rescans, 1);
    if (stuck || owner->closed)
        covey__wake_all(&owner->wakeup);
    watch->floor_at_tick = owner->floor;
    /* A leader sleeps through its rousing if the bell is set again just as it lies down. */
    owner->leader_asleep = owner->leader != NULL;
    covey__collect_wake_leader(owner);
}

static bool is_idle(struct covey__owner *owner)
{
    return owner->jobs == 0 && !owner->leader && !owner->closed &&
           !covey__backend_keeps_memory(&owner->base) && !covey__arena_is_warm(&owner->arena);
}

/* Called with the lock held, which it lets go meanwhile. */
static void tick(struct covey__owner *owner, struct watch *watch, int64_t now)
{
    check_board(owner, watch, now);
    covey__owner_unlock(owner);
    covey__arena_trim(&owner->arena);
    covey__backend_trim(&owner->base);
    covey__lock(&owner->lock);

    /* Set before the look, since a block may be freed at any moment without the lock. */
    atomic_store(&owner->dormant, true);
    if (!is_idle(owner))
        atomic_store(&owner->dormant, false);
    watch->tick_at = COVEY_FOREVER;
}

/* The supervisor's part in COVEY__NAP_NS: it naps while that brings results. */
static void collect(struct covey__owner *owner, struct watch *watch, int64_t now)
{
    uint64_t before = owner->collected;
    covey__collect(owner);
    owner->napping = owner->collected != before && !owner->leader && covey__dispatch_is_deep(owner);
    watch->nap_until = owner->napping ? now + COVEY__NAP_NS : COVEY_FOREVER;
    covey__collect_and_subscribe(owner);
}

/* Returns whether the last worker has left. */
static bool close_if_drained(struct covey__owner *owner)
{
    if (!owner->closed && owner->jobs == 0 && owner->base.events->drained(owner->base.pool)) {
        owner->closed = true;
        atomic_store(&owner->header->closed, 1);
        covey__wake_all(&owner->wakeup);
    }
    for (int i = 0; owner->closed && i < owner->base.workers; i++) {
        if (covey__slot_has_worker(&owner->worker_slots[i]))
            return false;
    }
    return owner->closed;
}

/* Does all that is due. Returns when to come back, or 0 if the pool has finished. */
static int64_t make_round(struct covey__owner *owner, struct watch *watch, bool news)
{
    int64_t now = covey__now();
    covey__lock(&owner->lock);
    if (now >= owner->check_limits_at)
        check_limits(owner, now);
    if (now >= watch->tick_at)
        tick(owner, watch, now);
    while (news || owner->launcher_due || now >= watch->tend_at) {
        owner->launcher_due = false;
        covey__owner_unlock(owner);
        watch->tend_at = owner->launcher->tend(owner, news);
        news = false;
        covey__lock(&owner->lock);
    }
    collect(owner, watch, now);
    bool finished = close_if_drained(owner);
    if (watch->tick_at == COVEY_FOREVER && (owner->closed || !atomic_load(&owner->dormant)))
        watch->tick_at = now + TICK_NS;
    int64_t next = covey__sooner(covey__sooner(watch->tick_at, watch->tend_at),
                                 covey__sooner(watch->nap_until, owner->check_limits_at));
    covey__owner_unlock(owner);
    return finished ? 0 : next > 0 ? next : now;
}

/* Returns whether the launcher has news. */
static bool sleep_until(struct covey__owner *owner, int64_t deadline)
{
    struct epoll_event events[2];
    int count = epoll_wait(owner->epoll_fd, events, 2, covey__remaining_ms(deadline));
    bool news = false;
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd == owner->supervisor_fd)
            covey__flag_clear(owner->supervisor_fd);
        else
            news = true;
    }
    return news;
}

static void *supervise(void *context)
{
    struct covey__owner *owner = context;
    covey__thread_name(pthread_self(), owner->name, "super");
    struct watch watch = {.tick_at = COVEY_FOREVER};
    bool news = true;
    for (int64_t next; (next = make_round(owner, &watch, news)) != 0;)
        news = sleep_until(owner, next);
    owner->launcher->close(owner);
    owner->base.events->finished(owner->base.pool);
    return NULL;
}

int covey__supervisor_start(struct covey__owner *owner)
{
    int status = covey__thread_start(&owner->supervisor, supervise, owner, 0);
    atomic_store(&owner->supervised, status == COVEY_OK);
    return status;
}
