/* Real limits of the system, met at each step of making a pool, by results and by replacements. */
#include "faults/common.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

/* Raises a limit by steps until a pool can be made, and then some. Each that is made must work. */
static void climb(int resource, rlim_t from, rlim_t step, const char *cause)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    int refused = 0;
    int descriptors = count_descriptors();
    for (int made = 0; made < 4; from += step) {
        covey_pool *pool = NULL;
        rlim_t old = set_limit(0, resource, from);
        int status = backend->pool_new(&pool, &options);
        int crash = pool ? status_of(pool, task_raise, SIGKILL) : 0;
        int square = pool ? status_of(pool, task_square, 3) : 0;
        covey_pool_free(pool);
        set_limit(0, resource, old);
        assert_int_equal(count_descriptors(), descriptors);
        if (status == COVEY_OK) {
            assert_status(crash, COVEY_ECRASHED);
            assert_ok(square);
            made++;
        } else {
            assert_refused(status, COVEY_ESYSTEM, cause);
            assert_in_range(++refused, 1, 100);
        }
    }
    assert_true(refused > 0);
}

POOL_TEST(with_few_descriptors_a_pool_is_refused_or_works, ISOLATES)
{
#ifdef SANITIZED
    skip(); /* a sanitizer opens files of its own, and fails without them */
#endif
    climb(RLIMIT_NOFILE, 1, 1, "descriptors");
}

POOL_TEST(with_a_low_file_size_limit_a_pool_is_refused_or_works, ISOLATES)
{
    climb(RLIMIT_FSIZE, 0, MIB / 8, "file size limit");
}

static TASK(return_bytes)
{
    void *result = covey_return_buffer(task, (size_t)number_in(arg));
    return result == NULL;
}

POOL_TEST(the_file_size_limit_fails_one_task_and_raises_no_signal, ISOLATES)
{
    static char large[8 * MIB];
    rlim_t old = set_limit(0, RLIMIT_FSIZE, sizeof large);
    covey_pool *pool = new_pool(1);
    assert_refused(covey_submit(pool, task_echo, large, sizeof large, NULL), COVEY_ESYSTEM,
                   "file size limit");
    assert_ends(submit_number(pool, return_bytes, sizeof large), COVEY_EFAILED, "file size limit");
    assert_gives(submit(pool, task_echo, large, MIB), large, MIB);
    assert_int_equal(stats_of(pool).restarts, 0);
    covey_pool_free(pool);
    set_limit(0, RLIMIT_FSIZE, old);
}

static TASK(check_pattern)
{
    static int64_t last = -1;
    int64_t number = number_in(arg);
    const unsigned char *bytes = arg;
    bool is_right = number > last && bytes[size - 1] == (unsigned char)number;
    last = number;
    return !is_right;
}

POOL_TEST(under_the_file_size_limit_queued_arguments_wait_for_room_in_order, ISOLATES)
{
    static unsigned char bytes[MIB];
    covey_future *futures[150];
    rlim_t old = set_limit(0, RLIMIT_FSIZE, 8 * MIB);
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    for (int64_t i = 0; i < (int64_t)COUNT(futures); i++) {
        size_t size = i % 5 == 0 ? 16 : i < 100 ? MIB / 8 : MIB;
        memcpy(bytes, &i, sizeof i);
        bytes[size - 1] = (unsigned char)i;
        futures[i] = submit(pool, check_pattern, bytes, size);
    }
    assert_int_equal(stats_of(pool).queued, COUNT(futures));
    assert_int_equal(covey_future_state(futures[141]), COVEY_QUEUED);
    assert_ok(covey_future_cancel(futures[141]));
    gate_open(busy);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    for (size_t i = 0; i < COUNT(futures); i++)
        assert_ends(futures[i], i == 141 ? COVEY_ECANCELLED : COVEY_OK, "");
    covey_pool_free(pool);
    set_limit(0, RLIMIT_FSIZE, old);
}

POOL_TEST(arguments_that_wait_for_room_end_with_a_pool_that_is_stopped, ISOLATES)
{
    static char bytes[MIB];
    covey_future *futures[30];
    rlim_t old = set_limit(0, RLIMIT_FSIZE, 8 * MIB);
    covey_pool *pool = new_pool(1);
    occupy(pool);
    for (size_t i = 0; i < COUNT(futures); i++)
        futures[i] = submit(pool, task_nothing, bytes, sizeof bytes);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, PATIENCE));
    for (size_t i = 0; i < COUNT(futures); i++)
        assert_ends(futures[i], COVEY_ECANCELLED, "");
    covey_pool_free(pool);
    set_limit(0, RLIMIT_FSIZE, old);
}

POOL_TEST(workers_are_killed_and_replaced_when_no_descriptor_is_free, ISOLATES)
{
    struct gate gate = gate_new();
    covey_pool *pool = new_pool(1);
    covey_future *future = start_at(pool, task_pass, gate);
    set_limit(server_pid(pool), RLIMIT_NOFILE, 3);
    rlim_t old = set_limit(0, RLIMIT_NOFILE, 3);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    assert_int_equal(take_number(submit_number(pool, task_square, 3)), 9);
    covey_pool_free(pool);
    set_limit(0, RLIMIT_NOFILE, old);
}

/* The sanitizers' own threads and memory would meet the limits below first. */
#ifndef SANITIZED

/* Leaves a process room for only so many more bytes of address space. */
static rlim_t leave_room(pid_t pid, size_t room)
{
    return set_limit(pid, RLIMIT_AS, (rlim_t)proc_number(pid, "status", "VmSize:") * 1024 + room);
}

POOL_TEST(a_worker_without_memory_fails_one_task, EXECS)
{
    static char large[32 * MIB];
    covey_pool *pool = new_pool(1);
    assert_succeeds(submit_number(pool, return_bytes, 1));
    leave_room(worker_pid(pool, 0), 8 * MIB);
    assert_ends(submit(pool, return_bytes, large, sizeof large), COVEY_EFAILED, "memory");
    assert_ends(submit_number(pool, return_bytes, sizeof large), COVEY_EFAILED, "memory");
    assert_succeeds(submit_number(pool, return_bytes, 5 * MIB));
    assert_succeeds(submit_number(pool, return_bytes, 6 * MIB));
    assert_int_equal(stats_of(pool).restarts, 0);
    covey_pool_free(pool);
}

POOL_TEST(an_owner_without_memory_for_a_result_fails_one_task, LOCAL)
{
    covey_pool *pool = new_pool(1);
    assert_succeeds(submit(pool, task_nothing, NULL, 0));
    rlim_t old = leave_room(getpid(), 16 * MIB);
    assert_ends(submit_number(pool, return_bytes, 128 * MIB), COVEY_EFAILED, "memory");
    assert_succeeds(submit_number(pool, return_bytes, MIB));
    set_limit(0, RLIMIT_AS, old);
    covey_pool_free(pool);
}

POOL_TEST(submits_until_memory_runs_out_lose_no_task, LOCAL)
{
    static const char arg[90];
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    rlim_t old = leave_room(getpid(), 4 * MIB);
    uint64_t accepted = 1;
    int status;
    while ((status = covey_submit(pool, task_nothing, arg, sizeof arg, NULL)) == COVEY_OK)
        accepted++;
    gate_open(busy);
    int drained = covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE);
    set_limit(0, RLIMIT_AS, old);
    assert_refused(status, COVEY_ENOMEM, "memory");
    assert_ok(drained);
    assert_int_equal(stats_of(pool).succeeded, accepted);
    covey_pool_free(pool);
}

/* A pool whose server cannot fork. The limit does not bind root, so this is for a child. */
static covey_pool *barren_pool(int workers, pid_t *server, rlim_t *old)
{
    require(geteuid() != 0 || (setgid(65534) == 0 && setuid(65534) == 0));
    prctl(PR_SET_DUMPABLE, 1);
    covey_pool *pool = require_pool(workers);
    *server = server_pid(pool);
    *old = set_limit(*server, RLIMIT_NPROC, 1);
    return pool;
}

static void recover_from_a_lack_of_processes(UNUSED void *nothing)
{
    pid_t server;
    rlim_t old;
    covey_pool *pool = barren_pool(2, &server, &old);
    require(status_of(pool, task_raise, SIGKILL) == COVEY_ECRASHED);
    require(status_of(pool, task_square, 3) == COVEY_OK);
    require(status_of(pool, task_raise, SIGKILL) == COVEY_ECRASHED);
    covey_future *future;
    require(covey_submit(pool, task_nothing, NULL, 0, &future) == COVEY_OK);
    require(covey_future_result(future, 5 * A_MOMENT, NULL, NULL) == COVEY_ETIMEDOUT);
    set_limit(server, RLIMIT_NPROC, old);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_OK);
    require(worker_pid(pool, 0) != worker_pid(pool, 1));
    covey_pool_free(pool);
}

POOL_TEST(replacements_wait_until_a_process_can_be_had, FORKS)
{
    run_in_child(recover_from_a_lack_of_processes, NULL);
}

static void give_up_for_a_lack_of_processes(UNUSED void *nothing)
{
    pid_t server;
    rlim_t old;
    covey_pool *pool = barren_pool(1, &server, &old);
    require(status_of(pool, task_raise, SIGKILL) == COVEY_ECRASHED);
    require(status_of(pool, task_square, 3) == COVEY_EBROKEN);
    require(status_of(pool, task_square, 3) == COVEY_EBROKEN);
    require(strstr(covey_last_error(), "out of processes"));
    covey_pool_free(pool);
}

POOL_TEST(a_pool_that_can_get_no_worker_breaks_and_says_why, FORKS)
{
    if (lacks_pidfds())
        skip(); /* it takes ten seconds, and pidfds have no part in it */
    run_in_child(give_up_for_a_lack_of_processes, NULL);
}

#endif
