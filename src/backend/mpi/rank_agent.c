/* A rank's side of the pool: following its tasks, and carrying out the coordinator's orders. */
#include "backend/mpi/rank_agent.h"

#include "backend/process/owner/stalls.h"
#include "backend/process/process.h"
#include "base/clock.h"
#include "base/error.h"
#include "pool/run.h"
#include "pool/stream.h"
#include "pool/trace.h"

#include <stdlib.h>
#include <string.h>

/* The pool's counts are read this often, and whenever a task has met trouble. */
#define HEALTH_NS COVEY_MS(5)
/* A task for which a worker should be free is given back only after it has waited so long here. */
#define RETURN_AFTER_NS COVEY_MS(50)
/* Tasks go to the workers in runs, each with one wake-up. */
#define LONGEST_RUN 128
/* About what it takes to send the rest of a chunk to another rank. */
#define RESEND_NS COVEY_MS(2)
#define RESEND_NS_PER_BYTE 4

/* A slot, and the task in it. */
struct covey__task_slot {
    struct covey__link link;               /* in `waiting` or `running` */
    struct covey__job *job;                /* NULL if there is none */
    struct covey__chunk_progress reported; /* these two are a chunk's */
    int64_t resend_ns;
};

/* Tasks that have arrived and are not yet in the pool. */
struct arrivals {
    size_t count;
    struct covey__job *jobs[LONGEST_RUN];
    uint32_t slots[LONGEST_RUN];
};

static struct covey__task_slot *task_of(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__task_slot, link);
}

static uint32_t slot_of(const struct covey__rank_agent *agent, const struct covey__task_slot *task)
{
    return (uint32_t)(task - agent->slots);
}

static void send_report(struct covey__rank_agent *agent, int kind, uint32_t slot)
{
    covey__transport_put(&agent->transport, 0, kind, slot, 0, COVEY__NO_PAYLOAD);
}

static void check_health(struct covey__rank_agent *agent)
{
    agent->check_health_at = covey__deadline(HEALTH_NS);
    const char *why = covey__pool_broken(agent->pool);
    if (why && !agent->break_reported) {
        agent->break_reported = true;
        covey__transport_put(&agent->transport, 0, COVEY__POOL_BROKE, 0, 0,
                             covey__text_payload(why));
    }
    covey_pool_report report = COVEY_POOL_REPORT_INIT;
    covey_pool_stats(agent->pool, &report);
    struct covey__agent_counts counts = {report.retries, report.restarts};
    if (memcmp(&counts, &agent->counts, sizeof counts) != 0) {
        agent->counts = counts;
        memcpy(covey__transport_put(&agent->transport, 0, COVEY__COUNTS, 0, sizeof counts,
                                    COVEY__NO_PAYLOAD),
               &counts, sizeof counts);
    }
}

static void report_outcome(struct covey__rank_agent *agent, uint32_t slot,
                           struct covey__task_outcome outcome, struct covey__payload payload)
{
    /* These may have cost a worker, and the coordinator must hear of a break before it does of
     * them. */
    bool killed = outcome.status == COVEY_ESTOPPED || outcome.status == COVEY_EOVERTIME;
    if (killed || outcome.status == COVEY_ECRASHED || outcome.status == COVEY_EBROKEN ||
        outcome.attempts > 1)
        check_health(agent);
    memcpy(covey__transport_put(&agent->transport, 0, COVEY__ENDED, slot, sizeof outcome, payload),
           &outcome, sizeof outcome);
}

/* Ends a task that the pool has not taken, with this thread's last error. */
static void refuse(struct covey__rank_agent *agent, uint32_t slot, int status)
{
    struct covey__task_outcome outcome = {.status = COVEY_EBROKEN, .exit_code = -1};
    if (status != COVEY_EBROKEN) {
        outcome.status = COVEY_EFAILED;
        outcome.code = status;
    }
    report_outcome(agent, slot, outcome, covey__text_payload(covey_last_error()));
}

/* Empties a slot, and gives its reference to the future. */
static covey_future *clear_slot(struct covey__rank_agent *agent, struct covey__task_slot *task)
{
    covey_future *future = &task->job->future;
    covey__list_remove(&task->link);
    task->job = NULL;
    agent->assigned--;
    return future;
}

static void free_future(void *future)
{
    covey_future_free(future);
}

/* Reports any news of a task that is a chunk. */
static void report_progress(struct covey__rank_agent *agent, struct covey__task_slot *task,
                            int kind, bool is_over)
{
    struct covey__job *job = task->job;
    if (!covey__job_chunk(job))
        return;
    struct covey__chunk_progress progress =
        covey__host_chunk_progress(covey__pool_backend(agent->pool), job);
    progress.has_long_rest &= !is_over && covey__now() - job->submitted_ns > task->resend_ns;
    if (memcmp(&progress, &task->reported, sizeof progress) == 0)
        return;
    task->reported = progress;
    memcpy(covey__transport_put(&agent->transport, 0, kind, slot_of(agent, task), sizeof progress,
                                COVEY__NO_PAYLOAD),
           &progress, sizeof progress);
}

static void free_value(void *value)
{
    covey__value_free(value);
}

/* Taking a value here must give the task no credit, since the reader is on rank 0. */
static void report_values(struct covey__rank_agent *agent, struct covey__task_slot *task)
{
    covey_future *future = &task->job->future;
    struct covey__stream *stream = covey__future_stream(future);
    if (stream && atomic_load(&stream->relayed) == 0)
        covey__future_relay(future, COVEY__FIRST_CREDIT);
    for (struct covey__value *value; stream && (value = covey__future_take_value(future));) {
        uint64_t held = value->held;
        struct covey__payload payload = {value->data, value->size, free_value, value};
        *(uint64_t *)covey__transport_put(&agent->transport, 0, COVEY__VALUE, slot_of(agent, task),
                                          sizeof held, payload) = held;
    }
}

/* Reports the task's values, and then the task if it has ended, as seen at `now` or later. */
static bool report_if_ended(struct covey__rank_agent *agent, struct covey__task_slot *task,
                            int64_t now)
{
    bool has_ended = covey__future_ended(&task->job->future);
    report_values(agent, task);
    if (!has_ended)
        return false;
    report_progress(agent, task, COVEY__PROGRESSED, true);
    int64_t age_ns = now - task->job->submitted_ns - task->job->future.queued_ns;
    covey_future *future = clear_slot(agent, task);
    struct covey__task_outcome outcome = {.age_ns =
                                              age_ns > future->run_ns ? age_ns : future->run_ns,
                                          .run_ns = future->run_ns,
                                          .code = future->code,
                                          .pid = future->pid,
                                          .status = (int16_t)future->status,
                                          .exit_code = future->exit_code,
                                          .attempts = future->attempts,
                                          .signal = future->signal,
                                          .backtrace_size = strlen(covey_future_backtrace(future))};
    if (future->is_mapped)
        outcome.kept_as = covey__data_cache_keep_result(&agent->cache, future->snapshot);
    size_t size = future->size + (outcome.backtrace_size > 0 ? 1 + outcome.backtrace_size : 0);
    report_outcome(agent, slot_of(agent, task), outcome,
                   (struct covey__payload){future->payload, size, free_future, future});
    return true;
}

/* Tasks start in order, so the first that has not ends the search. */
static void poll_tasks(struct covey__rank_agent *agent)
{
    if (agent->assigned == 0)
        return;
    struct covey__backend *backend = covey__pool_backend(agent->pool);
    covey__futex never = 0;
    backend->ops->wait(backend, &(struct covey__wait){.word = &never}, false);
    int64_t now = covey__now();
    for (struct covey__link *next, *link = agent->running.next; link != &agent->running;
         link = next) {
        next = link->next;
        report_if_ended(agent, task_of(link), now);
    }
    while (!covey__list_empty(&agent->waiting)) {
        struct covey__task_slot *task = task_of(agent->waiting.next);
        if (report_if_ended(agent, task, now))
            continue;
        if (!backend->ops->started(backend, task->job))
            break;
        /* A job that a shutdown has just ended counts as started too. */
        if (report_if_ended(agent, task, now))
            continue;
        covey__list_remove(&task->link);
        covey__list_insert(&agent->running, &task->link);
        send_report(agent, COVEY__STARTED, slot_of(agent, task));
    }
    for (struct covey__link *link = agent->running.next; link != &agent->running; link = link->next)
        report_progress(agent, task_of(link), COVEY__PROGRESSED, false);
}

static void enqueue(struct covey__rank_agent *agent, struct arrivals *arrivals)
{
    int status = covey__pool_enqueue(agent->pool, arrivals->jobs, arrivals->count);
    for (size_t i = 0; i < arrivals->count; i++) {
        if (status != COVEY_OK) {
            refuse(agent, arrivals->slots[i], status);
            continue;
        }
        struct covey__task_slot *task = &agent->slots[arrivals->slots[i]];
        task->job = arrivals->jobs[i];
        covey__list_insert(&agent->waiting, &task->link);
        agent->assigned++;
    }
    arrivals->count = 0;
}

/* The argument is received where the workers read it. A NULL `job` drops it. */
static int receive_argument(struct covey__rank_agent *agent, const struct covey__mpi_record *record,
                            struct covey__job *job)
{
    struct covey__blob *blob = job ? covey__job_arguments(job) : NULL;
    void *destination = blob ? blob->data : job ? job->arg : NULL;
    covey__transport_take(&agent->transport, record, destination);
    struct covey__snapshot_list *snapshots;
    int status = covey__data_cache_locate(&agent->cache, destination, &snapshots);
    if (status != COVEY_OK)
        covey__job_abandon(agent->pool, job);
    else if (snapshots && blob && covey__job_chunk(job))
        blob->snapshots = snapshots;
    else if (snapshots)
        covey__job_hold_snapshots(agent->pool, job, snapshots, 0);
    return status;
}

/* The local pool takes it as whole, so that it is cut only to lose its rest. */
static int make_chunk(struct covey__rank_agent *agent, const struct covey__mpi_record *record,
                      const covey_submit_options *options, struct covey__job **job)
{
    const struct covey__assignment *assignment = covey__mpi_record_body(record);
    struct covey__job_spec spec = {
        .arg_size = (size_t)record->payload_size, .options = options, .group = agent->chunks};
    int status = covey__chunk_make(job, agent->pool, spec, assignment->count, false);
    if (status != COVEY_OK)
        return status;
    covey__job_chunk(*job)->first = assignment->first;
    struct covey__task_slot *task = &agent->slots[record->slot];
    task->reported = (struct covey__chunk_progress){.count = assignment->count};
    task->resend_ns = RESEND_NS + (int64_t)record->payload_size * RESEND_NS_PER_BYTE;
    return COVEY_OK;
}

static void admit(struct covey__rank_agent *agent, const struct covey__mpi_record *record,
                  struct arrivals *arrivals)
{
    const struct covey__assignment *assignment = covey__mpi_record_body(record);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = assignment->time_limit_ns;
    options.grace_ns = assignment->grace_ns;
    options.memory_limit = assignment->memory_limit != 0 ? assignment->memory_limit : UINT64_MAX;
    options.retries = assignment->retries;
    uint16_t name = agent->next_name;
    agent->next_name = 0;
    covey_fn *fn = NULL;
    struct covey__job *job = NULL;
    int status = covey__data_cache_find(&agent->cache, assignment, &fn, &options.shared);
    bool is_chunk = assignment->call == COVEY__CALL_RUN;
    if (status == COVEY_OK && is_chunk)
        status = make_chunk(agent, record, &options, &job);
    else if (status == COVEY_OK)
        status = covey__job_new(&job, agent->pool, fn, (size_t)record->payload_size, &options,
                                COVEY_FOREVER);
    if (status == COVEY_OK)
        status = receive_argument(agent, record, job);
    else
        receive_argument(agent, record, NULL);
    if (status == COVEY__EFULL)
        send_report(agent, COVEY__RETURNED, record->slot);
    else if (status != COVEY_OK)
        refuse(agent, record->slot, status);
    if (status != COVEY_OK)
        return;
    job->call = (uint8_t)assignment->call;
    if (name != 0)
        job->name = name;
    if (is_chunk) { /* it goes alone, since its group is its own */
        covey_future_ref(&job->future);
        enqueue(agent, arrivals);
    }
    arrivals->jobs[arrivals->count] = job;
    arrivals->slots[arrivals->count++] = record->slot;
    if (is_chunk)
        enqueue(agent, arrivals);
}

static bool cancel_if_unstarted(struct covey__job *job)
{
    struct covey__run *chunk = covey__job_chunk(job);
    if (chunk)
        chunk->is_recalled = true;
    bool is_cancelled = covey_future_cancel(&job->future) == COVEY_OK;
    if (chunk)
        chunk->is_recalled = false;
    return is_cancelled;
}

/* The chunk has started, so the cancel meets only its rest. */
static void return_rest(struct covey__rank_agent *agent, struct covey__task_slot *task)
{
    if (task->job) {
        report_progress(agent, task, COVEY__PROGRESSED, false);
        covey_future_cancel(&task->job->future);
        report_progress(agent, task, COVEY__REST_RETURNED, false);
    }
    send_report(agent, COVEY__RECALLED, 0);
}

/* Newest first: the workers take the oldest, and the coordinator puts each at the front of its
 * queue. */
static void return_tasks(struct covey__rank_agent *agent)
{
    poll_tasks(agent);
    int64_t now = covey__now();
    while (!covey__list_empty(&agent->waiting)) {
        struct covey__task_slot *task = task_of(agent->waiting.previous);
        bool has_a_worker = agent->assigned <= agent->workers;
        if ((has_a_worker && now - task->job->submitted_ns < RETURN_AFTER_NS) ||
            !cancel_if_unstarted(task->job))
            break;
        covey_future_free(clear_slot(agent, task));
        send_report(agent, COVEY__RETURNED, slot_of(agent, task));
    }
    send_report(agent, COVEY__RECALLED, 0);
}

/* What became of the task goes first, so that the asker finds its future up to date. */
static void cancel_or_stop(struct covey__rank_agent *agent, const struct covey__mpi_record *record)
{
    struct covey__task_slot *task = &agent->slots[record->slot];
    uint32_t reply = COVEY__NOT_HERE;
    if (task->job) {
        covey_future *future = &task->job->future;
        int status =
            record->kind == COVEY__STOP ? covey_future_stop(future) : covey_future_cancel(future);
        reply = status == COVEY_OK ? COVEY__GRANTED : COVEY__REFUSED;
        if (!report_if_ended(agent, task, covey__now()))
            poll_tasks(agent);
    }
    send_report(agent, COVEY__REPLY, reply);
}

static void send_stack(struct covey__rank_agent *agent, const struct covey__task_slot *task)
{
    char *text = covey__transport_calloc(agent->transport.comm, 1, COVEY__STACK_TEXT_SIZE);
    size_t length =
        task->job ? covey__host_stack(covey__pool_backend(agent->pool), task->job, text) : 0;
    covey__transport_put(&agent->transport, 0, COVEY__REPLY, COVEY__GRANTED, 0,
                         (struct covey__payload){text, length, free, text});
}

/* The slot of a job that has started, or -1. The agent may have yet to see that start. */
static int32_t find_slot(struct covey__rank_agent *agent, const struct covey__job *job)
{
    struct covey__link *lists[] = {&agent->running, &agent->waiting};
    for (size_t i = 0; i < sizeof lists / sizeof(struct covey__link *); i++) {
        for (struct covey__link *link = lists[i]->next; link != lists[i]; link = link->next) {
            if (task_of(link)->job == job)
                return (int32_t)slot_of(agent, task_of(link));
        }
    }
    return -1;
}

/* A worker that has broken its pool must not seem ready, so the news of that goes first. */
static void inspect(struct covey__rank_agent *agent, int index)
{
    struct covey__worker_activity activity =
        covey__host_activity(covey__pool_backend(agent->pool), index);
    struct covey__inspection inspection = {.report = COVEY_WORKER_REPORT_INIT,
                                           .running_ns = activity.running_ns,
                                           .slot =
                                               activity.job ? find_slot(agent, activity.job) : -1,
                                           .is_starting = activity.is_starting};
    if (activity.job)
        covey_future_free(&activity.job->future);
    covey_worker_stats(agent->pool, index, &inspection.report);
    if (covey__pool_broken(agent->pool) && !agent->closed)
        check_health(agent);
    memcpy(covey__transport_put(&agent->transport, 0, COVEY__REPLY, COVEY__GRANTED,
                                sizeof inspection, COVEY__NO_PAYLOAD),
           &inspection, sizeof inspection);
}

static void give_up(struct covey__rank_agent *agent, const struct covey__mpi_record *record)
{
    if (record->slot == COVEY__BROKEN) {
        agent->break_reported = true;
        covey__pool_break(agent->pool, covey__mpi_record_text(record));
    } else {
        covey_pool_shutdown(agent->pool, (int)record->slot - COVEY__DRAINING, 0);
    }
}

static void note_name(struct covey__rank_agent *agent, const char *text)
{
    struct covey__trace *trace = covey__pool_trace(agent->pool);
    agent->next_name = trace ? covey__trace_import_name(trace, text) : 0;
}

static void handle_order(struct covey__rank_agent *agent, const struct covey__mpi_record *record)
{
    switch (record->kind) {
    case COVEY__NAME:
        note_name(agent, covey__mpi_record_text(record));
        break;
    case COVEY__RECALL:
        return_tasks(agent);
        break;
    case COVEY__CUT_CHUNK:
        return_rest(agent, &agent->slots[record->slot]);
        break;
    case COVEY__CREDIT:
        if (agent->slots[record->slot].job)
            covey__future_relay(&agent->slots[record->slot].job->future,
                                *(const struct covey__credit *)covey__mpi_record_body(record));
        break;
    case COVEY__CANCEL:
    case COVEY__STOP:
        cancel_or_stop(agent, record);
        break;
    case COVEY__STACK:
        send_stack(agent, &agent->slots[record->slot]);
        break;
    case COVEY__INSPECT:
        inspect(agent, (int)record->slot);
        break;
    case COVEY__GIVE_UP:
        give_up(agent, record);
        break;
    case COVEY__CLOSE:
        agent->closing = true;
        break;
    case COVEY__QUIT:
        agent->has_quit = true;
        agent->status = -(int)record->slot;
        if (agent->status != COVEY_OK)
            covey__set_error("%s", covey__mpi_record_text(record));
        break;
    default:
        covey__data_cache_update(&agent->cache, &agent->transport, record, agent->pool);
    }
}

static void read_orders(struct covey__rank_agent *agent)
{
    struct arrivals arrivals;
    arrivals.count = 0;
    for (const struct covey__mpi_record *record;
         (record = covey__transport_next(&agent->transport));) {
        bool is_small_task =
            record->kind == COVEY__RUN && record->payload_size <= COVEY__SMALL_PAYLOAD;
        if (!is_small_task || arrivals.count == LONGEST_RUN)
            enqueue(agent, &arrivals);
        if (record->kind == COVEY__RUN)
            admit(agent, record, &arrivals);
        else
            handle_order(agent, record);
    }
    enqueue(agent, &arrivals);
}

static void watch_pool(struct covey__rank_agent *agent)
{
    poll_tasks(agent);
    agent->closed =
        agent->closing && covey_pool_shutdown(agent->pool, COVEY_SHUTDOWN_DRAIN, 0) == COVEY_OK;
    if (agent->closed || covey__passed(agent->check_health_at))
        check_health(agent);
    if (agent->closed)
        send_report(agent, COVEY__CLOSED, 0);
}

bool covey__rank_agent_step(struct covey__rank_agent *agent)
{
    bool received = !agent->has_quit && covey__transport_receive(&agent->transport);
    if (received)
        read_orders(agent);
    if (!agent->closed && !agent->has_quit)
        watch_pool(agent);
    return covey__transport_flush(&agent->transport) || received;
}

static void keep_group(struct covey__group *group)
{
    (void)group;
}

static void free_group(struct covey__group *group)
{
    free(group);
}

void covey__rank_agent_open(struct covey__rank_agent *agent, MPI_Comm comm, covey_pool *pool)
{
    *agent = (struct covey__rank_agent){.pool = pool, .closed = !pool};
    agent->workers = pool ? (size_t)covey__pool_backend(pool)->workers : 0;
    agent->slots = covey__transport_calloc(comm, agent->workers * COVEY__SLOTS_PER_WORKER,
                                           sizeof *agent->slots);
    agent->chunks = covey__transport_calloc(comm, 1, sizeof *agent->chunks);
    covey__group_init(agent->chunks);
    covey__group_abandon(agent->chunks, keep_group);
    covey__list_init(&agent->waiting);
    covey__list_init(&agent->running);
    covey__transport_open(&agent->transport, comm, COVEY__REPORTS, 1);
}

void covey__rank_agent_close(struct covey__rank_agent *agent)
{
    covey__transport_close(&agent->transport);
    covey__data_cache_close(&agent->cache);
    if (!agent->closed)
        covey_pool_shutdown(agent->pool, COVEY_SHUTDOWN_STOP, 0);
    covey__group_abandon(agent->chunks, free_group);
    free(agent->slots);
}
