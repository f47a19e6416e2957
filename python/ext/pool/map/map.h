/*
 * A map: the engine's window (src/embed/map.h) over a Python iterator. An item has no object
 * of its own, whatever the map's options. Those that return int give -1 on an exception.
 */
#ifndef COVEY_EXT_POOL_MAP_MAP_H
#define COVEY_EXT_POOL_MAP_MAP_H

#include "ext/pool/task.h"

/* A time-out, and the outcomes that are decoded already, wait this long for others. */
#define RECEIVING_NS COVEY_MS(1)

#define TAKEN_AT_ONCE 32

/* An item, or a chunk, that has been read and has no job yet. The reading thread's own. */
struct next_call {
    PyObject *item; /* for a chunk, the list of its items if that has been pickled */
    enum {
        NOT_YET_ENCODED,
        HAS_MESSAGE,
        HAS_ERROR
    } state;
    PyObject *error;
    size_t count; /* these two are a chunk's */
    bool may_cut;
    struct message message;
};

/* The fields up to `span` are constant once it has started. The core's lock guards the rest. */
struct map {
    PyObject ob_base;
    struct submitter *submitter;
    struct covey__window *window; /* NULL until it starts */
    PyObject *describe;           /* gives the exception for an item's or a chunk's */
    PyObject *bindings;      /* NULL, or what a function that goes apart depends on: see _maps.py */
    PyObject *judge;         /* NULL unless its chunks may be cut: see pickler.h */
    PyObject *log;           /* NULL, or a checkpoint's list of (index, result): see _recorder.py */
    bool is_indexed;         /* its iterator gives (index, value) */
    bool spread;             /* each item holds several arguments */
    bool returns_exceptions; /* an item's own failure is a value like any other */
    bool has_chunks;         /* of `span` items each */
    bool keeps_open;
    bool on_demand;
    int64_t called_ns; /* 0 unless its items were all there by then */
    size_t span;       /* if it gathers a list: a failure gives up the rest of so many items */

    /* These go when it is complete. */
    struct covey__link link; /* among the core's maps */
    struct job_settings settings;
    PyObject *function;
    PyObject *on_complete;
    PyObject *close_log; /* with a `log`: called when no more will be added to that */

    PyObject *items; /* an iterator or, for chunks, perhaps a list, tuple or range */
    struct next_call next;
    uint64_t next_index;       /* the reading thread's too */
    PyObject *read_ahead;      /* likewise: NULL, or a list of items for chunks */
    uint64_t read_ahead_index; /* that of its first */
    uint64_t unsent; /* likewise: items of a failed chunk, which the window has yet to count */
    uint64_t skip_to;
    size_t buffersize;
    bool awaits_feeder;
    bool is_unwanted;  /* nobody will take its outcomes */
    PyObject *results; /* the list that it gathers, or the chunks' lists by their first index */
    PyObject *error;   /* that of the earliest item there to fail */
    uint64_t error_index;
    PyObject *input_error;
    bool has_told_end;
    _Atomic size_t result_bytes;    /* as they were encoded */
    _Atomic uint32_t throttled_kib; /* of those, while they wait for a callback */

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

/*
 * kept.c. A pickle may refer to something that lives only as long as the original, such as a
 * proxy or a file. So the items that a run or chunk has pickled are kept until all its pieces have
 * been received. Each piece's tag is the same `struct kept`, or NULL.
 */

struct kept;

/* Starts with one user, its maker. Gives NULL with an exception set. */
struct kept *kept_new(void);

/* For the maker: counts so many items as users, and keeps an object, unless that is NULL. */
int kept_add(struct kept *kept, size_t items, PyObject *object);

/* Counts users out. `kept` may be NULL. */
void kept_release(struct kept *kept, size_t users);

/* items.c */

/* The call of an item's job, with new references. Called under the lock, before the job ends. */
struct call map_call(struct map *map, struct covey__job *job);

/* Keeps the exception that is set, for the end of the map. Gives the status for the window. */
int map_fail_input(struct map *map);

/* Sets `next.item`, unless it is set. Gives COVEY_OK, or a status for the window. */
int map_read_item(struct map *map);

/* With a checkpoint, the input gives a cell with the value for an item that need not run. */
static inline bool map_next_is_stored(const struct map *map)
{
    return map->log && PyCell_Check(map->next.item);
}

/* Forgets `next`. */
void map_drop_next(struct map *map);

/*
 * What the reading thread works with. Another may close the map, so it has references of its own.
 */
struct reading {
    struct map *map;
    struct job_settings settings;
    struct job_request request; /* its function is NULL if the map is complete */
    uint64_t skip_to;
    struct activity activity;
};

void reading_begin(struct reading *reading, struct map *map);
void reading_end(struct reading *reading);

/* Makes `next.item` the request's arguments. Gives false with the item's own exception set. */
bool reading_prepare_item(struct reading *reading);

int map_read_items(void *context, struct covey__job **jobs, size_t most, size_t *count);

/* outcomes.c */

/*
 * Gives an item's result or exception, or NULL after an interruption. It is in the job, unless
 * `listed` has it.
 */
PyObject *map_value_of(struct map *map, struct covey__job *job, struct reader *listed,
                       struct covey__outcome *outcome);

/* Tells the checkpoint, if there is one, of an item's result. */
void map_log_result(struct map *map, uint64_t index, PyObject *result);

/* Whether an item has not run, and nobody will ask why. */
bool map_is_needless(struct map *map, struct covey__job *job, uint64_t index);

/* Takes over a value, for a map that gathers a list. */
void map_gather(struct map *map, struct covey__outcome outcome, PyObject *value);

/* Lets go of what a job's tag keeps alive. */
void map_release_item(struct map *map, struct covey__job *job);

int map_receive_items(void *context, struct covey__job **jobs, struct covey__outcome *outcomes,
                      size_t count, size_t *done);

/* chunks.c: the window's `read`, for a map of chunks. */

int map_read_chunk(void *context, struct covey__job **jobs, size_t most, size_t *count);

/* runs.c: two operations of the window. */

int map_read_run(void *context, struct covey__run_writer *writer);
int map_receive_run(void *context, struct covey__job *job, const void *list, size_t offset,
                    struct covey__outcome *outcomes, size_t count, size_t *done);

/* window.c */

extern const struct covey__window_ops map_window_ops;

/* Reads no more. */
void map_close(struct map *map, int status);

/* Receives the items that have ended. */
int map_receive(struct map *map);

/* Before any call: a lazy input may be making it, and its earlier items must start first. */
void maps_submit_read_items(struct core *core);

/* A list of a core's maps that are not complete. */
PyObject *maps_of(struct core *core);

/* map.c */

/* Reads the input, for as long as the map's kind of reading says. */
int map_feed(struct map *map);

extern PyType_Spec map_spec;
extern PyType_Spec map_iterator_spec;

#endif
