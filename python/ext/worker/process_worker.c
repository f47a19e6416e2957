/* The loop of a worker process. */
#include "ext/codec/call.h"
#include "ext/codec/call_inputs.h"
#include "ext/codec/leases.h"
#include "ext/worker/emit.h"
#include "ext/worker/output.h"
#include "ext/worker/worker.h"

#define CAPSULE "covey._covey.worker"

/* After Ctrl-C the owner gets this long to cancel the queue, before the next task starts. */
#define PAUSE_AFTER_INTERRUPT COVEY_MS(100)

/* How long a worker may take to unpickle or pickle a chunk, on top of a time limit. */
#define LOADING_PATIENCE COVEY_SECONDS(20)

/* It lasts as long as the process, and only the main thread uses it. */
struct server {
    struct covey__worker *worker;
    covey_task *task; /* the present one */
    struct receiver receiver;
    struct output output;
    struct sender sender;
    PyObject *classify; /* gives the stage that an error counts for, and whether to retry it */
    PyObject *report;
    PyObject *deposit; /* gives the owner a lease */
    PyObject *forget_released;
    bool interrupted;
    bool decoding;
    bool importing; /* decoding has led to an import, so the task's clock is stopped */
};

_Static_assert(COVEY__WORKER_FDS == 5, "attach_process() lists the descriptors");

PyObject *attach_process(PyObject *module, PyObject *args)
{
    struct covey__worker_params params;
    int32_t *fds = params.fds;
    unsigned long long mark;
    if (!PyArg_ParseTuple(args, "iiK(iiiii)", &params.index, &params.owner, &mark, &fds[0], &fds[1],
                          &fds[2], &fds[3], &fds[4]))
        return NULL;
    params.mark = mark;
    struct server *server = PyMem_Calloc(1, sizeof *server);
    if (!server)
        return PyErr_NoMemory();
    server->receiver.state = PyModule_GetState(module);
    int status = covey__worker_attach(&server->worker, &params);
    if (status == COVEY_OK)
        status = covey__worker_follow_owner(server->worker);
    if (status == COVEY_OK && output_open(&server->output))
        return PyCapsule_New(server, CAPSULE, NULL);
    PyMem_Free(server);
    return status == COVEY_OK ? NULL : raise_status(status);
}

static int to_server(PyObject *capsule, void *server)
{
    *(struct server **)server = PyCapsule_GetPointer(capsule, CAPSULE);
    return !PyErr_Occurred();
}

/* Gives the file for faulthandler to write, or -1 if there is none, and whether to show faults. */
PyObject *report_stacks(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct server *server;
    int echoes;
    if (!PyArg_ParseTuple(args, "O&p", to_server, &server, &echoes))
        return NULL;
    int fd = covey__memfd_new("covey-stack", 0);
    if (fd < 0)
        return Py_BuildValue("ii", -1, 0);
    return Py_BuildValue("ii", fd, covey__worker_report_stacks(server->worker, fd, echoes, NULL));
}

PyObject *fail_start(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct server *server;
    const char *failure;
    if (!PyArg_ParseTuple(args, "O&y", to_server, &server, &failure))
        return NULL;
    covey__worker_ready(server->worker, failure);
    Py_RETURN_NONE;
}

PyObject *call_on_owner(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    struct server *server;
    if (!to_server(capsule, &server))
        return NULL;
    covey__worker_call_host(server->worker);
    Py_RETURN_NONE;
}

PyObject *note_import(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct server *server;
    const char *activity;
    double patience;
    if (!PyArg_ParseTuple(args, "O&yd", to_server, &server, &activity, &patience))
        return NULL;
    if (server->decoding && !server->importing) {
        server->importing = true;
        covey__worker_begin_loading(server->worker, activity, (int64_t)(patience * 1e9));
    }
    Py_RETURN_NONE;
}

PyObject *call_off_the_clock(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct server *server;
    const char *activity;
    long long patience_ns;
    PyObject *function;
    if (!PyArg_ParseTuple(args, "O&yLO", to_server, &server, &activity, &patience_ns, &function))
        return NULL;
    bool was_decoding = server->decoding;
    server->decoding = false; /* an import in there must not change the patience */
    bool was_loading = covey__worker_begin_loading(server->worker, activity, patience_ns);
    PyObject *value = PyObject_CallNoArgs(function);
    if (was_loading)
        covey__worker_begin_loading(server->worker, "unpickling its call", LOADING_PATIENCE);
    else
        covey__worker_end_loading(server->worker);
    server->decoding = was_decoding;
    return value;
}

static void end_decoding(struct server *server)
{
    server->decoding = false;
    if (server->importing)
        covey__worker_end_loading(server->worker);
    server->importing = false;
}

static int decode(struct server *server, const covey_task *task, struct call *call)
{
    server->decoding = true;
    bool has_inputs = covey__worker_unpack(server->worker);
    int result = call_decode(&server->receiver, task, call);
    if (result == 0 && has_inputs)
        result = fill_inputs(server->receiver.state, task, call);
    end_decoding(server);
    return result;
}

/* Makes a value the task's result or failure. If there is no room, the engine fails the task. */
static int deliver_in(struct message *message, struct server *server, covey_task *task,
                      PyObject *value, int failure_code)
{
    /* Only a pickle can name a lease. */
    if ((message->lease ? pickle_write(message, value) : message_add_value(message, value)) < 0 ||
        (message->lease && discard(PyObject_CallOneArg(server->deposit, message->lease)) < 0))
        return -1;
    void *buffer = failure_code ? covey__task_fail_buffer(task, failure_code, message->size)
                                : covey_return_buffer(task, message->size);
    if (buffer)
        message_write(message, buffer);
    return 0;
}

static int deliver(struct server *server, covey_task *task, PyObject *value)
{
    struct message message;
    message_init(&message, &server->sender);
    int result = deliver_in(&message, server, task, value, 0);
    message_free(&message);
    return result;
}

/* Gives the task's code. If the helper is interrupted, the error counts as an ordinary one. */
static int classify(struct server *server, const covey_task *task, enum stage *stage,
                    PyObject *exception)
{
    PyObject *verdict =
        PyObject_CallFunction(server->classify, "iON", (int)*stage, exception, call_retry_on(task));
    int counted_stage = (int)*stage;
    int is_retried = false;
    if (!verdict || !PyArg_ParseTuple(verdict, "ip", &counted_stage, &is_retried))
        PyErr_Clear();
    Py_XDECREF(verdict);
    *stage = (enum stage)counted_stage;
    return *stage != STAGE_RUNNING ? CODE_UNPICKLABLE : is_retried ? CODE_RETRY : CODE_RAISED;
}

/* Fails the task with the exception that is set. Gives -1 if the worker is to exit instead. */
static int report_failure(struct server *server, covey_task *task, enum stage stage,
                          PyObject *value)
{
    server->interrupted = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    PyObject *exception = PyErr_GetRaisedException();
    int code = classify(server, task, &stage, exception);
    struct message message;
    message_init(&message, &server->sender);
    lease_collect_for(&message); /* the report holds a pickle of the exception */
    PyObject *report = PyObject_CallFunction(server->report, "iOO", (int)stage, exception,
                                             value ? value : Py_None);
    lease_collect_for(NULL);
    int result = report ? deliver_in(&message, server, task, report, code) : -1;
    message_free(&message);
    if (result < 0 && !PyErr_ExceptionMatches(PyExc_SystemExit)) {
        PyErr_Clear();
        covey_fail(task, 0, "the task raised %s, which could not be reported",
                   Py_TYPE(exception)->tp_name);
        result = 0;
    }
    Py_XDECREF(report);
    Py_DECREF(exception);
    return result;
}

/* Ctrl-C between tasks fails none: what it means for the pool is the owner's to say. */
static int handle_idle_signals(struct server *server)
{
    while (PyErr_CheckSignals() < 0) {
        if (!PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
            return -1;
        PyErr_Clear();
        server->interrupted = true;
    }
    return 0;
}

static int run(struct server *server, covey_task *task)
{
    struct call call = {0};
    PyObject *value = NULL;
    int result = 0;
    if (decode(server, task, &call) < 0)
        result = report_failure(server, task, STAGE_LOADING, NULL);
    else if (!(value = call_run(&call)))
        result = report_failure(server, task, STAGE_RUNNING, NULL);
    else if (deliver(server, task, value) < 0)
        result = report_failure(server, task, STAGE_DUMPING, value);
    if (result == 0 && covey__worker_is_in_run(server->worker))
        result = handle_idle_signals(server);
    if (result == 0) {
        output_flush(&server->output);
        if (server->interrupted)
            covey__worker_leave_run(server->worker);
        covey__worker_finish(server->worker, covey__task_code(task));
    }
    Py_XDECREF(value);
    call_clear(&call);
    return result;
}

/* Gives the list of the results. With NULL, the last item to start has raised. */
static PyObject *run_items(struct server *server, const struct chunk *chunk, size_t first)
{
    covey__worker_begin_items(server->worker);
    PyObject *results = PyList_New(0);
    for (size_t index = first; results; index++) {
        PyObject *value = chunk_run(chunk, index);
        if (!value || PyList_Append(results, value) < 0)
            Py_CLEAR(results);
        Py_XDECREF(value);
        if (!results)
            break;
        output_flush(&server->output);
        if (!covey__worker_next_item(server->worker))
            break;
    }
    return results;
}

/* The time that it takes to unpickle the items, and to pickle the results, is no item's. */
static int run_chunk(struct server *server, covey_task *task, struct covey__chunk_slice slice)
{
    struct receiver *receiver = &server->receiver;
    struct chunk chunk = {0};
    PyObject *results = NULL;
    covey__worker_begin_loading(server->worker, "unpickling its chunk", LOADING_PATIENCE);
    int result = chunk_decode(receiver, task, slice.serial, &chunk);
    covey__worker_end_loading(server->worker);
    if (result < 0) {
        result = report_failure(server, task, STAGE_LOADING, NULL);
    } else if (!(results = run_items(server, &chunk, slice.first))) {
        result = report_failure(server, task, STAGE_RUNNING, NULL);
    } else {
        covey__worker_begin_loading(server->worker, "pickling its results", LOADING_PATIENCE);
        if (deliver(server, task, results) < 0)
            result = report_failure(server, task, STAGE_DUMPING, results);
    }
    if (result == 0) {
        output_flush(&server->output);
        covey__worker_finish(server->worker, covey__task_code(task));
    }
    if (results && chunk.may_be_kept && (size_t)PyList_GET_SIZE(results) < chunk_length(&chunk)) {
        receiver->chunk_serial = slice.serial;
        receiver->chunk_items = Py_NewRef(chunk.items);
    }
    Py_XDECREF(results);
    Py_XDECREF(chunk.items);
    Py_XDECREF(chunk.function);
    return result;
}

static int await_task(struct server *server, covey_task **task)
{
    PyThreadState *thread = PyEval_SaveThread();
    if (server->interrupted)
        covey__sleep(PAUSE_AFTER_INTERRUPT);
    server->interrupted = false;
    int status = covey__worker_next(server->worker, true, task);
    PyEval_RestoreThread(thread);
    return status;
}

/* Only Ctrl-C can get in the way, and it fails no task here either. */
static void forget_released(struct server *server)
{
    while (receiver_forget_released(&server->receiver) < 0 ||
           discard(PyObject_CallNoArgs(server->forget_released)) < 0) {
        if (!PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
            PyErr_WriteUnraisable(server->forget_released);
            return;
        }
        PyErr_Clear();
        server->interrupted = true;
    }
}

static int serve(struct server *server)
{
    for (;;) {
        if (handle_idle_signals(server) < 0)
            return -1;
        covey_task *task = NULL;
        int status = server->interrupted ? COVEY_ETIMEDOUT
                                         : covey__worker_next(server->worker, false, &task);
        if (status == COVEY_ETIMEDOUT && covey__worker_saw_release(server->worker))
            forget_released(server);
        if (status == COVEY_ETIMEDOUT)
            status = await_task(server, &task);
        /* However brief the claim, a signal from before the task's submit may have come in it. */
        if (handle_idle_signals(server) < 0)
            return -1;
        if (status == COVEY_EEND)
            return 0;
        if (status == COVEY_ETIMEDOUT) /* it has been idle for a while */
            Py_CLEAR(server->receiver.chunk_items);
        server->task = task;
        struct covey__chunk_slice slice;
        if (status == COVEY_OK &&
            (covey__worker_chunk(server->worker, &slice) ? run_chunk(server, task, slice)
                                                         : run(server, task)) < 0)
            return -1;
        while (covey__worker_is_in_run(server->worker)) {
            if (run(server, task) < 0)
                return -1;
        }
    }
}

PyObject *serve_process(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct server *server;
    PyObject *dumps;
    PyObject *classifier;
    PyObject *report;
    PyObject *undo;
    PyObject *forget;
    PyObject *deposit;
    if (!PyArg_ParseTuple(args, "O&OOOO!OO", to_server, &server, &dumps, &classifier, &report,
                          &PyList_Type, &undo, &forget, &deposit))
        return NULL;
    server->sender = (struct sender){
        .state = server->receiver.state, .dumps = dumps, .forgoes_leases = deposit == Py_None};
    server->deposit = deposit;
    server->classify = classifier;
    server->report = report;
    server->forget_released = forget;
    server->receiver.undo = undo;
    output_flush(&server->output);
    covey__worker_ready(server->worker, NULL);
    covey__worker_heed_signals(server->worker);
    struct emitter emitter = {&server->task, &server->sender, deposit, &server->output};
    emitter_set(&emitter);
    int result = serve(server);
    emitter_set(NULL);
    receiver_clear(&server->receiver);
    output_close(&server->output);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}
