/*
 * The thread that keeps time, checks the board, and collects when nobody waits.
 *
 * It hears of no task's start. It wakes at least as often as the shortest time limit, finds who is
 * running what, and so learns each deadline before it falls. With no work and no memory to give
 * back, it keeps no time at all.
 */
#include "process/engine.h"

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
static int64_t check_limit(struct covey__engine *engine, struct covey__seat *seat, int64_t now)
{
    uint64_t position = atomic_load(&seat->lane->position);
    int64_t started = atomic_load(&seat->lane->busy_since);
    struct covey__job *job = covey__job_at(engine, position);
    if (!job || job->time_limit_ns == COVEY_FOREVER)
        return COVEY_FOREVER;
    if (atomic_load(covey__word_at(engine, position)) !=
        covey__word(position, seat->index, COVEY__RUNNING))
        return COVEY_FOREVER;
    struct covey__tenant *worker = &seat->worker;
    if (worker->seen_at == 0 || worker->seen_position != position) {
        worker->seen_position = position;
        worker->seen_at = covey__now(); /* `now` may be from before the task began */
    }
    if (started < job->submitted_ns || started > worker->seen_at)
        started = worker->seen_at;
    int64_t deadline = covey__after(started, job->time_limit_ns);
    if (deadline > now)
        return deadline;
    covey__dispatch_condemn(engine, job, COVEY_EOVERTIME);
    return COVEY_FOREVER;
}

static void check_limits(struct covey__engine *engine, int64_t now)
{
    if (engine->limited_jobs == 0 && engine->check_limits_at != 0)
        engine->shortest_limit = COVEY_FOREVER;
    int64_t shortest = engine->shortest_limit;
    int64_t next = covey__after(now, shortest > FINEST_LIMIT_NS ? shortest : FINEST_LIMIT_NS);
    for (int i = 0; i < engine->base.workers; i++)
        next = covey__sooner(next, check_limit(engine, &engine->seats[i], now));
    engine->check_limits_at = next;
}

/* Undoes whatever a worker's stray writes may have done to the wake-ups. */
static void check_board(struct covey__engine *engine, struct watch *watch, int64_t now)
{
    covey__seat_audit(engine);
    for (int i = 0; i < engine->base.workers; i++) {
        struct covey__seat *seat = &engine->seats[i];
        atomic_store(&seat->lane->consumed, atomic_load(&seat->consumed));
        /* One that only looks busy corrects that when it wakes. */
        if (atomic_load(&seat->lane->busy_since) != 0)
            covey__crew_prod(&engine->crew, i);
        if (seat->worker.victim && now - seat->worker.since > DYING_NS)
            covey__seat_end_victim(engine, seat);
    }
    covey__dispatch_raise_floor(engine);
    bool stuck = engine->floor < engine->tail && engine->floor == watch->floor_at_tick;
    if (stuck)
        atomic_fetch_add(&engine->notice->rescans, 1);
    if (stuck || engine->closed)
        covey__crew_wake_all(&engine->crew);
    watch->floor_at_tick = engine->floor;
    /* A leader sleeps through its rousing if the bell is set again just as it lies down. */
    engine->leader_asleep = engine->leader != NULL;
    covey__collect_rouse(engine);
}

static bool is_idle(struct covey__engine *engine)
{
    return engine->jobs == 0 && !engine->leader && !engine->closed &&
           !covey__backend_keeps_memory(&engine->base) && !covey__arena_is_warm(&engine->arena);
}

/* Called with the lock held, which it lets go meanwhile. */
static void tick(struct covey__engine *engine, struct watch *watch, int64_t now)
{
    check_board(engine, watch, now);
    covey__engine_unlock(engine);
    covey__arena_trim(&engine->arena);
    covey__backend_trim(&engine->base);
    covey__lock(&engine->lock);

    /* Set before the look, since a block may be freed at any moment without the lock. */
    atomic_store(&engine->dormant, true);
    if (!is_idle(engine))
        atomic_store(&engine->dormant, false);
    watch->tick_at = COVEY_FOREVER;
}

/* The supervisor's part in COVEY__NAP_NS: it naps while that brings results. */
static void collect(struct covey__engine *engine, struct watch *watch, int64_t now)
{
    uint64_t before = engine->collected;
    covey__collect(engine);
    engine->napping =
        engine->collected != before && !engine->leader && covey__dispatch_is_deep(engine);
    watch->nap_until = engine->napping ? now + COVEY__NAP_NS : COVEY_FOREVER;
    covey__collect_settle(engine);
}

/* Returns whether the last worker has left. */
static bool close_if_drained(struct covey__engine *engine)
{
    if (!engine->closed && engine->jobs == 0 && engine->base.events->drained(engine->base.pool)) {
        engine->closed = true;
        atomic_store(&engine->notice->closed, 1);
        covey__crew_wake_all(&engine->crew);
    }
    for (int i = 0; engine->closed && i < engine->base.workers; i++) {
        if (covey__seat_has_worker(&engine->seats[i]))
            return false;
    }
    return engine->closed;
}

/* Does all that is due. Returns when to come back, or 0 if the pool has finished. */
static int64_t make_round(struct covey__engine *engine, struct watch *watch, bool news)
{
    int64_t now = covey__now();
    covey__lock(&engine->lock);
    if (now >= engine->check_limits_at)
        check_limits(engine, now);
    if (now >= watch->tick_at)
        tick(engine, watch, now);
    while (news || engine->chores || now >= watch->tend_at) {
        engine->chores = false;
        covey__engine_unlock(engine);
        watch->tend_at = engine->launcher->tend(engine, news);
        news = false;
        covey__lock(&engine->lock);
    }
    collect(engine, watch, now);
    bool finished = close_if_drained(engine);
    if (watch->tick_at == COVEY_FOREVER && (engine->closed || !atomic_load(&engine->dormant)))
        watch->tick_at = now + TICK_NS;
    int64_t next = covey__sooner(covey__sooner(watch->tick_at, watch->tend_at),
                                 covey__sooner(watch->nap_until, engine->check_limits_at));
    covey__engine_unlock(engine);
    return finished ? 0 : next > 0 ? next : now;
}

/* Returns whether the launcher has news. */
static bool sleep_until(struct covey__engine *engine, int64_t deadline)
{
    struct epoll_event events[2];
    int count = epoll_wait(engine->epoll_fd, events, 2, covey__remaining_ms(deadline));
    bool news = false;
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd == engine->alarm_fd)
            covey__flag_clear(engine->alarm_fd);
        else
            news = true;
    }
    return news;
}

static void *supervise(void *context)
{
    struct covey__engine *engine = context;
    covey__thread_name(pthread_self(), engine->name, "super");
    struct watch watch = {.tick_at = COVEY_FOREVER};
    bool news = true;
    for (int64_t next; (next = make_round(engine, &watch, news)) != 0;)
        news = sleep_until(engine, next);
    engine->launcher->close(engine);
    engine->base.events->finished(engine->base.pool);
    return NULL;
}

int covey__supervisor_start(struct covey__engine *engine)
{
    int status = covey__thread_start(&engine->supervisor, supervise, engine, 0);
    atomic_store(&engine->supervised, status == COVEY_OK);
    return status;
}
