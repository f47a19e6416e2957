/*
 * Calls as bytes: a function and its arguments.
 *
 * A message is a form, then the function's name if the form has one, then one value. A map's
 * function is a message of its own, in shared data.
 */
#ifndef COVEY_EXT_CALL_H
#define COVEY_EXT_CALL_H

#include "message.h"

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

/* With `shared`, the function is left out. */
int call_encode(struct message *message, const struct sender *sender, const struct call *call,
                bool shared);

/* The same for a map's item, whose function is shared. It gives false unless the item is plain. */
bool call_encode_plain(struct message *message, const struct sender *sender, PyObject *item,
                       bool single);

/* Encodes a map's function. With `reusable`, one copy may serve many items. */
int call_encode_function(struct message *message, const struct sender *sender, PyObject *function,
                         bool reusable);

/* What a worker keeps from one call to the next. Start all but the first two as zero. */
struct receiver {
    struct state *state;
    PyObject *undo; /* borrowed: a list of callables, which put back the globals that a call set */
    uint64_t shared_serial;
    PyObject *shared_function;
    PyObject *shared_views; /* what its reader received, or NULL for nothing */
};

/* Fills in a zeroed call, which the caller clears even if this fails. */
int call_decode(struct receiver *receiver, const covey_task *task, struct call *call);

/* Between calls: drops what would keep a snapshot that its owner has released. */
int receiver_forget_released(struct receiver *receiver);

void receiver_clear(struct receiver *receiver);

#endif
