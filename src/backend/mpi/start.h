/* Making a pool on MPI for a host, which starts the workers of each rank itself. */
#ifndef COVEY_BACKEND_MPI_START_H
#define COVEY_BACKEND_MPI_START_H

#include "backend/mpi/rank.h"

/*
 * Every rank of `comm` calls it, with a hosted pool that runs, or NULL for no workers. That stays
 * the caller's, who keeps it until the rank has left. Rank 0 then gives `*rank` to
 * covey__coordinator_new(), and its pool finishes once it has left. The others serve and leave.
 */
int covey__rank_join(struct covey__rank **rank, MPI_Comm comm, covey_pool *local);

#endif
