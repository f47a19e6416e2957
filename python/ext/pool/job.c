/* Calls as jobs, and jobs as outcomes: see job.h. */
#include "ext/pool/job.h"
#include "ext/codec/leases.h"
#include "ext/pool/signals.h"
#include "ext/worker/worker.h"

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

enum encoding_status job_encode(const struct job_settings *settings, const struct call *call,
                                struct message *message)
{
    if (call_encode(message, call, settings->function_is_apart) == 0)
        return ENCODED;
    PyObject *error = PyErr_GetRaisedException();
    PyObject *whole = PyTuple_Pack(3, settings->function_is_apart ? Py_None : call->function,
                                   call->arguments, call->keywords ? call->keywords : Py_None);
    PyErr_SetRaisedException(error);
    bool is_interrupted = whole && encoding_was_interrupted(message, whole);
    Py_XDECREF(whole);
    return is_interrupted ? ENCODING_INTERRUPTED : UNENCODABLE;
}

int job_prepare_pickle(struct core *core, struct message *message, int64_t called_ns,
                       struct covey__job_spec *spec, struct pickle_holdings *holdings)
{
    holdings->bytes_read = repeats_replace(&core->repeats, covey__pool_snapshot_cache(core->pool),
                                           message, called_ns ? called_ns : MADE_NOW, false);
    spec->arg_size = message->size;
    int status = message_list_snapshots(message, &holdings->snapshots);
    return status == COVEY_OK ? 0 : discard(raise_status(status));
}

static struct covey__job *make_of_message(struct core *core, struct job_request *request,
                                          struct message *message, struct covey__job_spec spec)
{
    struct pickle_holdings holdings = {0};
    spec.arg_size = message->size;
    if (message->pickled_at) {
        spec.descriptors = lease_count(message);
        if (job_prepare_pickle(core, message, request->called_ns, &spec, &holdings) < 0)
            return NULL;
    }
    struct covey__job *job = make(core, &spec);
    if (job && message->lease &&
        lease_hold(message, request->held ? request->held : job, spec.options->retries == 0) < 0) {
        covey__job_destroy(core->pool, job);
        job = NULL;
    }
    if (!job) {
        covey__snapshot_list_free(holdings.snapshots);
        return NULL;
    }
    _Static_assert(LOCATOR_ROOM >= COVEY__INLINE_ARG, "only a blob can hold snapshots");
    if (holdings.snapshots)
        covey__job_hold_snapshots(core->pool, job, holdings.snapshots, holdings.bytes_read);
    message_write(message, covey__job_data(job));
    count_add(&core->sent_bytes, message->size);
    request->needs_arguments = message_needs_original(message);
    request->only_handle = message_only_handle(message);
    return job;
}

static struct covey__job *make_encoded(const struct job_settings *settings,
                                       struct job_request *request, struct covey__job_spec spec)
{
    struct message own;
    message_init(&own, &settings->sender);
    enum encoding_status status =
        request->encoded ? ENCODED : job_encode(settings, &request->call, &own);
    struct message *message = request->encoded ? request->encoded : &own;
    struct covey__job *job =
        status == ENCODED ? make_of_message(settings->core, request, message, spec) : NULL;
    message_free(&own);
    return job || status == ENCODING_INTERRUPTED ? job : job_new_failed(settings, request);
}

static bool is_within_budget(struct core *core, const struct job_request *request, int priority)
{
    if (request->encoded)
        return true;
    if (!request->is_due && !request->reservation && repeats_suggest_holding(&core->repeats))
        return false;
    if (request->is_due || covey__pool_wants_arguments(core->pool, request->reservation, priority))
        return true;
    if (covey__pool_lacks_arguments(core->pool))
        return false;
    core_catch_up(core);
    return covey__pool_wants_arguments(core->pool, request->reservation, priority);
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
    return make_encoded(settings, request, spec);
}

int job_trace_name(struct core *core, PyObject *function)
{
    if (!covey__pool_is_traced(core->pool))
        return 0;
    PyObject *text =
        PyObject_CallMethodOneArg((PyObject *)core, NAME(core->state, _trace_name), function);
    if (!text && is_main_thread()) /* the method itself never fails */
        return -1;
    PyErr_Clear();
    int name = text ? covey__pool_trace_name(core->pool, PyBytes_AS_STRING(text)) : 0;
    Py_XDECREF(text);
    return name;
}

struct covey__job *job_new(const struct job_settings *settings, struct job_request *request)
{
    int name = job_trace_name(settings->core, request->call.function);
    struct covey__job *job = name >= 0 ? make_unnamed(settings, request) : NULL;
    if (job)
        covey__job_set_name(job, (uint16_t)name);
    return job;
}

struct covey__job *job_new_failed(const struct job_settings *settings, struct job_request *request)
{
    covey_submit_options options = {.priority = job_priority(settings)};
    struct covey__job_spec spec = {
        .options = &options, .group = request->group, .hold = COVEY__HELD_TO_FAIL};
    request->needs_arguments = false;
    return make_local(settings->core, &spec, PyErr_GetRaisedException());
}

static bool is_local(const struct core *core, const struct covey__job *job)
{
    return !core->processes || covey__job_is_unsent(job);
}

void job_clear(const struct core *core, struct covey__job *job)
{
    if (is_local(core, job))
        Py_CLEAR(*job_local_outcome(job));
    lease_drop(core->state, job);
}

/* Asks the core for a failure's exception. Takes the reference to `detail`, which may be NULL. */
static enum outcome explain(struct core *core, struct covey__job *job, PyObject *function,
                            PyObject *detail, PyObject **value)
{
    PyObject *method =
        detail ? PyObject_GetAttr((PyObject *)core, NAME(core->state, _explain)) : NULL;
    struct covey__future_outcome end = job_end(job);
    struct covey__job_settings limits = covey__job_settings(job);
    *value =
        method ? PyObject_CallFunction(method, "iOO(iiiLKy)", end.status, detail, function, end.pid,
                                       end.signal, end.exit_code, (long long)limits.time_limit_ns,
                                       (unsigned long long)limits.memory_limit,
                                       covey_future_backtrace(covey__job_future(job)))
               : NULL;
    Py_XDECREF(method);
    Py_XDECREF(detail);
    if (!*value && is_main_thread()) /* if it is no interruption, another thread will find that */
        return OUTCOME_NONE;
    if (!*value)
        *value = PyErr_GetRaisedException();
    return *value == Py_None ? OUTCOME_CANCELLED : OUTCOME_EXCEPTION;
}

static bool is_reported(struct covey__future_outcome end)
{
    return end.status == COVEY_EFAILED &&
           (end.code == CODE_RAISED || end.code == CODE_RETRY || end.code == CODE_UNPICKLABLE);
}

enum outcome job_outcome(struct core *core, struct covey__job *job, PyObject *function,
                         PyObject **value)
{
    covey_future *future = covey__job_future(job);
    struct covey__future_outcome end = job_end(job);
    count_add(&core->busy_ns, (uint64_t)end.run_ns);
    bool is_own =
        end.status == COVEY_OK || end.status == COVEY_EFAILED; /* not an earlier attempt's */
    if (is_own && is_local(core, job) && *job_local_outcome(job)) {
        *value = Py_NewRef(*job_local_outcome(job));
        return end.status == COVEY_OK ? OUTCOME_RESULT : OUTCOME_EXCEPTION;
    }
    if (end.status != COVEY_OK && !is_reported(end))
        return explain(core, job, function, decode_message(covey_future_message(future)), value);

    struct reader reader = {core->state, end.data, end.size, .owner = future};
    return job_read_outcome(core, job, &reader, function, value);
}

enum outcome job_read_outcome(struct core *core, struct covey__job *job, struct reader *reader,
                              PyObject *function, PyObject **value)
{
    int64_t began = is_pickle(reader->data, reader->size) ? covey__now() : 0;
    *value = reader_value(reader);
    if (!*value && decoding_was_interrupted(reader, began))
        return OUTCOME_NONE;
    enum outcome outcome =
        *value && job_end(job).status == COVEY_OK
            ? OUTCOME_RESULT
            : explain(core, job, function, *value ? *value : PyErr_GetRaisedException(), value);
    if (began != 0 && outcome != OUTCOME_NONE)
        Py_XDECREF(lease_claim(core->state, reader->data, reader->size));
    return outcome;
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
    struct covey__snapshot_list *named = NULL;
    if (status == COVEY_OK)
        status = message_list_snapshots(message, &named);
    if (named)
        covey__shared_hold_snapshots(*shared, named);
    return status;
}

static int share(struct job_settings *settings, struct message *message)
{
    struct core *core = settings->core;
    covey_shared *shared = NULL;
    repeats_replace(&core->repeats, covey__pool_snapshot_cache(core->pool), message, MADE_NOW,
                    true);
    count_add(&core->sent_bytes, message->size);
    int status = store_shared(&shared, core->pool, message);
    if (status != COVEY_OK) {
        covey_shared_free(shared);
        return discard(raise_status(status));
    }
    settings->options.shared = shared;
    settings->function_is_apart = true;
    return 0;
}

void jobs_encoded(struct core *core)
{
    if (core->repeats.count > 0 && !covey__pool_lacks_arguments(core->pool))
        repeats_forget(&core->repeats, MADE_NOW);
}

int job_share_function(struct job_settings *settings, PyObject *function, PyObject *dumps,
                       bool is_immutable)
{
    struct sender sender = settings->sender;
    sender.dumps = dumps;
    struct message message;
    message_init(&message, &sender);
    bool is_encoded = call_encode_function(&message, function, is_immutable) == 0;
    bool is_interrupted = !is_encoded && encoding_was_interrupted(&message, function);
    if (is_encoded && !message.lease)
        share(settings, &message);
    message_free(&message);
    if (!is_interrupted)
        PyErr_Clear();
    return is_interrupted ? -1 : 0;
}
