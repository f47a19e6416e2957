/* A worker process's side of the board: claiming tasks and publishing their outcomes. */
#include "backend/process/worker/worker.h"

#include "backend/packed.h"
#include "base/clock.h"
#include "base/kill_point.h"
#include "linux/descriptor.h"

#include <assert.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* No task grows a worker by much in less time than this, and measuring it takes system calls. */
#define MEASURE_EVERY_NS 100000
/* A signal that comes during a spin interrupts no sleep, so it is noticed after this long. */
#define SIGNAL_DELAY_NS COVEY_MS(20)
/* The descriptor this far on is fetched from the owner's cache while the present task runs. */
#define LOOK_AHEAD 4

/* The worker that this process is, or that it was forked from. */
static struct covey__worker *this_worker;

static void *reserve(covey_task *task, size_t size)
{
    struct covey__worker *worker = COVEY__CONTAINER(task, struct covey__worker, task);
    if (worker->fork_depth != covey__fork_depth) {
        covey__set_error("a task's forked child cannot give its result");
        return NULL;
    }
    return worker->run.count > 0 ? covey__worker_run_reserve(worker, size)
                                 : covey__channel_writer_reserve(&worker->writer, size);
}

static bool stopping(const covey_task *task)
{
    const struct covey__worker *worker = COVEY__CONTAINER(task, struct covey__worker, task);
    return worker->fork_depth == covey__fork_depth &&
           atomic_load(&worker->writer.channel->terminating);
}

/* B8 */
static int register_worker(struct covey__channel *channel, uint64_t mark)
{
    covey__process_tree_mark(mark);
    if (!atomic_compare_exchange_strong(&channel->registration, &mark,
                                        covey__registered(mark, getpid())))
        return covey__error(COVEY_ECLOSED, "the pool no longer wants this worker");
    return COVEY_OK;
}

/* The channel comes first, so that a later failure can be told to the owner. */
int covey__worker_attach(struct covey__worker **attached, const struct covey__worker_params *params)
{
    struct covey__worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return covey__system_error(ENOMEM, "start a worker");
    const int32_t *fds = params->fds;
    int status = covey__channel_writer_open(&worker->writer, fds[COVEY__CHANNEL_FD],
                                            fds[COVEY__SUPERVISOR_FD]);
    if (status == COVEY_OK)
        status = register_worker(worker->writer.channel, params->mark);
    bool registered = status == COVEY_OK;
    if (status == COVEY_OK)
        status = covey__count_forks();
    if (status == COVEY_OK)
        status = covey__arena_view_open(&worker->view, fds[COVEY__ARENA_FD]);
    if (status == COVEY_OK)
        status = covey__map((void **)&worker->board, fds[COVEY__BOARD_FD], 0, sizeof *worker->board,
                            COVEY__WRITABLE);
    if (status != COVEY_OK) {
        if (registered)
            covey__worker_ready(worker, covey_last_error());
        covey__arena_view_close(&worker->view);
        covey__unmap(worker->writer.channel, sizeof *worker->writer.channel);
        free(worker);
        return status;
    }
    worker->task = (covey_task){.deadline = COVEY_FOREVER,
                                .reserve = reserve,
                                .stopping = stopping,
                                .emitter = &covey__worker_emitter};
    worker->params = *params;
    worker->header = worker->view.header;
    worker->wakeup = (struct covey__wakeup){&worker->board->wakeup_state, &worker->header->workers,
                                            COVEY__SHARED};
    worker->fork_depth = covey__fork_depth;
    worker->was_idle = true;
    worker->views = (struct covey__worker_views){.header = worker->header,
                                                 .board = worker->board,
                                                 .supervisor_fd = fds[COVEY__SUPERVISOR_FD]};
    worker->writer.block =
        (struct covey__result_block){.board = worker->board,
                                     .request = &worker->writer.channel->block_request,
                                     .store_fd = fds[COVEY__STORE_FD],
                                     .supervisor_fd = fds[COVEY__SUPERVISOR_FD]};
    covey__worker_views_open(&worker->views, fds[COVEY__STORE_FD]);
    atomic_store(&worker->writer.channel->busy_since, covey__now());
    *attached = this_worker = worker;
    return COVEY_OK;
}

void covey__worker_ready(struct covey__worker *worker, const char *failure)
{
    struct covey__channel *channel = worker->writer.channel;
    if (failure)
        snprintf(channel->message, sizeof channel->message, "%s", failure);
    COVEY__KILL_POINT("worker: initialized");
    atomic_store(&channel->busy_since, 0);
    atomic_store(&channel->ready_at, covey__now());
    atomic_store(&channel->phase, failure ? COVEY__START_FAILED : COVEY__SERVING);
}

void covey__worker_count_locks(int change)
{
    if (this_worker && this_worker->fork_depth == covey__fork_depth)
        atomic_fetch_add(&this_worker->writer.channel->locks, change);
}

struct covey__process_tree covey__worker_tree(struct covey__proc worker, uint64_t mark,
                                              int channel_fd)
{
    struct covey__process_tree tree = {.head = worker, .mark = mark};
    if (pread(channel_fd, &tree.since, sizeof tree.since,
              offsetof(struct covey__channel, busy_since)) != sizeof tree.since)
        tree.since = covey__now();
    return tree;
}

void covey__workers_kill(struct covey__process_tree *trees, size_t count)
{
    size_t busy = 0;
    for (size_t i = 0; i < count; i++) {
        struct covey__process_tree tree = trees[i];
        if (tree.since == 0) {
            covey__proc_signal(&tree.head, SIGKILL);
        } else {
            trees[i] = trees[busy];
            trees[busy++] = tree;
        }
    }
    covey__process_trees_kill(trees, busy);
}

static void *follow_owner(void *context)
{
    struct covey__worker *worker = context;
    covey__proc_await(&worker->owner, COVEY_FOREVER);
    struct covey__process_tree tree = covey__worker_tree(
        (struct covey__proc){.pid = getpid(), .fd = -1}, worker->params.mark, worker->writer.fd);
    covey__workers_kill(&tree, 1);
    kill(getpid(), SIGKILL);
    return NULL;
}

int covey__worker_follow_owner(struct covey__worker *worker)
{
    worker->owner = covey__proc_open(worker->params.owner);
    pthread_t thread;
    int status = covey__thread_start(&thread, follow_owner, worker, 0);
    if (status == COVEY_OK)
        pthread_detach(thread);
    return status;
}

bool covey__worker_report_stacks(struct covey__worker *worker, int source_fd, bool echoes,
                                 const void *outermost)
{
    return covey__stack_dump_install(
        (struct covey__stack_dump_options){.dump = &worker->writer.channel->stack,
                                           .flag_fd = worker->writer.supervisor_fd,
                                           .outermost = outermost,
                                           .source_fd = source_fd,
                                           .echoes = echoes});
}

void covey__worker_heed_signals(struct covey__worker *worker)
{
    worker->heeds_signals = true;
}

static void notify_owner(struct covey__worker *worker, uint32_t when)
{
    if (covey__notify_owner(worker->board, worker->writer.supervisor_fd, when))
        worker->now = 0;
}

static _Atomic uint64_t *word_at(const struct covey__worker *worker, uint64_t position)
{
    return &worker->board->words[position % COVEY__BOARD_SIZE];
}

/* Moves the cursor to the first READY task, if there is one. */
static bool find_ready(struct covey__worker *worker)
{
    for (;;) {
        for (; worker->cursor < worker->tail; worker->cursor++) {
            if (atomic_load(word_at(worker, worker->cursor)) ==
                covey__word(worker->cursor, 0, COVEY__READY))
                return true;
        }
        uint64_t tail = atomic_load(&worker->header->tail);
        if (tail <= worker->cursor)
            return false;
        worker->tail = tail;
        uint64_t floor = atomic_load(&worker->header->floor);
        if (worker->cursor < floor)
            worker->cursor = floor;
    }
}

static bool is_surplus(const struct covey__worker *worker)
{
    return worker->params.index >= atomic_load(&worker->header->size);
}

/*
 * It sees a task before it reads the size, and so heeds a resize that came before the submit. The
 * claim itself releases the channel's fields, so they are relaxed.
 */
static bool claim(struct covey__worker *worker)
{
    assert(worker->run.count == 0); /* R1: a claim would overwrite the run's progress */
    struct covey__channel *channel = worker->writer.channel;
    bool tried = false;
    for (; find_ready(worker) && !is_surplus(worker); tried = true) {
        uint64_t position = worker->cursor++;
        uint64_t ready = covey__word(position, 0, COVEY__READY);
        if (worker->now == 0)
            worker->now = covey__now();
        atomic_store_explicit(&channel->busy_since, worker->now, memory_order_relaxed);
        atomic_store_explicit(&channel->progress, covey__progress(position, 0),
                              memory_order_relaxed);
        atomic_store_explicit(&channel->position, position, memory_order_release);
        COVEY__KILL_POINT("worker: about to claim");
        if (atomic_compare_exchange_strong(
                word_at(worker, position), &ready,
                covey__word(position, worker->params.index, COVEY__RUNNING))) {
            COVEY__KILL_POINT("worker: claimed");
            worker->position = position;
            return true;
        }
    }
    if (tried)
        atomic_store(&channel->busy_since, 0);
    worker->now = 0;
    return false;
}

static bool should_wake(void *context)
{
    struct covey__worker *worker = context;
    return find_ready(worker) || atomic_load(&worker->header->closed) || is_surplus(worker) ||
           covey__worker_views_sweep_is_due(&worker->views);
}

static void idle(struct covey__worker *worker)
{
    bool has_spun = worker->heeds_signals && worker->was_idle;
    worker->was_idle = true;
    /* After a stray write here, a task that nobody runs could pass for this worker's. */
    if (atomic_load(&worker->writer.channel->busy_since) != 0)
        atomic_store(&worker->writer.channel->busy_since, 0);
    if (worker->leave_at == 0)
        worker->leave_at = covey__deadline(worker->header->idle_timeout_ns);
    int64_t deadline = covey__sooner(worker->writer.trim_at, worker->leave_at);
    if (!covey__passed(worker->views.sweep_at))
        deadline = covey__sooner(deadline, worker->views.sweep_at);
    if (has_spun) {
        covey__wakeup_sleep(&worker->wakeup, worker->params.index, should_wake, worker, deadline);
    } else {
        if (worker->heeds_signals)
            deadline = covey__sooner(deadline, covey__deadline(SIGNAL_DELAY_NS));
        covey__wakeup_idle(&worker->wakeup, worker->params.index, should_wake, worker, deadline);
    }
    uint32_t rescans = atomic_load(&worker->header->rescans);
    if (rescans != worker->rescans) {
        worker->rescans = rescans;
        worker->cursor = atomic_load(&worker->header->floor);
    }
}

/* W3 */
static void stop_searching(struct covey__worker *worker)
{
    if (!worker->was_idle)
        return;
    worker->was_idle = false;
    worker->leave_at = 0;
    covey__wakeup_stop_searching(&worker->wakeup, worker->params.index);
    COVEY__KILL_POINT("worker: stopped searching");
    if (find_ready(worker))
        covey__wake_one(&worker->wakeup);
}

static int load_task(struct covey__worker *worker)
{
    assert(!worker->was_idle); /* W3: it has passed the search on */
    const struct covey__descriptor *descriptor = worker->descriptor =
        &worker->header->descriptors[worker->position % COVEY__BOARD_SIZE];
    if (worker->position + LOOK_AHEAD < worker->tail)
        __builtin_prefetch(
            &worker->header->descriptors[(worker->position + LOOK_AHEAD) % COVEY__BOARD_SIZE]);
    worker->started = descriptor->has_time_limit ? covey__now() : worker->now;
    if (descriptor->has_time_limit) {
        atomic_store(&worker->writer.channel->busy_since, worker->started);
        if (atomic_load(&worker->writer.channel->loading_ns) != 0)
            atomic_store(&worker->writer.channel->loading_ns, 0);
    }
    covey_task *task = &worker->task;
    covey__task_reset(task);
    task->worker = atomic_load(&worker->header->first_worker) + worker->params.index;
    covey__arena_view_begin_task(&worker->view);
    const struct covey__block *arg = NULL;
    int status = COVEY_OK;
    if (descriptor->arg_size > COVEY__INLINE_ARG)
        status = covey__arena_view_block(&worker->view, descriptor->arg.block_id, &arg);
    task->arg = arg ? arg->data : descriptor->arg.bytes;
    task->size = (size_t)descriptor->arg_size;
    covey__task_set_shared(task, NULL);
    if (status == COVEY_OK && descriptor->shared != 0)
        status = covey__worker_views_load(&worker->views, &worker->view, descriptor->shared,
                                          descriptor->shared_form, task);
    if (descriptor->call == COVEY__CALL_RUN) {
        bool is_chunk = ((const struct covey__run *)task->arg)->kind != COVEY__ENTRIES;
        int begun = is_chunk ? covey__worker_chunk_begin(worker) : covey__worker_run_begin(worker);
        status = status == COVEY_OK ? begun : status;
    }
    return status;
}

static int leave(struct covey__worker *worker, enum covey__phase phase)
{
    stop_searching(worker);
    notify_owner(worker, COVEY__NOTIFY_ON_EMPTY);
    atomic_store(&worker->writer.channel->phase, phase);
    COVEY__KILL_POINT("worker: leaving");
    return COVEY_EEND;
}

int covey__worker_next(struct covey__worker *worker, bool wait, covey_task **task)
{
    struct covey__channel_writer *writer = &worker->writer;
    if (worker->run.count > 0) {
        *task = &worker->task;
        return COVEY_OK;
    }
    if (worker->retiring)
        return leave(worker, COVEY__LEAVING);
    if (covey__passed(writer->trim_at))
        covey__channel_writer_trim(writer);
    if (covey__worker_views_sweep_is_due(&worker->views)) {
        covey__worker_views_sweep(&worker->views);
        worker->now = 0;
        return COVEY_ETIMEDOUT;
    }
    if (!covey__channel_writer_has_room(writer, false)) {
        worker->now = 0;
        if (!covey__channel_writer_has_room(writer, wait))
            return COVEY_ETIMEDOUT;
    }
    if (worker->cursor >= worker->tail && covey__batching_is_due(&worker->batching)) {
        if (!wait)
            return COVEY_ETIMEDOUT;
        covey__batching_delay(&worker->batching);
        worker->now = 0;
    }
    if (!claim(worker)) {
        worker->batching = (struct covey__batching){0};
        if (atomic_load(&worker->header->closed) || is_surplus(worker))
            return leave(worker, COVEY__LEAVING);
        if (worker->leave_at != 0 && covey__passed(worker->leave_at))
            return leave(worker, COVEY__LEAVING_IDLE);
        if (!worker->was_idle)
            notify_owner(worker, COVEY__NOTIFY_ON_EMPTY);
        if (!wait)
            return COVEY_ETIMEDOUT;
        idle(worker);
        if (!claim(worker))
            return COVEY_ETIMEDOUT;
    }
    stop_searching(worker);
    *task = &worker->task;
    int status = load_task(worker);
    if (status == COVEY_OK)
        return COVEY_OK;
    do
        covey__worker_finish(worker, covey_fail(*task, status, "%s", covey_last_error()));
    while (worker->run.count > 0);
    return COVEY_ETIMEDOUT;
}

bool covey__worker_unpack(struct covey__worker *worker)
{
    bool is_packed = worker->descriptor->call == COVEY__CALL_PACKED;
    if (is_packed)
        covey__task_unpack(&worker->task);
    return is_packed;
}

bool covey__worker_saw_release(struct covey__worker *worker)
{
    bool has_swept = worker->views.has_swept;
    worker->views.has_swept = false;
    return has_swept;
}

void covey__worker_call_host(struct covey__worker *worker)
{
    atomic_store(&worker->board->calls_host, 1);
}

/* Replaces the allowance of the loading that is under way by the time that it has taken. */
static void settle_loading(struct covey__worker *worker)
{
    struct covey__channel *channel = worker->writer.channel;
    int64_t taken = covey__sooner(covey__now() - worker->loading_since,
                                  covey__loading_allowance(channel) - worker->loaded_ns);
    atomic_store(&channel->loading_ns, worker->loaded_ns + taken);
    worker->started += taken; /* run_ns is held against the limit */
    worker->loading_since = 0;
}

bool covey__worker_begin_loading(struct covey__worker *worker, const char *activity,
                                 int64_t patience_ns)
{
    struct covey__channel *channel = worker->writer.channel;
    if (atomic_load(&channel->phase) == COVEY__STARTING || atomic_load(&channel->busy_since) == 0)
        return false;
    bool was_loading = worker->loading_since != 0;
    if (was_loading)
        settle_loading(worker);
    worker->loading_since = covey__now();
    worker->loaded_ns = covey__loading_allowance(channel);
    snprintf(channel->message, sizeof channel->message, "%s", activity);
    atomic_store(&channel->loading_ns, covey__sooner(covey__after(worker->loaded_ns, patience_ns),
                                                     COVEY__LONGEST_LOADING_NS));
    atomic_store(&channel->phase, COVEY__LOADING);
    return was_loading;
}

void covey__worker_end_loading(struct covey__worker *worker)
{
    if (worker->loading_since == 0)
        return;
    settle_loading(worker);
    atomic_store(&worker->writer.channel->phase, COVEY__SERVING);
}

static bool should_retire(struct covey__worker *worker)
{
    const struct covey__arena_header *header = worker->header;
    if (header->max_tasks != 0 && worker->tasks - worker->chunk.further_items >= header->max_tasks)
        return true;
    if (header->max_memory == 0 || worker->now - worker->measured_at < MEASURE_EVERY_NS)
        return false;
    worker->measured_at = worker->now;
    return covey__private_memory_exceeds(&worker->gauge, getpid(), header->max_memory);
}

/*
 * B4. A stray write may have made the word READY again. It takes that back, or each replacement
 * would run the task anew, and seem to die with none.
 */
static _Noreturn void give_up(struct covey__worker *worker, uint64_t word)
{
    int index = worker->params.index;
    uint64_t ready = covey__word(worker->position, 0, COVEY__READY);
    atomic_compare_exchange_strong(word_at(worker, worker->position), &ready,
                                   covey__word(worker->position, index, COVEY__RUNNING));
    covey__channel_await_kill(worker->writer.channel,
                              word == covey__word(worker->position, index, COVEY__KILLING));
}

void covey__worker_finish(struct covey__worker *worker, int returned)
{
    /* A task that forks may return in the child too. */
    if (worker->fork_depth != covey__fork_depth)
        _exit(returned != 0);
    covey_task *task = &worker->task;
    COVEY__KILL_POINT("worker: ran");
    int status = covey__task_conclude(task, returned);
    if (worker->run.count > 0) {
        if (covey__worker_run_append(worker))
            return;
        covey__worker_run_close_part(worker);
    }
    uint32_t reached = covey__worker_chunk_end(worker);
    worker->now = covey__now();
    struct covey__channel *channel = worker->writer.channel;
    /* Relaxed: it is a statistic, and the record's publication releases it. */
    atomic_store_explicit(&channel->tasks, ++worker->tasks, memory_order_relaxed);
    covey__channel_writer_publish(&worker->writer,
                                  (struct covey__record){.position = (uint32_t)worker->position,
                                                         .items = reached,
                                                         .started_ns = worker->started,
                                                         .run_ns = worker->now - worker->started,
                                                         .code = task->code,
                                                         .failed = status != COVEY_OK},
                                  task->payload_size);
    COVEY__KILL_POINT("worker: published");
    if (worker->run.count > 0 && covey__worker_run_advance(worker))
        return;

    int index = worker->params.index;
    uint64_t word = covey__word(worker->position, index, COVEY__RUNNING);
    if (!atomic_compare_exchange_strong(word_at(worker, worker->position), &word,
                                        covey__word(worker->position, index, COVEY__DONE)))
        give_up(worker, word);
    COVEY__KILL_POINT("worker: done");
    /* Release keeps it after the swap, so a worker that is to be killed never looks idle. */
    atomic_store_explicit(&channel->busy_since, 0, memory_order_release);
    covey__batching_note(&worker->batching, worker->now - worker->started);
    worker->retiring = should_retire(worker);
    notify_owner(worker, COVEY__NOTIFY_ON_RESULT);
}
