/* How a task gets its outcome, and how others wait for it: see core.h. */
#include "core.h"
#include "worker.h"

#include "os/clock.h"
#include "os/thread.h"

#include <sys/syscall.h>
#include <unistd.h>

/* Other threads only look up to see whether the outcome was set by hand. */
#define QUIET_INTERVAL COVEY_MS(500)

/* Signal handlers, finalizers and callbacks run in the middle of settling, and may make any call.
 */
static _Thread_local const struct task *settling;

bool is_settling(const struct core *core)
{
    return settling && settling->lane->core == core;
}

bool task_is_ending_here(const struct task *task)
{
    return settling == task;
}

static bool on_main_thread(void)
{
    return syscall(SYS_gettid) == getpid();
}

bool task_claim(struct task *task, bool ended)
{
    bool mine;
    Py_BEGIN_CRITICAL_SECTION(task->lane->core);
    mine = !task->claimed && (!ended || (task->job && covey__future_ended(task->job)));
    task->claimed |= mine;
    Py_END_CRITICAL_SECTION();
    return mine;
}

covey_future *task_job(struct task *task)
{
    covey_future *job;
    Py_BEGIN_CRITICAL_SECTION(task->lane->core);
    job = task->claimed ? NULL : covey_future_ref(task->job);
    Py_END_CRITICAL_SECTION();
    return job;
}

int task_watch(struct task *task)
{
    struct core *core = task->lane->core;
    if (task->watched || task->claimed || !core->processes)
        return COVEY_OK;
    if (task->job) {
        int status = covey_set_add(core->watched, task->job, task);
        if (status != COVEY_OK)
            return status;
        Py_INCREF(task);
        covey__event_signal(&core->bell);
    }
    task->watched = true;
    return COVEY_OK;
}

/* An outcome on its way into a task. */
struct news {
    enum outcome outcome;
    PyObject *value;
    PyObject *monitor; /* whose condition this thread holds */
    PyObject *watchers;
    bool here;
    bool is_first;
};

/*
 * The standard wait() relies on a state that holds still while it has the condition. So if the task
 * has one that is not held, this only notes it and returns false.
 */
static bool commit(struct task *task, struct news *news)
{
    bool held;
    Py_BEGIN_CRITICAL_SECTION(task->lane->core);
    held = task->monitor == news->monitor;
    news->monitor = task->monitor;
    if (held && task->outcome == OUTCOME_NONE) {
        news->is_first = true;
        news->watchers = task->watchers;
        task->watchers = NULL;
        task->value = news->value;
        if (task->callbacks && !news->here)
            task->calling_back = true;
        /* Release pairs with every load of `outcome`. */
        atomic_store_explicit(&task->outcome, (uint8_t)news->outcome, memory_order_release);
    }
    Py_END_CRITICAL_SECTION();
    return held;
}

/* One listener's failure must not keep the news from the others. */
static void check_listener(struct task *task, PyObject *result)
{
    if (discard(result) < 0)
        PyErr_WriteUnraisable((PyObject *)task);
}

static void commit_with_monitor(struct task *task, struct news *news)
{
    struct state *state = task->lane->core->state;
    PyObject *condition = PyTuple_GET_ITEM(news->monitor, 0);
    PyObject *waiters = PyTuple_GET_ITEM(news->monitor, 1);
    PyObject *method = NAME(state, add_result);
    if (news->outcome != OUTCOME_RESULT) {
        method = news->outcome == OUTCOME_EXCEPTION ? NAME(state, add_exception)
                                                    : NAME(state, add_cancelled);
    }
    check_listener(task, PyObject_CallMethodNoArgs(condition, NAME(state, acquire)));
    commit(task, news);
    for (Py_ssize_t i = 0; news->is_first && i < PyList_GET_SIZE(waiters); i++) {
        PyObject *waiter = Py_NewRef(PyList_GET_ITEM(waiters, i));
        check_listener(task, PyObject_CallMethodOneArg(waiter, method, (PyObject *)task));
        Py_DECREF(waiter);
    }
    check_listener(task, PyObject_CallMethodNoArgs(condition, NAME(state, notify_all)));
    check_listener(task, PyObject_CallMethodNoArgs(condition, NAME(state, release)));
}

static PyObject *defer_callbacks(struct task *task)
{
    struct core *core = task->lane->core;
    return PyObject_CallMethodOneArg((PyObject *)core, NAME(core->state, _defer_callbacks),
                                     (PyObject *)task);
}

static int run_callbacks(struct task *task)
{
    struct core *core = task->lane->core;
    if (!task->calling_back) {
        return discard(
            PyObject_CallMethodNoArgs((PyObject *)task, NAME(core->state, _invoke_callbacks)));
    }
    if (discard(defer_callbacks(task)) == 0)
        return 0;

    /* Ctrl-C is for this thread, and must not cost the task its callbacks. */
    PyObject *interruption = PyErr_GetRaisedException();
    check_listener(task, defer_callbacks(task));
    PyErr_SetRaisedException(interruption);
    return -1;
}

int task_publish(struct task *task, enum outcome outcome, PyObject *value, bool here)
{
    struct news news = {outcome, value, .here = here || !task->lane->core->processes};
    if (!commit(task, &news))
        commit_with_monitor(task, &news);
    if (!news.is_first) {
        Py_XDECREF(value);
        return 0;
    }
    /* A bare Task has no attributes, so only its outcome can lead back to it. */
    if (!Py_IS_TYPE(task, task->lane->core->state->task_type) ||
        (value && PyType_IS_GC(Py_TYPE(value))))
        PyObject_GC_Track(task);
    covey__event_signal(&task->lane->core->progress);
    if (news.watchers) {
        for (Py_ssize_t i = 0; i < PyList_GET_SIZE(news.watchers); i++) {
            PyObject *watcher = PyList_GET_ITEM(news.watchers, i);
            check_listener(task, PyObject_CallOneArg(watcher, (PyObject *)task));
        }
        Py_DECREF(news.watchers);
    }
    return task->callbacks && run_callbacks(task) < 0 ? -1 : 1;
}

/* Takes a claimed task off its list, and lets go of all that it needed to run. */
static void retire(struct task *task)
{
    struct core *core = task->lane->core;
    struct call call = task_call(task);
    covey_future *job = task->job;
    bool ring;
    Py_BEGIN_CRITICAL_SECTION(core);
    covey__list_remove(&task->link);
    count_down(job ? &core->live_count : &core->backlog_count, 1);
    count_down(&core->live_bytes, (size_t)task->kibibytes << 10);
    task->job = NULL;
    task->function = task->arguments = task->keywords = NULL;
    ring = core->backlog_count > 0 || !job || core->finished;
    Py_END_CRITICAL_SECTION();
    if (ring)
        covey__event_signal(&core->bell);
    covey_future_free(job);
    call_clear(&call);
    Py_DECREF(task);
}

/* The task stays listed until its callbacks are handed over, so a pool cannot finish before. */
int task_end(struct task *task, enum outcome outcome, PyObject *value, bool here)
{
    int result = task_publish(task, outcome, value, here);
    retire(task);
    return result < 0 ? -1 : 0;
}

/* Asks the core for a failure's exception. Takes the reference to `detail`, which may be NULL. */
static PyObject *explain(struct task *task, int status, PyObject *detail)
{
    static const covey_future no_job = {.exit_code = -1};
    task->withdrawn = status == COVEY_ECANCELLED || status == COVEY_ESTOPPED;
    const covey_future *job = task->job ? task->job : &no_job;
    PyObject *core = (PyObject *)task->lane->core;
    PyObject *method =
        detail ? PyObject_GetAttr(core, NAME(task->lane->core->state, _explain)) : NULL;
    PyObject *exception = NULL;
    if (method) {
        exception = PyObject_CallFunction(method, "iOOiii", status, detail, task->function,
                                          (int)job->pid, (int)job->signal, (int)job->exit_code);
    }
    Py_XDECREF(method);
    Py_XDECREF(detail);
    return exception;
}

bool is_interruption(struct core *core)
{
    if (!on_main_thread())
        return false;
    PyObject *error = PyErr_GetRaisedException();
    PyObject *name = NAME(core->state, _is_interruption);
    PyObject *answer = PyObject_CallMethodOneArg((PyObject *)core, name, error);
    bool interrupted = answer != Py_False;
    if (answer)
        PyErr_SetRaisedException(error);
    else
        Py_DECREF(error);
    Py_XDECREF(answer);
    return interrupted;
}

/* Ends a task with what explain() gave, or leaves it for another try if that was interrupted. */
static int fail(struct task *task, PyObject *exception, bool here)
{
    if (exception == Py_None)
        return task_end(task, OUTCOME_CANCELLED, exception, here);
    if (exception || !is_interruption(task->lane->core))
        return task_end(task, OUTCOME_EXCEPTION, exception ? exception : PyErr_GetRaisedException(),
                        here);
    Py_BEGIN_CRITICAL_SECTION(task->lane->core);
    task->claimed = false;
    Py_END_CRITICAL_SECTION();
    covey__event_signal(&task->lane->core->progress);
    return -1;
}

int task_end_unsent(struct task *task, int status, bool here)
{
    struct core *core = task->lane->core;
    Py_BEGIN_CRITICAL_SECTION(core);
    core->unsent_cancelled += status == COVEY_ECANCELLED;
    core->unsent_broken += status == COVEY_EBROKEN;
    Py_END_CRITICAL_SECTION();
    const char *message =
        status == COVEY_EBROKEN ? covey__pool_broken(core->pool) : covey_strerror(status);
    const struct task *outer = settling;
    settling = task;
    int result = fail(task, explain(task, status, decode_message(message)), here);
    settling = outer;
    return result;
}

static int end_as_its_job_did(struct task *task, bool here)
{
    covey_future *job = task->job;
    int status = (int)job->status;
    if (status != COVEY_OK && (status != COVEY_EFAILED || job->code != CODE_REPORTED))
        return fail(task, explain(task, status, decode_message(covey_future_message(job))), here);

    struct reader reader = {task->lane->core->state, job->payload, job->size, .owner = job};
    PyObject *value = reader_value(&reader);
    if (value && status == COVEY_OK)
        return task_end(task, OUTCOME_RESULT, value, here);
    if (!value && !is_interruption(task->lane->core))
        value = PyErr_GetRaisedException();
    return fail(task, explain(task, status, value), here);
}

int task_settle(struct task *task, bool here)
{
    if (!task_claim(task, true))
        return 0;
    const struct task *outer = settling;
    settling = task;
    int result = end_as_its_job_did(task, here);
    settling = outer;
    return result;
}

/* Waits for the task's job or, if it has none to wait for, for any task to move on. */
static void wait_once(struct task *task, struct covey__wait *progress, int64_t timeout_ns)
{
    covey_future *job = task_job(task);
    PyThreadState *thread = timeout_ns > 0 ? PyEval_SaveThread() : NULL;
    if (job) {
        covey_future_result(job, timeout_ns, NULL, NULL);
    } else if (thread) {
        progress->deadline = covey__deadline(timeout_ns);
        covey__wait_asleep(progress);
    }
    if (thread)
        PyEval_RestoreThread(thread);
    covey_future_free(job);
}

int task_wait(struct task *task, int64_t deadline)
{
    struct core *core = task->lane->core;
    int64_t interval = SIGNAL_INTERVAL;
    bool time_is_up = false;
    for (int round = 0;; round++) {
        struct covey__wait progress = covey__event_wait(&core->progress, 0);
        if (task_settle(task, false) < 0)
            return -1;
        if (task->outcome != OUTCOME_NONE)
            return 1;
        if (core->fork_depth != covey__fork_depth)
            return core_refuse(core);
        if (task_is_ending_here(task) && deadline == COVEY_FOREVER) {
            PyErr_SetString(PyExc_RuntimeError,
                            "cannot wait for a task in the middle of receiving its outcome");
            return -1;
        }
        if (time_is_up)
            return 0;
        if (round == 1 && !on_main_thread())
            interval = QUIET_INTERVAL;
        int64_t remaining = covey__remaining(deadline);
        time_is_up = remaining <= 0;
        wait_once(task, &progress, covey__sooner(remaining, interval));
        if (!time_is_up && PyErr_CheckSignals() < 0)
            return -1;
    }
}
