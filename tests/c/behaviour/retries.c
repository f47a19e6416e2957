/* Retries of chosen failures, and the delays between attempts. */
#include "support/test.h"

#include <signal.h>

#define FLAKY 7
#define AN_HOUR COVEY_SECONDS(3600)

struct flaky {
    struct gate gate;
    int failures;
    int code;
};

/* Gives the number of its attempt, once it has failed so often. */
static TASK(fail_at_first)
{
    const struct flaky *flaky = arg;
    int earlier = gate_arrive(flaky->gate);
    if (earlier < flaky->failures)
        return covey_fail(task, flaky->code, "attempt %d failed", earlier + 1);
    return return_number(task, earlier + 1);
}

static covey_submit_options retrying(int retries, int64_t delay_ns)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = retries;
    options.retry_code = FLAKY;
    options.retry_delay_ns = delay_ns;
    return options;
}

static covey_future *submit_flaky(covey_pool *pool, int failures, int code,
                                  covey_submit_options options)
{
    struct flaky flaky = {gate_new(), failures, code};
    return submit_with(pool, fail_at_first, &flaky, sizeof flaky, &options);
}

/* Gives a task whose first attempt has run, and whose second is an hour away. */
static covey_future *submit_delayed(covey_pool *pool)
{
    struct flaky flaky = {gate_new(), 1, FLAKY};
    covey_submit_options options = retrying(1, AN_HOUR);
    covey_future *future = submit_with(pool, fail_at_first, &flaky, sizeof flaky, &options);
    gate_await(flaky.gate, 1);
    gate_open(occupy(pool)); /* so the attempt has ended, and holds no worker */
    eventually(stats_of(pool).succeeded == stats_of(pool).submitted - 1);
    assert_int_equal(covey_future_state(future), COVEY_RUNNING);
    return future;
}

POOL_TEST(only_the_chosen_code_is_retried_and_the_last_attempt_counts, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_future *recovers = submit_flaky(pool, 2, FLAKY, retrying(2, 0));
    covey_future *runs_out = submit_flaky(pool, 3, FLAKY, retrying(2, 0));
    covey_future *other = submit_flaky(pool, 1, FLAKY + 1, retrying(2, 0));
    assert_int_equal(report_of(recovers).attempts, 3);
    assert_int_equal(report_of(recovers).code, 0);
    assert_int_equal(take_number(recovers), 3);
    assert_int_equal(report_of(runs_out).code, FLAKY);
    assert_ends(runs_out, COVEY_EFAILED, "attempt 3 failed");
    assert_ends(other, COVEY_EFAILED, "attempt 1 failed");
    covey_pool_report stats = stats_of(pool);
    assert_int_equal(stats.retries, 4);
    assert_int_equal(stats.submitted, 3);
    assert_int_equal(stats.failed, 2);
    covey_pool_free(pool);
}

POOL_TEST(the_delay_doubles_and_a_drain_waits_for_it, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    int64_t began = now_ns();
    covey_future *future = submit_flaky(pool, 4, FLAKY, retrying(4, COVEY_MS(4)));
    covey_pool_free(pool);
    assert_true(now_ns() - began >= COVEY_MS(4 + 8 + 16 + 32));
    assert_int_equal(take_number(future), 5);
}

POOL_TEST(a_delayed_task_holds_no_worker_and_can_be_stopped, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *delayed = submit_delayed(pool);
    assert_int_equal(take_number(submit_flaky(pool, 1, FLAKY, retrying(1, COVEY_MS(1)))), 2);
    assert_status(covey_future_cancel(delayed), COVEY_ETOOLATE);
    assert_ok(covey_future_stop(delayed));
    assert_int_equal(report_of(delayed).attempts, 1);
    assert_ends(delayed, COVEY_ESTOPPED, "");
    covey_pool_free(pool);
}

POOL_TEST(a_shutdown_that_cancels_stops_a_delayed_task, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *delayed = submit_delayed(pool);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_CANCEL, PATIENCE));
    assert_ends(delayed, COVEY_ESTOPPED, "");
    covey_pool_free(pool);
}

POOL_TEST(a_cancelled_map_stops_a_delayed_item, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct flaky flaky = {gate_new(), 1, FLAKY};
    covey_submit_options submit = retrying(1, AN_HOUR);
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.submit = &submit;
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, fail_at_first, &flaky, 1, sizeof flaky, &options));
    gate_await(flaky.gate, 1);
    gate_open(occupy(pool));
    eventually(stats_of(pool).succeeded == stats_of(pool).submitted - 1);
    assert_ok(covey_map_cancel(map));
    covey_future *item;
    assert_ok(covey_map_next(map, PATIENCE, &item, NULL));
    assert_ends(item, COVEY_ESTOPPED, "");
    covey_map_free(map);
    covey_pool_free(pool);
}

POOL_TEST(a_crash_is_retried_after_the_delay, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = retrying(2, COVEY_MS(1));
    covey_future *future =
        submit_with(pool, task_raise, &(int64_t){SIGKILL}, sizeof(int64_t), &options);
    assert_int_equal(report_of(future).signal, SIGKILL);
    assert_ends(future, COVEY_ECRASHED, "(signal 9), on the last of 3 attempts");
    covey_pool_free(pool);
}

static TASK(wait_to_be_stopped)
{
    eventually(covey_task_stopping(task));
    return 0;
}

POOL_TEST(a_time_limit_is_retried_only_on_request, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = retrying(1, 0);
    options.time_limit_ns = COVEY_MS(5);
    for (int attempts = 1; attempts <= 2; attempts++) {
        covey_future *future = submit_with(pool, wait_to_be_stopped, NULL, 0, &options);
        assert_int_equal(report_of(future).attempts, attempts);
        assert_ends(future, COVEY_EOVERTIME,
                    attempts == 1 ? "time limit" : ", on the last of 2 attempts");
        options.retry_on = COVEY_RETRY_OVERTIME;
    }
    covey_pool_free(pool);
}

static TASK(wait_for_a_flaky_task)
{
    struct flaky flaky = {gate_new(), 2, FLAKY};
    covey_submit_options options = retrying(2, COVEY_MS(1));
    covey_future *future;
    require(covey_submit_with(*(covey_pool *const *)arg, fail_at_first, &flaky, sizeof flaky,
                              &options, COVEY_FOREVER, &future) == COVEY_OK);
    int status = covey_future_result(future, PATIENCE, NULL, NULL);
    covey_future_free(future);
    return status;
}

POOL_TEST(the_only_worker_can_wait_for_a_task_that_is_retried, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(1);
    assert_succeeds(submit(pool, wait_for_a_flaky_task, (const void *)&pool, sizeof(void *)));
    covey_pool_free(pool);
}

POOL_TEST(bad_retry_options_are_refused, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options[] = {retrying(1, -1), retrying(1, 0), retrying(1, 0)};
    options[1].retry_code = COVEY_ECRASHED;
    options[2].retry_on = 4;
    const char *causes[] = {"retry delay", "retry_code", "retry_on"};
    for (size_t i = 0; i < COUNT(options); i++)
        assert_refused(covey_submit_with(pool, task_nothing, NULL, 0, &options[i], 0, NULL),
                       COVEY_EINVAL, causes[i]);
    covey_pool_free(pool);
}
