/* How much pending work a pool takes: the caller's bounds, and a host's budget for arguments. */
#include "pool/state.h"

#include "base/clock.h"
#include "base/inlining.h"

#define BUDGET_BYTES ((uint64_t)64 << 20)
#define BUDGET_DESCRIPTORS 16

bool covey__held_is_next(covey_pool *pool, const struct covey__reservation *reservation,
                         int priority)
{
    if (atomic_load(&pool->held.count) == 0)
        return true;
    covey__lock(&pool->held.lock);
    bool answer = covey__held_comes_first(&pool->held, reservation, priority);
    covey__unlock(&pool->held.lock);
    return answer;
}

bool covey__pool_lacks_arguments(covey_pool *pool)
{
    return atomic_load(&pool->held.for_argument) > 0;
}

enum claim {
    WITHIN_BOUND,
    BEHIND_HELD, /* it leaves a job for each worker to whatever is held before it */
    PAST_BOUND
};

/*
 * Two callers may exceed the bound, since waiting could deadlock: a task of this pool, which holds
 * room itself; and a map, when the jobs that wait behind its place hold all of the room.
 */
static enum claim claim_of(covey_pool *pool, const struct covey__reservation *reservation,
                           int priority, uint64_t held)
{
    if (covey__pool_is_callers(pool))
        return PAST_BOUND;
    if (atomic_load(&pool->held.count) == 0)
        return WITHIN_BOUND;
    if (!covey__held_is_next(pool, reservation, priority))
        return atomic_load(&pool->reservations) > 0 ? BEHIND_HELD : WITHIN_BOUND;
    return reservation && held >= pool->room.most_jobs ? PAST_BOUND : WITHIN_BOUND;
}

/* Called with the lock held. */
static void count(struct covey__room *room, int priority, int sign, size_t size)
{
    for (int level = covey__level(priority); level < COVEY__LEVELS; level++) {
        room->jobs[level] += (uint64_t)sign;
        room->bytes[level] += (uint64_t)sign * size;
    }
}

/* Jobs of a lower priority take none of its room. */
static bool try_take(covey_pool *pool, const struct covey__reservation *reservation, int priority,
                     size_t size)
{
    struct covey__room *room = &pool->room;
    uint64_t held = atomic_load(&pool->held.jobs) + atomic_load(&pool->dependents.waiting);
    enum claim claim = claim_of(pool, reservation, priority, held);
    if (claim == BEHIND_HELD && held + (uint64_t)pool->backend->workers >= room->most_jobs)
        return false;
    covey__lock(&room->lock);
    uint64_t jobs = room->jobs[covey__level(priority)];
    uint64_t bytes = room->bytes[covey__level(priority)];
    bool fits = jobs == 0 || (jobs < room->most_jobs && bytes + size <= room->most_bytes) ||
                (claim == PAST_BOUND && (!reservation || jobs <= held));
    if (fits)
        count(room, priority, 1, size);
    covey__unlock(&room->lock);
    return fits;
}

/* A host takes room before it knows an argument's size, and sets no bound on bytes. */
static size_t counted_size(const covey_pool *pool, size_t arg_size)
{
    return pool->room.most_bytes == UINT64_MAX ? 0 : arg_size;
}

COVEY__OUT_OF_LINE static int await_room(covey_pool *pool,
                                         const struct covey__reservation *reservation, int priority,
                                         size_t arg_size, int64_t timeout_ns)
{
    int64_t deadline = covey__deadline(timeout_ns);
    for (bool last_try = false;; last_try = covey__passed(deadline)) {
        struct covey__wait wait = covey__event_wait(&pool->changed, deadline);
        int status = covey__pool_check_open(pool, reservation);
        if (status != COVEY_OK ||
            try_take(pool, reservation, priority, counted_size(pool, arg_size)))
            return status;
        if (last_try)
            return COVEY_ETIMEDOUT;
        covey__count_waiter(&pool->stream_waits, 1);
        pool->backend->ops->wait(pool->backend, &wait, false);
        covey__count_waiter(&pool->stream_waits, -1);
    }
}

int covey__room_take(covey_pool *pool, const struct covey__reservation *reservation, int priority,
                     size_t arg_size, int64_t timeout_ns)
{
    return pool->bounded ? await_room(pool, reservation, priority, arg_size, timeout_ns)
                         : covey__pool_check_open(pool, reservation);
}

void covey__room_exceed(covey_pool *pool, int priority)
{
    covey__lock(&pool->room.lock);
    count(&pool->room, priority, 1, 0);
    covey__unlock(&pool->room.lock);
}

bool covey__pool_is_bounded(const covey_pool *pool)
{
    return pool->bounded;
}

void covey__room_return(covey_pool *pool, int priority, size_t arg_size)
{
    if (!pool->bounded)
        return;
    struct covey__room *room = &pool->room;
    covey__lock(&room->lock);
    count(room, priority, -1, counted_size(pool, arg_size));
    covey__unlock(&room->lock);
    covey__event_signal(&pool->changed);
}

void covey__budget_count(covey_pool *pool, struct covey__job *job, int sign)
{
    if (!pool->host_event)
        return;
    struct covey__budget *budget = &pool->budgets[covey__level(job->priority)];
    const struct covey__blob *blob = covey__job_blob(job);
    if (blob)
        atomic_fetch_add(&budget->bytes, (uint64_t)sign * (blob->size + blob->snapshot_bytes));
    if (job->descriptors > 0)
        atomic_fetch_add(&budget->descriptors, (uint64_t)sign * job->descriptors);
}

void covey__budget_count_run(covey_pool *pool, struct covey__job *job, int sign)
{
    atomic_fetch_add(&pool->budgets[covey__level(job->priority)].bytes,
                     (uint64_t)sign * covey__job_run(job)->arguments->blob.size);
}

static bool is_within_budget(covey_pool *pool, int priority)
{
    const struct covey__budget *budget = &pool->budgets[covey__level(priority)];
    return atomic_load(&budget->bytes) < BUDGET_BYTES &&
           atomic_load(&budget->descriptors) < BUDGET_DESCRIPTORS;
}

static uint64_t released_with(covey_pool *pool, int priority)
{
    if (priority != COVEY_NORMAL)
        return atomic_load(&pool->budgets[covey__level(priority)].released);
    uint64_t others = 0;
    for (int level = 0; level < COVEY__LEVELS; level++)
        others += atomic_load(&pool->budgets[level].released);
    uint64_t all = covey__pool_released(pool);
    return all > others ? all - others : 0;
}

/* However large the arguments are, each worker gets one, and two more stand ready. */
bool covey__pool_has_budget(covey_pool *pool, int priority)
{
    return is_within_budget(pool, priority) ||
           released_with(pool, priority) < (uint64_t)pool->backend->workers + 2;
}

bool covey__pool_wants_arguments(covey_pool *pool, const struct covey__reservation *reservation,
                                 int priority)
{
    if (is_within_budget(pool, priority) && !covey__pool_lacks_arguments(pool))
        return true;
    return covey__held_is_next(pool, reservation, priority) &&
           covey__pool_has_budget(pool, priority);
}

bool covey__pool_has_less_urgent(covey_pool *pool, int priority)
{
    return (priority > COVEY_LOW && released_with(pool, COVEY_LOW) > 0) ||
           (priority > COVEY_NORMAL && released_with(pool, COVEY_NORMAL) > 0);
}
