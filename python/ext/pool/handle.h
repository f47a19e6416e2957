/*
 * A handle: a capsule with a reference to a future of the engine's. A future has only one, whose
 * context is the lease of its result (leases.h), or NULL.
 */
#ifndef COVEY_EXT_POOL_HANDLE_H
#define COVEY_EXT_POOL_HANDLE_H

#include "ext/module.h"

#include <covey.h>

/* Takes the reference. */
PyObject *handle_new(covey_future *future);

covey_future *handle_future(PyObject *handle);

/* The futures of a tuple of handles, for PyMem_Free(); or NULL with an exception set. */
covey_future **futures_of(PyObject *handles);

#endif
