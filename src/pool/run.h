/* Making a run of a map's items, and splitting it. backend/run.h has what a run is. */
#ifndef COVEY_POOL_RUN_H
#define COVEY_POOL_RUN_H

#include "pool/job.h"

/* A run that is being filled. Its maker sets the first two fields, and the rest start as zero. */
struct covey__run_writer {
    size_t most;      /* items */
    size_t item_size; /* a likely one */
    struct covey__job *job;
    void *list;
    size_t capacity;
    size_t end;
    size_t count;
};

/* Whether the pool's own options allow runs. */
bool covey__pool_takes_runs(covey_pool *pool);

/*
 * Starts a run of a group. It needs no room. Returns false if the spec's options, or a shortage,
 * call for a job for each item instead.
 */
bool covey__run_begin(struct covey__run_writer *writer, covey_pool *pool,
                      struct covey__job_spec spec);

/* Where the next item's argument goes, or NULL if it does not fit. `count` must be below `most`. */
static inline void *covey__run_add(struct covey__run_writer *writer, size_t size)
{
    if (size > COVEY__LARGEST_ENTRY || writer->end + covey__entry_length(size) > writer->capacity)
        return NULL;
    writer->count++;
    return covey__entry_add(writer->list, &writer->end, size);
}

/* The job to submit, or NULL if it was not begun or has no item. */
struct covey__job *covey__run_finish(struct covey__run_writer *writer, covey_pool *pool);

/* As a run ends: lets go of its share of the arguments. */
void covey__run_release(covey_pool *pool, struct covey__run *run);

/* The back end's event. */
void covey__run_split(covey_pool *pool, struct covey__job *job, struct covey__job *piece,
                      size_t count, enum covey__side side);

#endif
