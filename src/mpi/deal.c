/*
 * Who gets which task, and who must give tasks back.
 *
 * A station holds some tasks in advance, so that its workers do not wait for the network: two more
 * for each worker, or as many as take a few milliseconds. Those are recalled when they wait while
 * another rank has an idle worker, or while many later tasks pass them by.
 */
#include "mpi/hub.h"

#include "os/clock.h"

#define FEWEST_PER_WORKER 3
#define ADVANCE_NS COVEY_MS(4)
#define ADVANCE_BYTES_PER_WORKER ((size_t)4 << 20)

/* Tasks are left where they are for this long after a deal, since most will have run by then. */
#define SETTLING_NS COVEY_MS(2)
/* Tasks that have not moved up for this long are stuck. */
#define STUCK_NS COVEY_MS(20)
/* Stuck tasks are recalled once so many later ones, for each worker of the pool, have been dealt.
 */
#define OVERTAKERS_PER_WORKER 4
#define STALL_NS COVEY_MS(250)

void covey__deal_end(struct covey__hub *hub, struct covey__job *job, int status)
{
    covey__hub_stage(job, COVEY__OVER);
    hub->base.events->ended(hub->base.pool, job, status);
}

void covey__deal_sweep(struct covey__hub *hub)
{
    int mode = atomic_load(&hub->base.mode);
    while (mode >= COVEY__CANCELLING && !covey__list_empty(&hub->queue)) {
        struct covey__job *job = covey__hub_first(hub);
        covey__list_remove(&job->link);
        covey__deal_end(hub, job, covey__shutdown_status(mode, false));
    }
}

struct covey__job *covey__deal_take(struct covey__post *post, uint32_t slot)
{
    struct covey__job *job = post->jobs[slot];
    post->free_slots[post->free_count++] = slot;
    post->held--;
    post->running -= atomic_load(&job->stage) == COVEY__AT_WORK;
    post->bytes -= job->arg_size;
    return job;
}

static void restart_clock(struct covey__hub *hub, struct covey__post *post, int64_t now)
{
    post->moved_at = now;
    post->dealt_by_then = hub->dealt;
}

void covey__deal_moved(struct covey__hub *hub, struct covey__post *post, int64_t run_ns,
                       int64_t now)
{
    restart_clock(hub, post, now);
    post->stalled_until = 0;
    if (run_ns >= 0)
        post->run_ns =
            1 + (post->run_ns == 0 ? run_ns : post->run_ns + (run_ns - post->run_ns) / 8);
}

void covey__deal_stall(struct covey__post *post, int64_t now)
{
    post->stalled_until = now + STALL_NS;
}

static bool is_stalled(const struct covey__post *post, int64_t now)
{
    return now < post->stalled_until;
}

/* How many tasks the post may hold for each worker. */
static size_t depth_of(const struct covey__post *post, int64_t now)
{
    if (is_stalled(post, now))
        return 1;
    int64_t depth = FEWEST_PER_WORKER + (post->run_ns > 0 ? ADVANCE_NS / post->run_ns : 0);
    return depth < COVEY__SLOTS_PER_WORKER ? (size_t)depth : COVEY__SLOTS_PER_WORKER;
}

static void deal_one(struct covey__hub *hub, int rank, int64_t now)
{
    struct covey__post *post = &hub->posts[rank];
    struct covey__job *job = covey__hub_first(hub);
    uint32_t slot =
        post->free_count > 0 ? post->free_slots[--post->free_count] : (uint32_t)post->held;
    covey__list_remove(&job->link);
    covey__hub_stage(job, COVEY__DEALT);
    job->holder = (uint32_t)rank;
    job->position = slot;
    if (post->held == post->running)
        restart_clock(hub, post, now);
    post->jobs[slot] = job;
    post->held++;
    post->bytes += job->arg_size;
    post->dealt_at = now;
    hub->dealt++;
    covey__stock_send(hub, job, rank, slot);
}

/* Tops a post up to `level` tasks for each worker. Returns whether it could take more. */
static bool fill(struct covey__hub *hub, int rank, size_t level, int64_t now)
{
    const struct covey__post *post = &hub->posts[rank];
    size_t depth = depth_of(post, now);
    size_t wanted = post->workers * (level < depth ? level : depth);
    while (post->held < wanted && !covey__list_empty(&hub->queue)) {
        if (post->held >= post->workers && post->bytes + covey__hub_first(hub)->arg_size >
                                               post->workers * ADVANCE_BYTES_PER_WORKER)
            return false;
        deal_one(hub, rank, now);
    }
    return level < depth && post->workers > 0;
}

/* Idle workers come first. Then all posts rise together, so that a short queue is spread evenly. */
static void deal_queue(struct covey__hub *hub, int64_t now)
{
    for (int rank = 0; rank < hub->ranks && !covey__list_empty(&hub->queue); rank++) {
        if (!is_stalled(&hub->posts[rank], now))
            fill(hub, rank, 1, now);
    }
    bool room = true;
    for (size_t level = 1; room && !covey__list_empty(&hub->queue); level += 1 + level / 4) {
        room = false;
        for (int rank = 0; rank < hub->ranks; rank++)
            room |= fill(hub, rank, level, now);
    }
}

static bool has_idle_worker(const struct covey__post *post, int64_t now)
{
    return post->held < post->workers && !is_stalled(post, now);
}

static bool should_recall(const struct covey__hub *hub, const struct covey__post *post,
                          bool idle_elsewhere, int64_t now)
{
    if (post->held == post->running || post->recalling || now - post->dealt_at < SETTLING_NS)
        return false;
    bool stuck = now - post->moved_at > STUCK_NS;
    if (idle_elsewhere)
        return stuck || post->held > post->workers;
    return stuck &&
           hub->dealt - post->dealt_by_then > OVERTAKERS_PER_WORKER * (uint64_t)hub->base.workers;
}

static void recall(struct covey__hub *hub, int64_t now)
{
    int idle = 0;
    for (int rank = 0; rank < hub->ranks; rank++)
        idle += has_idle_worker(&hub->posts[rank], now);
    for (int rank = 0; rank < hub->ranks; rank++) {
        struct covey__post *post = &hub->posts[rank];
        if (should_recall(hub, post, idle > has_idle_worker(post, now), now)) {
            post->recalling = true;
            restart_clock(hub, post, now);
            covey__wire_put(&hub->rank->orders, rank, COVEY__RECALL, 0, 0, COVEY__NO_PAYLOAD);
        }
    }
}

void covey__deal(struct covey__hub *hub, int64_t now)
{
    deal_queue(hub, now);
    recall(hub, now);
}
