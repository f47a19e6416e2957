/* What a pool reports about itself and its workers. */
#include "support/test.h"

#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static covey_worker_report worker_stats(covey_pool *pool, int index)
{
    covey_worker_report report = COVEY_WORKER_REPORT_INIT;
    assert_ok(covey_worker_stats(pool, index, &report));
    return report;
}

POOL_TEST(a_pool_counts_tasks_by_state_and_outcome, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    for (int i = 0; i < 3; i++)
        assert_succeeds(submit(pool, task_nothing, NULL, 0));
    for (int i = 0; i < 2; i++)
        assert_ends(submit_number(pool, task_fail, 1), COVEY_EFAILED, "");
    covey_future *stopped = start_at(pool, task_until_stopped, gate_new());
    assert_ok(covey_future_stop(stopped));
    assert_ends(stopped, COVEY_ESTOPPED, "");

    struct gate busy = occupy(pool);
    for (int i = 0; i < 9; i++) {
        covey_future *future = submit(pool, task_nothing, NULL, 0);
        if (i < 4)
            assert_ok(covey_future_cancel(future));
        covey_future_free(future);
    }
    assert_status(covey_submit(pool, NULL, NULL, 0, NULL), COVEY_EINVAL);
    uint64_t workers = stats_of(pool).workers;
    eventually(stats_of(pool).running == workers);
    covey_pool_report report = stats_of(pool);
    covey_pool_report wanted = {.size = sizeof wanted,
                                .workers = workers,
                                .submitted = 15 + workers,
                                .queued = 5,
                                .running = workers,
                                .succeeded = 3,
                                .failed = 2,
                                .cancelled = 4,
                                .stopped = 1,
                                .restarts = report.restarts};
    assert_memory_equal(&report, &wanted, sizeof wanted);

    gate_open(busy);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    report = stats_of(pool);
    assert_int_equal(report.queued + report.running, 0);
    assert_int_equal(report.succeeded, 8 + workers);
    assert_int_equal(report.restarts, backend->traits & ISOLATES ? 1 : 0);
    assert_ok(covey_pool_stats(pool, NULL));
    covey_pool_free(pool);
}

static int64_t cpu_ns(clockid_t clock)
{
    struct timespec used;
    require(clock_gettime(clock, &used) == 0);
    return COVEY_SECONDS(used.tv_sec) + used.tv_nsec;
}

static char hoard[8 << 20];

static TASK(use_time_and_memory)
{
    memset(hoard, 1, sizeof hoard);
    while (cpu_ns(CLOCK_THREAD_CPUTIME_ID) < COVEY_MS(30))
        continue;
    return return_number(task, gettid() * hoard[size]);
}

POOL_TEST(a_worker_reports_its_pid_tasks_time_and_memory, LOCAL)
{
    covey_pool *pool = new_pool(1);
    int64_t tid = take_number(submit(pool, use_time_and_memory, NULL, 0));
    struct gate busy = occupy(pool);
    covey_worker_report report = worker_stats(pool, 0);
    assert_int_equal(report.tid, tid);
    assert_int_equal(report.pid, backend->traits & ISOLATES ? tid : getpid());
    assert_int_equal(report.busy, 1);
    assert_int_equal(report.tasks, 1);
    assert_in_range(report.cpu_ns, COVEY_MS(10), PATIENCE);
    if (backend->traits & ISOLATES)
        assert_in_range(report.memory, sizeof hoard / 2, 100 * sizeof hoard);
    else
        assert_int_equal(report.memory, 0);

    gate_open(busy);
    eventually(worker_stats(pool, 0).tasks == 2 && !worker_stats(pool, 0).busy);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    report = worker_stats(pool, 0);
    assert_memory_equal(&report, &(covey_worker_report)COVEY_WORKER_REPORT_INIT, sizeof report);
    covey_pool_free(pool);
}

POOL_TEST(every_worker_has_a_place_and_no_other_place_exists, ANY_POOL)
{
    covey_pool *pool = new_pool(3);
    int workers = (int)stats_of(pool).workers;
    struct gate busy = occupy(pool);
    for (int i = 0; i < workers; i++) {
        assert_int_equal(worker_stats(pool, i).busy, 1);
        for (int j = 0; j < i; j++)
            assert_int_not_equal(worker_stats(pool, i).tid, worker_stats(pool, j).tid);
    }
    assert_refused(covey_worker_stats(pool, workers, NULL), COVEY_EINVAL, "worker");
    assert_refused(covey_worker_stats(pool, -1, NULL), COVEY_EINVAL, "worker");
    gate_open(busy);
    covey_pool_free(pool);
}

POOL_TEST(a_replacement_starts_its_figures_afresh, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(1);
    assert_succeeds(submit(pool, task_nothing, NULL, 0));
    assert_ends(submit_number(pool, task_raise, SIGKILL), COVEY_ECRASHED, "");
    struct gate busy = occupy(pool);
    eventually(worker_stats(pool, 0).pid == gate_pid(busy));
    assert_int_equal(worker_stats(pool, 0).tasks, 0);
    gate_open(busy);
    covey_pool_free(pool);
}

/* The time used by the pool's workers and by the threads of this process but the caller. */
static int64_t background_cpu_ns(covey_pool *pool)
{
    int64_t workers = worker_stats(pool, 0).cpu_ns + worker_stats(pool, 1).cpu_ns;
    return workers + cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns(CLOCK_THREAD_CPUTIME_ID);
}

static bool rests(covey_pool *pool)
{
    int64_t before = background_cpu_ns(pool);
    sleep_ns(COVEY_MS(200));
    return background_cpu_ns(pool) - before < COVEY_MS(0.5);
}

POOL_TEST(an_idle_pool_comes_to_rest, LOCAL)
{
    covey_pool *pool = new_pool(2);
    gate_open(occupy(pool));
    assert_succeeds(submit(pool, task_nothing, NULL, 0));
    eventually(rests(pool));
    covey_pool_free(pool);
}
