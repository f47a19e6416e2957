/* Futures of the engine as Python objects: see handle.h. */
#include "ext/pool/handle.h"

#define HANDLE "covey._covey.handle"

covey_future *handle_future(PyObject *handle)
{
    return PyCapsule_GetPointer(handle, HANDLE);
}

static void free_handle(PyObject *handle)
{
    covey_future_free(handle_future(handle));
    Py_XDECREF(PyCapsule_GetContext(handle));
}

PyObject *handle_new(covey_future *future)
{
    PyObject *handle = PyCapsule_New(future, HANDLE, free_handle);
    if (!handle)
        covey_future_free(future);
    return handle;
}

covey_future **futures_of(PyObject *handles)
{
    covey_future **futures = PyMem_Calloc((size_t)PyTuple_GET_SIZE(handles), sizeof(void *));
    if (!futures)
        return (void *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(handles); i++) {
        if (!(futures[i] = handle_future(PyTuple_GET_ITEM(handles, i)))) {
            PyMem_Free(futures);
            return NULL;
        }
    }
    return futures;
}
