/* The coordinator's thread: it reads the agents' reports, sends orders, and runs rank 0's agent. */
#include "backend/mpi/coordinator.h"

#include "base/clock.h"
#include "base/error.h"
#include "embed/mpi.h"
#include "snapshot/result.h"

#include <stdio.h>

static const char *name_of_sender(const struct covey__rank *rank)
{
    return rank->members[rank->orders.source].name;
}

/* Receives a large result into a snapshot. Without room for one, it leaves it to be taken. */
static bool take_into_snapshot(struct covey__transport *transport,
                               const struct covey__mpi_record *record,
                               struct covey__snapshot **snapshot)
{
    size_t size = (size_t)record->payload_size;
    void *data = covey__snapshot_new_for_result(snapshot, size) == COVEY_OK
                     ? covey__result_begin_writing(&(*snapshot)->locator, (*snapshot)->locator.fd)
                     : NULL;
    if (data) {
        covey__transport_take(transport, record, data);
        covey__result_end_writing(data, size);
    }
    return data != NULL;
}

/* Gives the future's new payload, or NULL. A message has room for its terminator. */
static char *receive(struct covey__coordinator *coordinator, const struct covey__mpi_record *record,
                     covey_future *future, bool is_result)
{
    struct covey__transport *transport = &coordinator->rank->orders;
    size_t size = (size_t)record->payload_size;
    struct covey__snapshot *snapshot = NULL;
    bool is_taken = is_result && size >= COVEY__LEAST_MAPPED_RESULT &&
                    take_into_snapshot(transport, record, &snapshot);
    bool is_mapped = is_taken && covey__future_map(future, snapshot);
    char *payload = is_mapped ? future->payload
                              : covey__future_reserve(future, coordinator->base.buffer_cache,
                                                      size + !is_result);
    if (!is_taken)
        covey__transport_take(transport, record, payload);
    else if (!is_mapped && payload)
        memcpy(payload, snapshot->data, size);
    covey__snapshot_release(snapshot);
    return payload;
}

/* Gives the job's status. It lets the lock go for a large payload. */
static int take_payload(struct covey__coordinator *coordinator,
                        const struct covey__mpi_record *record, struct covey__job *job, int status)
{
    size_t size = (size_t)record->payload_size;
    if (size > COVEY__SMALL_PAYLOAD)
        covey__unlock(&coordinator->lock);
    char *destination = receive(coordinator, record, &job->future, status == COVEY_OK);
    if (size > COVEY__SMALL_PAYLOAD)
        covey__lock(&coordinator->lock);

    if (destination && status != COVEY_OK) {
        destination[size] = '\0';
        const struct covey__task_outcome *outcome = covey__mpi_record_body(record);
        job->future.has_backtrace = outcome->backtrace_size > 0;
        job->future.size = size - job->future.has_backtrace - (size_t)outcome->backtrace_size;
        /* A pid, or a failure to deliver the task, means little without its machine. */
        if (status == COVEY_ECRASHED || (status == COVEY_EFAILED && job->future.attempts == 0))
            covey__future_format(&job->future, "%s: %s", name_of_sender(coordinator->rank),
                                 destination);
    } else if (!destination && status == COVEY_OK) {
        covey__future_format(&job->future, "there is no memory for the task's result of %zu bytes",
                             size);
        job->future.code = COVEY_ENOMEM;
        return COVEY_EFAILED;
    }
    return status;
}

static void end_job(struct covey__coordinator *coordinator, struct covey__agent_state *agent,
                    const struct covey__mpi_record *record, int64_t now)
{
    const struct covey__task_outcome *outcome = covey__mpi_record_body(record);
    struct covey__job *job = agent->jobs[record->slot];
    covey_future *future = &job->future;
    int64_t queued_ns = now - outcome->age_ns - job->submitted_ns;
    future->queued_ns = queued_ns > 0 ? queued_ns : 0;
    future->run_ns = outcome->run_ns;
    future->code = outcome->code;
    future->pid = outcome->pid;
    future->attempts = outcome->attempts;
    future->exit_code = outcome->exit_code;
    future->signal = (uint8_t)outcome->signal;
    if (outcome->attempts > 0)
        covey__schedule_progressed(coordinator, agent, outcome->run_ns, now);
    else if (outcome->status == COVEY_ECANCELLED && agent->assigned > agent->workers)
        covey__schedule_stall(agent, now);
    int status = take_payload(coordinator, record, job, outcome->status);
    if (outcome->kept_as != 0)
        covey__sent_snapshots_note_result(coordinator, future->is_mapped ? future->snapshot : NULL,
                                          (int)job->holder, outcome->kept_as);
    covey__schedule_end(coordinator, covey__schedule_unassign(agent, record->slot), status);
}

static void requeue(struct covey__coordinator *coordinator, struct covey__agent_state *agent,
                    uint32_t slot, int64_t now)
{
    struct covey__job *job = covey__schedule_unassign(agent, slot);
    covey__set_stage(job, COVEY__STAGE_QUEUED);
    covey__list_insert(coordinator->queue.next, &job->link);
    covey__schedule_stall(agent, now);
}

static struct covey__request *take_request(struct covey__link *list)
{
    struct covey__request *request = COVEY__CONTAINER(list->next, struct covey__request, link);
    covey__list_remove(&request->link);
    return request;
}

static void answer(struct covey__coordinator *coordinator, struct covey__request *request,
                   int reply)
{
    request->reply = reply;
    request->answered = true;
    coordinator->unanswered--;
    covey__event_signal(&coordinator->answered);
}

static void take_inspection(const struct covey__agent_state *agent, struct covey__request *request,
                            const struct covey__inspection *inspection)
{
    *request->report = inspection->report;
    if (!request->activity)
        return;
    struct covey__job *job = inspection->slot >= 0 ? agent->jobs[inspection->slot] : NULL;
    if (job)
        covey_future_ref(&job->future);
    *request->activity = (struct covey__worker_activity){
        .job = job, .running_ns = inspection->running_ns, .is_starting = inspection->is_starting};
}

static void take_reply(struct covey__coordinator *coordinator, struct covey__agent_state *agent,
                       const struct covey__mpi_record *record)
{
    struct covey__request *request = take_request(&agent->requests);
    if (request->kind == COVEY__INSPECT)
        take_inspection(agent, request, covey__mpi_record_body(record));
    covey__transport_take(&coordinator->rank->orders, record, request->stack);
    request->stack_length = (size_t)record->payload_size;
    answer(coordinator, request, (int)record->slot);
}

static void break_pool(struct covey__coordinator *coordinator,
                       const struct covey__mpi_record *record)
{
    char message[COVEY__MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s: %s", name_of_sender(coordinator->rank),
             covey__mpi_record_text(record));
    coordinator->base.events->broken(coordinator->base.pool, message);
}

static void take_report(struct covey__coordinator *coordinator, struct covey__agent_state *agent,
                        const struct covey__mpi_record *record, int64_t now)
{
    switch (record->kind) {
    case COVEY__STARTED:
        covey__set_stage(agent->jobs[record->slot], COVEY__STAGE_RUNNING);
        agent->running++;
        covey__schedule_progressed(coordinator, agent, -1, now);
        break;
    case COVEY__VALUE:
        covey__streams_take_value(coordinator, agent->jobs[record->slot], record);
        break;
    case COVEY__ENDED:
        end_job(coordinator, agent, record, now);
        break;
    case COVEY__PROGRESSED:
    case COVEY__REST_RETURNED:
        covey__schedule_note_chunk(coordinator, agent->jobs[record->slot],
                                   covey__mpi_record_body(record),
                                   record->kind == COVEY__REST_RETURNED);
        break;
    case COVEY__RETURNED:
        requeue(coordinator, agent, record->slot, now);
        break;
    case COVEY__RECALLED:
        agent->recalling = false;
        break;
    case COVEY__REPLY:
        take_reply(coordinator, agent, record);
        break;
    case COVEY__COUNTS:
        agent->counts = *(const struct covey__agent_counts *)covey__mpi_record_body(record);
        break;
    case COVEY__POOL_BROKE:
        break_pool(coordinator, record);
        break;
    default:
        agent->closed = true;
        if (--coordinator->open_agents == 0 && !coordinator->is_hosted)
            coordinator->base.events->finished(coordinator->base.pool);
    }
}

/* About one batch from each rank, so that scheduling runs neither late nor too often. */
static bool read_reports(struct covey__coordinator *coordinator)
{
    struct covey__transport *transport = &coordinator->rank->orders;
    int batches = 0;
    for (; batches < coordinator->ranks && covey__transport_receive(transport); batches++) {
        int64_t now = covey__now();
        covey__lock(&coordinator->lock);
        for (const struct covey__mpi_record *record; (record = covey__transport_next(transport));)
            take_report(coordinator, &coordinator->agents[transport->source], record, now);
        covey__unlock(&coordinator->lock);
    }
    return batches > 0;
}

/* A job's slot is looked up only now, when nothing can come between that and the order. */
static void send_requests(struct covey__coordinator *coordinator)
{
    while (!covey__list_empty(&coordinator->requests)) {
        struct covey__request *request = take_request(&coordinator->requests);
        const struct covey__job *job = request->job;
        if (job && (job->stage == COVEY__STAGE_QUEUED || job->stage == COVEY__STAGE_ENDED)) {
            answer(coordinator, request, COVEY__NOT_HERE);
            continue;
        }
        int rank = job ? (int)job->holder : request->rank;
        uint32_t slot = job ? (uint32_t)job->position : (uint32_t)request->worker;
        covey__transport_put(&coordinator->rank->orders, rank, request->kind, slot, 0,
                             COVEY__NO_PAYLOAD);
        covey__list_insert(&coordinator->agents[rank].requests, &request->link);
    }
}

static void order_all(struct covey__coordinator *coordinator, int kind, int mode)
{
    const char *why = mode == COVEY__BROKEN ? covey__pool_broken(coordinator->base.pool) : "";
    for (int rank = 0; rank < coordinator->ranks; rank++) {
        if (!coordinator->agents[rank].closed)
            covey__transport_put(&coordinator->rank->orders, rank, kind, (uint32_t)mode, 0,
                                 covey__text_payload(why));
    }
}

/* Returns false when there will be no more. */
static bool give_orders(struct covey__coordinator *coordinator)
{
    covey__lock(&coordinator->lock);
    int mode = atomic_load(&coordinator->base.mode);
    if (mode >= COVEY__CANCELLING && mode > coordinator->mode_sent) {
        coordinator->mode_sent = mode;
        order_all(coordinator, COVEY__GIVE_UP, mode);
    }
    send_requests(coordinator);
    covey__streams_send_credit(coordinator);
    covey__data_store_unshare(coordinator);
    if (mode >= COVEY__CANCELLING)
        covey__schedule_end_queued(coordinator);
    else
        covey__schedule(coordinator, covey__now());
    if (mode != COVEY__OPEN && !coordinator->closing &&
        coordinator->base.events->drained(coordinator->base.pool)) {
        coordinator->closing = true;
        order_all(coordinator, COVEY__CLOSE, COVEY__DRAINING);
    }
    bool is_over = coordinator->is_hosted ? coordinator->open_agents == 0 : coordinator->freed;
    bool more = !is_over || coordinator->unanswered > 0;
    covey__unlock(&coordinator->lock);
    return more;
}

/* A host may free its pool late or never, and needs to know when MPI is no longer in use. */
static void finish_hosted(struct covey__coordinator *coordinator)
{
    covey__rank_leave(coordinator->rank);
    covey__snapshot_cache_close(&coordinator->base.snapshot_cache);
    coordinator->base.events->finished(coordinator->base.pool);
    covey__event_signal(&coordinator->left);
}

void *covey__progress_thread_run(void *context)
{
    struct covey__coordinator *coordinator = context;
    struct covey__polling polling = {0};
    int64_t trim_at = covey__deadline(COVEY__TRIM_NS);
    for (;;) {
        struct covey__wait wakeup = covey__event_wait(&coordinator->wakeup, COVEY_FOREVER);
        bool active = read_reports(coordinator);
        covey__deferred_flush();
        bool more = give_orders(coordinator);
        covey__deferred_flush();
        if (!more)
            break;
        covey__sent_snapshots_sweep(coordinator);
        active |= covey__transport_flush(&coordinator->rank->orders);
        if (coordinator->agents[0].workers > 0)
            active |= covey__rank_agent_step(&coordinator->rank->agent);
        if (covey__passed(trim_at)) {
            covey__backend_trim(&coordinator->base);
            trim_at = covey__deadline(COVEY__TRIM_NS);
        }
        covey__polling_pause(&polling, active, &wakeup);
    }
    covey__rank_quit_all(coordinator->rank, COVEY_OK);
    covey__sent_snapshots_close(&coordinator->snapshots);
    if (coordinator->is_hosted)
        finish_hosted(coordinator);
    return NULL;
}
