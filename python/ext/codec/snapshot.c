/* Snapshots and their views as Python objects. */
#include "ext/codec/snapshot.h"

#include <structmember.h>

static PyObject *raise_snapshot_error(int status)
{
    if (status == COVEY_ETOOBIG)
        return PyErr_Format(PyExc_MemoryError, "%s", covey_last_error());
    return raise_status(status);
}

/* Snapshot */

PyObject *snapshot_from(struct state *state, const struct covey__snapshot_locator *locator)
{
    struct snapshot *snapshot = PyObject_New(struct snapshot, state->snapshot_type);
    if (snapshot) {
        snapshot->locator = *locator;
        snapshot->own = NULL;
    }
    return (PyObject *)snapshot;
}

PyObject *snapshot_wrap(struct state *state, int status, struct covey__snapshot *own)
{
    PyObject *made = status == COVEY_OK ? snapshot_from(state, covey__snapshot_locator(own))
                                        : raise_snapshot_error(status);
    if (made)
        ((struct snapshot *)made)->own = own;
    else
        covey__snapshot_release(own);
    return made;
}

/* Pickle gives it the locator's bytes, or the snapshot itself if that came out of band. */
static PyObject *snapshot_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    struct covey__snapshot_locator locator;
    PyObject *source;
    if (!PyArg_ParseTuple(args, "O", &source))
        return NULL;
    if (Py_IS_TYPE(source, type))
        return Py_NewRef(source);
    if (!PyBytes_Check(source) || PyBytes_GET_SIZE(source) != sizeof locator)
        return PyErr_Format(PyExc_ValueError, "this is no snapshot's locator");
    memcpy(&locator, PyBytes_AS_STRING(source), sizeof locator);
    return snapshot_from(state_of_type(type), &locator);
}

static void snapshot_dealloc(struct snapshot *snapshot)
{
    PyTypeObject *type = Py_TYPE(snapshot);
    covey__snapshot_release(snapshot->own);
    type->tp_free(snapshot);
    Py_DECREF(type);
}

bool is_snapshot(PyObject *object)
{
    return object && Py_TYPE(object)->tp_dealloc == (destructor)snapshot_dealloc;
}

static int snapshot_buffer(struct snapshot *snapshot, Py_buffer *buffer, int flags)
{
    return PyBuffer_FillInfo(buffer, (PyObject *)snapshot, &snapshot->locator,
                             sizeof snapshot->locator, 1, flags);
}

static PyObject *snapshot_is_live(struct snapshot *snapshot, PyObject *Py_UNUSED(ignored))
{
    return PyBool_FromLong(covey__snapshot_is_live(&snapshot->locator));
}

static PyObject *snapshot_private_view(struct snapshot *snapshot, PyObject *Py_UNUSED(ignored))
{
    return private_view_of(state_of_type(Py_TYPE(snapshot)), &snapshot->locator);
}

static PyMethodDef snapshot_methods[] = {
    {"private_view", METHOD(snapshot_private_view), METH_NOARGS, NULL},
    {"is_live", METHOD(snapshot_is_live), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef snapshot_members[] = {
    {"serial", T_ULONGLONG, offsetof(struct snapshot, locator.serial), READONLY, NULL},
    {"size", T_ULONGLONG, offsetof(struct snapshot, locator.size), READONLY, NULL},
    {0},
};

static PyType_Slot snapshot_slots[] = {
    SLOT(Py_tp_new, snapshot_new),          SLOT(Py_tp_dealloc, snapshot_dealloc),
    SLOT(Py_bf_getbuffer, snapshot_buffer), {Py_tp_methods, snapshot_methods},
    {Py_tp_members, snapshot_members},      {0},
};

static PyType_Spec snapshot_spec = {
    .name = "covey._covey.Snapshot",
    .basicsize = sizeof(struct snapshot),
    .flags = HEAP_TYPE,
    .slots = snapshot_slots,
};

static PyObject *snapshot_of_zeros(PyObject *module, PyObject *number)
{
    size_t size = PyLong_AsSize_t(number);
    if (PyErr_Occurred())
        return NULL;
    struct covey__snapshot *own;
    PyThreadState *thread = PyEval_SaveThread();
    int status = covey__snapshot_for_writing(&own, size);
    PyEval_RestoreThread(thread);
    return snapshot_wrap(PyModule_GetState(module), status, own);
}

/* View */

/* Addresses are the process's, so this index is too. */
static struct covey__address_index shared_views;

/* For builds without the GIL. Its holder calls no Python, so os.fork() never finds it held. */
static covey__mutex shared_views_lock;

static struct view *open_view(struct state *state, const struct covey__snapshot_locator *locator,
                              enum covey__access access)
{
    struct view *view = (struct view *)PyType_GenericAlloc(state->view_type, 0);
    int status = view ? covey__view_open(&view->view, locator, access) : COVEY_OK;
    if (status != COVEY_OK) {
        raise_snapshot_error(status);
        Py_CLEAR(view);
    }
    return view;
}

PyObject *private_view_of(struct state *state, const struct covey__snapshot_locator *locator)
{
    return (PyObject *)open_view(state, locator, COVEY__VIEW_PRIVATE);
}

static PyObject *shared_view_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    struct state *state = state_of_type(type);
    PyObject *source;
    if (!PyArg_ParseTuple(args, "O!", state->snapshot_type, &source))
        return NULL;
    struct view *view = open_view(state, &((struct snapshot *)source)->locator, COVEY__VIEW_SHARED);
    if (!view)
        return NULL;
    view->addresses = (struct covey__address_range){(uintptr_t)covey__view_data(view->view),
                                                    (size_t)covey__view_locator(view->view)->size};
    covey__lock(&shared_views_lock);
    bool is_added = covey__address_index_add(&shared_views, &view->addresses);
    covey__unlock(&shared_views_lock);
    if (!is_added) {
        Py_DECREF(view);
        return PyErr_NoMemory();
    }
    view->snapshot = Py_NewRef(source);
    return (PyObject *)view;
}

static void view_dealloc(struct view *view)
{
    PyTypeObject *type = Py_TYPE(view);
    if (view->snapshot) {
        covey__lock(&shared_views_lock);
        covey__address_index_remove(&shared_views, &view->addresses);
        covey__unlock(&shared_views_lock);
    }
    if (view->weak_references)
        PyObject_ClearWeakRefs((PyObject *)view);
    covey__view_recycle(view->view);
    Py_XDECREF(view->snapshot);
    type->tp_free(view);
    Py_DECREF(type);
}

static int view_buffer(struct view *view, Py_buffer *buffer, int flags)
{
    return PyBuffer_FillInfo(buffer, (PyObject *)view, covey__view_data(view->view),
                             (Py_ssize_t)covey__view_locator(view->view)->size, 0, flags);
}

static PyMemberDef view_members[] = {
    {"snapshot", T_OBJECT_EX, offsetof(struct view, snapshot), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(struct view, weak_references), READONLY, NULL},
    {0},
};

static PyType_Slot view_slots[] = {
    SLOT(Py_tp_new, shared_view_new),
    SLOT(Py_tp_dealloc, view_dealloc),
    SLOT(Py_bf_getbuffer, view_buffer),
    {Py_tp_members, view_members},
    {0},
};

static PyType_Spec view_spec = {
    .name = "covey._covey.View",
    .basicsize = sizeof(struct view),
    .flags = HEAP_TYPE,
    .slots = view_slots,
};

bool has_shared_views(void)
{
    covey__lock(&shared_views_lock);
    bool has_any = shared_views.root != NULL;
    covey__unlock(&shared_views_lock);
    return has_any;
}

static PyObject *has_views(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyBool_FromLong(has_shared_views());
}

/* The caller has an array at the address, which keeps the view that is found alive. */
static struct view *shared_view_at(uintptr_t address)
{
    covey__lock(&shared_views_lock);
    struct covey__address_range *found = covey__address_index_find(&shared_views, address, 1);
    covey__unlock(&shared_views_lock);
    return found ? COVEY__CONTAINER(found, struct view, addresses) : NULL;
}

bool is_in_shared_view(const void *address)
{
    return shared_view_at((uintptr_t)address) != NULL;
}

static PyObject *view_at(PyObject *Py_UNUSED(module), PyObject *number)
{
    uintptr_t address = (uintptr_t)PyLong_AsVoidPtr(number);
    if (PyErr_Occurred())
        return NULL;
    struct view *found = shared_view_at(address);
    if (!found)
        Py_RETURN_NONE;
    return Py_BuildValue("On", found,
                         (Py_ssize_t)(address - (uintptr_t)covey__view_data(found->view)));
}

bool any_is_released(PyObject *received)
{
    for (Py_ssize_t i = 0; received && i < PyList_GET_SIZE(received); i++) {
        PyObject *item = PyList_GET_ITEM(received, i);
        if (!covey__snapshot_is_live(!is_snapshot(item)
                                         ? covey__view_locator(((struct view *)item)->view)
                                         : &((struct snapshot *)item)->locator))
            return true;
    }
    return false;
}

static PyMethodDef functions[] = {
    {"zeros", snapshot_of_zeros, METH_O, NULL},
    {"has_views", has_views, METH_NOARGS, NULL},
    {"view_at", view_at, METH_O, NULL},
    {0},
};

bool add_snapshots(PyObject *module)
{
    struct state *state = PyModule_GetState(module);
    return add_type(module, &snapshot_spec, &state->snapshot_type) &&
           add_type(module, &view_spec, &state->view_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
