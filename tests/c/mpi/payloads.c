/* What travels to other ranks: large payloads, shared data, functions and options. */
#include "ranks.h"

#include <dlfcn.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static void *new_pattern(size_t size)
{
    void *data = malloc(size);
    require(data);
    fill_pattern(data, size, size);
    return data;
}

POOL_TEST(a_payload_arrives_whole_at_the_edges_of_its_pieces, ISOLATES)
{
    static const size_t sizes[] = {16 * MIB - 1, 16 * MIB, 16 * MIB + 1, 32 * MIB, 5};
    covey_pool *pool = new_pool(1);
    covey_future *futures[COUNT(sizes)];
    void *data[COUNT(sizes)];
    for (size_t i = 0; i < COUNT(sizes); i++)
        futures[i] = submit(pool, task_echo, data[i] = new_pattern(sizes[i]), sizes[i]);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        assert_gives(futures[i], data[i], sizes[i]);
        free(data[i]);
    }
    covey_pool_free(pool);
}

/* Rank 0 has no local pool here, whose supervisor would see to it. */
POOL_TEST(rank_0_gives_back_the_memory_of_a_burst, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    struct gate busy = occupy(pool);
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < 100000; i++)
        assert_ok(covey_submit(pool, task_nothing, NULL, 0, NULL));
    gate_open(busy);
    eventually(mallinfo2().uordblks < before + 4 * MIB);
    covey_pool_free(pool);
}

static void limit_files_of_other_ranks(rlim_t size)
{
    for (int rank = 1; rank < RANKS; rank++) {
        struct rlimit limit;
        require(prlimit(pid_of_rank(rank), RLIMIT_FSIZE, NULL, &limit) == 0);
        limit.rlim_cur = size < limit.rlim_max ? size : limit.rlim_max;
        require(prlimit(pid_of_rank(rank), RLIMIT_FSIZE, &limit, NULL) == 0);
    }
}

POOL_TEST(a_rank_with_no_room_for_a_payload_fails_only_its_task, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    void *data = new_pattern(40 * MIB);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    assert_ok(covey_shared_new(&options.shared, pool, data, 40 * MIB));
    limit_files_of_other_ranks(32 * MIB);
    assert_ends(submit(pool, task_echo, data, 40 * MIB), COVEY_EFAILED, "rank ");
    assert_ends(submit_with(pool, task_nothing, NULL, 0, &options), COVEY_EFAILED, "shared data");
    covey_shared_free(options.shared);
    assert_gives(submit(pool, task_echo, data, MIB), data, MIB);
    limit_files_of_other_ranks(RLIM_INFINITY);
    free(data);
    covey_pool_free(pool);
}

static TASK(pass_with_shared_data)
{
    size_t shared_size;
    const void *data = covey_task_shared(task, &shared_size);
    require(has_pattern(data, shared_size, shared_size));
    gate_pass(gate_in(arg));
    return 0;
}

/* All of the copies together would not fit under the limit. */
POOL_TEST(shared_data_goes_to_each_rank_once_and_is_dropped_there, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    void *data = new_pattern(4 * MIB);
    limit_files_of_other_ranks(32 * MIB);
    for (int round = 0; round < 12; round++) {
        covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
        assert_ok(covey_shared_new(&options.shared, pool, data, 4 * MIB));
        struct gate gate = gate_new();
        covey_future *futures[2 * (RANKS - 1)];
        for (size_t i = 0; i < COUNT(futures); i++)
            futures[i] = submit_with(pool, pass_with_shared_data, &gate, sizeof gate, &options);
        covey_shared_free(options.shared);
        gate_await(gate, RANKS - 1);
        gate_open(gate);
        for (size_t i = 0; i < COUNT(futures); i++)
            assert_succeeds(futures[i]);
    }
    limit_files_of_other_ranks(RLIM_INFINITY);
    free(data);
    covey_pool_free(pool);
}

POOL_TEST(a_rank_loads_a_tasks_library_unless_it_has_another_build_or_none, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    enter_scratch_folder();
    char *path;
    assert_true(asprintf(&path, "%s/plugin.so", getcwd((char[PATH_MAX]){0}, PATH_MAX)) > 0);
    void *libraries[2];
    copy_file(PLUGIN_1, path);
    covey_fn *fn = load_task(path, &libraries[0]);
    assert_int_equal(unlink(path), 0);
    assert_ends(submit(pool, fn, NULL, 0), COVEY_EFAILED, "cannot load");
    assert_int_equal(take_number(submit(pool, load_task(PLUGIN_2, &libraries[1]), NULL, 0)), 2);
    copy_file(PLUGIN_2, path);
    assert_ends(submit(pool, fn, NULL, 0), COVEY_EFAILED, "another build");
    covey_pool_free(pool);
    dlclose(libraries[0]);
    dlclose(libraries[1]);
    free(path);
}

#define OPTIONS(...) (&(covey_pool_options){.size = sizeof(covey_pool_options), __VA_ARGS__})
#define MPI_OPTIONS(...) (&(covey_mpi_options){.size = sizeof(covey_mpi_options), __VA_ARGS__})

static void assert_no_pool(const covey_pool_options *options, const covey_mpi_options *mpi_options,
                           int status, const char *cause)
{
    covey_pool *pool = (covey_pool *)&pool;
    assert_refused(pool_on_all_ranks(&pool, options, mpi_options), status, cause);
    assert_null(pool);
}

POOL_TEST(what_cannot_be_honoured_is_refused_and_mpi_stays_usable, ISOLATES)
{
    const covey_mpi_options usual = COVEY_MPI_OPTIONS_INIT;
    assert_no_pool(OPTIONS(.kind = COVEY_THREADS), &usual, COVEY_ENOTSUP, "kind");
    assert_no_pool(OPTIONS(.start = COVEY_START_FORK), &usual, COVEY_ENOTSUP, "after MPI_Init");
    assert_no_pool(OPTIONS(.stack_size = MIB), &usual, COVEY_ENOTSUP, "stack_size");
    assert_no_pool(OPTIONS(.workers = -1), &usual, COVEY_EINVAL, "workers");
    assert_no_pool(OPTIONS(.workers = 1), MPI_OPTIONS(.submit_only = 2), COVEY_EINVAL,
                   "submit_only");
    assert_no_pool(OPTIONS(.workers = 1), MPI_OPTIONS(.reserved = 1), COVEY_ENOTSUP, "reserved");
    assert_no_pool(OPTIONS(.workers = 1), &(covey_mpi_options){0}, COVEY_EINVAL, "_INIT");

    covey_pool *pool;
    assert_refused(covey_mpi_pool_new(&pool, MPI_COMM_NULL, NULL, NULL), COVEY_EINVAL, "NULL");
    assert_refused(covey_mpi_pool_new(NULL, MPI_COMM_SELF, NULL, NULL), COVEY_EINVAL, "nowhere");
    assert_refused(covey_mpi_pool_new(&pool, MPI_COMM_SELF, NULL, MPI_OPTIONS(.submit_only = 1)),
                   COVEY_EINVAL, "more than one rank");
    assert_ok(covey_mpi_pool_new(&pool, MPI_COMM_SELF, NULL, NULL));
    assert_int_equal(take_number(submit_number(pool, task_square, 6)), 36);
    covey_pool_free(pool);
}
