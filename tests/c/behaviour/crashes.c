/* Workers that die: what it costs, retries, and the policy that breaks the pool. */
#include "support/test.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void assert_crashes(covey_future *future, int signal, int exit_code, const char *cause)
{
    covey_future_report report = report_of(future);
    assert_int_equal(report.signal, signal);
    assert_int_equal(report.exit_code, exit_code);
    assert_int_equal(report.attempts, 1);
    assert_true(report.pid > 0 && process_ended(report.pid));
    assert_ends(future, COVEY_ECRASHED, cause);
}

POOL_TEST(a_crash_fails_its_own_task_and_names_its_cause, ISOLATES)
{
    covey_pool *pool = new_pool(2);
    struct gate gate = gate_new();
    covey_future *bystander = start_at(pool, task_pass, gate);
    assert_crashes(submit_number(pool, task_raise, SIGSEGV), SIGSEGV, -1, "SIGSEGV");
    assert_crashes(submit_number(pool, task_raise, SIGABRT), SIGABRT, -1, "SIGABRT");
    assert_crashes(submit_number(pool, task_raise, SIGKILL), SIGKILL, -1, "SIGKILL");
    for (int code = 3; code >= 0; code -= 3) {
        char cause[16];
        int reported = REPORTED_EXIT(code, backend->traits & FORKS);
        snprintf(cause, sizeof cause, "code %d", reported);
        assert_crashes(submit_number(pool, task_exit, code), 0, reported, cause);
    }
    gate_open(gate);
    assert_succeeds(bystander);

    gate_open(occupy(pool));
    eventually(stats_of(pool).restarts == 5);
    assert_int_equal(stats_of(pool).crashed, 5);
    covey_pool_free(pool);
}

POOL_TEST(a_kill_from_outside_fails_the_running_task, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    covey_future *future = start_at(pool, task_pass, gate);
    assert_int_equal(kill(gate_pid(gate), SIGTERM), 0);
    assert_crashes(future, SIGTERM, -1, "SIGTERM");
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(gate), 1);
}

POOL_TEST(the_death_of_an_idle_worker_costs_no_task, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    assert_succeeds(start_at(pool, task_arrive, gate));
    assert_int_equal(kill(gate_pid(gate), SIGKILL), 0);
    eventually(process_ended(gate_pid(gate)));
    assert_int_not_equal(take_number(submit(pool, task_pid, NULL, 0)), gate_pid(gate));
    assert_int_equal(stats_of(pool).crashed, 0);
    covey_pool_free(pool);
}

POOL_TEST(crashes_in_a_backlog_spare_the_tasks_around_them, ISOLATES)
{
    static covey_future *futures[10000];
    covey_pool *pool = new_pool(2);
    for (int64_t i = 0; i < (int64_t)COUNT(futures); i++)
        futures[i] = i % 1000 < 3 ? submit_number(pool, task_raise, SIGSEGV)
                                  : submit_number(pool, task_square, i);
    covey_pool_free(pool);
    for (int64_t i = 0; i < (int64_t)COUNT(futures); i++) {
        if (i % 1000 < 3)
            assert_ends(futures[i], COVEY_ECRASHED, "SIGSEGV");
        else
            assert_int_equal(take_number(futures[i]), i * i);
    }
}

static TASK(return_then_crash)
{
    covey_return(task, "half done", 10);
    die_of(SIGBUS);
}

POOL_TEST(a_crash_discards_the_result_that_was_set, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    assert_crashes(submit(pool, return_then_crash, NULL, 0), SIGBUS, -1, "SIGBUS");
    assert_gives(submit(pool, task_nothing, NULL, 0), "", 0);
    covey_pool_free(pool);
}

static TASK(write_to_the_argument)
{
    signal(SIGSEGV, SIG_DFL);
    *(volatile char *)arg = 1;
    return 0;
}

POOL_TEST(a_large_argument_is_mapped_read_only, ISOLATES)
{
    static char bytes[1 << 20];
    covey_pool *pool = new_pool(1);
    assert_crashes(submit(pool, write_to_the_argument, bytes, sizeof bytes), SIGSEGV, -1,
                   "SIGSEGV");
    covey_pool_free(pool);
}

/* It is large, so that a retry shows that the argument was kept. */
struct flaky {
    struct gate attempts;
    int crashes;
    char ballast[100000];
};

static TASK(crash_at_first)
{
    const struct flaky *flaky = arg;
    require(has_pattern(flaky->ballast, sizeof flaky->ballast, 9));
    if (gate_arrive(flaky->attempts) < flaky->crashes)
        die_of(SIGSEGV);
    return 0;
}

static void assert_attempts(covey_pool *pool, int crashes, int retries, int attempts, int status)
{
    static struct flaky flaky;
    flaky.attempts = gate_new();
    flaky.crashes = crashes;
    fill_pattern(flaky.ballast, sizeof flaky.ballast, 9);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = retries;
    covey_future *future = submit_with(pool, crash_at_first, &flaky, sizeof flaky, &options);
    covey_future_report report = report_of(future);
    assert_int_equal(report.attempts, attempts);
    assert_int_equal(gate_arrivals(flaky.attempts), attempts);
    assert_int_equal(report.pid, gate_pid(flaky.attempts));
    assert_int_equal(report.signal, status == COVEY_OK ? 0 : SIGSEGV);
    assert_ends(future, status, "");
}

POOL_TEST(a_task_is_retried_after_a_crash_as_often_as_asked, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    assert_attempts(pool, 0, 1000, 1, COVEY_OK);
    assert_attempts(pool, 1, 0, 1, COVEY_ECRASHED);
    assert_attempts(pool, 2, 2, 3, COVEY_OK);
    assert_attempts(pool, 9, 2, 3, COVEY_ECRASHED);
    assert_int_equal(stats_of(pool).retries, 4);
    assert_int_equal(stats_of(pool).crashed, 2);
    covey_pool_free(pool);
}

static void assert_tried_once(covey_future *future, int status)
{
    assert_int_equal(report_of(future).attempts, 1);
    assert_ends(future, status, "");
}

POOL_TEST(only_a_crash_is_retried, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 5;
    assert_tried_once(submit_with(pool, task_fail, &(int64_t){1}, 8, &options), COVEY_EFAILED);

    struct gate gate = gate_new();
    covey_future *stopped = submit_with(pool, task_pass, &gate, sizeof gate, &options);
    gate_await(gate, 1);
    assert_ok(covey_future_stop(stopped));
    assert_tried_once(stopped, COVEY_ESTOPPED);

    options.time_limit_ns = A_MOMENT;
    assert_tried_once(submit_with(pool, task_pass, &gate, sizeof gate, &options), COVEY_EOVERTIME);
    covey_pool_free(pool);
}

/* Only the first worker gets past its initializer without waiting at the gate. */
static int hold_replacements(UNUSED covey_task *task, const void *arg, UNUSED size_t size,
                             UNUSED void **context)
{
    if (gate_arrivals(gate_in(arg)) == 0)
        gate_arrive(gate_in(arg));
    else
        gate_pass(gate_in(arg));
    return 0;
}

POOL_TEST(between_attempts_a_task_counts_as_running, ISOLATES | LOCAL)
{
    struct gate replaced = gate_new();
    covey_pool *pool = new_pool_with_init(1, hold_replacements, &replaced, sizeof replaced);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 1;
    covey_future *future = submit_with(pool, task_raise, &(int64_t){SIGSEGV}, 8, &options);
    gate_await(replaced, 2);
    eventually(stats_of(pool).retries == 1);
    assert_int_equal(covey_future_state(future), COVEY_RUNNING);
    assert_status(covey_future_cancel(future), COVEY_ETOOLATE);
    assert_ok(covey_future_stop(future));
    assert_tried_once(future, COVEY_ESTOPPED);
    gate_open(replaced);
    covey_pool_free(pool);
}

static covey_pool *new_brittle_pool(void)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.on_crash = COVEY_CRASH_BREAK;
    return new_pool_with(&options);
}

POOL_TEST(a_crash_breaks_a_pool_that_asked_for_that, ISOLATES)
{
    covey_pool *pool = new_brittle_pool();
    struct gate fatal = gate_new();
    struct gate other = gate_new();
    covey_future *culprit = start_at(pool, task_pass, fatal);
    covey_future *rest[100] = {start_at(pool, task_pass, other)};
    for (size_t i = 1; i < COUNT(rest); i++)
        rest[i] = submit(pool, task_pass, &other, sizeof other);

    assert_int_equal(kill(gate_pid(fatal), SIGKILL), 0);
    assert_crashes(culprit, SIGKILL, -1, "SIGKILL");
    for (size_t i = 0; i < COUNT(rest); i++)
        assert_ends(rest[i], COVEY_EBROKEN, "SIGKILL");
    assert_refused(covey_submit(pool, task_nothing, NULL, 0, NULL), COVEY_EBROKEN, "SIGKILL");
    assert_int_equal(stats_of(pool).broken, COUNT(rest));
    covey_pool_free(pool);
    assert_true(process_ended(gate_pid(other)));
}

POOL_TEST(a_stop_breaks_such_a_pool_too, ISOLATES)
{
    covey_pool *pool = new_brittle_pool();
    covey_future *future = start_at(pool, task_pass, gate_new());
    covey_future *other = start_at(pool, task_pass, gate_new());
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    assert_status(covey_submit(pool, task_nothing, NULL, 0, NULL), COVEY_EBROKEN);
    assert_ends(other, COVEY_EBROKEN, "killed to stop its task");
    covey_pool_free(pool);
}

POOL_TEST(a_time_limit_breaks_such_a_pool_too, ISOLATES)
{
    covey_pool *pool = new_brittle_pool();
    covey_future *other = start_at(pool, task_pass, gate_new());
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = A_MOMENT;
    struct gate shut = gate_new();
    assert_ends(submit_with(pool, task_pass, &shut, sizeof shut, &options), COVEY_EOVERTIME, "");
    assert_status(covey_submit(pool, task_nothing, NULL, 0, NULL), COVEY_EBROKEN);
    assert_ends(other, COVEY_EBROKEN, "time limit");
    covey_pool_free(pool);
}

POOL_TEST(a_shutdown_that_stops_all_breaks_nothing, ISOLATES)
{
    covey_pool *pool = new_brittle_pool();
    covey_future *one = start_at(pool, task_pass, gate_new());
    covey_future *other = start_at(pool, task_pass, gate_new());
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, PATIENCE));
    assert_ends(one, COVEY_ESTOPPED, "");
    assert_ends(other, COVEY_ESTOPPED, "");
    assert_status(covey_submit(pool, task_nothing, NULL, 0, NULL), COVEY_ECLOSED);
    covey_pool_free(pool);
}
