/*
 * A map: the engine's window (src/pool/window.h) over a Python iterator. An item has a job and no
 * object of its own, whatever the map's options. Those that return int give -1 on an exception.
 */
#ifndef COVEY_EXT_MAP_H
#define COVEY_EXT_MAP_H

#include "task.h"

#include "pool/window.h"

/* The fields up to `share` are constant once it has started. The core's lock guards the rest. */
struct map {
    PyObject ob_base;
    struct submitter *submitter;
    struct covey__window *window; /* NULL until it starts; each job's tag is its item, or NULL */
    PyObject *describe;           /* gives the exception for an item's, and its index */
    bool spread;                  /* each item holds several arguments */
    bool returns_exceptions;      /* an item's own failure is a value like any other */
    bool keeps_open;
    bool on_demand;
    int64_t called_ns; /* 0 unless its items were all there by then */
    size_t share;      /* if it gathers a list: a failure gives up the rest of so many items */

    /* These go when it is complete. */
    struct covey__link link; /* among the core's maps */
    struct job_settings settings;
    PyObject *function;
    PyObject *on_complete;

    PyObject *items;
    PyObject *next_item; /* the reading thread's: it waits for room in the pool */
    uint64_t next_index; /* likewise */
    uint64_t skip_to;
    size_t buffersize;
    bool awaits_feeder;
    bool is_unwanted;  /* nobody will take its outcomes */
    PyObject *results; /* the list that it gathers */
    PyObject *error;   /* that of the earliest item there to fail */
    uint64_t error_index;
    PyObject *input_error;
    bool has_told_end;
};

static inline struct core *map_core(const struct map *map)
{
    return map->submitter->settings.core;
}

/* map_items.c */

extern const struct covey__window_ops map_window_ops;

/* The call of an item's job, with new references. Called under the lock, before the job ends. */
struct call map_call(struct map *map, struct covey__job *job);

/* Reads no more. */
void map_close(struct map *map, int status);

/* Receives the items that have ended. */
int map_receive(struct map *map);

/* A list of a core's maps that are not complete. */
PyObject *maps_of(struct core *core);

/* map.c */

/* Reads the input, for as long as the map's kind of reading says. */
int map_feed(struct map *map);

extern PyType_Spec map_spec;
extern PyType_Spec map_iterator_spec;

#endif
