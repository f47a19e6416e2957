/* The least that a program needs of libcovey-mpi. */
#include <covey/mpi.h>

#include <stdio.h>

int main(void)
{
    covey_main();
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    covey_pool *pool;
    covey_pool_report report = COVEY_POOL_REPORT_INIT;
    if (covey_mpi_pool_new(&pool, MPI_COMM_WORLD, &options, NULL) != COVEY_OK)
        return 1;
    if (pool && covey_pool_stats(pool, &report) == COVEY_OK)
        printf("%d workers\n", (int)report.workers);
    covey_pool_free(pool);
    return 0;
}
