/*
 * A map: the engine's window (src/pool/window.h) over a Python iterator. An item has no object
 * of its own, whatever the map's options. Those that return int give -1 on an exception.
 */
#ifndef COVEY_EXT_MAP_H
#define COVEY_EXT_MAP_H

#include "task.h"

#include "pool/window.h"

/* A time-out, and the outcomes that are decoded already, wait this long for others. */
#define RECEIVING_NS COVEY_MS(1)

#define TAKEN_AT_ONCE 32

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

    /* Outcomes that have left the window together, which saves taking its lock for each. */
    size_t waiters; /* threads that ask the window themselves, and would overlook these */
    size_t next_taken;
    size_t taken_count;
    struct covey__outcome taken[TAKEN_AT_ONCE];
};

static inline struct core *map_core(const struct map *map)
{
    return map->submitter->settings.core;
}

/* map_items.c */

extern const struct covey__window_ops map_window_ops;

/* The call of an item's job, with new references. Called under the lock, before the job ends. */
struct call map_call(struct map *map, struct covey__job *job);

/* Sets `next_item`, unless it is set. Gives COVEY_OK, or a status that closes the input. */
int map_read_item(struct map *map);

/*
 * Gives an item's result or exception, or NULL after an interruption. It is in the job, unless
 * `listed` has it.
 */
PyObject *map_value_of(struct map *map, struct covey__job *job, struct reader *listed,
                       struct covey__outcome *outcome);

/* Whether an item has not run, and nobody will ask why. */
bool map_is_needless(struct map *map, const struct covey__job *job, uint64_t index);

/* Takes over a value, for a map that gathers a list. */
void map_gather(struct map *map, struct covey__outcome outcome, PyObject *value);

/* Reads no more. */
void map_close(struct map *map, int status);

/* Receives the items that have ended. */
int map_receive(struct map *map);

/* A list of a core's maps that are not complete. */
PyObject *maps_of(struct core *core);

/* map_runs.c: two operations of the window. */

int map_read_run(void *context, struct covey__run_writer *writer);
int map_receive_run(void *context, struct covey__job *job, const void *list, size_t offset,
                    struct covey__outcome *outcomes, size_t count, size_t *done);

/* map.c */

/* Reads the input, for as long as the map's kind of reading says. */
int map_feed(struct map *map);

extern PyType_Spec map_spec;
extern PyType_Spec map_iterator_spec;

#endif
