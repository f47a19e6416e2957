/*
 * Instances that travel without pickle, and arrive as they would with it.
 *
 * An instance is "simple" if pickle would take it apart without running any of the program's code,
 * and nothing can tell when it is freed. So its parts can be asked for twice, or in vain, and it
 * need not outlive its task. The receiver has its own class, which may differ, and follows pickle's
 * protocol in full.
 */
#ifndef COVEY_EXT_INSTANCES_H
#define COVEY_EXT_INSTANCES_H

#include "module.h"

/* In the order in which they are sent. Each is None if the instance has nothing of the kind. */
enum part {
    PART_ARGUMENTS, /* a tuple, for __new__() */
    PART_DICT,
    PART_SLOTS, /* a dict */
    PART_COUNT
};

bool instances_init(PyObject *module);

/* For a pickler's reducer_override(), which is called for every instance: see _covey.pyi. */
PyObject *apply_policy(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* Fills zeroed parts, which the caller drops, and says whether it is simple. It never raises. */
bool instance_parts(struct state *state, PyObject *instance, PyObject *parts[PART_COUNT]);

PyObject *instance_new(struct state *state, PyObject *cls, PyObject *arguments);

int instance_restore(struct state *state, PyObject *instance, PyObject *dict, PyObject *slots);

#endif
