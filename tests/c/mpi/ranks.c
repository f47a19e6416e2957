/* The main() of the tests that run on rank 0 of a job, and the back end "mpi". */
#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What rank 0 tells the others, followed by the initializer's argument. */
struct summons {
    bool wants_pool; /* otherwise the cases are over */
    covey_pool_options options;
    covey_mpi_options mpi_options;
    uintptr_t landmark; /* the address of a function on rank 0 */
};

static int pids[RANKS];

pid_t pid_of_rank(int rank)
{
    require(rank < RANKS && pids[rank] > 1);
    return pids[rank];
}

pid_t parent_of(pid_t pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/status", pid);
    FILE *file = fopen(text, "re");
    require(file);
    while (strncmp(text, "PPid:", 5) != 0)
        require(fgets(text, sizeof text, file));
    fclose(file);
    return (pid_t)strtol(text + 5, NULL, 10);
}

pid_t worker_pid(covey_pool *pool, int index)
{
    covey_worker_report report = COVEY_WORKER_REPORT_INIT;
    assert_ok(covey_worker_stats(pool, index, &report));
    return report.pid;
}

/* Between the two stands the rank's fork server. */
int rank_of_worker(pid_t worker)
{
    int rank = 0;
    while (pid_of_rank(rank) != parent_of(parent_of(worker)))
        rank++;
    return rank;
}

/* MPI's own waits spin. */
static void broadcast(void *data, size_t size)
{
    MPI_Request request;
    MPI_Ibcast(data, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD, &request);
    int done = 0;
    eventually(MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done);
}

int pool_on_all_ranks(covey_pool **pool, const covey_pool_options *options,
                      const covey_mpi_options *mpi_options)
{
    struct summons summons = {true, *options, *mpi_options, (uintptr_t)pid_of_rank};
    broadcast(&summons, sizeof summons);
    broadcast((void *)options->init_arg, options->init_arg_size);
    return covey_mpi_pool_new(pool, MPI_COMM_WORLD, options, mpi_options);
}

covey_pool *new_remote_pool(void)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    covey_mpi_options mpi_options = COVEY_MPI_OPTIONS_INIT;
    mpi_options.submit_only = 1;
    covey_pool *pool = NULL;
    assert_ok(pool_on_all_ranks(&pool, &options, &mpi_options));
    return pool;
}

/* Each rank has the program at an address of its own. */
static void relocate(void *function, const struct summons *summons)
{
    uintptr_t address;
    memcpy(&address, function, sizeof address);
    if (address != 0)
        address += (uintptr_t)pid_of_rank - summons->landmark;
    memcpy(function, &address, sizeof address);
}

static void follow_rank_0(void)
{
    for (struct summons summons; broadcast(&summons, sizeof summons), summons.wants_pool;) {
        void *init_arg = malloc(summons.options.init_arg_size + 1);
        require(init_arg);
        broadcast(init_arg, summons.options.init_arg_size);
        summons.options.init_arg = init_arg;
        relocate(&summons.options.init, &summons);
        relocate(&summons.options.fini, &summons);
        covey_pool *pool;
        covey_mpi_pool_new(&pool, MPI_COMM_WORLD, &summons.options, &summons.mpi_options);
        require(!pool);
        free(init_arg);
    }
}

static int pool_new(covey_pool **pool, const covey_pool_options *options)
{
    return pool_on_all_ranks(pool, options, &(covey_mpi_options)COVEY_MPI_OPTIONS_INIT);
}

int main(int argc, char **argv)
{
    static const struct backend mpi = {"mpi", ISOLATES, pool_new};
    covey_main();
    if (argc < 2 || strcmp(argv[1], "--list") == 0)
        return run_cases(argc, argv, &mpi, 1);

    int rank;
    int ranks;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks == RANKS);
    MPI_Gather(&(int){getpid()}, 1, MPI_INT, pids, 1, MPI_INT, 0, MPI_COMM_WORLD);
    int status = EXIT_SUCCESS;
    if (rank == 0) {
        status = run_cases(argc, argv, &mpi, 1);
        /* A case that has failed leaves its pool behind. */
        if (status == EXIT_FAILURE)
            _exit(status);
        broadcast(&(struct summons){0}, sizeof(struct summons));
    } else {
        follow_rank_0();
    }
    MPI_Finalize();
    return status;
}
