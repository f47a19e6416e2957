/* Snapshots and their views as Python objects. embed/snapshot.h explains them. */
#ifndef COVEY_EXT_CODEC_SNAPSHOT_H
#define COVEY_EXT_CODEC_SNAPSHOT_H

#include "ext/module.h"

/*
 * A handle on a snapshot. Its buffer is the locator, so that it passes through pickle as an
 * out-of-band buffer, where the encoder finds it and has the job hold the snapshot.
 */
struct snapshot {
    PyObject ob_base;
    struct covey__snapshot_locator locator;
    struct covey__snapshot *own; /* a reference; NULL if another process made it */
};

/* A mapped snapshot, whose buffer is its bytes. */
struct view {
    PyObject ob_base;
    struct covey__snapshot_view *view;
    PyObject *snapshot; /* only a shared view has it, and is indexed by its addresses */
    struct covey__address_range addresses;
    PyObject *weak_references;
};

/* NULL is allowed. */
bool is_snapshot(PyObject *object);

/* Takes the outcome of making a snapshot, and the reference to it. */
PyObject *snapshot_wrap(struct state *state, int status, struct covey__snapshot *own);

/* For a snapshot of another process. */
PyObject *snapshot_from(struct state *state, const struct covey__snapshot_locator *locator);

PyObject *private_view_of(struct state *state, const struct covey__snapshot_locator *locator);

/* Whether this process has any shared array, and one at this address. */
bool has_shared_views(void);
bool is_in_shared_view(const void *address);

/* It takes what a reader has `received`, or NULL. */
bool any_is_released(PyObject *received);

/* Adds this file's types and functions to the module. */
bool add_snapshots(PyObject *module);

#endif
