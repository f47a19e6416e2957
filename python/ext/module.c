/* The module covey._covey: its state, types and constants. _covey.pyi describes the interface. */
#include "ext/codec/arrow.h"
#include "ext/codec/leases.h"
#include "ext/codec/numpy.h"
#include "ext/codec/pickler.h"
#include "ext/codec/snapshot.h"
#include "ext/codec/snapshot_value.h"
#include "ext/ipc/ipc.h"
#include "ext/pool/map/map.h"
#include "ext/pool/stream.h"
#include "ext/worker/emit.h"
#include "ext/worker/held_signals.h"
#include "ext/worker/launch.h"
#include "ext/worker/locks.h"
#include "ext/worker/worker.h"

static bool import(const char *module_name, const char *name, PyObject **value)
{
    PyObject *module = PyImport_ImportModule(module_name);
    *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *value != NULL;
}

static bool add_names(struct state *state)
{
#define QUOTE(name) #name,
    static const char *const texts[] = {NAMES(QUOTE)};
    for (int i = 0; i < NAME_COUNT; i++) {
        state->names[i] = PyUnicode_InternFromString(texts[i]);
        if (!state->names[i])
            return false;
    }
    state->buffers_keyword = Py_BuildValue("(s)", "buffers");
    return state->buffers_keyword != NULL;
}

static bool add_constants(PyObject *module)
{
    static const struct {
        const char *name;
        int value;
    } constants[] = {
        {"DRAIN", COVEY_SHUTDOWN_DRAIN},
        {"CANCEL", COVEY_SHUTDOWN_CANCEL},
        {"STOP", COVEY_SHUTDOWN_STOP},
        {"STACK_SIGNAL", COVEY__STACK_SIGNAL},
        {"FAILED", COVEY_EFAILED},
        {"CANCELLED", COVEY_ECANCELLED},
        {"STOPPED", COVEY_ESTOPPED},
        {"CRASHED", COVEY_ECRASHED},
        {"OVERTIME", COVEY_EOVERTIME},
        {"BROKEN", COVEY_EBROKEN},
        {"LOADING", STAGE_LOADING},
        {"RUNNING", STAGE_RUNNING},
        {"DUMPING", STAGE_DUMPING},
        {"RETRY_OVERTIME", COVEY_RETRY_OVERTIME},
        {"RETRY_MEMORY_LIMIT", COVEY_RETRY_MEMORY_LIMIT},
        {"ATTACHMENT", COVEY__ATTACHMENT},
        {"STACK_ATTACHMENT", COVEY__STACK_ATTACHMENT},
        {"MOST_WORKERS", COVEY__MOST_WORKERS},
        {"LEAST_OUT_OF_BAND", LEAST_OUT_OF_BAND},
        {"NO_MEMORY", COVEY_ENOMEM},
        {"CLOSED", COVEY_ECLOSED},
        {"NO_WORKERS", CLEANUP_NONE},
        {"REAPED", CLEANUP_REAPED},
        {"RELEASED", CLEANUP_DONE},
        {"ON_DEMAND", COVEY__READ_ON_DEMAND},
        {"AT_ONCE", COVEY__READ_AT_ONCE},
        {"PACED", COVEY__READ_PACED},
        {"IN_MEMORY", COVEY__INPUT_IN_MEMORY},
        {"SIZED", COVEY__INPUT_SIZED},
        {"UNSIZED", COVEY__INPUT_UNSIZED},
    };
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    }
    return PyModule_AddStringConstant(module, "version", covey_version()) == 0;
}

/* Pool.__del__, as the standard one warns. In Python it could swallow a Ctrl-C. */
static PyObject *warn_if_running(PyObject *Py_UNUSED(module), PyObject *pool)
{
    PyObject *state = PyObject_GetAttrString(pool, "_state");
    if (!state)
        return NULL;
    bool runs = PyUnicode_Check(state) && PyUnicode_CompareWithASCIIString(state, "RUN") == 0;
    Py_DECREF(state);
    const char *name = Py_TYPE(pool)->tp_name;
    if (runs && PyErr_ResourceWarning(pool, 1, "unclosed running multiprocessing pool <%s>", name))
        return NULL;
    Py_RETURN_NONE;
}

static bool add_pool_finalizer(PyObject *module)
{
    static PyMethodDef finalizer = {"__del__", warn_if_running, METH_O, NULL};
    PyObject *function = PyCFunction_New(&finalizer, NULL);
    PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
    bool added = PyModule_AddObjectRef(module, "pool_finalizer", method) == 0;
    Py_XDECREF(method);
    Py_XDECREF(function);
    return added;
}

static bool add_future_task(PyObject *module, PyTypeObject *base)
{
    PyObject *type = PyType_FromModuleAndSpec(module, &future_task_spec, (PyObject *)base);
    bool added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return added;
}

static bool import_enum(struct state *state)
{
    PyObject *base;
    if (!import("enum", "Enum", &base))
        return false;
    state->enum_type = Py_NewRef(Py_TYPE(base));
    state->enum_reducer = PyObject_GetAttr(base, NAME(state, __reduce_ex__));
    Py_DECREF(base);
    return state->enum_reducer != NULL;
}

static bool add_reducer_tables(PyObject *module)
{
    struct state *state = PyModule_GetState(module);
    PyObject *pickler;
    if (!import("multiprocessing.reduction", "ForkingPickler", &pickler))
        return false;
    /* A program may have put a class of its own there, which need not have the table. */
    state->forking_reducers = PyObject_GetAttrString(pickler, "_extra_reducers");
    Py_DECREF(pickler);
    if (!state->forking_reducers) {
        PyErr_Clear();
        state->forking_reducers = PyDict_New();
    }
    state->own_reducers = PyDict_New();
    state->leases = PyDict_New();
    state->names_with_tokens = PySet_New(NULL);
    state->share_handles = PySet_New(NULL);
    state->per_worker_objects = PyDict_New();
    state->per_worker_hooks = PyDict_New();
    return import("copyreg", "dispatch_table", &state->copyreg_reducers) &&
           PyModule_AddObjectRef(module, "forking_reducers", state->forking_reducers) == 0 &&
           PyModule_AddObjectRef(module, "leases", state->leases) == 0 &&
           PyModule_AddObjectRef(module, "own_reducers", state->own_reducers) == 0 &&
           PyModule_AddObjectRef(module, "per_worker_objects", state->per_worker_objects) == 0 &&
           PyModule_AddObjectRef(module, "per_worker_hooks", state->per_worker_hooks) == 0 &&
           PyModule_AddObjectRef(module, "share_handles", state->share_handles) == 0 &&
           PyModule_AddObjectRef(module, "names_with_tokens", state->names_with_tokens) == 0;
}

static int execute(PyObject *module)
{
    struct state *state = PyModule_GetState(module);
    bool done = add_names(state) && import_enum(state) && add_constants(module) &&
                add_pool_finalizer(module) && add_ipc(module) && add_locks(module) &&
                add_stream_reader(module) && add_snapshots(module) && add_snapshot_values(module) &&
                add_type(module, &block_spec, &state->block_type) &&
                add_type(module, &core_spec, &state->core_type) &&
                add_type(module, &map_iterator_spec, &state->map_iterator_type) &&
                add_type(module, &map_spec, &state->map_type) &&
                add_type(module, &submitter_spec, &state->submitter_type) &&
                add_type(module, &task_spec, &state->task_type) &&
                add_future_task(module, state->task_type) &&
                import("concurrent.futures", "CancelledError", &state->cancelled_error) &&
                import("threading", "Condition", &state->condition_type) &&
                import("pickle", "loads", &state->loads) && add_reducer_tables(module) &&
                add_pickler(module) && add_arrow(module);
    return done ? 0 : -1;
}

static int traverse(PyObject *module, visitproc visit, void *arg)
{
    struct state *state = PyModule_GetState(module);
    Py_VISIT(state->block_type);
    Py_VISIT(state->snapshot_type);
    Py_VISIT(state->view_type);
    Py_VISIT(state->core_type);
    Py_VISIT(state->map_iterator_type);
    Py_VISIT(state->map_type);
    Py_VISIT(state->submitter_type);
    Py_VISIT(state->task_type);
    Py_VISIT(state->cancelled_error);
    Py_VISIT(state->condition_type);
    Py_VISIT(state->enum_type);
    Py_VISIT(state->enum_reducer);
    Py_VISIT(state->loads);
    Py_VISIT(state->pickler_type);
    Py_VISIT(state->sink_type);
    Py_VISIT(state->primed);
    Py_VISIT(state->copyreg_reducers);
    Py_VISIT(state->forking_reducers);
    Py_VISIT(state->own_reducers);
    Py_VISIT(state->share_handles);
    Py_VISIT(state->per_worker_objects);
    Py_VISIT(state->per_worker_hooks);
    return 0;
}

static int clear(PyObject *module)
{
    struct state *state = PyModule_GetState(module);
    Py_CLEAR(state->block_type);
    Py_CLEAR(state->snapshot_type);
    Py_CLEAR(state->view_type);
    Py_CLEAR(state->core_type);
    Py_CLEAR(state->map_iterator_type);
    Py_CLEAR(state->map_type);
    Py_CLEAR(state->submitter_type);
    Py_CLEAR(state->task_type);
    Py_CLEAR(state->cancelled_error);
    Py_CLEAR(state->condition_type);
    Py_CLEAR(state->enum_type);
    Py_CLEAR(state->enum_reducer);
    Py_CLEAR(state->loads);
    Py_CLEAR(state->pickler_type);
    Py_CLEAR(state->sink_type);
    Py_CLEAR(state->primed);
    Py_CLEAR(state->copyreg_reducers);
    Py_CLEAR(state->forking_reducers);
    Py_CLEAR(state->own_reducers);
    Py_CLEAR(state->share_handles);
    Py_CLEAR(state->per_worker_objects);
    Py_CLEAR(state->per_worker_hooks);
    return 0;
}

static void free_state(void *module)
{
    struct state *state = PyModule_GetState(module);
    clear(module);
    Py_XDECREF(atomic_exchange(&state->idle_pickler, NULL));
    Py_XDECREF(atomic_exchange(&state->numpy, NULL));
    Py_CLEAR(state->buffers_keyword);
    Py_CLEAR(state->leases);
    Py_CLEAR(state->names_with_tokens);
    for (int i = 0; i < RECENT_NAMES; i++)
        Py_CLEAR(state->recent_names[i]);
    for (int i = 0; i < NAME_COUNT; i++)
        Py_CLEAR(state->names[i]);
}

static PyObject *usable_cpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyLong_FromLong(covey__usable_cpus());
}

static PyMethodDef functions[] = {
    {"usable_cpus", usable_cpus, METH_NOARGS, NULL},
    {"serve", serve_process, METH_VARARGS, NULL},
    {"attach", attach_process, METH_VARARGS, NULL},
    {"call_on_owner", call_on_owner, METH_O, NULL},
    {"current_lease", current_lease, METH_O, NULL},
    {"emit_all", emit_all, METH_VARARGS, NULL},
    {"call_off_the_clock", call_off_the_clock, METH_VARARGS, NULL},
    {"note_import", note_import, METH_VARARGS, NULL},
    {"open_pidfd", open_pidfd, METH_VARARGS, NULL},
    {"open_memfd", open_memfd, METH_VARARGS, NULL},
    {"call_uninterrupted", call_uninterrupted, METH_VARARGS, NULL},
    {"fork_template", fork_template, METH_VARARGS, NULL},
    {"run_fork_handlers", run_fork_handlers, METH_NOARGS, NULL},
    {"report_stacks", report_stacks, METH_VARARGS, NULL},
    {"fail_start", fail_start, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {
    SLOT(Py_mod_exec, execute),
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

struct PyModuleDef module_definition = {
    PyModuleDef_HEAD_INIT,  .m_name = "covey._covey", .m_size = sizeof(struct state),
    .m_methods = functions, .m_slots = slots,         .m_traverse = traverse,
    .m_clear = clear,       .m_free = free_state,
};

PyMODINIT_FUNC PyInit__covey(void)
{
    return PyModuleDef_Init(&module_definition);
}
