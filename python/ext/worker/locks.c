/* Counting the shared locks that a worker takes or holds. In Python it would double their cost. */
#include "ext/worker/locks.h"

#include <stdatomic.h>

/* Stands in for a _multiprocessing.SemLock. */
struct counted_lock {
    PyObject ob_base;
    PyObject *lock;
    PyObject *acquire; /* its bound methods */
    PyObject *release;
    bool is_semaphore;
    uint16_t fork_depth;
    atomic_int held; /* how often the process at `fork_depth` holds it */
};

static PyObject *counted_lock_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *lock;
    int is_semaphore;
    if (!PyArg_ParseTuple(args, "Op", &lock, &is_semaphore))
        return NULL;
    struct counted_lock *self = (struct counted_lock *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->lock = Py_NewRef(lock);
    self->is_semaphore = is_semaphore;
    self->fork_depth = covey__fork_depth;
    self->acquire = PyObject_GetAttrString(lock, "acquire");
    self->release = self->acquire ? PyObject_GetAttrString(lock, "release") : NULL;
    if (!self->release)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void deallocate(struct counted_lock *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(self->lock);
    Py_XDECREF(self->acquire);
    Py_XDECREF(self->release);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *get_attribute(struct counted_lock *self, PyObject *name)
{
    PyObject *own = PyObject_GenericGetAttr((PyObject *)self, name);
    if (own || !PyErr_ExceptionMatches(PyExc_AttributeError))
        return own;
    PyErr_Clear();
    return PyObject_GetAttr(self->lock, name);
}

/* What a process held when it forked is not its child's. */
static atomic_int *held_here(struct counted_lock *self)
{
    if (self->fork_depth != covey__fork_depth) {
        self->fork_depth = covey__fork_depth;
        self->held = 0;
    }
    return &self->held;
}

/* The count goes up first, since the worker may die the moment that it has the lock. */
static PyObject *enter(struct counted_lock *self, PyObject *const *args, Py_ssize_t count,
                       PyObject *keywords)
{
    covey__worker_count_locks(1);
    PyObject *acquired = PyObject_Vectorcall(self->acquire, args, (size_t)count, keywords);
    if (acquired == Py_True)
        ++*held_here(self);
    else
        covey__worker_count_locks(-1);
    return acquired;
}

/*
 * The semaphores inside multiprocessing's queues, conditions and events count, and guard nothing.
 */
static bool is_called_by_multiprocessing(void)
{
    PyObject *globals = PyEval_GetGlobals();
    PyObject *package = globals ? PyDict_GetItemString(globals, "__package__") : NULL;
    return package && PyUnicode_Check(package) &&
           PyUnicode_CompareWithASCIIString(package, "multiprocessing") == 0;
}

static PyObject *acquire(struct counted_lock *self, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords)
{
    if (self->is_semaphore && is_called_by_multiprocessing())
        return PyObject_Vectorcall(self->acquire, args, (size_t)count, keywords);
    return enter(self, args, count, keywords);
}

/* A process may release a lock that another has acquired. */
static PyObject *release(struct counted_lock *self, PyObject *Py_UNUSED(unused))
{
    PyObject *result = PyObject_CallNoArgs(self->release);
    int held = result ? *held_here(self) : 0;
    while (held > 0 && !atomic_compare_exchange_weak(&self->held, &held, held - 1))
        continue;
    if (held > 0)
        covey__worker_count_locks(-1);
    return result;
}

static PyObject *count_locks(PyObject *Py_UNUSED(module), PyObject *args)
{
    int change;
    if (!PyArg_ParseTuple(args, "i", &change))
        return NULL;
    covey__worker_count_locks(change);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"acquire", METHOD(acquire), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"__enter__", METHOD(enter), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"release", METHOD(release), METH_NOARGS, NULL},
    {"__exit__", METHOD(release), METH_VARARGS, NULL},
    {0},
};

static PyMethodDef functions[] = {
    {"count_locks", count_locks, METH_VARARGS, NULL},
    {0},
};

bool add_locks(PyObject *module)
{
    PyType_Slot slots[] = {SLOT(Py_tp_new, counted_lock_new),
                           SLOT(Py_tp_dealloc, deallocate),
                           SLOT(Py_tp_getattro, get_attribute),
                           {Py_tp_methods, methods},
                           {0}};
    PyType_Spec spec = {"covey._covey.CountedLock", sizeof(struct counted_lock), 0, HEAP_TYPE,
                        slots};
    PyObject *type = PyType_FromModuleAndSpec(module, &spec, NULL);
    bool added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return added && PyModule_AddFunctions(module, functions) == 0;
}
