/* Cases run on rank 0. The other ranks make each pool along with it, with the same options. */
#ifndef COVEY_TEST_RANKS_H
#define COVEY_TEST_RANKS_H

#include "support/test.h"

#include <covey/mpi.h>

/* covey_mpi_pool_new() on every rank of the job. */
int pool_on_all_ranks(covey_pool **pool, const covey_pool_options *options,
                      const covey_mpi_options *mpi_options);

/* The process of a rank. */
pid_t pid_of_rank(int rank);

#endif
