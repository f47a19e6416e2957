/* Calls as jobs, and jobs as outcomes: see job.h. */
#include "job.h"
#include "worker.h"

#include "pool/shared.h"
#include "pool/trace.h"

/*
 * The descriptors that the latest pickle holds. multiprocessing numbers each one that it keeps open
 * for another process to fetch. Those of other threads may be counted too, which does no harm.
 */
static uint8_t count_descriptors(struct core *core)
{
    PyObject *module;
    if (PyDict_GetItemRef(PyImport_GetModuleDict(), core->state->sharer_module, &module) <= 0)
        return 0;
    PyObject *sharer = PyObject_GetAttr(module, NAME(core->state, _resource_sharer));
    PyObject *number = sharer ? PyObject_GetAttr(sharer, NAME(core->state, _key)) : NULL;
    long key = number ? PyLong_AsLong(number) : -1;
    long count = key < 0 ? 0 : key - atomic_exchange(&core->sharer_key, key);
    PyErr_Clear();
    Py_XDECREF(number);
    Py_XDECREF(sharer);
    Py_DECREF(module);
    return count < 0 ? 0 : count > UINT8_MAX ? UINT8_MAX : (uint8_t)count;
}

static struct covey__job *make(struct core *core, const struct covey__job_spec *spec)
{
    struct covey__job *job;
    int status = covey__job_make(&job, core->pool, spec);
    if (status != COVEY_OK)
        raise_status(status);
    return status == COVEY_OK ? job : NULL;
}

/* Takes the reference to `outcome`, which may be NULL. */
static struct covey__job *make_local(struct core *core, struct covey__job_spec *spec,
                                     PyObject *outcome)
{
    spec->arg_size = sizeof(PyObject *);
    struct covey__job *job = make(core, spec);
    if (job)
        *job_local_outcome(job) = outcome;
    else
        Py_XDECREF(outcome);
    return job;
}

/* The message has its large buffers replaced by snapshots, which the job then holds. */
static struct covey__job *make_pickled(struct core *core, const struct job_request *request,
                                       struct message *message, struct covey__job_spec spec)
{
    spec.descriptors = count_descriptors(core);
    size_t bytes_read = repeats_replace(&core->repeats, &core->backend->snapshot_cache, message,
                                        request->called_ns ? request->called_ns : MADE_NOW, false);
    struct covey__snapshot_list *snapshots;
    int status = message_list_snapshots(message, &snapshots);
    if (status != COVEY_OK) {
        raise_status(status);
        return NULL;
    }
    _Static_assert(LOCATOR_ROOM >= COVEY__INLINE_ARG, "only a blob can hold snapshots");
    spec.arg_size = message->size;
    struct covey__job *job = make(core, &spec);
    if (job && snapshots)
        covey__job_hold_snapshots(core->pool, job, snapshots, bytes_read);
    else
        covey__snapshot_list_free(snapshots);
    return job;
}

static struct covey__job *make_encoded(const struct job_settings *settings,
                                       struct job_request *request, struct covey__job_spec spec)
{
    struct message message;
    message_init(&message);
    struct covey__job *job = NULL;
    if (call_encode(&message, &settings->sender, &request->call, settings->options.shared) == 0) {
        spec.arg_size = message.size;
        job = message.pickled ? make_pickled(settings->core, request, &message, spec)
                              : make(settings->core, &spec);
    }
    if (job) {
        message_write(&message, covey__job_arg(job));
        count_add(&settings->core->sent_bytes, message.size);
    }
    /* A pickle may refer to something that lives only as long as the original: a proxy, a file. */
    request->needs_arguments = job && message.pickled;
    message_free(&message);
    return job;
}

static bool is_within_budget(struct core *core, const struct job_request *request, int priority)
{
    if (!request->is_due && !request->reservation && repeats_suggest_holding(&core->repeats))
        return false;
    if (request->is_due || covey__pool_wants_arguments(core->pool, request->reservation, priority))
        return true;
    if (covey__pool_lacks_arguments(core->pool))
        return false;
    core_catch_up(core);
    return covey__pool_wants_arguments(core->pool, request->reservation, priority);
}

/* Whether the exception that is set is for the program, and not the failure of a call. */
static bool is_for_caller(struct core *core)
{
    return is_main_thread() && (!PyErr_ExceptionMatches(PyExc_Exception) || is_interruption(core));
}

static struct covey__job *make_unnamed(const struct job_settings *settings,
                                       struct job_request *request)
{
    struct core *core = settings->core;
    struct covey__job_spec spec = {.options = &settings->options, .group = request->group};
    request->needs_arguments = true;
    if (!core->processes)
        return make_local(core, &spec, NULL);
    if (!is_within_budget(core, request, job_priority(settings))) {
        spec.hold = COVEY__HELD_FOR_ARGUMENT;
        return make(core, &spec);
    }
    struct covey__job *job = make_encoded(settings, request, spec);
    return job ? job : job_new_failed(settings, request);
}

/* The function's name on the pool's timeline. Gives -1 with an exception set. */
static int trace_name(struct core *core, struct covey__trace *trace, PyObject *function)
{
    PyObject *text =
        PyObject_CallMethodOneArg((PyObject *)core, NAME(core->state, _trace_name), function);
    if (!text && is_for_caller(core))
        return -1;
    PyErr_Clear();
    int name = text ? covey__trace_name(trace, PyBytes_AS_STRING(text)) : 0;
    Py_XDECREF(text);
    return name;
}

struct covey__job *job_new(const struct job_settings *settings, struct job_request *request)
{
    struct covey__trace *trace = covey__pool_trace(settings->core->pool);
    int name = trace ? trace_name(settings->core, trace, request->call.function) : 0;
    struct covey__job *job = name >= 0 ? make_unnamed(settings, request) : NULL;
    if (job)
        job->name = (uint16_t)name;
    return job;
}

struct covey__job *job_new_failed(const struct job_settings *settings, struct job_request *request)
{
    covey_submit_options options = {.priority = job_priority(settings)};
    struct covey__job_spec spec = {
        .options = &options, .group = request->group, .hold = COVEY__HELD_TO_FAIL};
    request->needs_arguments = false;
    if (is_for_caller(settings->core))
        return NULL;
    return make_local(settings->core, &spec, PyErr_GetRaisedException());
}

static bool is_local(const struct core *core, const struct covey__job *job)
{
    return !core->processes || job->hold == COVEY__HELD_TO_FAIL ||
           (job->hold == COVEY__ENDED_WHILE_HELD && job->future.code == COVEY__CODE_UNSENT);
}

void job_clear(const struct core *core, struct covey__job *job)
{
    if (is_local(core, job))
        Py_CLEAR(*job_local_outcome(job));
}

/* Asks the core for a failure's exception. Takes the reference to `detail`, which may be NULL. */
static enum outcome explain(struct core *core, const struct covey__job *job, PyObject *function,
                            PyObject *detail, PyObject **value)
{
    PyObject *method =
        detail ? PyObject_GetAttr((PyObject *)core, NAME(core->state, _explain)) : NULL;
    const covey_future *future = &job->future;
    *value = method ? PyObject_CallFunction(method, "iOO(iiiLKy)", (int)future->status, detail,
                                            function, (int)future->pid, (int)future->signal,
                                            (int)future->exit_code, (long long)job->time_limit_ns,
                                            (unsigned long long)covey__job_limits(job).memory_limit,
                                            covey_future_backtrace(future))
                    : NULL;
    Py_XDECREF(method);
    Py_XDECREF(detail);
    if (!*value && is_interruption(core))
        return OUTCOME_NONE;
    if (!*value)
        *value = PyErr_GetRaisedException();
    return *value == Py_None ? OUTCOME_CANCELLED : OUTCOME_EXCEPTION;
}

enum outcome job_outcome(struct core *core, struct covey__job *job, PyObject *function,
                         PyObject **value)
{
    covey_future *future = &job->future;
    int status = (int)future->status;
    count_add(&core->busy_ns, (uint64_t)future->run_ns);
    if (is_local(core, job) && *job_local_outcome(job)) {
        *value = Py_NewRef(*job_local_outcome(job));
        return status == COVEY_OK ? OUTCOME_RESULT : OUTCOME_EXCEPTION;
    }
    if (status != COVEY_OK && (status != COVEY_EFAILED || future->code != CODE_REPORTED))
        return explain(core, job, function, decode_message(covey_future_message(future)), value);

    struct reader reader = {core->state, future->payload, future->size, .owner = future};
    return job_read_outcome(core, job, &reader, function, value);
}

enum outcome job_read_outcome(struct core *core, struct covey__job *job, struct reader *reader,
                              PyObject *function, PyObject **value)
{
    const covey_future *future = &job->future;
    *value = reader_value(reader);
    if (*value && future->status == COVEY_OK)
        return OUTCOME_RESULT;
    if (!*value && is_interruption(core))
        return OUTCOME_NONE;
    return explain(core, job, function, *value ? *value : PyErr_GetRaisedException(), value);
}

static int store_shared(covey_shared **shared, covey_pool *pool, const struct message *message)
{
    if (covey__shared_needs_snapshot(pool, message->size)) {
        struct covey__snapshot *snapshot;
        int status = message_to_snapshot(message, &snapshot);
        if (status == COVEY_OK)
            status = covey__shared_of_snapshot(shared, pool, snapshot);
        covey__snapshot_release(snapshot);
        return status;
    }
    void *data = malloc(message->size);
    if (!data)
        return covey__system_error(ENOMEM, "send a function");
    message_write(message, data);
    int status = covey_shared_new(shared, pool, data, message->size);
    free(data);
    return status == COVEY_OK ? message_list_snapshots(message, &(*shared)->blob.snapshots)
                              : status;
}

static int share(struct job_settings *settings, struct message *message)
{
    struct core *core = settings->core;
    covey_shared *shared = NULL;
    repeats_replace(&core->repeats, &core->backend->snapshot_cache, message, MADE_NOW, true);
    count_add(&core->sent_bytes, message->size);
    int status = store_shared(&shared, core->pool, message);
    if (status != COVEY_OK) {
        covey_shared_free(shared);
        return discard(raise_status(status));
    }
    settings->options.shared = shared;
    return 0;
}

void jobs_encoded(struct core *core)
{
    if (core->repeats.count > 0 && !covey__pool_lacks_arguments(core->pool))
        repeats_forget(&core->repeats, MADE_NOW);
}

int job_share_function(struct job_settings *settings, PyObject *function, PyObject *dumps,
                       bool reusable)
{
    struct sender sender = settings->sender;
    sender.dumps = dumps;
    struct message message;
    message_init(&message);
    int result = call_encode_function(&message, &sender, function, reusable);
    if (result == 0)
        result = share(settings, &message);
    message_free(&message);
    if (result < 0 && is_for_caller(settings->core))
        return -1;
    PyErr_Clear();
    return 0;
}
