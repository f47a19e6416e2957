/* Counting the shared locks that a worker takes or holds: see python/covey/_worker/_locks.py. */
#ifndef COVEY_EXT_WORKER_LOCKS_H
#define COVEY_EXT_WORKER_LOCKS_H

#include "ext/module.h"

/* Adds CountedLock and count_locks() to the module. */
bool add_locks(PyObject *module);

#endif
