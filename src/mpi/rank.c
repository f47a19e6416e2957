/* A rank's service, and its end. */
#include "mpi/rank.h"

#include "mpi/pace.h"

#include <stdlib.h>

int covey__rank_serve(struct covey__rank *rank)
{
    struct covey__pace pace = {0};
    while (!rank->station.dismissed)
        covey__pace_rest(&pace, covey__station_step(&rank->station), NULL);
    return rank->station.status;
}

void covey__rank_dismiss_all(struct covey__rank *rank, int status)
{
    struct covey__payload why = covey__text_payload(status == COVEY_OK ? "" : covey_last_error());
    for (int peer = 0; peer < rank->count; peer++)
        covey__wire_put(&rank->orders, peer, COVEY__QUIT, (uint32_t)-status, 0, why);
    covey__wire_flush(&rank->orders);
    covey__rank_serve(rank);
}

void covey__rank_leave(struct covey__rank *rank)
{
    if (rank->number == 0)
        covey__wire_close(&rank->orders);
    covey__station_close(&rank->station);
    free(rank->workers);
    MPI_Comm_free(&rank->comm);
    if (rank->finalizes)
        MPI_Finalize();
    free(rank);
}
