/* A worker's way through a chunk: see runs.md. Its host's calls are in embed/worker_process.h. */
#ifndef COVEY_BACKEND_PROCESS_WORKER_CHUNK_H
#define COVEY_BACKEND_PROCESS_WORKER_CHUNK_H

#include "backend/run.h"

struct covey__worker;

struct covey__worker_chunk {
    const struct covey__run *posted; /* NULL while the task is no chunk */
    uint64_t serial;
    uint32_t reached;
    int64_t claimed_at;
    uint64_t further_items; /* of all its chunks, beyond the first of each */
};

/* Makes the arguments of the chunk that it has claimed those of the worker's task. */
int covey__worker_chunk_begin(struct covey__worker *worker);

/* Before the task's record: gives the item reached, and makes the task an ordinary one again. */
uint32_t covey__worker_chunk_end(struct covey__worker *worker);

#endif
