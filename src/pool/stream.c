/*
 * Reading a task's values, and how far the task may run ahead of that.
 *
 * A bound alone would deadlock a program that waits for the task without reading. So a stream is
 * *neglected* while it has values, none is taken, and a thread waits for something that needs the
 * task to end. The bound then gives way to a far larger one, and if that is not enough either, the
 * task is refused. No thread keeps these times: a back end asks for the credit as values arrive,
 * and every so often while the task waits.
 */
#include "pool/state.h"

#include "base/clock.h"
#include "linux/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

/* The task hears of the reader's progress in steps of this weight. */
#define ANNOUNCE_EVERY (COVEY__VALUES_AHEAD / 4)

#define RAISE_BOUND_AFTER_NS COVEY_SECONDS(1)
#define RAISED_BOUND ((uint64_t)128 << 20)
#define REFUSE_AFTER_NS COVEY_SECONDS(4)
/* The same if the reader is not the thread that waits, and so may only be slow. */
#define REFUSE_SLOW_READER_AFTER_NS COVEY_SECONDS(60)
#define RUN_HERE_AFTER_NS COVEY_MS(200)
#define STOP_CLOSED_AFTER_NS COVEY_SECONDS(1)

#define WAITING "wait for a task's values"

#define IS_RELAYED (UINT64_C(1) << COVEY__CREDIT_BITS)

static bool holds_up_a_thread(covey_pool *pool, const covey_future *future)
{
    struct covey__stream_waits *waits = &pool->stream_waits;
    if (covey__future_is_awaited(future) || atomic_load(&waits->end_waiters) > 0)
        return true;
    int stalled = atomic_load(&waits->stalled);
    return stalled > 0 &&
           (stalled >= pool->backend->size || (uint64_t)stalled >= pool->room.most_jobs) &&
           atomic_load(&waits->waiters) > 0;
}

static int64_t time_neglected(covey_pool *pool, const covey_future *future,
                              struct covey__stream *stream)
{
    if (!holds_up_a_thread(pool, future) || !covey__stream_has_values(stream)) {
        stream->neglected_since = 0;
        return 0;
    }
    int64_t now = covey__now();
    uint32_t taken = atomic_load(&stream->taken);
    if (stream->neglected_since == 0 || taken != stream->taken_by_then) {
        stream->neglected_since = now;
        stream->taken_by_then = taken;
    }
    return now - stream->neglected_since;
}

/* An event loop leaves its wait for the pool to another thread. */
static bool reader_awaits_end(covey_pool *pool, struct covey__stream *stream)
{
    struct covey__stream_waits *waits = &pool->stream_waits;
    return atomic_load(&waits->end_waiters) > 0 &&
           (atomic_load(&stream->has_event_loop) ||
            atomic_load(&stream->reader) == atomic_load(&waits->last_end_waiter));
}

static struct covey__credit refusal(int status)
{
    return (struct covey__credit){.refusal = status};
}

static struct covey__credit credit_when_neglected(covey_pool *pool, struct covey__stream *stream,
                                                  int64_t neglected_ns)
{
    uint32_t emitted = atomic_load(&stream->emitted);
    uint64_t unread = stream->emitted_bytes - atomic_load(&stream->taken_bytes);
    unsigned reader = atomic_load(&stream->reader);
    bool is_left = reader_awaits_end(pool, stream);

    /* A slow task that never ends would take for ever to fill the raised bound. */
    if (is_left && neglected_ns >= REFUSE_AFTER_NS && pool->backend->mode != COVEY__OPEN)
        return refusal(COVEY_EDEADLOCK);
    if (unread < RAISED_BOUND) {
        uint32_t more = 1 + (uint32_t)((RAISED_BOUND - unread) / COVEY__BYTES_PER_WEIGHT);
        return (struct covey__credit){emitted + more, COVEY_OK};
    }
    bool may_read_on =
        reader != 0 && !is_left && reader != atomic_load(&pool->stream_waits.last_waiter);
    if (neglected_ns >= (may_read_on ? REFUSE_SLOW_READER_AFTER_NS : REFUSE_AFTER_NS))
        return refusal(COVEY_EDEADLOCK);
    return (struct covey__credit){emitted, COVEY_OK};
}

struct covey__credit covey__job_credit(covey_pool *pool, struct covey__job *job)
{
    covey_future *future = &job->future;
    struct covey__stream *stream = covey__future_stream(future);
    if (future->has_lost_value)
        return refusal(COVEY_ENOMEM);
    if (atomic_load(&future->references) == 1) /* the pool's own */
        return refusal(COVEY_ECLOSED);
    if (!stream)
        return COVEY__FIRST_CREDIT;
    uint64_t relayed = atomic_load(&stream->relayed);
    if (relayed != 0)
        return covey__credit_unpack(relayed);
    int64_t closed_at = atomic_load(&stream->closed_at);
    if (closed_at != 0) {
        covey__stream_count_stall(stream, NULL);
        return refusal(covey__passed(closed_at + STOP_CLOSED_AFTER_NS) ? COVEY_ESTOPPED
                                                                       : COVEY_ECLOSED);
    }

    struct covey__credit credit = {atomic_load(&stream->announced) + COVEY__VALUES_AHEAD, COVEY_OK};
    bool is_stalled = covey__credit_status(credit, atomic_load(&stream->emitted)) != COVEY_OK;
    covey__stream_count_stall(stream, is_stalled ? &pool->stream_waits.stalled : NULL);
    int64_t neglected_ns = time_neglected(pool, future, stream);
    return neglected_ns < RAISE_BOUND_AFTER_NS ? credit
                                               : credit_when_neglected(pool, stream, neglected_ns);
}

/* Only a pool's futures have values. A job that the pool still holds has no task to tell. */
static void renew_credit(covey_future *future, struct covey__stream *stream)
{
    covey__event_signal(&stream->credit_changed);
    struct covey__source *source = covey__future_source(future);
    if (!source)
        return;
    covey_pool *pool = COVEY__CONTAINER(source, covey_pool, source);
    struct covey__backend *backend = pool->backend;
    if (backend->ops->renew_credit && covey__job_is_released(pool, covey__job_of(future)))
        backend->ops->renew_credit(backend, covey__job_of(future));
    covey__source_release(source);
}

struct covey__value *covey__future_take_value(covey_future *future)
{
    struct covey__stream *stream = covey__future_stream(future);
    if (!stream || (future->fork_depth != covey__fork_depth && !covey__future_ended(future)))
        return NULL;
    struct covey__value *value = covey__stream_take(stream);
    uint32_t taken = atomic_load(&stream->taken);
    if (taken - atomic_load(&stream->announced) >= ANNOUNCE_EVERY) {
        atomic_store(&stream->announced, taken);
        renew_credit(future, stream);
    }
    return value;
}

/* The end is read first, since every value has arrived by then. */
static int stream_status(covey_future *future)
{
    bool has_ended = covey__future_ended(future);
    struct covey__stream *stream = covey__future_stream(future);
    if (stream && atomic_load(&stream->closed_at) != 0)
        return COVEY_EEND;
    if (stream && covey__stream_has_values(stream))
        return COVEY_OK;
    return has_ended ? COVEY_EEND : COVEY_ETIMEDOUT;
}

/*
 * A worker's slot normally goes to a spare thread while it waits, which then starts the task. In a
 * pool that has no spare threads, the worker must run it, as covey_future_result() does.
 */
static void wait_as_worker(covey_future *future, struct covey__source *source,
                           const struct covey__wait *wait)
{
    struct covey__wait step = *wait;
    step.deadline = covey__sooner(wait->deadline, covey__deadline(RUN_HERE_AFTER_NS));
    covey__source_wait(source, &step, true);
    if (!covey__wait_over(wait) && covey__passed(step.deadline) &&
        !source->ops->started(source, future))
        covey_future_result(future, covey__remaining(wait->deadline), NULL, NULL);
}

static int await_value(covey_future *future, int64_t deadline)
{
    if (future && covey__future_ended(future))
        return stream_status(future);
    int status = covey__check_handle(future, "the future");
    if (status != COVEY_OK)
        return status;
    struct covey__stream *stream = covey__future_open_stream(future);
    struct covey__source *source = covey__future_source(future);
    if (!source)
        return stream_status(future);
    for (bool is_late = false; stream;) {
        struct covey__wait wait = covey__event_wait(&stream->changed, deadline);
        status = stream_status(future);
        if (status != COVEY_ETIMEDOUT || is_late)
            break;
        if (deadline != 0 && source == covey__this_thread()->source)
            wait_as_worker(future, source, &wait);
        else
            covey__source_wait(source, &wait, true);
        is_late = covey__passed(deadline);
    }
    covey__source_release(source);
    return stream ? status : covey__system_error(ENOMEM, WAITING);
}

int covey__future_await_value(covey_future *future, int64_t timeout_ns)
{
    return await_value(future, covey__deadline(timeout_ns));
}

int covey_future_next(covey_future *future, int64_t timeout_ns, const void **data, size_t *size)
{
    struct covey__value *value = future ? covey__future_take_value(future) : NULL;
    int64_t deadline = value ? 0 : covey__deadline(timeout_ns);
    int status = COVEY_OK;
    while (!value && (status = await_value(future, deadline)) == COVEY_OK)
        value = covey__future_take_value(future);
    if (value) {
        struct covey__stream *stream = covey__future_stream(future);
        covey__value_free(stream->lent);
        stream->lent = value;
    }
    if (data)
        *data = value ? value->data : NULL;
    if (size)
        *size = value ? value->size : 0;
    return status == COVEY_EEND && future->status != COVEY_OK ? future->status : status;
}

int covey__future_signal_value(covey_future *future, int fd)
{
    if (covey__future_ended(future))
        return COVEY_OK;
    int status = covey__check_handle(future, "the future");
    if (status != COVEY_OK)
        return status;
    struct covey__stream *stream = covey__future_open_stream(future);
    if (!stream)
        return covey__future_ended(future) ? COVEY_OK : covey__system_error(ENOMEM, WAITING);
    int own = fd >= 0 ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    if (fd >= 0 && own < 0)
        return covey__system_error(errno, WAITING);
    atomic_store(&stream->has_event_loop, true);
    int earlier = atomic_exchange(&stream->signal_fd, own);
    covey__close(&earlier);
    return COVEY_OK;
}

void covey__future_close_stream(covey_future *future)
{
    if (future->fork_depth != covey__fork_depth)
        return;
    struct covey__stream *stream = covey__future_open_stream(future);
    if (!stream) {
        covey_future_stop(future);
        return;
    }
    atomic_store(&stream->closed_at, covey__now());
    covey__stream_wake_reader(stream);
    covey__future_give_up_retries(future);
    renew_credit(future, stream);
}

void covey__future_relay(covey_future *future, struct covey__credit credit)
{
    struct covey__stream *stream = covey__future_open_stream(future);
    if (stream) {
        atomic_store(&stream->relayed, IS_RELAYED | covey__credit_pack(credit));
        renew_credit(future, stream);
    }
}

void covey__pool_expect_end(covey_pool *pool)
{
    covey__count_end_waiter(&pool->stream_waits, 1);
}
