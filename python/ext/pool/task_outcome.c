/* How a task gets its outcome, and how others wait for it: see core.h. */
#include "ext/codec/leases.h"
#include "ext/pool/handle.h"
#include "ext/pool/throttle.h"

/* set_result() does not end the job, so a thread that waits for a job wakes this often to check. */
#define QUIET_INTERVAL COVEY_MS(500)
#define RECEIVE_BATCH 128
/* A result that is no pickle, up to this size, costs less to decode than to keep. */
#define TINY_RESULT 64
#define BATCHES_AT_ONCE 512 /* then other threads get the GIL */

bool task_claim(struct task *task, bool ended)
{
    bool mine;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    mine = !task->claimed && (!ended || job_has_ended(task->job));
    task->claimed |= mine;
    Py_END_CRITICAL_SECTION();
    return mine;
}

covey_future *task_job(struct task *task)
{
    covey_future *job;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    job = task->claimed ? NULL : covey_future_ref(covey__job_future(task->job));
    Py_END_CRITICAL_SECTION();
    return job;
}

void task_listen(struct task *task)
{
    struct core *core = task_core(task);
    if (task->listened || !task->job || !core->processes || core_is_foreign(core))
        return;
    task->listened = true;
    core_count_listener(core, 1);
    if (!covey__group_wake_host(core->tasks, task->job))
        covey__event_signal(&core->service);
}

/* An outcome on its way into a task. */
struct delivery {
    enum outcome outcome;
    PyObject *value;
    PyObject *monitor; /* whose condition this thread holds */
    PyObject *watchers;
    bool here;
    bool is_first;
    bool is_encoded;
};

/*
 * The standard wait() relies on a state that holds still while it has the condition. So if the task
 * has one that is not held, this only notes it and returns false.
 */
static bool commit(struct task *task, struct delivery *delivery)
{
    bool held;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    held = task->monitor == delivery->monitor;
    delivery->monitor = task->monitor;
    if (held && task->outcome == OUTCOME_NONE) {
        delivery->is_first = true;
        delivery->watchers = task->watchers;
        task->value = delivery->value;
        if (task->encoding == KEEPS_ENCODED)
            task->encoding = delivery->is_encoded ? IS_ENCODED : NOT_ENCODED;
        if (task->callbacks && !delivery->here)
            task->calling_back = true;
        /* Release pairs with every load of `outcome`. */
        atomic_store_explicit(&task->outcome, (uint8_t)delivery->outcome, memory_order_release);
    }
    Py_END_CRITICAL_SECTION();
    return held;
}

/* One listener's failure must not keep the outcome from the others. */
static void check_listener(struct task *task, PyObject *result)
{
    if (discard(result) < 0)
        PyErr_WriteUnraisable((PyObject *)task);
}

static void commit_with_monitor(struct task *task, struct delivery *delivery)
{
    struct state *state = task_core(task)->state;
    PyObject *condition = PyTuple_GET_ITEM(delivery->monitor, 0);
    PyObject *waiters = PyTuple_GET_ITEM(delivery->monitor, 1);
    PyObject *method = NAME(state, add_result);
    if (delivery->outcome != OUTCOME_RESULT) {
        method = delivery->outcome == OUTCOME_EXCEPTION ? NAME(state, add_exception)
                                                        : NAME(state, add_cancelled);
    }
    check_listener(task, PyObject_CallMethodNoArgs(condition, NAME(state, acquire)));
    commit(task, delivery);
    for (Py_ssize_t i = 0; delivery->is_first && i < PyList_GET_SIZE(waiters); i++) {
        PyObject *waiter = Py_NewRef(PyList_GET_ITEM(waiters, i));
        check_listener(task, PyObject_CallMethodOneArg(waiter, method, (PyObject *)task));
        Py_DECREF(waiter);
    }
    check_listener(task, PyObject_CallMethodNoArgs(condition, NAME(state, notify_all)));
    check_listener(task, PyObject_CallMethodNoArgs(condition, NAME(state, release)));
}

int call_to_end(PyObject *function, PyObject *argument)
{
    if (discard(PyObject_CallOneArg(function, argument)) == 0)
        return 0;
    PyObject *first = PyErr_GetRaisedException();
    if (is_main_thread() && discard(PyObject_CallOneArg(function, argument)) < 0)
        PyErr_WriteUnraisable(function);
    PyErr_SetRaisedException(first);
    return -1;
}

static int run_callbacks(struct task *task)
{
    struct core *core = task_core(task);
    if (!task->calling_back) {
        return discard(
            PyObject_CallMethodNoArgs((PyObject *)task, NAME(core->state, _invoke_callbacks)));
    }
    throttle_add_task(task);
    PyObject *defer = PyObject_GetAttr((PyObject *)core, NAME(core->state, _defer_callbacks));
    int result = defer ? call_to_end(defer, (PyObject *)task) : -1;
    Py_XDECREF(defer);
    return result;
}

/* Takes the list. Gives the first exception of a signal handler, which is for the program. */
static PyObject *tell_watchers(struct task *task, PyObject *watchers)
{
    PyObject *interruption = NULL;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(watchers); i++) {
        if (call_to_end(PyList_GET_ITEM(watchers, i), (PyObject *)task) == 0)
            continue;
        if (is_main_thread() && !interruption)
            interruption = PyErr_GetRaisedException();
        else
            PyErr_WriteUnraisable((PyObject *)task);
    }
    Py_DECREF(watchers);
    return interruption;
}

int task_publish(struct task *task, enum outcome outcome, PyObject *value, bool here)
{
    struct delivery delivery = {outcome, value, .here = here || !task_core(task)->processes};
    if (outcome == OUTCOME_ENCODED) {
        delivery.outcome = OUTCOME_RESULT;
        delivery.is_encoded = true;
    }
    if (!commit(task, &delivery))
        commit_with_monitor(task, &delivery);
    if (!delivery.is_first) {
        Py_XDECREF(value);
        return 0;
    }
    PyObject_GC_Track(task);
    covey__event_signal(&task_core(task)->progress);
    PyObject *interruption = delivery.watchers ? tell_watchers(task, delivery.watchers) : NULL;
    int result = task->callbacks && run_callbacks(task) < 0 ? -1 : 1;
    if (interruption)
        PyErr_SetRaisedException(interruption);
    return interruption ? -1 : result;
}

/* Lets go of all that a claimed task needed to run. In a fork, the group's lock may be held. */
static void release_job(struct task *task)
{
    struct core *core = task_core(task);
    struct call call = task_call(task);
    struct covey__job *job = task->job;
    PyObject *handle;
    Py_BEGIN_CRITICAL_SECTION(core);
    handle = task->handle;
    if (!core_is_foreign(core))
        covey__group_remove(core->tasks, job);
    if (task->listened)
        core_count_listener(core, -1);
    if (task->expects_callback)
        throttle_expect(core, -1);
    task->job = NULL;
    task->function = task->arguments = task->keywords = task->handle = NULL;
    Py_END_CRITICAL_SECTION();
    if (core->cleanup != CLEANUP_NONE)
        covey__event_signal(&core->service);
    Py_XDECREF(handle);
    job_clear(core, job);
    covey_future_free(covey__job_future(job));
    call_clear(&call);
    Py_DECREF(task);
}

/* The task stays in its group until its callbacks are handed over, so no pool ends before. */
int task_end(struct task *task, enum outcome outcome, PyObject *value, bool here)
{
    int result = task_publish(task, outcome, value, here);
    release_job(task);
    return result < 0 ? -1 : 0;
}

/* Leaves a task for another try, after an interruption. */
static int unclaim(struct task *task)
{
    struct core *core = task_core(task);
    Py_BEGIN_CRITICAL_SECTION(core);
    task->claimed = false;
    Py_END_CRITICAL_SECTION();
    covey__event_signal(&core->progress);
    covey__event_signal(&core->service);
    return -1;
}

PyObject *handle_of_job(struct task *task)
{
    if (!task->handle)
        task->handle = handle_new(covey_future_ref(covey__job_future(task->job)));
    return Py_XNewRef(task->handle);
}

/* The input that has ended a task's job, or NULL. The task must not be released meanwhile. */
static PyObject *failed_input(struct task *task)
{
    uint32_t index =
        job_has_ended(task->job) ? covey__job_failed_input(task->job) : COVEY__NO_INPUT;
    if (index == COVEY__NO_INPUT)
        return NULL;
    PyObject *inputs = PyTuple_GET_ITEM(task->arguments, PyTuple_GET_SIZE(task->arguments) - 1);
    return PyTuple_GET_ITEM(inputs, index);
}

/* A reference to the nearest input that knows the cause. Receiving those between would recurse. */
static PyObject *find_cause(struct task *task)
{
    PyTypeObject *task_type = task_core(task)->state->task_type;
    PyObject *cause;
    Py_BEGIN_CRITICAL_SECTION(task_core(task));
    cause = failed_input(task);
    for (PyObject *next; PyObject_TypeCheck(cause, task_type) &&
                         ((struct task *)cause)->outcome == OUTCOME_NONE &&
                         (next = failed_input((struct task *)cause));)
        cause = next;
    Py_INCREF(cause);
    Py_END_CRITICAL_SECTION();
    return cause;
}

/* A result that was set by hand fails its dependents only if it cannot be sent to a worker. */
static PyObject *error_of_input(struct task *input)
{
    if (input->outcome != OUTCOME_RESULT)
        return Py_NewRef(input->outcome == OUTCOME_EXCEPTION ? input->value : Py_None);
    return PyObject_GetAttrString((PyObject *)input, "_error_for_dependents");
}

static enum outcome inherit(struct task *task, PyObject **value)
{
    PyObject *cause = find_cause(task);
    struct task *input = (struct task *)cause;
    if (!PyObject_TypeCheck(cause, task_core(task)->state->task_type))
        *value = PyObject_GetAttrString(cause, "error");
    else if (task_wait(input, COVEY_FOREVER) < 0)
        *value = NULL;
    else
        *value = error_of_input(input);
    Py_DECREF(cause);
    if (!*value)
        return OUTCOME_NONE;
    task->withdrawn = *value == Py_None;
    return *value == Py_None ? OUTCOME_CANCELLED : OUTCOME_EXCEPTION;
}

static bool is_worth_keeping(struct covey__future_outcome end)
{
    return end.status == COVEY_OK && (end.size > TINY_RESULT || is_pickle(end.data, end.size));
}

/* job_outcome() for a claimed task. It may leave the result encoded: see inputs.h. */
static enum outcome task_outcome(struct task *task, PyObject **value)
{
    struct core *core = task_core(task);
    struct covey__future_outcome end = job_end(task->job);
    if (covey__job_failed_input(task->job) != COVEY__NO_INPUT)
        return inherit(task, value);
    if (task->encoding != KEEPS_ENCODED || !is_worth_keeping(end))
        return job_outcome(core, task->job, task->function, value);
    PyObject *handle;
    Py_BEGIN_CRITICAL_SECTION(core);
    handle = handle_of_job(task);
    Py_END_CRITICAL_SECTION();
    if (!(*value = Py_BuildValue("NO", handle, task->function)))
        return OUTCOME_NONE;
    PyCapsule_SetContext(handle, lease_claim(core->state, end.data, end.size));
    count_add(&core->busy_ns, (uint64_t)end.run_ns);
    return OUTCOME_ENCODED;
}

int task_receive(struct task *task, bool here)
{
    if (!task_claim(task, true))
        return 0;
    struct activity activity = {ACTIVITY_RECEIVING, task_core(task), task, NULL};
    activity_begin(&activity);
    int status = job_end(task->job).status;
    task->withdrawn = status == COVEY_ECANCELLED || status == COVEY_ESTOPPED;
    PyObject *value;
    enum outcome outcome = task_outcome(task, &value);
    int result = outcome == OUTCOME_NONE ? unclaim(task) : task_end(task, outcome, value, here);
    activity_end(&activity);
    return result;
}

/* References to tasks whose jobs have ended, and that nobody has claimed. */
static size_t list_ended(struct core *core, struct task *tasks[RECEIVE_BATCH])
{
    struct covey__job *jobs[RECEIVE_BATCH];
    size_t count = 0;
    Py_BEGIN_CRITICAL_SECTION(core);
    size_t listed = covey__group_ended(core->tasks, jobs, RECEIVE_BATCH);
    for (size_t i = 0; i < listed; i++) {
        struct task *task = covey__job_tag(jobs[i]);
        if (!task->claimed)
            tasks[count++] = (struct task *)Py_NewRef(task);
        covey_future_free(covey__job_future(jobs[i]));
    }
    Py_END_CRITICAL_SECTION();
    return count;
}

int tasks_receive(struct core *core)
{
    struct task *tasks[RECEIVE_BATCH];
    for (size_t count, batches = 1; (count = list_ended(core, tasks)) > 0; batches++) {
        int result = 0;
        for (size_t i = 0; i < count; i++) {
            result = result < 0 ? -1 : task_receive(tasks[i], false);
            Py_DECREF(tasks[i]);
        }
        if (result < 0 || (batches % BATCHES_AT_ONCE == 0 && host_wait(NULL, NULL, false) < 0))
            return -1;
    }
    return 0;
}

static int wait_for_job(void *job, int64_t timeout_ns)
{
    covey_future_result(job, timeout_ns, NULL, NULL);
    return COVEY_ETIMEDOUT; /* pending signal handlers then run before the result is unpickled */
}

/*
 * Waits for the task's job or, if another thread has taken that, for any task to get its outcome.
 */
static int wait_once(struct task *task, struct covey__wait *progress, int64_t timeout_ns)
{
    covey_future *job = task_job(task);
    if (!job) {
        progress->deadline = covey__deadline(timeout_ns);
        return host_wait(NULL, progress, false);
    }
    int status = wait_step(wait_for_job, job, timeout_ns);
    covey_future_free(job);
    return status == COVEY__EINTERRUPTED ? -1 : 0;
}

int task_wait(struct task *task, int64_t deadline)
{
    struct core *core = task_core(task);
    for (bool time_is_up = false;;) {
        struct covey__wait progress = covey__event_wait(&core->progress, 0);
        if (task_receive(task, false) < 0)
            return -1;
        if (task->outcome != OUTCOME_NONE)
            return 1;
        if (core_is_foreign(core))
            return core_refuse(core, COVEY_EFORKED);
        if (task_is_ending_here(task) && deadline == COVEY_FOREVER) {
            PyErr_SetString(PyExc_RuntimeError,
                            "cannot wait for a task in the middle of receiving its outcome");
            return -1;
        }
        if (time_is_up)
            return 0;
        int64_t remaining = covey__remaining(deadline);
        time_is_up = remaining <= 0;
        if (wait_once(task, &progress, covey__sooner(remaining, QUIET_INTERVAL)) < 0)
            return -1;
    }
}
