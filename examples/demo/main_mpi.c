/* The demo on every rank of an MPI job. Only the making of the pool differs from main.c. */
#include "demo.h"

#include <covey/mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    covey_main();

    covey_pool *pool;
    if (covey_mpi_pool_new(&pool, MPI_COMM_WORLD, NULL, NULL) != COVEY_OK) {
        fprintf(stderr, "demo: %s\n", covey_last_error());
        return 1;
    }
    if (!pool)
        return 0; /* another rank, which has served until rank 0 freed the pool */
    int status = demo_main(argc, argv, pool);
    covey_pool_free(pool);
    return status;
}
