/*
 * Calls as bytes: a function and its arguments.
 *
 * A message is a form, then the function's name if the form has one, then one value. A map's
 * function may go apart from its items, as a message of its own in shared data.
 */
#ifndef COVEY_EXT_CODEC_CALL_H
#define COVEY_EXT_CODEC_CALL_H

#include "ext/codec/value.h"

/* Owns its references, or borrows them, as its user says. */
struct call {
    PyObject *function;
    PyObject *arguments; /* a tuple; with `single`, the one argument itself */
    PyObject *keywords;  /* a dict, or NULL */
    bool single;
};

static inline PyObject *call_run(const struct call *call)
{
    return call->single ? PyObject_CallOneArg(call->function, call->arguments)
                        : PyObject_Call(call->function, call->arguments, call->keywords);
}

static inline void call_clear(struct call *call)
{
    Py_CLEAR(call->function);
    Py_CLEAR(call->arguments);
    Py_CLEAR(call->keywords);
}

/* With `is_apart`, the function is left out. */
int call_encode(struct message *message, const struct call *call, bool is_apart);

/* Encodes a map's function. With `is_immutable`, one copy may serve many items. */
int call_encode_function(struct message *message, PyObject *function, bool is_immutable);

/* Consecutive items of a map, as its owner has them. It borrows its references. */
struct chunk_request {
    PyObject *function; /* NULL if it goes apart */
    PyObject *sequence; /* a list, a tuple, or a range of numbers that suit 64 bits */
    size_t first;
    size_t count;
    bool is_to_the_end; /* of the standard library's chunk */
    bool spread;        /* each item holds several arguments */
    PyObject *judge;    /* as for pickle_write_items(); NULL if the chunk must stay whole */

    bool may_cut;      /* these two are set */
    PyObject *pickled; /* a reference to the list of the items, if that was pickled */
};

/*
 * Where nobody could tell, it takes only the first items, so that the workers start sooner and all
 * stays in the caches. It then lowers `count`; to 0 if it needs the items to the end.
 */
int chunk_encode(struct message *message, struct chunk_request *request);

/* What a worker keeps from one call to the next. Start all but the first two as zero. */
struct receiver {
    struct state *state;
    PyObject *undo; /* borrowed: a list of callables, which put back the globals that a call set */
    uint64_t shared_serial;
    PyObject *shared_function;
    PyObject *shared_views; /* what its reader received, or NULL for nothing */
    uint64_t chunk_serial;
    PyObject *chunk_items; /* of a chunk that has been cut, whose next piece may come here too */
};

/* Fills in a zeroed call, which the caller clears even if this fails. */
int call_decode(struct receiver *receiver, const covey_task *task, struct call *call);

/* The `retry_on` of the sender of a task's call, or empty bytes. */
PyObject *call_retry_on(const covey_task *task);

/* A chunk in a worker. It owns its references. */
struct chunk {
    PyObject *function;
    PyObject *items; /* a list, or NULL for a range; with `is_marked`, they are at its odd places */
    bool is_marked;
    struct {
        int64_t start;
        int64_t step;
    } range;
    bool spread;
    bool may_be_kept; /* as the receiver's `chunk_items` */
};

/* As call_decode(). */
int chunk_decode(struct receiver *receiver, const covey_task *task, uint64_t serial,
                 struct chunk *chunk);

static inline size_t chunk_length(const struct chunk *chunk)
{
    return (size_t)PyList_GET_SIZE(chunk->items) >> chunk->is_marked;
}

static inline PyObject *chunk_run(const struct chunk *chunk, size_t index)
{
    PyObject *item =
        chunk->items
            ? Py_NewRef(PyList_GET_ITEM(chunk->items, chunk->is_marked ? 2 * index + 1 : index))
            : PyLong_FromLongLong(chunk->range.start + (int64_t)index * chunk->range.step);
    if (item && chunk->spread)
        Py_SETREF(item, PySequence_Tuple(item));
    PyObject *value = !item           ? NULL
                      : chunk->spread ? PyObject_Call(chunk->function, item, NULL)
                                      : PyObject_CallOneArg(chunk->function, item);
    Py_XDECREF(item);
    return value;
}

/* Between calls: drops what would keep a snapshot that its owner has released. */
int receiver_forget_released(struct receiver *receiver);

void receiver_clear(struct receiver *receiver);

#endif
