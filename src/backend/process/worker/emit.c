/* How a task in a worker process emits: each value is a record in the ring (B10). */
#include "backend/process/worker/worker.h"

#include "base/clock.h"
#include "linux/descriptor.h"

/* A task that waits for credit has the supervisor look at it, less often the longer it waits. */
#define SHORTEST_SLEEP_NS COVEY_MS(2)
#define LONGEST_SLEEP_NS COVEY_MS(200)

static struct covey__worker *worker_of(covey_task *task)
{
    return COVEY__CONTAINER(task, struct covey__worker, task);
}

static int credit_status(const struct covey__worker *worker)
{
    uint64_t word = atomic_load(&worker->writer.channel->credit);
    struct covey__credit credit = covey__credit_unpack(word);
    bool is_mine = word != 0 && word == covey__credit_word(worker->position, credit);
    return covey__credit_status(is_mine ? credit : COVEY__FIRST_CREDIT, worker->stream.emitted);
}

static void sleep_for_credit(struct covey__worker *worker)
{
    for (struct covey__spin spin = {0}; worker->stream.waiting_since == 0;) {
        if (credit_status(worker) != COVEY_ETIMEDOUT)
            return;
        if (!covey__spin(&spin))
            worker->stream.waiting_since = covey__now();
    }
    int64_t deadline = covey__deadline(covey__sooner(
        SHORTEST_SLEEP_NS + covey__now() - worker->stream.waiting_since, LONGEST_SLEEP_NS));
    struct covey__channel *channel = worker->writer.channel;
    atomic_store(&channel->awaits_credit, 1);
    if (credit_status(worker) == COVEY_ETIMEDOUT)
        covey__futex_wait(&channel->awaits_credit, 1, deadline, COVEY__SHARED);
    if (atomic_exchange(&channel->awaits_credit, 0))
        covey__flag_raise(worker->writer.supervisor_fd);
}

static int await_room(covey_task *task, bool wait)
{
    struct covey__worker *worker = worker_of(task);
    if (worker->fork_depth != covey__fork_depth)
        return covey__error(COVEY_EFORKED, "a task's forked child cannot emit");
    if (worker->stream.position != worker->position)
        worker->stream = (struct covey__worker_stream){.position = worker->position};
    int status = credit_status(worker);
    if (status != COVEY_ETIMEDOUT)
        worker->stream.waiting_since = 0;
    else if (wait)
        sleep_for_credit(worker);
    return status;
}

static void *reserve(covey_task *task, size_t size)
{
    return covey__channel_writer_reserve_copied(&worker_of(task)->writer, size);
}

/* A task counts on room in the ring for its next record, which may be its result. */
static void publish(covey_task *task, size_t size, size_t held)
{
    struct covey__worker *worker = worker_of(task);
    covey__channel_writer_publish(&worker->writer,
                                  (struct covey__record){.position = (uint32_t)worker->position,
                                                         .items = COVEY__EMITTED,
                                                         .code = (int32_t)held},
                                  size);
    worker->stream.emitted += covey__value_weight(size, held);
    covey__notify_owner(worker->board, worker->writer.supervisor_fd, COVEY__NOTIFY_ON_RESULT);
    while (!covey__channel_writer_has_room(&worker->writer, true))
        continue;
}

const struct covey__emitter covey__worker_emitter = {await_room, reserve, publish};
