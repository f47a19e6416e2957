/*
 * Who gets which task, and who must give tasks back.
 *
 * An agent is assigned some tasks in advance, so that its workers do not wait for the network: two
 * more for each worker, or as many as take a few milliseconds. Those are recalled when they wait
 * while another rank has an idle worker, or while many later tasks pass them by. Once none
 * waits, an idle worker gets a part of a running chunk.
 *
 * A task that names snapshots, such as the large results of its inputs, goes to the idle worker
 * whose rank lacks the fewest bytes of them.
 */
#include "backend/mpi/coordinator.h"

#include "base/clock.h"

#define FEWEST_PER_WORKER 3
#define ADVANCE_NS COVEY_MS(4)
#define ADVANCE_BYTES_PER_WORKER ((size_t)4 << 20)

/* Tasks are left where they are for this long after an assignment, since most will have run by
 * then. */
#define RECALL_DELAY_NS COVEY_MS(2)
/* Tasks that have not moved up for this long are stuck. */
#define STUCK_NS COVEY_MS(20)
/* Stuck tasks are recalled once so many later ones, for each worker of the pool, have been
 * assigned.
 */
#define OVERTAKERS_PER_WORKER 4
#define STALL_NS COVEY_MS(250)

static size_t argument_size(struct covey__job *job)
{
    const struct covey__blob *blob = covey__job_arguments(job);
    return blob ? blob->size : job->arg_size;
}

void covey__schedule_end(struct covey__coordinator *coordinator, struct covey__job *job, int status)
{
    covey__set_stage(job, COVEY__STAGE_ENDED);
    coordinator->base.events->ended(coordinator->base.pool, job, status);
}

void covey__schedule_end_queued(struct covey__coordinator *coordinator)
{
    int mode = atomic_load(&coordinator->base.mode);
    while (mode >= COVEY__CANCELLING && !covey__list_empty(&coordinator->queue)) {
        struct covey__job *job = covey__first_queued(coordinator);
        covey__list_remove(&job->link);
        covey__schedule_end(coordinator, job, covey__shutdown_status(mode, false));
    }
}

struct covey__job *covey__schedule_unassign(struct covey__agent_state *agent, uint32_t slot)
{
    struct covey__job *job = agent->jobs[slot];
    covey__streams_forget(job);
    agent->free_slots[agent->free_count++] = slot;
    agent->assigned--;
    agent->running -= atomic_load(&job->stage) == COVEY__STAGE_RUNNING;
    agent->bytes -= argument_size(job);
    return job;
}

static void restart_clock(struct covey__coordinator *coordinator, struct covey__agent_state *agent,
                          int64_t now)
{
    agent->progressed_at = now;
    agent->assignments_by_then = coordinator->assignments;
}

void covey__schedule_progressed(struct covey__coordinator *coordinator,
                                struct covey__agent_state *agent, int64_t run_ns, int64_t now)
{
    restart_clock(coordinator, agent, now);
    agent->stalled_until = 0;
    if (run_ns >= 0)
        agent->run_ns =
            1 + (agent->run_ns == 0 ? run_ns : agent->run_ns + (run_ns - agent->run_ns) / 8);
}

void covey__schedule_stall(struct covey__agent_state *agent, int64_t now)
{
    agent->stalled_until = now + STALL_NS;
}

static bool is_stalled(const struct covey__agent_state *agent, int64_t now)
{
    return now < agent->stalled_until;
}

static bool has_idle_worker(const struct covey__agent_state *agent, int64_t now)
{
    return agent->assigned < agent->workers && !is_stalled(agent, now);
}

static uint64_t bytes_lacking(struct covey__coordinator *coordinator, struct covey__job *job,
                              int rank)
{
    const struct covey__blob *blob = covey__job_arguments(job);
    return blob ? covey__sent_snapshots_lacking(coordinator, blob->snapshots, rank) : 0;
}

/* A rank with an idle worker that lacks less of the job's data than `rank` does; or that one. */
static int nearest_rank(struct covey__coordinator *coordinator, struct covey__job *job, int rank,
                        int64_t now)
{
    uint64_t least = bytes_lacking(coordinator, job, rank);
    for (int other = 0; least > 0 && other < coordinator->ranks; other++) {
        uint64_t lacking = has_idle_worker(&coordinator->agents[other], now)
                               ? bytes_lacking(coordinator, job, other)
                               : least;
        if (lacking < least) {
            least = lacking;
            rank = other;
        }
    }
    return rank;
}

/* How many tasks the agent may be assigned for each worker. */
static size_t depth_of(const struct covey__agent_state *agent, int64_t now)
{
    if (is_stalled(agent, now))
        return 1;
    int64_t depth = FEWEST_PER_WORKER + (agent->run_ns > 0 ? ADVANCE_NS / agent->run_ns : 0);
    return depth < COVEY__SLOTS_PER_WORKER ? (size_t)depth : COVEY__SLOTS_PER_WORKER;
}

static void assign_one(struct covey__coordinator *coordinator, int rank, int64_t now)
{
    struct covey__agent_state *agent = &coordinator->agents[rank];
    struct covey__job *job = covey__first_queued(coordinator);
    uint32_t slot =
        agent->free_count > 0 ? agent->free_slots[--agent->free_count] : (uint32_t)agent->assigned;
    covey__list_remove(&job->link);
    covey__set_stage(job, COVEY__STAGE_ASSIGNED);
    job->holder = (uint32_t)rank;
    job->position = slot;
    if (agent->assigned == agent->running)
        restart_clock(coordinator, agent, now);
    agent->jobs[slot] = job;
    agent->assigned++;
    agent->bytes += argument_size(job);
    agent->assigned_at = now;
    coordinator->assignments++;
    covey__data_store_send(coordinator, job, rank, slot);
}

/* Tops an agent up to `level` tasks for each worker. Returns whether it could take more. */
static bool fill(struct covey__coordinator *coordinator, int rank, size_t level, int64_t now)
{
    const struct covey__agent_state *agent = &coordinator->agents[rank];
    size_t depth = depth_of(agent, now);
    size_t wanted = agent->workers * (level < depth ? level : depth);
    while (agent->assigned < wanted && !covey__list_empty(&coordinator->queue)) {
        struct covey__job *job = covey__first_queued(coordinator);
        if (agent->assigned >= agent->workers &&
            agent->bytes + argument_size(job) + bytes_lacking(coordinator, job, rank) >
                agent->workers * ADVANCE_BYTES_PER_WORKER)
            return false;
        assign_one(coordinator, nearest_rank(coordinator, job, rank, now), now);
    }
    return level < depth && agent->workers > 0;
}

/* Idle workers come first. Then all agents are filled level by level, so that a short queue is
 * spread evenly. */
static void assign_queued(struct covey__coordinator *coordinator, int64_t now)
{
    for (int rank = 0; rank < coordinator->ranks && !covey__list_empty(&coordinator->queue);
         rank++) {
        if (!is_stalled(&coordinator->agents[rank], now))
            fill(coordinator, rank, 1, now);
    }
    bool room = true;
    for (size_t level = 1; room && !covey__list_empty(&coordinator->queue);
         level += 1 + level / 4) {
        room = false;
        for (int rank = 0; rank < coordinator->ranks; rank++)
            room |= fill(coordinator, rank, level, now);
    }
}

static bool should_recall(const struct covey__coordinator *coordinator,
                          const struct covey__agent_state *agent, bool idle_elsewhere, int64_t now)
{
    if (agent->assigned == agent->running || agent->recalling ||
        now - agent->assigned_at < RECALL_DELAY_NS)
        return false;
    bool stuck = now - agent->progressed_at > STUCK_NS;
    if (idle_elsewhere)
        return stuck || agent->assigned > agent->workers;
    return stuck && coordinator->assignments - agent->assignments_by_then >
                        OVERTAKERS_PER_WORKER * (uint64_t)coordinator->base.workers;
}

/* From the only rank that has workers, a recall could do nothing but change the order. */
static void recall(struct covey__coordinator *coordinator, int64_t now)
{
    if (coordinator->open_agents < 2)
        return;
    int idle = 0;
    for (int rank = 0; rank < coordinator->ranks; rank++)
        idle += has_idle_worker(&coordinator->agents[rank], now);
    for (int rank = 0; rank < coordinator->ranks; rank++) {
        struct covey__agent_state *agent = &coordinator->agents[rank];
        if (should_recall(coordinator, agent, idle > has_idle_worker(agent, now), now)) {
            agent->recalling = true;
            restart_clock(coordinator, agent, now);
            covey__transport_put(&coordinator->rank->orders, rank, COVEY__RECALL, 0, 0,
                                 COVEY__NO_PAYLOAD);
        }
    }
}

static size_t count_idle_workers(const struct covey__coordinator *coordinator)
{
    size_t idle = 0;
    for (int rank = 0; rank < coordinator->ranks; rank++) {
        const struct covey__agent_state *agent = &coordinator->agents[rank];
        idle += agent->workers > agent->assigned ? agent->workers - agent->assigned : 0;
    }
    return idle;
}

static void set_long_rest(struct covey__coordinator *coordinator, struct covey__job *job,
                          bool has_long_rest)
{
    struct covey__run *chunk = covey__job_chunk(job);
    if (has_long_rest && !chunk->has_long_rest)
        covey__list_insert(&coordinator->long_chunks, &job->link);
    else if (!has_long_rest && chunk->has_long_rest)
        covey__list_remove(&job->link);
    chunk->has_long_rest = has_long_rest;
}

/* The agent has cut the chunk already. So if memory is short, this waits for some. */
static struct covey__job *split_back(struct covey__coordinator *coordinator, struct covey__job *job,
                                     size_t count)
{
    struct covey__job *piece;
    while (!(piece = covey__piece_new(job)))
        covey__sleep(RECALL_DELAY_NS);
    coordinator->base.events->split(coordinator->base.pool, job, piece, count, COVEY__BACK);
    covey__set_stage(piece, COVEY__STAGE_QUEUED);
    covey__job_chunk(piece)->has_long_rest = false;
    return piece;
}

void covey__schedule_note_chunk(struct covey__coordinator *coordinator, struct covey__job *job,
                                const struct covey__chunk_progress *progress, bool returned)
{
    const struct covey__run *chunk = covey__job_chunk(job);
    if (progress->finished > chunk->finished)
        coordinator->base.events->progressed(coordinator->base.pool, job, progress->finished);
    set_long_rest(coordinator, job, progress->has_long_rest && chunk->kind == COVEY__CHUNK);
    size_t rest = chunk->count - progress->count;
    if (rest > 0 && !returned) {
        covey__schedule_end(coordinator, split_back(coordinator, job, rest),
                            covey__shutdown_status(atomic_load(&coordinator->base.mode), false));
        return;
    }
    /* One piece for each idle worker, and one for the chunk's own. */
    for (size_t pieces = rest > 0 ? count_idle_workers(coordinator) + 1 : 0; rest > 0; pieces--) {
        size_t count = (rest + pieces - 1) / pieces;
        covey__list_insert(coordinator->queue.next, &split_back(coordinator, job, count)->link);
        rest -= count;
    }
}

/* One at a time, and only when no task waits that an idle worker could have instead. */
static void cut_long_chunk(struct covey__coordinator *coordinator)
{
    if (covey__list_empty(&coordinator->long_chunks) || count_idle_workers(coordinator) == 0)
        return;
    for (int rank = 0; rank < coordinator->ranks; rank++) {
        const struct covey__agent_state *agent = &coordinator->agents[rank];
        if (agent->recalling || agent->assigned > agent->workers)
            return;
    }
    struct covey__job *job =
        COVEY__CONTAINER(coordinator->long_chunks.next, struct covey__job, link);
    set_long_rest(coordinator, job, false);
    coordinator->agents[job->holder].recalling = true;
    covey__transport_put(&coordinator->rank->orders, (int)job->holder, COVEY__CUT_CHUNK,
                         (uint32_t)job->position, 0, COVEY__NO_PAYLOAD);
}

void covey__schedule(struct covey__coordinator *coordinator, int64_t now)
{
    assign_queued(coordinator, now);
    recall(coordinator, now);
    cut_long_chunk(coordinator);
}
