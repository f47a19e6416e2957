/* The loops of worker processes and worker threads. */
#ifndef COVEY_EXT_WORKER_H
#define COVEY_EXT_WORKER_H

#include "module.h"

struct core;
struct covey__worker_params;

/* The code of a failed task whose payload is a worker's report, as a value. */
#define CODE_REPORTED 1

/* What a worker was doing when a task failed. */
enum stage {
    STAGE_LOADING,
    STAGE_RUNNING,
    STAGE_DUMPING
};

PyObject *ticket_to_tuple(const struct covey__worker_params *ticket);

PyObject *attach_process(PyObject *module, PyObject *args);
PyObject *fail_start(PyObject *module, PyObject *args);
PyObject *serve_process(PyObject *module, PyObject *args);

PyObject *serve_thread(struct core *core, PyObject *pause);

#endif
