/* Cases run on rank 0. The other ranks make each pool along with it, with the same options. */
#ifndef COVEY_TEST_RANKS_H
#define COVEY_TEST_RANKS_H

#include "support/test.h"

#include <covey/mpi.h>

/* The size of the job. */
#define RANKS 3

/* covey_mpi_pool_new() on every rank of the job. */
int pool_on_all_ranks(covey_pool **pool, const covey_pool_options *options,
                      const covey_mpi_options *mpi_options);

/* A pool with one worker on each rank but the first. */
covey_pool *new_remote_pool(void);

pid_t pid_of_rank(int rank);
pid_t parent_of(pid_t pid);

/* The process in a pool's place `index`, and the rank that a live worker belongs to. */
pid_t worker_pid(covey_pool *pool, int index);
int rank_of_worker(pid_t worker);

#endif
