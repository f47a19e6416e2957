/* How a task in a worker process or thread emits the values of an iterator. */
#ifndef COVEY_EXT_WORKER_EMIT_H
#define COVEY_EXT_WORKER_EMIT_H

#include "ext/codec/message.h"
#include "ext/worker/output.h"

/* What a worker's loop lends to its tasks. The last three are NULL on a thread. */
struct emitter {
    covey_task *const *task; /* the loop's own variable */
    const struct sender *sender;
    PyObject *deposit;
    struct output *output;
};

/* Sets the calling thread's, or with NULL takes it back. */
void emitter_set(const struct emitter *emitter);

/*
 * emit_all(iterator, outbox): emits until the iterator ends or the stream is closed, and says
 * whether that is still open. On a thread the objects go into `outbox`, a deque, and the engine
 * gets an empty value for each.
 */
PyObject *emit_all(PyObject *module, PyObject *args);

#endif
