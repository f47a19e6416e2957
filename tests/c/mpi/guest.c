/*
 * guest WAY: a program that meets MPI in one of the ways that users' programs do, for the script
 * beside it. Each rank prints what became of it.
 */
#include "support/test.h"

#include <covey/mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static covey_pool_options options = COVEY_POOL_OPTIONS_INIT;

/* Gives NULL on the ranks that serve, and after a failure. */
static covey_pool *join(MPI_Comm comm)
{
    covey_pool *pool;
    if (covey_mpi_pool_new(&pool, comm, &options, NULL) != COVEY_OK)
        printf("refused: %s\n", covey_last_error());
    else if (!pool)
        puts("served");
    return pool;
}

static void use(covey_pool *pool)
{
    if (!pool)
        return;
    assert_ends(submit_number(pool, task_raise, SIGKILL), COVEY_ECRASHED, "SIGKILL");
    gate_open(occupy(pool));
    assert_int_equal(take_number(submit_number(pool, task_square, 7)), 49);
    printf("used %d workers\n", (int)stats_of(pool).workers);
    covey_pool_free(pool);
}

static int start_mpi(int level)
{
    int rank;
    MPI_Init_thread(NULL, NULL, level, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

/* Ranks 2 and 1, in that order, have a pool, while a message of the program's is on its way. */
static void share_mpi_with_the_pool(void)
{
    int rank = start_mpi(MPI_THREAD_MULTIPLE);
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, -rank, &comm);
    options.workers = 1 + rank;
    int letter = 0;
    MPI_Request request;
    MPI_Irecv(&letter, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    covey_pool *pool = join(comm);
    int size;
    MPI_Comm_size(comm, &size);
    for (int peer = 0; pool && peer < size; peer++)
        MPI_Send(&(int){42}, 1, MPI_INT, peer, 0, comm);
    use(pool);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(letter == 42);
    MPI_Comm_free(&comm);
    MPI_Finalize();
}

/* Lists every worker, and has a rank die while all the workers are at a task. */
static void lose_a_rank(int victim)
{
    int rank = start_mpi(MPI_THREAD_SERIALIZED);
    int doomed = getpid();
    MPI_Bcast(&doomed, 1, MPI_INT, victim, MPI_COMM_WORLD);
    covey_pool *pool = join(MPI_COMM_WORLD);
    require(rank == 0 && pool && doomed > 1);
    occupy(pool);
    FILE *list = fopen("workers", "we");
    require(list);
    covey_worker_report report = COVEY_WORKER_REPORT_INIT;
    for (int i = 0; covey_worker_stats(pool, i, &report) == COVEY_OK; i++)
        fprintf(list, "%d\n", report.pid);
    fclose(list);
    kill(doomed, SIGKILL);
    covey_pool_free(pool);
}

int main(int argc, char **argv)
{
    if (!getenv("WITHOUT_COVEY_MAIN"))
        covey_main();
    require(argc >= 2);
    gates_init();
    setvbuf(stdout, NULL, _IOLBF, 0);
    int number = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 1;
    options.workers = 1;
    if (strcmp(argv[1], "plain") == 0) {
        options.workers = number;
        use(join(MPI_COMM_WORLD));
    } else if (strcmp(argv[1], "twice") == 0) {
        use(join(MPI_COMM_WORLD));
        use(join(MPI_COMM_WORLD));
    } else if (strcmp(argv[1], "sharing") == 0) {
        share_mpi_with_the_pool();
    } else if (strcmp(argv[1], "losing") == 0) {
        lose_a_rank(number);
    } else if (strcmp(argv[1], "late-option") == 0) {
        /* Only rank 0 looks at it, and only once the others serve. */
        options.time_limit_ns = number;
        covey_pool *pool;
        covey_mpi_options spare = {.size = sizeof spare, .submit_only = 1};
        require(covey_mpi_pool_new(&pool, MPI_COMM_WORLD, &options, &spare) == COVEY_EINVAL);
        printf("refused: %s\n", covey_last_error());
    } else {
        start_mpi(strcmp(argv[1], "single") == 0 ? MPI_THREAD_SINGLE : MPI_THREAD_SERIALIZED);
        use(join(MPI_COMM_WORLD));
        MPI_Finalize();
    }
    return 0;
}
