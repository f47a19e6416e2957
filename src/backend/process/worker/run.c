/* A worker's way through a run of items: see runs.md. */
#include "backend/process/worker/worker.h"

#include "base/clock.h"
#include "base/copy.h"
#include "base/kill_point.h"
#include "linux/descriptor.h"

#include <assert.h>

/* Under a time limit, an item that takes longer gets a record with its own time. */
#define LONGEST_LISTED_NS COVEY_MS(1)
#define AWAIT_CUT_NS COVEY_MS(100)

static unsigned char *open_part(const struct covey__worker *worker)
{
    return worker->writer.channel->ring + worker->writer.head % COVEY__RING +
           sizeof(struct covey__record);
}

static void load_item(struct covey__worker *worker)
{
    struct covey__worker_run *run = &worker->run;
    covey_task *task = &worker->task;
    covey__task_reset(task);
    run->result_is_small = false;
    if (run->arguments)
        task->arg = covey__entry_next(run->arguments, &run->next_argument, &task->size);
}

void covey__worker_ask_for_watch(struct covey__worker *worker)
{
    _Atomic uint32_t *watch = &worker->board->watch;
    if (atomic_load(watch) != COVEY__RUN_STARTED &&
        atomic_exchange(watch, COVEY__RUN_STARTED) == COVEY__UNWATCHED) {
        COVEY__KILL_POINT("run: took the watch word");
        covey__flag_raise(worker->writer.supervisor_fd);
    }
}

int covey__worker_run_begin(struct covey__worker *worker)
{
    struct covey__worker_run *run = &worker->run;
    const struct covey__run *posted = worker->task.arg;
    covey__worker_ask_for_watch(worker);
    const struct covey__block *block = NULL;
    int status = covey__arena_view_block(&worker->view, posted->blob_id, &block);
    run->count = posted->count;
    run->reached = 0;
    run->arguments = status == COVEY_OK ? block->data : NULL;
    run->next_argument = COVEY__FIRST_ENTRY;
    run->part_items = 0;
    run->part_size = COVEY__FIRST_ENTRY;
    run->part_started = worker->started;
    for (unsigned i = 0; i <= posted->first; i++)
        load_item(worker);
    return status;
}

/*
 * The wait is no part of an item's time. Meanwhile the channel shows a start from before the
 * submit, which the supervisor replaces by its own first sight of the item.
 */
static void await_room(struct covey__worker *worker)
{
    if (covey__channel_writer_has_room(&worker->writer, false))
        return;
    _Atomic int64_t *busy_since = &worker->writer.channel->busy_since;
    bool is_timed = worker->descriptor->has_time_limit;
    int64_t before = covey__now();
    if (is_timed)
        atomic_store(busy_since, 1);
    while (!covey__channel_writer_has_room(&worker->writer, true))
        continue;
    worker->started += covey__now() - before;
    if (is_timed)
        atomic_store(busy_since, worker->started);
}

static bool is_cut(const struct covey__worker *worker)
{
    return atomic_load(&worker->writer.channel->progress) !=
           covey__progress(worker->position, worker->run.reached);
}

/*
 * With no clock for each item, the part's items and the present one share their time equally. In a
 * run that has been cut, the present one is the likely cause, and gets all of it.
 */
static void publish_part(struct covey__worker *worker)
{
    struct covey__worker_run *run = &worker->run;
    if (run->part_items == 0)
        return;
    if (!worker->descriptor->has_time_limit && !is_cut(worker)) {
        int64_t now = covey__now();
        worker->started = now - (now - run->part_started) / (run->part_items + 1);
    }
    struct covey__record record = {.position = (uint32_t)worker->position,
                                   .started_ns = run->part_started,
                                   .run_ns =
                                       (worker->started - run->part_started) / run->part_items,
                                   .items = run->part_items};
    covey__channel_writer_publish(&worker->writer, record, run->part_size);
    COVEY__KILL_POINT("run: published a part");
    run->part_items = 0;
    run->part_size = COVEY__FIRST_ENTRY;
    await_room(worker);
    run->part_started = worker->started;
}

void *covey__worker_run_reserve(struct covey__worker *worker, size_t size)
{
    worker->run.result_is_small = size <= COVEY__LARGEST_LISTED_RESULT;
    if (worker->run.result_is_small) {
        covey__channel_writer_unreserve(&worker->writer);
        return worker->run.small;
    }
    publish_part(worker);
    return covey__channel_writer_reserve(&worker->writer, size);
}

/* R1. `now` is 0 if the clock has not been read. The swap releases the relaxed stores. */
static bool commit(struct covey__worker *worker, int64_t now)
{
    struct covey__worker_run *run = &worker->run;
    struct covey__channel *channel = worker->writer.channel;
    uint64_t progress = covey__progress(worker->position, run->reached);
    assert(run->reached + 1 < run->count); /* R4: the last item counts by its DONE */
    COVEY__KILL_POINT("run: about to commit");
    if (now != 0)
        atomic_store_explicit(&channel->busy_since, now, memory_order_relaxed);
    if (!atomic_compare_exchange_strong(&channel->progress, &progress,
                                        covey__progress(worker->position, run->reached + 1)))
        return false;
    COVEY__KILL_POINT("run: committed");
    run->reached++;
    if (now != 0) {
        worker->started = now;
        atomic_store_explicit(&channel->loading_ns, 0, memory_order_relaxed);
    }
    load_item(worker);
    return true;
}

bool covey__worker_run_append(struct covey__worker *worker)
{
    struct covey__worker_run *run = &worker->run;
    const covey_task *task = &worker->task;
    size_t size = task->payload_size;
    if (task->failed || (task->payload && !run->result_is_small) || run->reached + 1 == run->count)
        return false;
    int64_t now = worker->descriptor->has_time_limit ? covey__now() : 0;
    if (now != 0 && now - worker->started > LONGEST_LISTED_NS)
        return false;
    if (run->part_size + covey__entry_length(size) > COVEY__INLINE_RESULT) {
        publish_part(worker);
        now = now != 0 ? covey__now() : 0;
    }
    size_t end = run->part_size;
    covey__copy(covey__entry_add(open_part(worker), &end, size), run->small, size);
    if (!commit(worker, now))
        return false;
    run->part_items++;
    run->part_size = end;
    /* Relaxed: it is a statistic. */
    atomic_store_explicit(&worker->writer.channel->tasks, ++worker->tasks, memory_order_relaxed);
    return true;
}

void covey__worker_run_close_part(struct covey__worker *worker)
{
    publish_part(worker);
    size_t size = worker->task.payload_size;
    if (worker->run.result_is_small)
        memcpy(covey__channel_writer_reserve(&worker->writer, size), worker->run.small, size);
}

bool covey__worker_run_advance(struct covey__worker *worker)
{
    struct covey__worker_run *run = &worker->run;
    if (run->reached + 1 < run->count) {
        await_room(worker);
        run->part_started = covey__now();
        if (commit(worker, run->part_started))
            return true;
    }
    run->count = 0;
    return false;
}

bool covey__worker_is_in_run(const struct covey__worker *worker)
{
    return worker->run.count > 0;
}

/* The supervisor cuts a run that stands still. */
void covey__worker_leave_run(struct covey__worker *worker)
{
    int64_t deadline = covey__deadline(AWAIT_CUT_NS);
    while (worker->run.reached + 1 < worker->run.count && !is_cut(worker) &&
           !covey__passed(deadline))
        covey__sleep(COVEY__STALL_NS / 4);
}
