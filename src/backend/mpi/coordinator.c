/* The back end as the pool sees it. What needs an agent is passed to the progress thread. */
#include "backend/mpi/coordinator.h"

#include "backend/process/process.h"
#include "linux/memory.h"
#include "linux/thread.h"

#include <limits.h>
#include <stdlib.h>

static void submit(struct covey__backend *backend, struct covey__job *const *jobs, size_t count)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    covey__lock(&coordinator->lock);
    bool was_empty = covey__list_empty(&coordinator->queue);
    for (size_t i = 0; i < count; i++)
        covey__list_insert(&coordinator->queue, &jobs[i]->link);
    covey__unlock(&coordinator->lock);
    if (was_empty)
        covey__event_signal(&coordinator->wakeup);
}

/* Called with the lock held, which it lets go until the reply is there. Returns that. */
static int await_reply(struct covey__coordinator *coordinator, struct covey__request *request)
{
    covey__list_insert(&coordinator->requests, &request->link);
    coordinator->unanswered++;
    covey__event_signal(&coordinator->wakeup);
    while (!request->answered) {
        struct covey__wait wait = covey__event_wait(&coordinator->answered, COVEY_FOREVER);
        covey__unlock(&coordinator->lock);
        covey__wait_asleep(&wait);
        covey__lock(&coordinator->lock);
    }
    return request->reply;
}

/* Follows a job that a recall moves about. `kind` is CANCEL or STOP. */
static bool withdraw(struct covey__coordinator *coordinator, struct covey__job *job, int kind)
{
    int reply = COVEY__NOT_HERE;
    covey__lock(&coordinator->lock);
    while (reply == COVEY__NOT_HERE) {
        uint8_t stage = atomic_load(&job->stage);
        if (stage == COVEY__STAGE_QUEUED) {
            covey__list_remove(&job->link);
            covey__schedule_end(coordinator, job, COVEY_ECANCELLED);
            reply = COVEY__GRANTED;
        } else if (stage == COVEY__STAGE_ENDED ||
                   (stage == COVEY__STAGE_RUNNING && kind == COVEY__CANCEL &&
                    !covey__chunk_has_rest(job))) {
            reply = COVEY__REFUSED;
        } else {
            reply = await_reply(coordinator, &(struct covey__request){.kind = kind, .job = job});
        }
    }
    covey__unlock(&coordinator->lock);
    return reply == COVEY__GRANTED;
}

static bool cancel(struct covey__backend *backend, struct covey__job *job)
{
    return withdraw(covey__coordinator_of(backend), job, COVEY__CANCEL);
}

static bool stop(struct covey__backend *backend, struct covey__job *job)
{
    return withdraw(covey__coordinator_of(backend), job, COVEY__STOP);
}

static bool started(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    covey__lock(&coordinator->lock);
    bool has_started = atomic_load(&job->stage) >= COVEY__STAGE_RUNNING;
    covey__unlock(&coordinator->lock);
    return has_started;
}

int covey__coordinator_wait(struct covey__backend *backend, int *index)
{
    *index = -1;
    for (;;) {
        struct covey__wait wait =
            covey__event_wait(&covey__coordinator_of(backend)->left, COVEY_FOREVER);
        if (covey__pool_has_finished(backend->pool))
            return COVEY__HOST_FINISHED;
        covey__wait_asleep(&wait);
    }
}

size_t covey__coordinator_stack(struct covey__backend *backend, struct covey__job *job,
                                char text[COVEY__STACK_TEXT_SIZE])
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    struct covey__request request = {.kind = COVEY__STACK, .job = job};
    request.stack = text;
    covey__lock(&coordinator->lock);
    if (atomic_load(&job->stage) == COVEY__STAGE_RUNNING)
        await_reply(coordinator, &request);
    covey__unlock(&coordinator->lock);
    return request.stack_length;
}

/* No result is less than a round trip away, so a spin would only keep a CPU from the progress
 * thread. */
static void wait_for(struct covey__backend *backend, const struct covey__wait *wait, bool exclusive)
{
    (void)backend;
    (void)exclusive;
    covey__wait_asleep(wait);
}

static void renew_credit(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    covey__lock(&coordinator->lock);
    covey__streams_follow(coordinator, job);
    covey__unlock(&coordinator->lock);
    covey__event_signal(&coordinator->wakeup);
}

static void shut_down(struct covey__backend *backend)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    covey__lock(&coordinator->lock);
    covey__schedule_end_queued(coordinator);
    covey__unlock(&coordinator->lock);
    covey__event_signal(&coordinator->wakeup);
}

static void pool_stats(struct covey__backend *backend, covey_pool_report *report)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    covey__lock(&coordinator->lock);
    for (int rank = 0; rank < coordinator->ranks; rank++) {
        report->running += coordinator->agents[rank].running;
        report->retries += coordinator->agents[rank].counts.retries;
        report->restarts += coordinator->agents[rank].counts.restarts;
    }
    covey__unlock(&coordinator->lock);
}

/* Workers are numbered through the ranks in order. */
static void inspect(struct covey__backend *backend, int index, covey_worker_report *report,
                    struct covey__worker_activity *activity)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    struct covey__request request = {
        .kind = COVEY__INSPECT, .worker = index, .report = report, .activity = activity};
    while ((size_t)request.worker >= coordinator->agents[request.rank].workers)
        request.worker -= (int)coordinator->agents[request.rank++].workers;
    covey__lock(&coordinator->lock);
    if (!coordinator->agents[request.rank].closed)
        await_reply(coordinator, &request);
    covey__unlock(&coordinator->lock);
}

static void worker_stats(struct covey__backend *backend, int index, covey_worker_report *report)
{
    inspect(backend, index, report, NULL);
}

struct covey__worker_activity covey__coordinator_activity(struct covey__backend *backend, int index)
{
    struct covey__worker_activity activity = {0};
    if (index >= 0 && index < backend->workers)
        inspect(backend, index, &(covey_worker_report){0}, &activity);
    return activity;
}

static void join(struct covey__backend *backend)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    covey__lock(&coordinator->lock);
    coordinator->freed = true;
    covey__unlock(&coordinator->lock);
    covey__event_signal(&coordinator->wakeup);
    pthread_join(coordinator->progress_thread, NULL);
    if (!coordinator->is_hosted)
        covey__rank_leave(coordinator->rank);
}

static void destroy(struct covey__backend *backend)
{
    struct covey__coordinator *coordinator = covey__coordinator_of(backend);
    covey__data_store_close(&coordinator->store);
    for (int rank = 0; rank < coordinator->ranks; rank++) {
        free(coordinator->agents[rank].jobs);
        free(coordinator->agents[rank].free_slots);
    }
    free(coordinator->agents);
    free(coordinator);
}

static const struct covey__backend_ops coordinator_ops = {
    .store = covey__data_store_add,
    .discard = covey__data_store_discard,
    .prepare = covey__data_store_prepare,
    .submit = submit,
    .cancel = cancel,
    .stop = stop,
    .started = started,
    .wait = wait_for,
    .renew_credit = renew_credit,
    .shut_down = shut_down,
    .pool_stats = pool_stats,
    .worker_stats = worker_stats,
    .join = join,
    .destroy = destroy,
};

static int init_agent(struct covey__coordinator *coordinator, struct covey__agent_state *agent,
                      int workers)
{
    covey__list_init(&agent->requests);
    covey__list_init(&agent->kept_results);
    agent->closed = workers == 0;
    if (agent->closed)
        return COVEY_OK;
    if (workers > INT_MAX - coordinator->base.workers)
        return covey__error(COVEY_ETOOBIG, "the ranks have more than %d workers", INT_MAX);
    coordinator->base.workers += workers;
    coordinator->base.size = coordinator->base.workers;
    coordinator->open_agents++;
    agent->workers = (size_t)workers;
    agent->jobs = calloc(agent->workers * COVEY__SLOTS_PER_WORKER, sizeof(struct covey__job *));
    agent->free_slots = calloc(agent->workers * COVEY__SLOTS_PER_WORKER, sizeof *agent->free_slots);
    return agent->jobs && agent->free_slots ? COVEY_OK : covey__system_error(ENOMEM, "make a pool");
}

static int open_agents(struct covey__coordinator *coordinator)
{
    coordinator->agents = calloc((size_t)coordinator->rank->count, sizeof *coordinator->agents);
    if (!coordinator->agents)
        return covey__system_error(ENOMEM, "make a pool");
    coordinator->ranks = coordinator->rank->count;
    coordinator->base.workers = 0;
    int status = COVEY_OK;
    for (int rank = 0; rank < coordinator->ranks && status == COVEY_OK; rank++)
        status = init_agent(coordinator, &coordinator->agents[rank],
                            coordinator->rank->members[rank].workers);
    return status;
}

static int start_progress_thread(struct covey__coordinator *coordinator)
{
    int status = covey__sent_snapshots_open(&coordinator->snapshots);
    if (status != COVEY_OK)
        return status;
    status = covey__thread_start(&coordinator->progress_thread, covey__progress_thread_run,
                                 coordinator, 0);
    if (status != COVEY_OK)
        covey__sent_snapshots_close(&coordinator->snapshots);
    return status;
}

int covey__coordinator_new(struct covey__backend **backend, const struct covey__backend *base,
                           const covey_pool_options *options, void *context)
{
    struct covey__coordinator *coordinator = covey__new_aligned(1, sizeof *coordinator);
    if (!coordinator)
        return covey__system_error(ENOMEM, "make a pool");
    coordinator->base = *base;
    coordinator->base.ops = &coordinator_ops;
    coordinator->base.has_inner_pools = true;
    coordinator->rank = context;
    coordinator->is_hosted = coordinator->rank->is_hosted;
    covey__data_store_open(&coordinator->store, coordinator->rank->count);
    covey__list_init(&coordinator->queue);
    covey__list_init(&coordinator->long_chunks);
    covey__list_init(&coordinator->streams);
    covey__list_init(&coordinator->requests);
    *backend = &coordinator->base;
    int status = open_agents(coordinator);
    if (status == COVEY_OK)
        status = start_progress_thread(coordinator);
    if (status == COVEY_OK) {
        covey__thread_name(coordinator->progress_thread, options->name, "mpi");
    } else {
        destroy(*backend);
        *backend = NULL;
    }
    return status;
}
