/*
 * Turning tasks into jobs.
 *
 * A task is pickled at once, in its submitter's thread, unless too many bytes are in flight. Then
 * it and all later ones wait in the backlog, which holds only references, for the keeper to send.
 */
#include "core.h"

#include "os/clock.h"
#include "os/thread.h"

#define BUDGET ((size_t)64 << 20)
#define BATCH 128
#define PICKLED_BATCH 32 /* idle workers wait for the batch to be pickled */

/* Jobs that are published together, with one wake-up. */
struct batch {
    size_t count;
    const struct task *last_sent; /* from this batch or an earlier one, or to the backlog */
    struct covey__job *jobs[BATCH];
    struct task *tasks[BATCH];
};

/* However large the tasks are, each worker gets one, and two more stand ready. */
bool within_budget(const struct core *core)
{
    return core->live_bytes < BUDGET || core->live_count < core->workers + 2;
}

int raise_submit_error(struct core *core, int status)
{
    if (status == COVEY_ECLOSED || status == COVEY_EBROKEN || status == COVEY_EFORKED)
        return core_refuse(core);
    return discard(raise_status(status));
}

bool is_open(const struct core *core)
{
    return core->shutdown == NOT_SHUT_DOWN && core->fork_depth == covey__fork_depth;
}

static int check_open(struct core *core)
{
    return is_open(core) ? 0 : core_refuse(core);
}

/* Called under the lock, as are the next two. */
static void alert_keeper(struct core *core)
{
    core->submitted = true;
    if (core->keeper_idle) {
        core->keeper_idle = false;
        covey__event_signal(&core->bell);
    }
}

static void make_live(struct core *core, struct task *task, struct covey__job *job)
{
    task->job = &job->future;
    covey__list_insert(&core->live, &task->link);
    count_up(&core->live_count, 1);
    count_up(&core->live_bytes, (size_t)task->kibibytes << 10);
}

static int enqueue(struct core *core, const struct batch *batch)
{
    int status = covey__pool_enqueue(core->pool, batch->jobs, batch->count);
    for (size_t i = 0; status == COVEY_OK && i < batch->count; i++)
        make_live(core, (struct task *)Py_NewRef(batch->tasks[i]), batch->jobs[i]);
    alert_keeper(core);
    return status;
}

void drop_job(struct covey__job *job)
{
    covey__future_try_cancel(&job->future);
    covey_future_free(&job->future);
}

/* A shutdown has passed the job over, and the keeper may have left: this makes up for both. */
PyObject *task_for_job(struct lane *lane, PyObject *function, struct covey__job *job)
{
    struct core *core = lane->core;
    struct task *task = task_new(lane);
    if (!task) {
        drop_job(job);
        return NULL;
    }
    task->function = Py_NewRef(function);
    task->kibibytes = (uint32_t)(job->arg_size >> 10);
    Py_BEGIN_CRITICAL_SECTION(core);
    make_live(core, (struct task *)Py_NewRef(task), job);
    alert_keeper(core);
    if (core->shutdown >= COVEY_SHUTDOWN_CANCEL)
        covey__future_try_cancel(task->job);
    Py_END_CRITICAL_SECTION();
    if (core->finished && task_settle(task, false) < 0)
        Py_CLEAR(task);
    return (PyObject *)task;
}

static int grow(struct core *core, size_t wanted)
{
    if (core->started >= wanted || core->started == core->workers)
        return 0;
    PyObject *count = PyLong_FromSize_t(wanted < core->workers ? wanted : core->workers);
    PyObject *name = NAME(core->state, _grow);
    int result = count ? discard(PyObject_CallMethodOneArg((PyObject *)core, name, count)) : -1;
    Py_XDECREF(count);
    return result;
}

/* Workers are counted after the jobs are, or two submitters could both rely on one idle worker. */
static int flush(struct core *core, struct batch *batch)
{
    if (batch->count == 0)
        return 0;
    int status;
    Py_BEGIN_CRITICAL_SECTION(core);
    status = enqueue(core, batch);
    Py_END_CRITICAL_SECTION();
    if (status == COVEY_OK)
        batch->last_sent = batch->tasks[batch->count - 1];
    batch->count = 0;
    return status == COVEY_OK ? grow(core, core->live_count) : raise_submit_error(core, status);
}

static int encode(struct parcel *parcel, struct task *task, const struct call *call)
{
    struct lane *lane = task->lane;
    if (!lane->core->processes)
        return parcel_add(parcel, (const void *)&task, sizeof(void *)) ? 0 : -1;
    return call_encode(parcel, &lane->sender, call, lane->options.shared != NULL);
}

int make_job(struct covey__job **job, struct lane *lane, const struct parcel *parcel)
{
    int status = covey__job_new(job, lane->core->pool, NULL, parcel->size, &lane->options, 0);
    if (status == COVEY_OK)
        parcel_write(parcel, covey__job_arg(*job));
    return status;
}

/* As make_job(), but it waits for room in a bounded pool. COVEY_ETIMEDOUT has an exception set. */
static int await_job(struct covey__job **job, struct lane *lane, const struct parcel *parcel)
{
    int status;
    do {
        PyThreadState *thread = PyEval_SaveThread();
        status = covey__job_new(job, lane->core->pool, NULL, parcel->size, &lane->options,
                                SIGNAL_INTERVAL);
        PyEval_RestoreThread(thread);
    } while (status == COVEY_ETIMEDOUT && PyErr_CheckSignals() == 0);
    if (status == COVEY_OK)
        parcel_write(parcel, covey__job_arg(*job));
    return status;
}

int reject_task(struct task *task)
{
    struct core *core = task->lane->core;
    if (!PyErr_ExceptionMatches(PyExc_Exception) || is_interruption(core))
        return -1;
    Py_BEGIN_CRITICAL_SECTION(core);
    core->unsent_failed++;
    Py_END_CRITICAL_SECTION();
    task->claimed = true;
    int result = task_publish(task, OUTCOME_EXCEPTION, PyErr_GetRaisedException(), true);
    Py_CLEAR(task->function);
    Py_CLEAR(task->arguments);
    Py_CLEAR(task->keywords);
    return result < 0 ? -1 : 0;
}

static bool is_short_of_memory(int status)
{
    return status == COVEY_ENOMEM || status == COVEY_ETOOBIG || status == COVEY_ESYSTEM;
}

static int add_to_batch(struct core *core, struct batch *batch, struct task *task,
                        const struct parcel *parcel)
{
    struct covey__job *job;
    int status = make_job(&job, task->lane, parcel);
    if (status == COVEY_ETIMEDOUT) {
        if (flush(core, batch) < 0)
            return -1;
        status = await_job(&job, task->lane, parcel);
    }
    if (is_short_of_memory(status)) {
        raise_status(status);
        return reject_task(task);
    }
    if (status != COVEY_OK)
        return status == COVEY_ETIMEDOUT ? -1 : raise_submit_error(core, status);

    /* A pickle may refer to something that lives only as long as the original: a proxy, a file. */
    if (core->processes && !parcel->pickled) {
        Py_CLEAR(task->arguments);
        Py_CLEAR(task->keywords);
    }
    task->kibibytes = (uint32_t)(parcel->size >> 10);
    batch->jobs[batch->count] = job;
    batch->tasks[batch->count++] = task;
    size_t most = parcel->pickled ? PICKLED_BATCH : BATCH;
    return parcel->size < PLAIN_SIZE && batch->count < most ? 0 : flush(core, batch);
}

static int send_now(struct core *core, struct batch *batch, struct task *task)
{
    struct call call = task_call(task);
    struct parcel parcel;
    parcel_init(&parcel);
    int result = encode(&parcel, task, &call) < 0 ? reject_task(task)
                                                  : add_to_batch(core, batch, task, &parcel);
    parcel_free(&parcel);
    return result;
}

/* The engine's bound does not know of the backlog. */
static int await_backlog_room(struct core *core)
{
    for (;;) {
        struct covey__wait wait = covey__event_wait(&core->progress, 0);
        if (core->max_pending == 0 || core->live_count + core->backlog_count < core->max_pending)
            return 0;
        wait.deadline = covey__deadline(SIGNAL_INTERVAL);
        PyThreadState *thread = PyEval_SaveThread();
        covey__wait_asleep(&wait);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() < 0 || check_open(core) < 0)
            return -1;
    }
}

static int send_later(struct core *core, struct task *task)
{
    if (await_backlog_room(core) < 0)
        return -1;
    bool open;
    Py_BEGIN_CRITICAL_SECTION(core);
    open = core->shutdown == NOT_SHUT_DOWN && !covey__pool_broken(core->pool);
    if (open) {
        Py_INCREF(task);
        covey__list_insert(&core->backlog, &task->link);
        count_up(&core->backlog_count, 1);
        core->keeper_idle |= core->backlog_count == 1;
        alert_keeper(core);
    }
    Py_END_CRITICAL_SECTION();
    return open ? 0 : core_refuse(core);
}

static int send_task(struct core *core, struct batch *batch, struct task *task)
{
    if (core->backlog_count == 0 && !within_budget(core) && sweep(core) < 0)
        return -1;
    if (core->backlog_count == 0 && within_budget(core))
        return send_now(core, batch, task);
    if (flush(core, batch) < 0 || send_later(core, task) < 0)
        return -1;
    batch->last_sent = task;
    return 0;
}

int begin_submit(struct core *core)
{
    if (!core_enter(core))
        return core_refuse(core);
    if (check_open(core) == 0 && grow(core, 1) == 0)
        return 0;
    core_leave(core);
    return -1;
}

int submit_tasks(struct core *core, struct task *const *tasks, size_t count, size_t *taken)
{
    *taken = 0;
    if (begin_submit(core) < 0)
        return -1;
    struct batch batch;
    batch.count = 0;
    batch.last_sent = NULL;
    int result = 0;
    for (size_t i = 0; result == 0 && i < count; i++) {
        if (!tasks[i]->claimed)
            result = send_task(core, &batch, tasks[i]);
    }
    if (result == 0)
        result = flush(core, &batch);
    while (batch.count > 0)
        covey__job_abandon(core->pool, batch.jobs[--batch.count]);
    core_leave(core);
    while (result < 0 && count > 0 && tasks[count - 1] != batch.last_sent)
        count--;
    *taken = count;
    return result;
}

/* Moves a task from the backlog to the engine, unless it was cancelled while it was pickled. */
static int launch(struct core *core, struct task *task, const struct parcel *parcel)
{
    struct covey__job *job;
    int status = make_job(&job, task->lane, parcel);
    if (status != COVEY_OK)
        return status;
    Py_BEGIN_CRITICAL_SECTION(core);
    if (task->claimed) {
        covey__job_abandon(core->pool, job);
    } else if ((status = covey__pool_enqueue(core->pool, &job, 1)) == COVEY_OK) {
        covey__list_remove(&task->link);
        count_down(&core->backlog_count, 1);
        task->kibibytes = (uint32_t)(parcel->size >> 10);
        make_live(core, task, job);
        if (task->watched) {
            task->watched = false;
            task_watch(task); /* if this fails, a sweep finds the task */
        }
    }
    Py_END_CRITICAL_SECTION();
    covey__event_signal(&core->progress);
    return status;
}

/* Gives 1 if the task has been dealt with, 0 if it must wait, or -1 with its failure set. */
static int send_from_backlog(struct core *core, struct task *task, const struct call *call)
{
    bool broken = covey__pool_broken(core->pool) != NULL;
    if (broken || core->shutdown >= COVEY_SHUTDOWN_CANCEL) {
        int status = broken ? COVEY_EBROKEN : COVEY_ECANCELLED;
        return task_claim(task, false) && task_end_unsent(task, status, false) < 0 ? -1 : 1;
    }
    if (!within_budget(core))
        return 0;
    struct parcel parcel;
    parcel_init(&parcel);
    int result = encode(&parcel, task, call);
    if (result == 0) {
        int status = launch(core, task, &parcel);
        result = is_short_of_memory(status) ? discard(raise_status(status)) : status == COVEY_OK;
    }
    parcel_free(&parcel);
    return result;
}

static void fail_in_backlog(struct core *core, struct task *task)
{
    if (task_claim(task, false)) {
        Py_BEGIN_CRITICAL_SECTION(core);
        core->unsent_failed++;
        Py_END_CRITICAL_SECTION();
        task_end(task, OUTCOME_EXCEPTION, PyErr_GetRaisedException(), false);
    }
    PyErr_Clear();
}

/* References to the backlog's first task and its call, unless that one is being cancelled. */
static struct task *next_in_backlog(struct core *core, struct call *call)
{
    struct task *task = NULL;
    Py_BEGIN_CRITICAL_SECTION(core);
    if (core->backlog_count > 0 && !task_at(core->backlog.next)->claimed) {
        task = (struct task *)Py_NewRef(task_at(core->backlog.next));
        *call = task_call(task);
        Py_INCREF(call->function);
        Py_INCREF(call->arguments);
        Py_XINCREF(call->keywords);
    }
    Py_END_CRITICAL_SECTION();
    return task;
}

bool drain_backlog(struct core *core)
{
    bool moved = false;
    struct call call;
    for (struct task *task; (task = next_in_backlog(core, &call)); moved = true) {
        int result = send_from_backlog(core, task, &call);
        if (result < 0)
            fail_in_backlog(core, task);
        call_clear(&call);
        Py_DECREF(task);
        if (result == 0)
            break;
    }
    /* Each live task has had the chance of a worker, so a failure here loses only speed. */
    if (moved && grow(core, core->live_count) < 0)
        PyErr_Clear();
    return moved;
}
