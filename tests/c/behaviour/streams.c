/* Tasks that emit values, and their readers. */
#include "support/test.h"

#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define VALUES_AHEAD 1024
#define ENDLESS INT64_MAX

enum ending {
    RETURN,
    FAIL,
    CRASH,
    HANG
};

/*
 * Numbers from 0, each counted at `emitted`. Then it passes `last`, and ends in one of those ways.
 */
struct plan {
    int64_t count;
    enum ending ending;
    struct gate emitted;
    struct gate last;
};

static struct plan plan_of(int64_t count, enum ending ending)
{
    struct plan plan = {count, ending, gate_new(), gate_new()};
    gate_open(plan.last);
    return plan;
}

static TASK(count_up)
{
    const struct plan *plan = arg;
    int status = COVEY_OK;
    for (int64_t number = 0; number < plan->count && status == COVEY_OK; number++) {
        status = covey_task_emit(task, &number, sizeof number);
        if (status == COVEY_OK && number < 4 * (int64_t)VALUES_AHEAD)
            gate_arrive(plan->emitted);
    }
    gate_pass(plan->last);
    if (plan->ending == CRASH)
        die_of(SIGKILL);
    if (plan->ending == HANG)
        eventually(covey_task_stopping(task));
    if (status != COVEY_OK)
        return 0; /* as a careless task would */
    return plan->ending == FAIL ? covey_fail(task, 7, "after the values")
                                : return_number(task, plan->count);
}

static covey_future *start(covey_pool *pool, struct plan plan)
{
    return submit(pool, count_up, &plan, sizeof plan);
}

static void read_numbers(covey_future *future, int64_t first, int64_t end)
{
    for (int64_t number = first; number < end; number++) {
        const void *data;
        size_t size;
        assert_ok(covey_future_next(future, PATIENCE, &data, &size));
        assert_int_equal(size, sizeof number);
        assert_int_equal(number_in(data), number);
    }
}

static void assert_last(covey_future *future, int status)
{
    for (int again = 0; again < 2; again++) {
        const void *data = "";
        size_t size = 1;
        assert_status(covey_future_next(future, PATIENCE, &data, &size), status);
        assert_null(data);
        assert_int_equal(size, 0);
    }
}

/* Reads to the end, and gives the status that comes then. */
static int read_rest(covey_future *future, int64_t first, int64_t *end)
{
    const void *data;
    int status;
    while ((status = covey_future_next(future, PATIENCE, &data, NULL)) == COVEY_OK)
        assert_int_equal(number_in(data), first++);
    *end = first;
    return status;
}

POOL_TEST(values_come_in_order_and_then_the_outcome, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *future = start(pool, plan_of(20000, RETURN));
    read_numbers(future, 0, 20000);
    assert_last(future, COVEY_EEND);
    assert_int_equal(take_number(future), 20000);

    future = start(pool, plan_of(3000, FAIL));
    read_numbers(future, 0, 3000);
    assert_last(future, COVEY_EFAILED);
    assert_ends(future, COVEY_EFAILED, "after the values");

    future = start(pool, plan_of(0, RETURN));
    assert_last(future, COVEY_EEND);
    covey_future_free(future);
    covey_pool_free(pool);
}

POOL_TEST(a_value_comes_while_its_task_runs, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct plan plan = {1, RETURN, gate_new(), gate_new()};
    covey_future *future = start(pool, plan);
    read_numbers(future, 0, 1);
    assert_status(covey_future_next(future, 0, NULL, NULL), COVEY_ETIMEDOUT);
    assert_status(covey_future_next(future, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(plan.last);
    assert_last(future, COVEY_EEND);
    covey_future_free(future);
    covey_pool_free(pool);
}

static const size_t sizes[] = {0, 1, 4096, 4097, 17, 200000, 4000, 9 << 20, 5 << 20, 0, 70000};

static TASK(emit_sizes)
{
    for (size_t i = 0; i < COUNT(sizes); i++) {
        void *data = malloc(sizes[i] + 1);
        fill_pattern(data, sizes[i], i);
        require(covey_task_emit(task, data, sizes[i]) == COVEY_OK);
        free(data);
    }
    return covey_return(task, "done", 4);
}

POOL_TEST(values_of_any_size_arrive_whole_and_aligned, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *future = submit(pool, emit_sizes, NULL, 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const void *data;
        size_t size;
        assert_ok(covey_future_next(future, PATIENCE, &data, &size));
        assert_int_equal(size, sizes[i]);
        assert_int_equal((uintptr_t)data % alignof(max_align_t), 0);
        assert_true(has_pattern(data, size, i));
    }
    assert_gives(future, "done", 4);
    covey_pool_free(pool);
}

POOL_TEST(a_task_runs_a_bounded_distance_ahead_until_it_is_stopped, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct plan plan = plan_of(ENDLESS, RETURN);
    covey_future *future = start(pool, plan);
    for (int read = 0; read <= VALUES_AHEAD; read += VALUES_AHEAD) {
        read_numbers(future, 0, read);
        gate_await(plan.emitted, read + VALUES_AHEAD);
        sleep_ns(A_MOMENT);
        assert_int_equal(gate_arrivals(plan.emitted), read + VALUES_AHEAD);
    }
    assert_ok(covey_future_stop(future));
    int64_t end;
    assert_status(read_rest(future, VALUES_AHEAD, &end), COVEY_ESTOPPED);
    assert_true(end >= 2 * (int64_t)VALUES_AHEAD);
    covey_future_free(future);
    covey_pool_free(pool);
}

POOL_TEST(values_from_before_a_crash_come_once_in_spite_of_retries, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 2;
    for (int delayed = 0; delayed < 2; delayed++) {
        options.retry_delay_ns = delayed;
        struct plan plan = plan_of(1500, CRASH);
        covey_future *future = submit_with(pool, count_up, &plan, sizeof plan, &options);
        read_numbers(future, 0, 1500);
        assert_last(future, COVEY_ECRASHED);
        assert_int_equal(report_of(future).attempts, 1);
        covey_future_free(future);
    }
    covey_pool_free(pool);
}

static TASK(fail_before_and_after_a_value)
{
    int64_t attempt = gate_arrive(gate_in(arg));
    if (attempt > 0)
        covey_task_emit(task, &attempt, sizeof attempt);
    return 7;
}

POOL_TEST(a_task_is_retried_only_until_it_has_emitted, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 5;
    options.retry_code = 7;
    struct gate gate = gate_new();
    covey_future *future =
        submit_with(pool, fail_before_and_after_a_value, &gate, sizeof gate, &options);
    read_numbers(future, 1, 2);
    assert_last(future, COVEY_EFAILED);
    assert_int_equal(gate_arrivals(gate), 2);
    covey_future_free(future);
    covey_pool_free(pool);
}

POOL_TEST(a_time_limit_ends_a_task_that_waits_for_its_reader, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = COVEY_MS(100);
    struct plan plan = plan_of(ENDLESS, HANG);
    covey_future *future = submit_with(pool, count_up, &plan, sizeof plan, &options);
    eventually(covey_future_state(future) == COVEY_DONE);
    int64_t end;
    assert_status(read_rest(future, 0, &end), COVEY_EOVERTIME);
    assert_in_range(end, gate_arrivals(plan.emitted), VALUES_AHEAD);
    covey_future_free(future);
    covey_pool_free(pool);
}

POOL_TEST(freeing_the_future_ends_the_emitting, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct plan plan = plan_of(ENDLESS, RETURN);
    covey_future *future = start(pool, plan);
    read_numbers(future, 0, 3);
    covey_future_free(future);
    assert_ok(covey_submit(pool, count_up, &plan, sizeof plan, NULL));
    gate_await(plan.last, 2);
    assert_ok(covey_pool_wait(pool, PATIENCE));
    assert_int_equal(stats_of(pool).succeeded, 2);
    covey_pool_free(pool);
}

POOL_TEST(a_wait_for_the_task_or_its_pool_keeps_the_values_for_later, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *futures[] = {start(pool, plan_of(5000, RETURN)),
                               start(pool, plan_of(5000, RETURN))};
    assert_ok(covey_future_result(futures[0], PATIENCE, NULL, NULL));
    covey_pool_free(pool);
    for (size_t i = 0; i < COUNT(futures); i++) {
        read_numbers(futures[i], 0, 5000);
        assert_last(futures[i], COVEY_EEND);
        covey_future_free(futures[i]);
    }
}

POOL_TEST(a_stream_that_holds_the_only_worker_lets_a_later_one_start, LOCAL)
{
    covey_pool *pool = new_pool(1);
    covey_future *first = start(pool, plan_of(3000, RETURN));
    covey_future *second = start(pool, plan_of(3000, RETURN));
    for (int64_t number = 0; number < 3000; number++) {
        read_numbers(first, number, number + 1);
        read_numbers(second, number, number + 1);
    }
    assert_succeeds(first);
    assert_succeeds(second);
    covey_pool_free(pool);
}

static int initialize_nothing(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                              UNUSED void **context)
{
    return 0;
}

struct nested {
    covey_pool *pool;
    struct plan plan;
};

static TASK(sum_a_stream)
{
    const struct nested *nested = arg;
    covey_future *future;
    require(covey_submit(nested->pool, count_up, &nested->plan, sizeof nested->plan, &future) ==
            COVEY_OK);
    int64_t sum = 0;
    for (const void *data; covey_future_next(future, PATIENCE, &data, NULL) == COVEY_OK;)
        sum += number_in(data);
    covey_future_free(future);
    return return_number(task, sum);
}

/* A pool with an initializer has no spare threads. */
POOL_TEST(the_only_worker_can_read_a_stream_of_its_own_pool, SHARES_MEMORY)
{
    for (int has_init = 0; has_init < 2; has_init++) {
        covey_pool *pool = new_pool_with_init(1, has_init ? initialize_nothing : NULL, NULL, 0);
        struct nested nested = {pool, plan_of(2000, RETURN)};
        assert_int_equal(take_number(submit(pool, sum_a_stream, &nested, sizeof nested)),
                         1999 * 2000 / 2);
        covey_pool_free(pool);
    }
}

static TASK(emit_slowly_for_ever)
{
    for (int64_t number = 0; covey_task_emit(task, &number, sizeof number) == COVEY_OK; number++)
        sleep_ns(COVEY_MS(10));
    return 0;
}

POOL_TEST(a_shutdown_by_the_reader_fails_a_task_that_never_ends, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *future = submit(pool, emit_slowly_for_ever, NULL, 0);
    read_numbers(future, 0, 1);
    covey_pool_free(pool);
    int64_t end;
    assert_status(read_rest(future, 1, &end), COVEY_EFAILED);
    assert_int_equal(report_of(future).code, COVEY_EDEADLOCK);
    assert_ends(future, COVEY_EFAILED, "does not read its values");
}

static TASK(emit_after_the_result)
{
    return_number(task, 1);
    require(covey_task_emit(task, "x", 1) == COVEY_EINVAL);
    return 0;
}

static TASK(emit_null_and_go_on)
{
    require(covey_task_emit(task, NULL, 1) == COVEY_EINVAL);
    require(covey_task_emit(task, "x", 1) == COVEY_EINVAL);
    return 0;
}

POOL_TEST(an_emit_that_is_refused_fails_its_task, ANY_POOL)
{
    assert_refused(covey_task_emit(NULL, "x", 1), COVEY_EINVAL, "NULL");
    assert_refused(covey_future_next(NULL, 0, NULL, NULL), COVEY_EINVAL, "NULL");
    covey_pool *pool = new_pool(1);
    assert_ends(submit(pool, emit_after_the_result, NULL, 0), COVEY_EFAILED, "has set its result");
    covey_future *future = submit(pool, emit_null_and_go_on, NULL, 0);
    assert_last(future, COVEY_EFAILED);
    assert_ends(future, COVEY_EFAILED, "is NULL");

    covey_map *map;
    static const char items[2000];
    assert_ok(covey_map_array(&map, pool, emit_slowly_for_ever, items, COUNT(items), 1, NULL));
    for (size_t i = 0; i < COUNT(items); i++) {
        assert_ok(covey_map_next(map, PATIENCE, &future, NULL));
        assert_ends(future, COVEY_EFAILED, "submitted by itself");
    }
    covey_map_free(map);
    covey_pool_free(pool);
}

static void arrive_when_done(covey_future *future, void *gate)
{
    (void)future;
    gate_arrive(gate_in(gate));
}

POOL_TEST(a_stream_leaves_its_futures_listeners_in_place, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate done = gate_new();
    struct plan plan = {5, RETURN, gate_new(), gate_new()};
    struct gate busy = occupy(pool);
    covey_future *future = start(pool, plan);
    assert_ok(covey_future_on_done(future, arrive_when_done, &done));
    gate_open(busy);
    read_numbers(future, 0, 5);
    assert_ok(covey_future_on_done(future, arrive_when_done, &done));
    gate_open(plan.last);
    gate_await(done, 2);
    assert_succeeds(future);
    covey_pool_free(pool);
}
