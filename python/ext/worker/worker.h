/* The loop of a worker process, and what its owner knows of it. */
#ifndef COVEY_EXT_WORKER_WORKER_H
#define COVEY_EXT_WORKER_WORKER_H

#include "ext/module.h"

/* The codes of a failed task whose payload is a worker's report, as a value. */
enum {
    CODE_RAISED = 1,
    CODE_UNPICKLABLE, /* its call or its result was */
    CODE_RETRY        /* it raised one of `retry_on` */
};

/* What a worker was doing when a task failed. */
enum stage {
    STAGE_LOADING,
    STAGE_RUNNING,
    STAGE_DUMPING
};

PyObject *attach_process(PyObject *module, PyObject *args);
PyObject *call_on_owner(PyObject *module, PyObject *capsule);
PyObject *call_off_the_clock(PyObject *module, PyObject *args);
PyObject *note_import(PyObject *module, PyObject *args);
PyObject *report_stacks(PyObject *module, PyObject *args);
PyObject *fail_start(PyObject *module, PyObject *args);
PyObject *serve_process(PyObject *module, PyObject *args);

#endif
