/* Flushing what a task has printed, so that it survives the worker. */
#ifndef COVEY_EXT_WORKER_OUTPUT_H
#define COVEY_EXT_WORKER_OUTPUT_H

#include "ext/module.h"

/* An object, and the bytes that its fields held at some moment. */
struct object_copy {
    PyObject *object; /* or NULL */
    unsigned char fields[256];
};

/* sys.stdout or sys.stderr. The copies are of its two layers, from the last flush or the start. */
struct stream {
    PyObject *name;
    struct object_copy text;
    struct object_copy buffer;
};

struct output {
    PyObject *sys; /* the module's dict */
    struct stream streams[2];
};

bool output_open(struct output *output);
void output_close(struct output *output);

/* Flushes sys.stdout, sys.stderr and C's stdout. It never raises, and no exception may be set. */
void output_flush(struct output *output);

#endif
