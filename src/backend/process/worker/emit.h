/* How a task in a worker process emits: each value is a record in the ring (B10). */
#ifndef COVEY_BACKEND_PROCESS_WORKER_EMIT_H
#define COVEY_BACKEND_PROCESS_WORKER_EMIT_H

#include "backend/task.h"

/* What the worker's latest task to emit has done. */
struct covey__worker_stream {
    uint64_t position;
    uint32_t emitted;      /* the weight of its values */
    int64_t waiting_since; /* for credit, or 0 */
};

/* For the task of a struct covey__worker. */
extern const struct covey__emitter covey__worker_emitter;

#endif
