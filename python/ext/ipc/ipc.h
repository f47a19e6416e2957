/* What covey.Queue and covey.SharedDict are built on. */
#ifndef COVEY_EXT_IPC_IPC_H
#define COVEY_EXT_IPC_IPC_H

#include "ext/module.h"

/* Adds RawQueue, RawDict, encode() and decode() to the module. */
bool add_ipc(PyObject *module);

#endif
