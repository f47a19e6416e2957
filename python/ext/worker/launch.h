/* What starting worker processes needs, and the os module lacks. */
#ifndef COVEY_EXT_WORKER_LAUNCH_H
#define COVEY_EXT_WORKER_LAUNCH_H

#include "ext/module.h"

PyObject *open_pidfd(PyObject *module, PyObject *args);
PyObject *open_memfd(PyObject *module, PyObject *args);
PyObject *fork_template(PyObject *module, PyObject *args);
PyObject *run_fork_handlers(PyObject *module, PyObject *unused);

#endif
