/* A rank's service, and its end. */
#include "backend/mpi/rank.h"

#include "embed/mpi.h"

#include <stdlib.h>

int covey__rank_serve(struct covey__rank *rank)
{
    struct covey__polling polling = {0};
    while (!rank->agent.has_quit)
        covey__polling_pause(&polling, covey__rank_agent_step(&rank->agent), NULL);
    return rank->agent.status;
}

void covey__rank_quit_all(struct covey__rank *rank, int status)
{
    struct covey__payload why = covey__text_payload(status == COVEY_OK ? "" : covey_last_error());
    for (int peer = 0; peer < rank->count; peer++)
        covey__transport_put(&rank->orders, peer, COVEY__QUIT, (uint32_t)-status, 0, why);
    covey__transport_flush(&rank->orders);
    covey__rank_serve(rank);
}

void covey__rank_leave(struct covey__rank *rank)
{
    if (rank->number == 0)
        covey__transport_close(&rank->orders);
    covey__rank_agent_close(&rank->agent);
    if (!rank->is_hosted)
        covey_pool_free(rank->agent.pool);
    free(rank->members);
    MPI_Comm_free(&rank->comm);
    if (rank->finalizes)
        MPI_Finalize();
    free(rank);
}
