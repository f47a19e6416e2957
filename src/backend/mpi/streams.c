/*
 * The coordinator's side of tasks that emit. An agent sends each value on as it comes, and its task
 * has the credit that the pool on rank 0 gives, so the run-ahead is the same as on one machine.
 */
#include "backend/mpi/coordinator.h"

void covey__streams_follow(struct covey__coordinator *coordinator, struct covey__job *job)
{
    struct covey__stream *stream = covey__future_stream(&job->future);
    uint8_t stage = atomic_load(&job->stage);
    if (!stream || stream->is_remote ||
        (stage != COVEY__STAGE_ASSIGNED && stage != COVEY__STAGE_RUNNING))
        return;
    stream->is_remote = true;
    stream->credit_sent = COVEY__FIRST_CREDIT;
    covey__list_insert(&coordinator->streams, &job->link);
}

void covey__streams_forget(struct covey__job *job)
{
    struct covey__stream *stream = covey__future_stream(&job->future);
    if (stream && stream->is_remote) {
        stream->is_remote = false;
        covey__list_remove(&job->link);
    }
}

/* Only this thread ends a job that has a slot, so the job outlasts the release of the lock. */
void covey__streams_take_value(struct covey__coordinator *coordinator, struct covey__job *job,
                               const struct covey__mpi_record *record)
{
    if (!covey__future_open_stream(&job->future)) /* without one, the task could get no credit */
        covey__transport_out_of_memory(coordinator->rank->comm);
    size_t size = (size_t)record->payload_size;
    if (size > COVEY__SMALL_PAYLOAD)
        covey__unlock(&coordinator->lock);
    struct covey__value *value = covey__value_new(coordinator->base.buffer_cache, size);
    covey__transport_take(&coordinator->rank->orders, record, value ? value->data : NULL);
    if (size > COVEY__SMALL_PAYLOAD)
        covey__lock(&coordinator->lock);
    if (value)
        value->held = (size_t) * (const uint64_t *)covey__mpi_record_body(record);
    covey__future_put_value(&job->future, value);
    covey__streams_follow(coordinator, job);
}

void covey__streams_send_credit(struct covey__coordinator *coordinator)
{
    struct covey__link *streams = &coordinator->streams;
    for (struct covey__link *link = streams->next; link != streams; link = link->next) {
        struct covey__job *job = COVEY__CONTAINER(link, struct covey__job, link);
        struct covey__stream *stream = covey__future_stream(&job->future);
        struct covey__credit credit = coordinator->base.events->credit(coordinator->base.pool, job);
        if (covey__credit_pack(credit) == covey__credit_pack(stream->credit_sent))
            continue;
        stream->credit_sent = credit;
        memcpy(covey__transport_put(&coordinator->rank->orders, (int)job->holder, COVEY__CREDIT,
                                    (uint32_t)job->position, sizeof credit, COVEY__NO_PAYLOAD),
               &credit, sizeof credit);
    }
}
