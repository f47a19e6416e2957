/* One rank's part in a pool, from joining the others to leaving them. */
#ifndef COVEY_BACKEND_MPI_RANK_H
#define COVEY_BACKEND_MPI_RANK_H

#include "backend/mpi/rank_agent.h"

struct covey__rank_member {
    int workers;
    char name[96]; /* for messages */
};

struct covey__rank {
    MPI_Comm comm; /* the duplicate */
    int number;
    int count;
    struct covey__rank_member *members; /* all ranks */
    bool is_hosted;                     /* see embed/mpi.h */
    bool finalizes;                     /* covey initialised MPI */
    struct covey__rank_agent agent;
    struct covey__transport orders; /* rank 0 only */
};

/* On rank 0: has all ranks quit, with this thread's last error unless `status` is COVEY_OK. */
void covey__rank_quit_all(struct covey__rank *rank, int status);

#endif
