/* Bytes between ranks, for all that is no task: a pool's settings, answers and log records. */
#ifndef COVEY_EXT_MPI_MESSAGES_H
#define COVEY_EXT_MPI_MESSAGES_H

#include "ext/module.h"

/* For "O&": makes an MPI_Comm of its Fortran handle. */
int to_comm(PyObject *handle, void *comm);

PyObject *broadcast_bytes(PyObject *module, PyObject *args);
PyObject *send_bytes(PyObject *module, PyObject *args);
PyObject *receive_bytes(PyObject *module, PyObject *args);

#endif
