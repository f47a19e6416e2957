/*
 * A process pool's keeper thread. It settles at once the tasks that somebody listens to, and the
 * others in sweeps, so that a stream of small tasks does not fight it for the GIL. It also sends
 * the backlog. It runs no callback, and sleeps for good while the pool has no task.
 */
#include "core.h"

#include "os/clock.h"

#define SWEEP_INTERVAL COVEY_MS(25)
#define HANDFUL 256
#define MOST_AT_ONCE 65536 /* then other threads get the GIL */

static void settle_and_release(struct task *task)
{
    if (task_settle(task, false) < 0)
        PyErr_WriteUnraisable((PyObject *)task);
    Py_DECREF(task);
}

/* Tasks start in order, so none has ended beyond as many unended ones as there are workers. */
static size_t take_ended(struct core *core, struct task *ended[HANDFUL])
{
    size_t count = 0;
    size_t unended = 0;
    Py_BEGIN_CRITICAL_SECTION(core);
    for (struct covey__link *link = core->live.next;
         link != &core->live && count < HANDFUL && unended <= core->workers; link = link->next) {
        struct task *task = task_at(link);
        if (!covey__future_ended(task->job))
            unended++;
        else if (!task->claimed)
            ended[count++] = (struct task *)Py_NewRef(task);
    }
    Py_END_CRITICAL_SECTION();
    return count;
}

/* The engine collects at its leisure what nobody asks for. */
static void catch_up(struct core *core)
{
    static covey__futex unchanging;
    struct covey__wait poll = covey__event_wait(&unchanging, 0);
    if (core->live_count > 0)
        core->backend->ops->wait(core->backend, &poll, false);
}

int sweep(struct core *core)
{
    struct task *ended[HANDFUL];
    int total = 0;
    catch_up(core);
    for (size_t count = HANDFUL; count == HANDFUL && total < MOST_AT_ONCE; total += (int)count) {
        count = take_ended(core, ended);
        int result = 0;
        for (size_t i = 0; i < count; i++) {
            result = result < 0 ? -1 : task_settle(ended[i], false);
            Py_DECREF(ended[i]);
        }
        if (result < 0)
            return -1;
    }
    return total;
}

/* Settles watched tasks. If none has ended, it waits for one or, with none to wait for, the bell.
 */
static void settle_watched(struct core *core, const struct covey__wait *bell)
{
    void *tag;
    PyThreadState *thread = PyEval_SaveThread();
    int64_t timeout_ns = covey__sooner(covey__remaining(bell->deadline), SWEEP_INTERVAL);
    if (covey_set_next(core->watched, timeout_ns, NULL, &tag) == COVEY_EEND)
        covey__wait_asleep(bell);
    PyEval_RestoreThread(thread);
    for (int count = 1; tag; count++) {
        settle_and_release(tag);
        if (count == MOST_AT_ONCE)
            break;
        covey_set_next(core->watched, 0, NULL, &tag);
    }
}

enum duty {
    DUTY_SWEEP,
    DUTY_SLEEP,
    DUTY_LEAVE
};

static enum duty next_duty(struct core *core, bool is_due)
{
    enum duty duty = DUTY_SWEEP;
    Py_BEGIN_CRITICAL_SECTION(core);
    if (core->live_count + core->backlog_count == 0) {
        if (core->finished)
            duty = DUTY_LEAVE;
        else if (is_due && !core->submitted)
            duty = DUTY_SLEEP;
    }
    core->keeper_idle = duty == DUTY_SLEEP;
    core->submitted &= !is_due;
    Py_END_CRITICAL_SECTION();
    return duty;
}

/* Sweeps and sends. Gives the time until the next sweep, from the one before. */
static int64_t tend(struct core *core, int64_t interval)
{
    int settled = sweep(core);
    if (settled < 0)
        PyErr_WriteUnraisable((PyObject *)core);
    bool sent = drain_backlog(core);
    if (core->backlog_count == 0 && core->shutdown == COVEY_SHUTDOWN_DRAIN && !core->finished)
        covey_pool_shutdown(core->pool, COVEY_SHUTDOWN_DRAIN, 0);
    if (settled >= MOST_AT_ONCE)
        return 0;
    if (core->backlog_count == 0 && !core->finished)
        return SWEEP_INTERVAL;
    return sent ? COVEY_MS(1) : covey__sooner(interval + COVEY_MS(1), SWEEP_INTERVAL);
}

PyObject *run_keeper(struct core *core, PyObject *Py_UNUSED(unused))
{
    int64_t interval = 0;
    int64_t due = 0;
    for (;;) {
        struct covey__wait bell = covey__event_wait(&core->bell, due);
        bool is_due = covey__passed(due);
        if (is_due || core->backlog_count > 0 || core->shutdown != NOT_SHUT_DOWN ||
            core->finished) {
            interval = tend(core, is_due ? interval : 0);
            bell.deadline = due = covey__deadline(interval);
        }
        enum duty duty = next_duty(core, is_due);
        if (duty == DUTY_LEAVE)
            break;
        if (duty == DUTY_SLEEP)
            bell.deadline = COVEY_FOREVER;
        settle_watched(core, &bell);
    }
    for (void *tag; covey_set_next(core->watched, 0, NULL, &tag) == COVEY_OK;)
        Py_DECREF((PyObject *)tag);
    Py_RETURN_NONE;
}
