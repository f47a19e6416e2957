/* The module's state, the differences between Python versions, and what every file here needs. */
#ifndef COVEY_EXT_MODULE_H
#define COVEY_EXT_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "embed.h"

#include <stdatomic.h>
#include <stdbool.h>

#if PY_VERSION_HEX < 0x030C0000
static inline PyObject *PyErr_GetRaisedException(void)
{
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static inline void PyErr_SetRaisedException(PyObject *value)
{
    PyErr_Restore(Py_NewRef(Py_TYPE(value)), value, PyException_GetTraceback(value));
}
#endif

#if PY_VERSION_HEX < 0x030D0000
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }

static inline int PyDict_GetItemRef(PyObject *dict, PyObject *key, PyObject **value)
{
    *value = Py_XNewRef(PyDict_GetItemWithError(dict, key));
    if (*value)
        return 1;
    return PyErr_Occurred() ? -1 : 0;
}
#endif

/* ISO C has no conversion from a function pointer to the `void *` of a slot. */
#define SLOT(id, function)                                                                         \
    {                                                                                              \
        id, __extension__(void *)(function)                                                        \
    }
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

#define HEAP_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

/* The strings that the extension looks things up by. */
#define NAMES(X)                                                                                   \
    X(__module__)                                                                                  \
    X(__reduce_ex__)                                                                               \
    X(_member_map_)                                                                                \
    X(_name_)                                                                                      \
    X(__spec__)                                                                                    \
    X(_initializing)                                                                               \
    X(__qualname__)                                                                                \
    X(_after_failed_start)                                                                         \
    X(_after_start)                                                                                \
    X(_await_callbacks)                                                                            \
    X(_before_start)                                                                               \
    X(_by_slot)                                                                                    \
    X(_defer_callbacks)                                                                            \
    X(_trace_name)                                                                                 \
    X(_explain)                                                                                    \
    X(_invoke_callbacks)                                                                           \
    X(_recover_start)                                                                              \
    X(_undo_start)                                                                                 \
    X(_start_process)                                                                              \
    X(_refusal)                                                                                    \
    X(_start_thread)                                                                               \
    X(_token)                                                                                      \
    X(args)                                                                                        \
    X(func)                                                                                        \
    X(keywords)                                                                                    \
    X(acquire)                                                                                     \
    X(add_cancelled)                                                                               \
    X(add_exception)                                                                               \
    X(add_result)                                                                                  \
    X(dtype)                                                                                       \
    X(memo)                                                                                        \
    X(notify_all)                                                                                  \
    X(release)                                                                                     \
    X(PENDING)                                                                                     \
    X(RUNNING)                                                                                     \
    X(CANCELLED_AND_NOTIFIED)                                                                      \
    X(FINISHED)

enum name {
#define ENUMERATE(name) NAME_##name,
    NAMES(ENUMERATE)
#undef ENUMERATE
    NAME_COUNT
};

enum {
    RECENT_NAMES = 251
};

/* Constant once the module has been imported, but for `recent_names` and the atomics. */
struct state {
    PyTypeObject *block_type;
    PyTypeObject *snapshot_type;
    PyTypeObject *view_type;
    PyTypeObject *core_type;
    PyTypeObject *map_iterator_type;
    PyTypeObject *map_type;
    PyTypeObject *pickler_type;
    PyTypeObject *sink_type;
    PyTypeObject *submitter_type;
    PyTypeObject *task_type;
    PyObject *cancelled_error;
    PyObject *condition_type;
    PyObject *enum_type;    /* the class of all enums */
    PyObject *enum_reducer; /* Enum.__reduce_ex__ */
    PyObject *loads;
    PyObject *primed;                 /* a tuple: see pickler.h */
    _Atomic(PyObject *) idle_pickler; /* see pickler.c; these two may be NULL */
    _Atomic(PyObject *) numpy;        /* see numpy.c */
    PyObject *copyreg_reducers;       /* these three are dicts by type */
    PyObject *forking_reducers;       /* multiprocessing's */
    PyObject *share_handles;          /* a set, empty unless share() or per_worker() is in use */
    PyObject *per_worker_objects;     /* these two are dicts that Python fills: see per_worker.h */
    PyObject *per_worker_hooks;
    PyObject *own_reducers;      /* filled by python/covey/_serialize/_pickling.py */
    PyObject *names_with_tokens; /* filled by Python too; its lock also guards `recent_names` */
    PyObject *recent_names[RECENT_NAMES];
    PyObject *buffers_keyword; /* ("buffers",) */
    PyObject *leases;          /* a dict: see leases.h */
    PyObject *names[NAME_COUNT];
};

#define NAME(state, name) ((state)->names[NAME_##name])

/* Whether anybody has registered a way to pickle the type's instances. */
static inline bool has_reducer(const struct state *state, PyTypeObject *type)
{
    return PyDict_Contains(state->forking_reducers, (PyObject *)type) != 0 ||
           PyDict_Contains(state->copyreg_reducers, (PyObject *)type) != 0 ||
           PyDict_Contains(state->own_reducers, (PyObject *)type) != 0;
}

/* It only identifies the module. */
extern struct PyModuleDef module_definition;

/* Whether signal handlers run in this thread. */
bool is_main_thread(void);

/* The state behind one of the module's types, or a subclass of one. */
struct state *state_of_type(PyTypeObject *type);

/* Makes a type of the module, and gives the state a reference to it. */
bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type);

/* Raises the exception for a failed engine call, with covey_last_error(). Returns NULL. */
PyObject *raise_status(int status);

/* A message from the engine, which may have cut it in the middle of a character. */
static inline PyObject *decode_message(const char *message)
{
    return PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace");
}

/* A reference to the item, or NULL. It never raises. */
static inline PyObject *look_up(PyObject *dict, PyObject *key)
{
    PyObject *value;
    if (PyDict_GetItemRef(dict, key, &value) < 0)
        PyErr_Clear();
    return value;
}

/* Takes the result of a call that is made for its effect, and gives 0 or -1. */
static inline int discard(PyObject *result)
{
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Raises an exception object and takes its reference. With NULL, one is set already. */
static inline PyObject *raise_object(PyObject *exception)
{
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

#endif
