/* A rank's part in one pool: it lends the engine's pool of its own workers to src/backend/mpi. */
#ifndef COVEY_EXT_MPI_RANKS_H
#define COVEY_EXT_MPI_RANKS_H

#include "ext/module.h"

/* Rank 0 calls the first while the others call the second, and then the third. */
PyObject *coordinate(PyObject *module, PyObject *args);
PyObject *join_pool(PyObject *module, PyObject *args);
PyObject *serve_pool(PyObject *module, PyObject *capsule);

#endif
