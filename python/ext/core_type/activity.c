/* What a core's workers are doing, and starting all of them. */
#include "ext/core_type/methods.h"
#include "ext/pool/map/map.h"
#include "ext/pool/start.h"

/* A reference to the function of a job, or NULL once that has ended. */
static PyObject *function_of(struct core *core, struct covey__job *job)
{
    PyObject *function = NULL;
    Py_BEGIN_CRITICAL_SECTION(core);
    if (!job_has_ended(job))
        function = Py_XNewRef(covey__job_group(job) == core->tasks
                                  ? ((struct task *)covey__job_tag(job))->function
                                  : ((struct map *)covey__job_window_context(job))->function);
    Py_END_CRITICAL_SECTION();
    return function;
}

static PyObject *read_process(struct core *core, int index, struct covey__worker_activity *activity)
{
    PyThreadState *thread = PyEval_SaveThread(); /* it may have to ask another rank */
    *activity = core->host.activity(core->backend, index);
    PyEval_RestoreThread(thread);
    if (!activity->job)
        return NULL;
    PyObject *function = function_of(core, activity->job);
    covey_future_free(covey__job_future(activity->job));
    return function;
}

/* A thread that has been started and has no slot yet may come to take any that is free. */
static PyObject *read_thread(struct core *core, int index, struct covey__worker_activity *activity)
{
    PyObject *function = NULL;
    const struct worker_thread *found = NULL;
    size_t count = 0;
    Py_BEGIN_CRITICAL_SECTION(core);
    for (struct covey__link *link = core->threads.next; link != &core->threads; link = link->next) {
        const struct worker_thread *thread = COVEY__CONTAINER(link, struct worker_thread, link);
        found = thread->index == index ? thread : found;
        count++;
    }
    activity->is_starting = found ? found->is_starting : count < core->starts;
    activity->is_leaving = found && found->is_leaving;
    if (found && found->function) {
        function = Py_NewRef(found->function);
        activity->running_ns = covey__now() - found->started_ns;
    }
    Py_END_CRITICAL_SECTION();
    return function;
}

PyObject *worker_activity_method(struct core *core, PyObject *args)
{
    int index;
    if (!PyArg_ParseTuple(args, "i", &index))
        return NULL;
    struct covey__worker_activity activity = {0};
    PyObject *function = NULL;
    if (core_enter(core)) {
        function = (core->processes ? read_process : read_thread)(core, index, &activity);
        core_leave(core);
    }
    return Py_BuildValue("OONL", activity.is_starting ? Py_True : Py_False,
                         activity.is_leaving ? Py_True : Py_False,
                         function ? function : Py_NewRef(Py_None), (long long)activity.running_ns);
}

PyObject *start_all_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    if (core_enter_started(core) < 0)
        return NULL;
    int result = core_fill(core);
    core_leave(core);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *limit_initializers_method(struct core *core, PyObject *args)
{
    long long limit_ns;
    if (!PyArg_ParseTuple(args, "L", &limit_ns))
        return NULL;
    if (core_enter(core)) {
        covey__host_limit_initializers(core->backend, limit_ns);
        core_leave(core);
    }
    Py_RETURN_NONE;
}
