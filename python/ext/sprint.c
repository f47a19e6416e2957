/*
 * A map's tiny items, sent and received without a Task for each.
 *
 * Each item is still a job of its own, which a worker claims and commits by itself. But while plain
 * items bring plain results faster than the owner could make Tasks for them, it keeps only a window
 * of bare jobs, which nobody else can see. Whatever is out of the ordinary (a slow item, a failure,
 * a pickle) ends the sprint, and each job that is left then gets a Task like any other.
 */
#include "core.h"

#include "os/clock.h"

#define STRIDE 128
#define WINDOW 1024
/* The items are not tiny if a stride of them is not back in this time. */
#define PATIENCE_NS 500000
/* Signal handlers and other threads wait this long, as they do for the GIL. */
#define LONGEST_NS COVEY_MS(5)

struct sprint {
    struct lane *lane;
    PyObject *function;
    PyObject *items;    /* an iterator */
    PyObject *entries;  /* the caller's: for each job that leaves the window, its result or Task */
    PyObject *leftover; /* an item that was read, and must go the ordinary way */
    size_t sent;
    size_t taken; /* out of the window */
    struct covey__job *window[WINDOW];
};

static struct covey__job *make_plain_job(struct lane *lane, PyObject *item)
{
    struct parcel parcel;
    parcel_init(&parcel);
    struct covey__job *job = NULL;
    if (call_encode_plain(&parcel, item, lane->single) && parcel.size <= PLAIN_SIZE &&
        make_job(&job, lane, &parcel) != COVEY_OK)
        job = NULL;
    parcel_free(&parcel);
    return job;
}

/* These three give 1 if the sprint can go on, 0 if it is over, or -1 with an exception set. */
static int send_stride(struct sprint *sprint)
{
    struct core *core = sprint->lane->core;
    struct covey__job **jobs = &sprint->window[sprint->sent % WINDOW];
    size_t count = 0;
    for (PyObject *item; count < STRIDE && (item = PyIter_Next(sprint->items)); count++) {
        if (!(jobs[count] = make_plain_job(sprint->lane, item))) {
            sprint->leftover = item;
            break;
        }
        Py_DECREF(item);
    }
    int status = count > 0 ? covey__pool_enqueue(core->pool, jobs, count) : COVEY_OK;
    if (status == COVEY_OK)
        sprint->sent += count;
    if (count < STRIDE && PyErr_Occurred())
        return -1;
    return status == COVEY_OK ? count == STRIDE : raise_submit_error(core, status);
}

/* NULL, with no exception, for whatever only a Task can deal with. */
static PyObject *plain_result(struct core *core, const covey_future *job)
{
    if (job->status != COVEY_OK || job->size > PLAIN_SIZE ||
        !is_plain_message(job->payload, job->size))
        return NULL;
    struct reader reader = {.state = core->state, .data = job->payload, .size = job->size};
    PyObject *value = reader_value(&reader);
    if (!value)
        PyErr_Clear();
    return value;
}

/* A job that has not ended is no reason to stop: its worker may merely have lost its CPU. */
static int take_one(struct sprint *sprint, bool as_task)
{
    struct covey__job *job = sprint->window[sprint->taken++ % WINDOW];
    bool has_ended = covey__future_ended(&job->future);
    PyObject *value = has_ended && !as_task ? plain_result(sprint->lane->core, &job->future) : NULL;
    if (value)
        covey_future_free(&job->future);
    PyObject *entry = value ? value : task_for_job(sprint->lane, sprint->function, job);
    int appended = entry ? PyList_Append(sprint->entries, entry) : -1;
    Py_XDECREF(entry);
    return appended < 0 ? -1 : value || !has_ended;
}

static bool await_job(covey_future *job)
{
    if (covey_future_result(job, 0, NULL, NULL) == COVEY_ETIMEDOUT) {
        PyThreadState *thread = PyEval_SaveThread();
        covey_future_result(job, PATIENCE_NS, NULL, NULL);
        PyEval_RestoreThread(thread);
    }
    return covey__future_ended(job);
}

static int take_stride(struct sprint *sprint)
{
    int going = await_job(&sprint->window[(sprint->taken + STRIDE - 1) % WINDOW]->future);
    for (int i = 0; i < STRIDE && going > 0; i++)
        going = take_one(sprint, false);
    return going;
}

/*
 * The last entry is always a Task, so that the caller has something to wait for. What the pool has
 * accepted runs even if the sprint has failed, unless there is no memory for its entry.
 */
static int empty_window(struct sprint *sprint, bool failed)
{
    PyObject *error = failed ? PyErr_GetRaisedException() : NULL;
    int result = 0;
    while (result >= 0 && sprint->taken < sprint->sent)
        result = take_one(sprint, sprint->taken + 1 == sprint->sent);
    for (; sprint->taken < sprint->sent; sprint->taken++)
        drop_job(sprint->window[sprint->taken % WINDOW]);
    if (error)
        PyErr_SetRaisedException(error);
    return failed ? -1 : result;
}

static int run(struct sprint *sprint)
{
    int64_t deadline = covey__deadline(LONGEST_NS);
    int going = 1;
    while (going > 0 && !covey__passed(deadline)) {
        if (sprint->sent - sprint->taken == WINDOW)
            going = take_stride(sprint);
        if (going > 0)
            going = send_stride(sprint);
    }
    return empty_window(sprint, going < 0);
}

/* Behind a long queue nothing comes back in time. Only the ordinary way starts workers. */
static bool is_course_clear(struct lane *lane)
{
    struct core *core = lane->core;
    return is_open(core) && lane->options.shared && core->started == core->workers &&
           core->max_pending == 0 && core->backlog_count == 0 && within_budget(core) &&
           covey__pool_pending(core->pool) <= WINDOW;
}

PyObject *run_sprint(struct lane *lane, PyObject *args)
{
    struct sprint sprint = {.lane = lane};
    if (!PyArg_ParseTuple(args, "OOO!", &sprint.function, &sprint.items, &PyList_Type,
                          &sprint.entries))
        return NULL;
    if (!PyIter_Check(sprint.items))
        return PyErr_Format(PyExc_TypeError, "sprint() takes a function and an iterator");
    /* A pool that is closed refuses the next item, if there is one, on the ordinary way. */
    int result = 0;
    if (core_enter(lane->core)) {
        result = is_course_clear(lane) ? run(&sprint) : 0;
        core_leave(lane->core);
    }
    if (result < 0) {
        Py_XDECREF(sprint.leftover);
        return NULL;
    }
    return sprint.leftover ? Py_BuildValue("[N]", sprint.leftover) : PyList_New(0);
}
