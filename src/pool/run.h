/* Making a run of a map's items, and splitting it. embed/run.h says what a run is. */
#ifndef COVEY_POOL_RUN_H
#define COVEY_POOL_RUN_H

#include "pool/job.h"

/* Whether the pool's own options allow runs of entries. */
bool covey__pool_takes_runs(covey_pool *pool);

/*
 * Makes a job of the items that have been committed and not yet taken, or returns NULL. The caller
 * either submits it and adds its items to `taken`, or destroys it.
 */
struct covey__job *covey__run_take(struct covey__run_writer *writer, covey_pool *pool);

/* Ends the filling. Gives the job for the items that have not been taken, or NULL. */
struct covey__job *covey__run_finish(struct covey__run_writer *writer, covey_pool *pool);

/* The `split` callback of struct covey__events. */
void covey__run_split(covey_pool *pool, struct covey__job *job, struct covey__job *piece,
                      size_t count, enum covey__side side);

#endif
