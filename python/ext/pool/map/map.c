/* The types Map and MapIterator. python/covey/_api/_maps.py chooses their settings. */
#include "ext/pool/map/map.h"
#include "ext/pool/start.h"
#include "ext/pool/throttle.h"
#include "ext/worker/held_signals.h"

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"submitter",          "function", "items",   "describe",   "spread",
                            "returns_exceptions", "span",     "results", "is_indexed", "log",
                            "close_log",          NULL};
    struct submitter *submitter;
    PyObject *function;
    PyObject *items;
    PyObject *describe;
    int spread;
    int returns_exceptions;
    Py_ssize_t span;
    PyObject *results;
    int is_indexed;
    PyObject *log;
    PyObject *close_log;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!OOOppnOpOO", names,
                                     state_of_type(type)->submitter_type, &submitter, &function,
                                     &items, &describe, &spread, &returns_exceptions, &span,
                                     &results, &is_indexed, &log, &close_log))
        return NULL;
    if (log != Py_None && !PyList_CheckExact(log))
        return PyErr_Format(PyExc_TypeError, "a Map's log is a list");
    bool has_chunks = PyDict_CheckExact(results);
    if (!has_chunks && !PyList_CheckExact(results))
        return PyErr_Format(PyExc_TypeError, "a Map fills a list or a dict");
    bool is_sequence =
        PyList_CheckExact(items) || PyTuple_CheckExact(items) || PyRange_Check(items);
    if (!PyIter_Check(items) && !(has_chunks && is_sequence))
        return PyErr_Format(PyExc_TypeError, "a Map takes an iterator");
    if (has_chunks && (span < 1 || span > COVEY__LONGEST_CHUNK))
        return PyErr_Format(PyExc_ValueError, "a chunk has at most %d items, not %zd",
                            COVEY__LONGEST_CHUNK, span);
    struct map *map = (struct map *)type->tp_alloc(type, 0);
    if (!map)
        return NULL;
    map->submitter = (struct submitter *)Py_NewRef(submitter);
    map->settings = submitter->settings;
    map->function = Py_NewRef(function);
#ifdef Py_GIL_DISABLED /* the program's list would not hold still */
    map->items = PyList_CheckExact(items) ? PyObject_GetIter(items) : Py_NewRef(items);
#else
    map->items = Py_NewRef(items);
#endif
    map->describe = Py_NewRef(describe);
    map->spread = spread;
    map->returns_exceptions = returns_exceptions;
    map->span = (size_t)span;
    map->has_chunks = has_chunks;
    map->results = Py_NewRef(results);
    map->is_indexed = is_indexed;
    if (log != Py_None) {
        map->log = Py_NewRef(log);
        map->close_log = Py_NewRef(close_log);
    }
    if (!map->items)
        Py_CLEAR(map);
    return (PyObject *)map;
}

struct visitor {
    visitproc visit;
    void *arg;
};

static int visit_value(void *value, void *context)
{
    struct visitor *visitor = context;
    return visitor->visit(value, visitor->arg);
}

static bool is_usable(const struct map *map)
{
    return map->window && !core_is_foreign(map_core(map));
}

static int traverse(struct map *map, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(map));
    Py_VISIT(map->submitter);
    Py_VISIT(map->describe);
    Py_VISIT(map->function);
    Py_VISIT(map->log);
    Py_VISIT(map->close_log);
    Py_VISIT(map->items);
    Py_VISIT(map->bindings);
    Py_VISIT(map->read_ahead);
    Py_VISIT(map->judge);
    Py_VISIT(map->next.item);
    Py_VISIT(map->next.error);
    Py_VISIT(map->results);
    Py_VISIT(map->error);
    Py_VISIT(map->input_error);
    for (size_t i = map->next_taken; i < map->taken_count; i++)
        Py_VISIT(map->taken[i].value);
    /* One that is not complete is held by its core, and so is in no cycle that could be freed. */
    return is_usable(map) && !map->function
               ? covey__window_visit(map->window, visit_value, &(struct visitor){visit, arg})
               : 0;
}

static bool pop_taken(struct map *map, struct covey__outcome *outcome)
{
    bool has_any = map->next_taken < map->taken_count;
    if (has_any)
        *outcome = map->taken[map->next_taken++];
    return has_any;
}

/* Once the map is unwanted, nobody else touches them. */
static void drop_taken(struct map *map)
{
    for (struct covey__outcome outcome; pop_taken(map, &outcome);)
        Py_DECREF((PyObject *)outcome.value);
}

static void drop_input(struct map *map)
{
    Py_CLEAR(map->items);
    Py_CLEAR(map->bindings);
    Py_CLEAR(map->read_ahead);
    Py_CLEAR(map->judge);
    map_drop_next(map);
}

static int clear(struct map *map)
{
    drop_taken(map);
    if (is_usable(map))
        covey__window_discard(map->window);
    Py_CLEAR(map->function);
    Py_CLEAR(map->log);
    Py_CLEAR(map->close_log);
    drop_input(map);
    Py_CLEAR(map->results);
    Py_CLEAR(map->error);
    Py_CLEAR(map->input_error);
    return 0;
}

static void dealloc(struct map *map)
{
    PyTypeObject *type = Py_TYPE(map);
    PyObject_GC_UnTrack(map);
    clear(map);
    if (is_usable(map))
        covey__window_free(map->window);
    covey_shared_free(map->settings.options.shared);
    Py_DECREF(map->describe);
    Py_DECREF(map->submitter);
    type->tp_free(map);
    Py_DECREF(type);
}

/* Gives -1 if it is interrupted, and leaves the input open. */
static int feed_until_interrupted(struct map *map)
{
    struct core *core = map_core(map);
    if (!core_enter(core))
        return 0;
    struct activity activity = {ACTIVITY_FEEDING, map->keeps_open ? core : NULL, map, NULL};
    activity_begin(&activity);
    int status = covey__window_feed(map->window);
    activity_end(&activity);
    jobs_encoded(core);
    core_leave(core);
    /*
     * A map that is read on demand still needs its input, if only to tell whether it was cut short.
     */
    if (status == COVEY_OK && !map->on_demand)
        drop_input(map);
    return status == COVEY_OK ? 0 : -1;
}

int map_feed(struct map *map)
{
    if (feed_until_interrupted(map) == 0)
        return 0;
    map_close(map, COVEY__EINTERRUPTED);
    if (!map->on_demand)
        drop_input(map);
    return -1;
}

/* Cancels the items that have not started, or also stops the others. Says if any ends so. */
static bool withdraw(struct map *map, bool stop)
{
    bool was_open = covey__window_status(map->window) == COVEY_OK;
    map_close(map, COVEY_ESTOPPED);
    return covey__window_cancel(map->window, 0, UINT64_MAX, stop) || was_open;
}

static void disown(struct map *map)
{
    bool is_first;
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    is_first = !map->is_unwanted;
    map->is_unwanted = true;
    Py_END_CRITICAL_SECTION();
    if (is_first)
        drop_taken(map);
    covey__window_discard(map->window);
}

static int open_window(struct map *map, struct covey__window_settings *settings,
                       PyObject *on_complete, bool awaits_feeder)
{
    struct core *core = map_core(map);
    int status;
    Py_BEGIN_CRITICAL_SECTION(core);
    status = covey__window_new(&map->window, core->pool, settings);
    if (status == COVEY_OK) {
        map->awaits_feeder = awaits_feeder;
        map->on_complete = on_complete == Py_None ? NULL : Py_NewRef(on_complete);
        covey__list_insert(&core->maps, &((struct map *)Py_NewRef(map))->link);
        if (map->span > 0)
            covey__window_discard(map->window);
    }
    Py_END_CRITICAL_SECTION();
    if (status == COVEY_OK && settings->wakes_host) {
        core_count_listener(core, 1);
        throttle_expect(core, 1);
    }
    return status == COVEY_OK ? 0 : core_refuse(core, status);
}

/*
 * Gives 1 once the map is complete, 0 at the deadline, or -1. With `outcome`, 2 for one of those.
 */
static int await(struct map *map, int64_t deadline, struct covey__outcome *outcome)
{
    struct core *core = map_core(map);
    if (!is_usable(map))
        return core_refuse(core, COVEY_EFORKED);
    if (deadline == COVEY_FOREVER && activity_find(ACTIVITY_RECEIVING, core, map)) {
        PyErr_SetString(PyExc_RuntimeError,
                        "cannot wait for a map in the middle of receiving its results");
        return -1;
    }
    bool entered = map->on_demand && core_enter(core);
    int status = covey__window_next(map->window, deadline, outcome);
    if (entered)
        core_leave(core);
    if (status == COVEY__EINTERRUPTED)
        return -1;
    return status == COVEY_OK ? 2 : status == COVEY_EEND;
}

/* Asks `plan` whether the function may go apart from the items: see _maps.py. */
static int send_function(struct map *map, PyObject *plan)
{
    PyObject *answer = PyObject_CallNoArgs(plan);
    if (!answer)
        return -1;
    PyObject *dumps;
    PyObject *bindings;
    PyObject *judge;
    int is_immutable;
    int result = -1;
    if (PyArg_ParseTuple(answer, "OpO!O", &dumps, &is_immutable, &PyTuple_Type, &bindings,
                         &judge)) {
        map->bindings = PyTuple_GET_SIZE(bindings) > 0 ? Py_NewRef(bindings) : NULL;
        map->judge = judge != Py_None ? Py_NewRef(judge) : NULL;
        result = dumps == Py_None
                     ? 0
                     : job_share_function(&map->settings, map->function, dumps, is_immutable);
    }
    Py_DECREF(answer);
    return result;
}

/*
 * The caller that has waited for a map is interrupted. As with the standard Pool the map goes on,
 * and `resume` has a thread read the rest. If that fails too, the rest is not read.
 */
static void carry_on(struct map *map, PyObject *resume)
{
    struct core *core = map_core(map);
    if (!core_enter(core))
        return;
    sigset_t held;
    sigemptyset(&held);
    if (covey__window_status(map->window) == COVEY_OK &&
        (signals_hold(&held) < 0 || covey__window_take_place(map->window) != COVEY_OK ||
         discard(PyObject_CallNoArgs(resume)) < 0)) {
        PyErr_Clear();
        map_close(map, COVEY_ESTOPPED);
    }
    signals_release(&held);
    core_leave(core);
}

/* Raises the present exception. The map is closed, unless it has a reader or can `resume`. */
static PyObject *fail_start(struct map *map, PyObject *resume, bool has_reader)
{
    PyObject *error = PyErr_GetRaisedException();
    disown(map);
    if (resume) {
        carry_on(map, resume);
    } else if (!has_reader) {
        if (map->keeps_open)
            withdraw(map, false);
        map_close(map, COVEY_ESTOPPED);
    }
    PyErr_SetRaisedException(error);
    return NULL;
}

/*
 * The program's signal handlers are held from when the map has a place in the pool until it has a
 * reader. One that joined the pool in between would wait for ever.
 */
static PyObject *start(struct map *map, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"plan", "reading",   "input",       "as_completed", "buffersize",
                            "post", "is_queued", "on_complete", "resume",       NULL};
    struct covey__window_settings settings = {.ops = &map_window_ops, .context = map};
    PyObject *plan;
    PyObject *post;
    PyObject *on_complete;
    PyObject *resume;
    int reading;
    int input;
    int as_completed;
    int queued;
    Py_ssize_t buffersize;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OiipnOpOO", names, &plan, &reading, &input,
                                     &as_completed, &buffersize, &post, &queued, &on_complete,
                                     &resume))
        return NULL;
    bool waits = resume != Py_None;
    settings.reading = (enum covey__reading)reading;
    settings.input = (enum covey__input)input;
    settings.batches = input == COVEY__INPUT_IN_MEMORY;
    settings.puts_values = map->log != NULL;
    settings.has_chunks = map->has_chunks;
    settings.priority = job_priority(&map->settings);
    settings.as_completed = as_completed;
    settings.most = map->buffersize = (size_t)buffersize;
    settings.keeps_open = map->keeps_open = reading == COVEY__READ_PACED;
    settings.fills_at_first = map->on_demand = reading == COVEY__READ_ON_DEMAND;
    settings.wakes_host = on_complete != Py_None;
    /* With a buffersize, an item's call is made when a result has been taken. */
    bool is_all_there = input == COVEY__INPUT_IN_MEMORY && buffersize == 0;
    map->called_ns = is_all_there ? covey__now() : 0;

    struct core *core = map_core(map);
    if (core_enter_started(core) < 0)
        return NULL;
    maps_submit_read_items(core);
    /* Less urgent tasks would start whenever the workers had caught up with a paced reader. */
    bool is_urgent = is_all_there && covey__pool_has_less_urgent(core->pool, settings.priority) &&
                     !covey__pool_is_bounded(core->pool);
    if (is_urgent)
        post = Py_None;
    if (map->keeps_open && post == Py_None && (!waits || is_urgent))
        settings.reading = COVEY__READ_AT_ONCE;
    settings.keeps_place = post != Py_None;
    int result = core->processes ? send_function(map, plan) : 0;
    sigset_t held;
    bool holds = result == 0 && post != Py_None;
    if (holds)
        result = signals_hold(&held);
    if (result == 0)
        result = open_window(map, &settings, on_complete, queued && settings.keeps_place);
    core_leave(core);
    bool is_open = result == 0;
    if (is_open && post != Py_None)
        result = discard(PyObject_CallNoArgs(post));
    if (holds)
        signals_release(&held);
    if (!is_open)
        return NULL;

    if (post == Py_None)
        result = waits ? feed_until_interrupted(map) : map_feed(map);
    bool has_reader = post != Py_None && result == 0;
    if (result == 0 && waits)
        result = await(map, COVEY_FOREVER, &(struct covey__outcome){0});
    if (result == 0 && map->on_demand) /* one more is read before each is waited for */
        covey__window_set_most(map->window, map->buffersize + 1);
    if (result >= 0)
        Py_RETURN_NONE;
    return fail_start(map, waits && post == Py_None ? resume : NULL, has_reader);
}

static PyObject *feed(struct map *map, PyObject *Py_UNUSED(unused))
{
    return map_feed(map) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *receive(struct map *map, PyObject *Py_UNUSED(unused))
{
    return is_usable(map) && map_receive(map) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *wait_method(struct map *map, PyObject *timeout)
{
    int64_t deadline;
    int result = read_deadline(timeout, &deadline);
    if (result == 0)
        result = await(map, deadline, &(struct covey__outcome){0});
    return result < 0 ? NULL : PyBool_FromLong(result);
}

/* No other thread receives what a thread pool has cancelled. */
static PyObject *stop(struct map *map, PyObject *argument)
{
    if (!is_usable(map))
        Py_RETURN_FALSE;
    if (argument == Py_False)
        disown(map);
    bool processes = map_core(map)->processes;
    bool stopped = withdraw(map, argument != Py_False && processes);
    return !processes && map_receive(map) < 0 ? NULL : PyBool_FromLong(stopped);
}

/* The exception for an input that did not reach its end, or None. */
static PyObject *get_input_error(struct map *map, void *Py_UNUSED(closure))
{
    int status = covey__window_status(map->window);
    if (status == COVEY_OK || status == COVEY_EEND)
        Py_RETURN_NONE;
    if (map->on_demand && status != COVEY_EFAILED && status != COVEY__EINTERRUPTED &&
        !map->next.item && !(map->next.item = PyIter_Next(map->items)))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    if (status == COVEY_EFAILED)
        return Py_NewRef(map->input_error);
    return PyObject_CallMethod((PyObject *)map_core(map), "_cut_short", "i", status);
}

static PyObject *get_error(struct map *map, void *closure)
{
    return map->error ? Py_NewRef(map->error) : get_input_error(map, closure);
}

static PyObject *get_results(struct map *map, void *Py_UNUSED(closure))
{
    return Py_NewRef(map->results ? map->results : Py_None);
}

static PyObject *get_done(struct map *map, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(is_usable(map) ? covey__window_done(map->window) : 0);
}

static PyObject *get_has_ended(struct map *map, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(is_usable(map) && covey__window_has_ended(map->window));
}

static PyObject *get_complete(struct map *map, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(!map->function);
}

static PyObject *get_is_started(struct map *map, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(map->window != NULL);
}

static PyObject *get_is_unwanted(struct map *map, void *Py_UNUSED(closure))
{
    bool is_unwanted;
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    is_unwanted = map->is_unwanted;
    Py_END_CRITICAL_SECTION();
    return PyBool_FromLong(is_unwanted);
}

static PyMethodDef methods[] = {
    {"start", METHOD(start), METH_VARARGS | METH_KEYWORDS, NULL},
    {"feed", METHOD(feed), METH_NOARGS, NULL},
    {"receive", METHOD(receive), METH_NOARGS, NULL},
    {"wait", METHOD(wait_method), METH_O, NULL},
    {"withdraw", METHOD(stop), METH_O, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "input_error", .get = (getter)get_input_error},
    {.name = "error", .get = (getter)get_error},
    {.name = "results", .get = (getter)get_results},
    {.name = "done", .get = (getter)get_done},
    {.name = "has_ended", .get = (getter)get_has_ended},
    {.name = "complete", .get = (getter)get_complete},
    {.name = "is_started", .get = (getter)get_is_started},
    {.name = "is_unwanted", .get = (getter)get_is_unwanted},
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, construct),
    SLOT(Py_tp_dealloc, dealloc),
    SLOT(Py_tp_traverse, traverse),
    SLOT(Py_tp_clear, clear),
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};

PyType_Spec map_spec = {
    .name = "covey._covey.Map",
    .basicsize = sizeof(struct map),
    .flags = HEAP_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};

/* The only taker of a map's outcomes. When it goes, nobody wants them. Constant. */
struct map_iterator {
    PyObject ob_base;
    struct map *map;
    PyObject *timeout_error;
    PyObject *at_end;
    int64_t deadline; /* for __next__() */
};

static PyObject *construct_iterator(PyTypeObject *type, PyObject *args,
                                    PyObject *Py_UNUSED(keywords))
{
    struct map *map;
    PyObject *timeout;
    PyObject *timeout_error;
    PyObject *at_end;
    int64_t deadline;
    if (!PyArg_ParseTuple(args, "O!OOO", state_of_type(type)->map_type, &map, &timeout,
                          &timeout_error, &at_end) ||
        read_deadline(timeout, &deadline) < 0)
        return NULL;
    struct map_iterator *self = (struct map_iterator *)type->tp_alloc(type, 0);
    if (self) {
        self->map = (struct map *)Py_NewRef(map);
        self->timeout_error = Py_NewRef(timeout_error);
        self->at_end = Py_NewRef(at_end);
        self->deadline = deadline;
    }
    return (PyObject *)self;
}

static int traverse_iterator(struct map_iterator *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->map);
    Py_VISIT(self->at_end);
    return 0;
}

/* The map runs on unread, unless it would wait for a reader. No Python code could miss Ctrl-C. */
static void dealloc_iterator(struct map_iterator *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    if (is_usable(self->map)) {
        if (self->map->buffersize > 0)
            map_close(self->map, COVEY_ESTOPPED);
        disown(self->map);
    }
    Py_DECREF(self->map);
    Py_DECREF(self->timeout_error);
    Py_DECREF(self->at_end);
    type->tp_free(self);
    Py_DECREF(type);
}

/* The input's error comes once, after the last outcome. NULL with no exception is the end. */
static PyObject *end_iteration(struct map_iterator *self)
{
    bool is_first;
    Py_BEGIN_CRITICAL_SECTION(map_core(self->map));
    is_first = !self->map->has_told_end;
    self->map->has_told_end = true;
    Py_END_CRITICAL_SECTION();
    if (!is_first || (self->at_end != Py_None && discard(PyObject_CallNoArgs(self->at_end)) < 0))
        return NULL;
    PyObject *error = get_input_error(self->map, NULL);
    if (error == Py_None)
        Py_CLEAR(error);
    return raise_object(error);
}

/* As await(). */
static int next_outcome(struct map *map, int64_t deadline, struct covey__outcome *outcome)
{
    if (!is_usable(map) || map->on_demand)
        return await(map, deadline, outcome);
    bool has_one;
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    if (!map->is_unwanted && map->next_taken == map->taken_count && map->waiters == 0) {
        map->next_taken = 0;
        map->taken_count = covey__window_take_ready(map->window, map->taken, TAKEN_AT_ONCE);
    }
    has_one = !map->is_unwanted && pop_taken(map, outcome);
    map->waiters += !has_one;
    Py_END_CRITICAL_SECTION();
    if (has_one)
        return 2;
    int result = await(map, deadline, outcome);
    Py_BEGIN_CRITICAL_SECTION(map_core(map));
    map->waiters--;
    Py_END_CRITICAL_SECTION();
    return result;
}

static PyObject *take(struct map_iterator *self, int64_t deadline)
{
    struct covey__outcome outcome = {0};
    int result = next_outcome(self->map, deadline, &outcome);
    if (result == 2 && self->map->is_indexed && !outcome.failed)
        return Py_BuildValue("KN", (unsigned long long)outcome.index, outcome.value);
    if (result == 2)
        return outcome.failed ? raise_object(outcome.value) : outcome.value;
    if (result == 0)
        PyErr_SetNone(self->timeout_error);
    return result == 1 ? end_iteration(self) : NULL;
}

static PyObject *iterate(struct map_iterator *self)
{
    return take(self, self->deadline);
}

static PyObject *next_method(struct map_iterator *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"timeout", NULL};
    PyObject *timeout = Py_None;
    int64_t deadline;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:next", names, &timeout) ||
        read_deadline(timeout, &deadline) < 0)
        return NULL;
    PyObject *value = take(self, deadline);
    if (!value && !PyErr_Occurred())
        PyErr_SetNone(PyExc_StopIteration);
    return value;
}

static PyMethodDef iterator_methods[] = {
    {"next", METHOD(next_method), METH_VARARGS | METH_KEYWORDS,
     "next(self, timeout=None)\n--\n\nWait for the next result, and return it."},
    {0},
};

static PyType_Slot iterator_slots[] = {
    SLOT(Py_tp_new, construct_iterator),
    SLOT(Py_tp_dealloc, dealloc_iterator),
    SLOT(Py_tp_traverse, traverse_iterator),
    SLOT(Py_tp_iter, PyObject_SelfIter),
    SLOT(Py_tp_iternext, iterate),
    {Py_tp_methods, iterator_methods},
    {0},
};

PyType_Spec map_iterator_spec = {
    .name = "covey._covey.MapIterator",
    .basicsize = sizeof(struct map_iterator),
    .flags = HEAP_TYPE | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = iterator_slots,
};
