/* One rank's part in a pool, from joining the others to leaving them. */
#ifndef COVEY_MPI_RANK_H
#define COVEY_MPI_RANK_H

#include "mpi/rank_agent.h"

struct covey__rank {
    MPI_Comm comm; /* the duplicate */
    int number;
    int count;
    int *workers;   /* of each rank */
    bool finalizes; /* covey initialised MPI */
    struct covey__rank_agent agent;
    struct covey__transport orders; /* rank 0 only */
};

/* Serves until the coordinator says QUIT, and gives the status that came with that. */
int covey__rank_serve(struct covey__rank *rank);

/* On rank 0: has all ranks quit, with this thread's last error unless `status` is COVEY_OK. */
void covey__rank_quit_all(struct covey__rank *rank, int status);

/* Frees the local pool and all else that the rank holds, MPI included. */
void covey__rank_leave(struct covey__rank *rank);

#endif
