/* Priorities, resizing, idle workers, and waiting until a pool is idle. */
#include "support/test.h"

#include <stdlib.h>

/* Returns how many have arrived at its gate before. */
static TASK(take_turn)
{
    return return_number(task, gate_arrive(gate_in(arg)));
}

static TASK(tell_worker)
{
    gate_pass(gate_in(arg));
    return return_number(task, covey_task_worker(task));
}

static covey_future *submit_at(covey_pool *pool, int priority, covey_fn *fn, struct gate gate)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.priority = priority;
    return submit_with(pool, fn, &gate, sizeof gate, &options);
}

static int living_workers(covey_pool *pool)
{
    int living = 0;
    covey_worker_report report = COVEY_WORKER_REPORT_INIT;
    for (int i = 0; covey_worker_stats(pool, i, &report) == COVEY_OK; i++)
        living += report.pid != 0;
    return living;
}

/* Checks that so many tasks run at once, each with a place of its own. */
static void check_places(covey_pool *pool, int count)
{
    struct gate gate = gate_new();
    covey_future *futures[64];
    assert_true(count <= (int)COUNT(futures));
    for (int i = 0; i < count; i++)
        futures[i] = submit(pool, tell_worker, &gate, sizeof gate);
    gate_await(gate, count);
    gate_open(gate);
    bool seen[COUNT(futures)] = {false};
    for (int i = 0; i < count; i++) {
        int64_t place = take_number(futures[i]);
        assert_true(place >= 0 && place < count && !seen[place]);
        seen[place] = true;
    }
}

POOL_TEST(tasks_start_by_priority_and_then_in_order, LOCAL)
{
    enum {
        EACH = 5000 /* more than a process pool hands out at once */
    };
    static covey_future *futures[3][EACH];
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    struct gate turns = gate_new();
    for (int i = 0; i < EACH; i++)
        futures[2][i] = submit_at(pool, COVEY_LOW, take_turn, turns);
    for (int i = 0; i < EACH; i++) {
        futures[1][i] = submit_at(pool, COVEY_NORMAL, take_turn, turns);
        futures[0][i] = submit_at(pool, COVEY_HIGH, take_turn, turns);
    }
    assert_ok(covey_future_cancel(futures[2][0]));
    gate_open(busy);
    assert_ends(futures[2][0], COVEY_ECANCELLED, "");
    int64_t turn = 0;
    for (int level = 0; level < 3; level++) {
        for (int i = level == 2; i < EACH; i++)
            assert_int_equal(take_number(futures[level][i]), turn++);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_lower_task_never_passes_a_higher_one_at_an_idle_worker, LOCAL)
{
    covey_pool *pool = new_pool(1);
    struct gate turns = gate_new();
    for (int64_t turn = 0; turn < 3000; turn += 3) {
        covey_future *futures[3];
        for (int i = 0; i < 3; i++)
            futures[i] = submit_at(pool, COVEY_HIGH - i, take_turn, turns);
        for (int i = 0; i < 3; i++)
            assert_int_equal(take_number(futures[i]), turn + i);
    }
    covey_pool_free(pool);
}

POOL_TEST(lower_tasks_take_no_room_from_a_higher_one, LOCAL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.max_pending = 2;
    covey_pool *pool = new_pool_with(&options);
    struct gate busy = occupy(pool);
    struct gate turns = gate_new();
    covey_future *normal = submit_at(pool, COVEY_NORMAL, take_turn, turns);
    covey_future *high[] = {submit_at(pool, COVEY_HIGH, take_turn, turns),
                            submit_at(pool, COVEY_HIGH, take_turn, turns)};
    covey_submit_options one_more = COVEY_SUBMIT_OPTIONS_INIT;
    for (one_more.priority = COVEY_LOW; one_more.priority <= COVEY_HIGH; one_more.priority++)
        assert_status(covey_submit_with(pool, task_nothing, NULL, 0, &one_more, 0, NULL),
                      COVEY_ETIMEDOUT);
    gate_open(busy);
    assert_int_equal(take_number(high[0]), 0);
    assert_int_equal(take_number(high[1]), 1);
    assert_int_equal(take_number(normal), 2);
    covey_pool_free(pool);
}

POOL_TEST(priorities_and_sizes_that_cannot_be_had_are_refused, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.priority = 2;
    assert_refused(covey_submit_with(pool, task_nothing, NULL, 0, &options, 0, NULL), COVEY_EINVAL,
                   "priority");
    options.priority = COVEY_HIGH;
    if (backend->traits & LOCAL) {
        assert_refused(covey_pool_resize(pool, -1), COVEY_EINVAL, "-1 workers");
        assert_refused(covey_pool_resize(pool, 4097), COVEY_ETOOBIG, "4096");
        assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
        assert_refused(covey_pool_resize(pool, 0), COVEY_ECLOSED, "shut down");
    } else {
        assert_refused(covey_submit_with(pool, task_nothing, NULL, 0, &options, 0, NULL),
                       COVEY_ENOTSUP, "priority");
        assert_refused(covey_pool_resize(pool, 2), COVEY_ENOTSUP, "resized");
    }
    covey_pool_free(pool);
}

POOL_TEST(each_worker_has_a_place_of_its_own, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    check_places(pool, (int)stats_of(pool).workers);
    covey_pool_free(pool);
}

POOL_TEST(a_pool_grows_at_once_and_shrinks_as_tasks_end, LOCAL)
{
    covey_pool *pool = new_pool(1);
    assert_ok(covey_pool_resize(pool, 5));
    eventually(living_workers(pool) == 5);
    check_places(pool, 5);

    struct gate busy = occupy(pool);
    assert_ok(covey_pool_resize(pool, 2));
    assert_int_equal(stats_of(pool).workers, 2);
    assert_int_equal(stats_of(pool).running, 5);
    gate_open(busy);
    check_places(pool, 2);
    eventually(living_workers(pool) == 2);

    assert_ok(covey_pool_resize(pool, 4));
    check_places(pool, 4);
    covey_pool_report report = stats_of(pool);
    assert_int_equal(report.succeeded, report.submitted);
    assert_int_equal(report.restarts, 0);
    covey_pool_free(pool);
}

POOL_TEST(a_pool_that_is_resized_again_and_again_keeps_its_workers, LOCAL)
{
    covey_pool *pool = new_pool(3);
    for (int i = 0; i < 200; i++)
        assert_ok(covey_pool_resize(pool, i % 4));
    check_places(pool, 3);
    covey_pool_free(pool);
}

POOL_TEST(a_paused_pool_starts_nothing_until_it_is_resized, LOCAL)
{
    covey_pool *pool = new_pool(2);
    struct gate gate = gate_new();
    assert_ok(covey_pool_resize(pool, 0));
    covey_future *future = submit(pool, task_arrive, &gate, sizeof gate);
    eventually(living_workers(pool) == 0);
    assert_status(covey_pool_wait(pool, A_MOMENT), COVEY_ETIMEDOUT);
    assert_int_equal(gate_arrivals(gate), 0);
    assert_ok(covey_pool_resize(pool, 1));
    assert_succeeds(future);
    covey_pool_free(pool);
}

POOL_TEST(a_paused_pool_can_be_shut_down_in_every_way, LOCAL)
{
    for (int how = COVEY_SHUTDOWN_DRAIN; how <= COVEY_SHUTDOWN_STOP; how++) {
        covey_pool *pool = new_pool(2);
        assert_ok(covey_pool_resize(pool, 0));
        assert_ok(covey_pool_resize(pool, 0));
        covey_future *future = submit(pool, task_nothing, NULL, 0);
        eventually(living_workers(pool) == 0);
        assert_ok(covey_pool_shutdown(pool, how, PATIENCE));
        assert_ends(future, how == COVEY_SHUTDOWN_DRAIN ? COVEY_OK : COVEY_ECANCELLED, "");
        covey_pool_free(pool);
    }
}

POOL_TEST(idle_workers_leave_and_tasks_bring_them_back, ANY_POOL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 3;
    options.idle_timeout_ns = COVEY_MS(10);
    covey_pool *pool = new_pool_with(&options);
    for (int round = 0; round < 2; round++) {
        eventually(living_workers(pool) == 0);
        check_places(pool, (int)stats_of(pool).workers);
    }
    eventually(living_workers(pool) == 0);
    assert_int_equal(stats_of(pool).restarts, 0);
    covey_future *last = submit_number(pool, task_square, 3);
    covey_pool_free(pool);
    assert_int_equal(take_number(last), 9);
}

POOL_TEST(no_task_is_lost_to_a_worker_that_is_just_leaving, LOCAL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.idle_timeout_ns = 50000;
    covey_pool *pool = new_pool_with(&options);
    for (int64_t i = 0; i < 200; i++) {
        assert_int_equal(take_number(submit_number(pool, task_square, i)), i * i);
        sleep_ns(i * 500);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_wait_sees_every_future_ended_and_leaves_the_pool_open, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    assert_ok(covey_pool_wait(pool, 0));
    static covey_future *futures[2048];
    for (size_t count = 1; count <= COUNT(futures); count *= 2) {
        for (size_t i = 0; i < count; i++)
            futures[i] = submit(pool, task_nothing, NULL, 0);
        assert_ok(covey_pool_wait(pool, PATIENCE));
        for (size_t i = count; i-- > 0;) {
            assert_ok(covey_future_result(futures[i], 0, NULL, NULL));
            covey_future_free(futures[i]);
        }
    }
    struct gate busy = occupy(pool);
    assert_status(covey_pool_wait(pool, A_MOMENT), COVEY_ETIMEDOUT);
    gate_open(busy);
    assert_ok(covey_pool_wait(pool, PATIENCE));
    covey_pool_free(pool);
}

static TASK(wait_for_own_pool)
{
    return return_number(task, covey_pool_wait(*(covey_pool *const *)arg, COVEY_FOREVER));
}

POOL_TEST(a_task_cannot_wait_for_its_own_pool_to_be_idle, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(1);
    assert_int_equal(take_number(submit(pool, wait_for_own_pool, &pool, sizeof(covey_pool *))),
                     COVEY_EDEADLOCK);
    covey_pool_free(pool);
}
