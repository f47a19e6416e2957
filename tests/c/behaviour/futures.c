/* A pool's futures: states, cancelling, callbacks and sets. */
#include "support/test.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

POOL_TEST(a_future_shows_its_state_and_its_times, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    struct gate gate = gate_new();
    int64_t start = now_ns();
    covey_future *future = submit(pool, task_pass, &gate, sizeof gate);
    assert_status(covey_future_result(future, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    assert_int_equal(covey_future_state(future), COVEY_QUEUED);

    gate_open(busy);
    gate_await(gate, 1);
    if (backend->traits & LOCAL)
        assert_int_equal(covey_future_state(future), COVEY_RUNNING);
    eventually(covey_future_state(future) == COVEY_RUNNING);
    assert_status(covey_future_result(future, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    assert_ok(covey_future_info(future, &report));
    assert_int_equal(report.state, COVEY_RUNNING);
    assert_int_equal(report.status, COVEY_ETIMEDOUT);
    assert_int_equal(report.exit_code, -1);
    assert_int_equal(report.attempts, 0);

    gate_open(gate);
    report = report_of(future);
    assert_int_equal(report.state, COVEY_DONE);
    assert_int_equal(report.status, COVEY_OK);
    assert_int_equal(report.exit_code, -1);
    assert_int_equal(report.attempts, 1);
    assert_int_equal(report.pid, gate_pid(gate));
    assert_int_equal(report.pid == getpid(), !(backend->traits & ISOLATES));
    assert_in_range(report.queued_ns, A_MOMENT / 2, now_ns() - start);
    assert_in_range(report.run_ns, A_MOMENT / 2, now_ns() - start);
    covey_future_free(future);
    covey_pool_free(pool);
}

POOL_TEST(a_queued_task_can_be_cancelled_wherever_it_waits, ANY_POOL)
{
    static covey_future *futures[30000];
    covey_pool *pool = new_pool(2);
    struct gate busy = occupy(pool);
    struct gate ran = gate_new();
    for (size_t i = 0; i < COUNT(futures); i++)
        futures[i] = submit(pool, task_arrive, &ran, sizeof ran);
    for (size_t i = 0; i < COUNT(futures); i += 3) {
        assert_ok(i % 2 ? covey_future_cancel(futures[i]) : covey_future_stop(futures[i]));
        assert_int_equal(covey_future_state(futures[i]), COVEY_DONE);
    }
    covey_future_report report = report_of(futures[0]);
    assert_int_equal(report.attempts, 0);
    assert_int_equal(report.pid, 0);
    assert_int_equal(report.run_ns, 0);
    assert_ok(covey_future_cancel(futures[0]));

    gate_open(busy);
    for (size_t i = 0; i < COUNT(futures); i++)
        assert_ends(futures[i], i % 3 ? COVEY_OK : COVEY_ECANCELLED, "");
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(ran), COUNT(futures) / 3 * 2);
}

POOL_TEST(a_task_that_has_started_cannot_be_cancelled, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    covey_future *future = start_at(pool, task_pass, gate);
    assert_status(covey_future_cancel(future), COVEY_ETOOLATE);
    gate_open(gate);
    assert_int_equal(report_of(future).status, COVEY_OK);
    assert_status(covey_future_cancel(future), COVEY_ETOOLATE);
    assert_status(covey_future_stop(future), COVEY_ETOOLATE);
    assert_succeeds(future);
    covey_pool_free(pool);
}

POOL_TEST(a_cancel_succeeds_if_and_only_if_the_task_never_runs, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    struct gate ran = gate_new();
    int too_late = 0;
    for (int i = 0; i < 2000; i++) {
        covey_future *future = submit(pool, task_arrive, &ran, sizeof ran);
        for (int64_t until = now_ns() + i % 100 * 300; now_ns() < until;)
            continue;
        bool cancelled = covey_future_cancel(future) == COVEY_OK;
        too_late += !cancelled;
        assert_ends(future, cancelled ? COVEY_ECANCELLED : COVEY_OK, "");
    }
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(ran), too_late);
}

static void *await_cancel(void *future)
{
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_ECANCELLED);
    return NULL;
}

POOL_TEST(a_cancel_wakes_every_waiter, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    covey_future *future = submit(pool, task_nothing, NULL, 0);
    pthread_t waiters[3];
    for (size_t i = 0; i < COUNT(waiters); i++)
        waiters[i] = start_thread(await_cancel, future);
    sleep_ns(A_MOMENT);
    assert_ok(covey_future_cancel(future));
    for (size_t i = 0; i < COUNT(waiters); i++)
        pthread_join(waiters[i], NULL);
    covey_future_free(future);
    gate_open(busy);
    covey_pool_free(pool);
}

/* Plain variables: the sanitizers report it if callbacks overlap. */
static struct {
    int64_t count;
    pthread_t thread;
} called;

static void expect_next_square(covey_future *future, UNUSED void *nothing)
{
    const void *data;
    require(covey_future_result(future, 0, &data, NULL) == COVEY_OK);
    require(number_in(data) == called.count * called.count);
    require(called.count == 0 || pthread_equal(called.thread, pthread_self()));
    called.thread = pthread_self();
    called.count++;
}

POOL_TEST(callbacks_run_in_order_on_one_thread_before_the_pool_is_freed, LOCAL)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    called.count = 0;
    for (int i = 0; i < 5000; i++) {
        covey_future *future = submit_number(pool, task_square, i);
        assert_ok(covey_future_on_done(future, expect_next_square, NULL));
        covey_future_free(future);
    }
    gate_open(busy);
    covey_pool_free(pool);
    assert_int_equal(called.count, 5000);
    assert_false(pthread_equal(called.thread, pthread_self()));
}

POOL_TEST(a_callback_added_after_the_end_runs_at_once, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *future = submit_number(pool, task_square, 0);
    covey_pool_free(pool);
    called.count = 0;
    assert_ok(covey_future_on_done(future, expect_next_square, NULL));
    assert_int_equal(called.count, 1);
    assert_true(pthread_equal(called.thread, pthread_self()));
    covey_future_free(future);
}

static void pass_gate(UNUSED covey_future *future, void *gate)
{
    gate_pass(gate_in(gate));
}

/* Submits a task that cannot end before its callback is in place. */
static void call_back_later(covey_pool *pool, covey_done_fn *done, void *context)
{
    struct gate gate = gate_new();
    covey_future *future = submit(pool, task_pass, &gate, sizeof gate);
    assert_ok(covey_future_on_done(future, done, context));
    covey_future_free(future);
    gate_open(gate);
}

POOL_TEST(a_slow_callback_delays_no_result, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    call_back_later(pool, pass_gate, &gate);
    gate_await(gate, 1);
    assert_int_equal(take_number(submit_number(pool, task_square, 4)), 16);
    gate_open(gate);
    covey_pool_free(pool);
}

POOL_TEST(a_cancel_runs_the_callback_while_the_workers_are_busy, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    struct gate gate = gate_new();
    covey_future *future = submit(pool, task_nothing, NULL, 0);
    assert_ok(covey_future_on_done(future, pass_gate, &gate));
    assert_ok(covey_future_cancel(future));
    gate_await(gate, 1);
    gate_open(gate);
    gate_open(busy);
    covey_future_free(future);
    covey_pool_free(pool);
}

struct own_pool {
    covey_pool *pool;
    struct gate done;
};

static void submit_and_wait(UNUSED covey_future *ended, void *context)
{
    const struct own_pool *own = context;
    covey_future *future;
    require(covey_submit(own->pool, task_nothing, NULL, 0, &future) == COVEY_OK);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_OK);
    covey_future_free(future);
    gate_arrive(own->done);
}

POOL_TEST(a_callback_may_submit_and_wait, ANY_POOL)
{
    struct own_pool own = {new_pool(1), gate_new()};
    call_back_later(own.pool, submit_and_wait, &own);
    gate_await(own.done, 1);
    covey_pool_free(own.pool);
}

static void free_pool(UNUSED covey_future *ended, void *context)
{
    const struct own_pool *own = context;
    covey_pool_free(own->pool);
    gate_arrive(own->done);
}

POOL_TEST(a_callback_may_free_its_pool, LOCAL)
{
    struct own_pool own = {new_pool(2), gate_new()};
    struct gate gate = gate_new();
    covey_future *unfinished = start_at(own.pool, task_pass, gate);
    call_back_later(own.pool, free_pool, &own);
    gate_await(own.done, 1);
    gate_open(gate);
    assert_succeeds(unfinished);
}

POOL_TEST(a_sets_descriptor_wakes_an_event_loop_that_never_waits_in_covey, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_set *set;
    assert_ok(covey_set_new(&set));
    int fd = covey_set_fd(set);
    for (int round = 0; round < 50; round++) {
        struct gate gate = gate_new();
        covey_future *future = start_at(pool, task_pass, gate);
        assert_ok(covey_set_add(set, future, NULL));
        covey_future_free(future);
        assert_false(is_readable(fd, 0));
        gate_open(gate);
        assert_true(is_readable(fd, PATIENCE));
        assert_ok(covey_set_next(set, 0, &future, NULL));
        assert_succeeds(future);
    }
    covey_set_free(set);
    covey_pool_free(pool);
}

POOL_TEST(a_set_mixes_the_futures_of_different_pools, LOCAL)
{
    covey_pool *pools[2] = {new_pool(2)};
    assert_ok(covey_pool_new(&pools[1], NULL));
    covey_set *set;
    covey_future *future;
    covey_promise *promise;
    struct gate gates[3];
    assert_ok(covey_set_new(&set));
    assert_ok(covey_promise_new(&promise, &future));
    assert_ok(covey_set_add(set, future, NULL));
    covey_future_free(future);
    for (int i = 0; i < 3; i++) {
        gates[i] = gate_new();
        future = start_at(pools[i % 2], task_pass, gates[i]);
        assert_ok(covey_set_add(set, future, &gates[i]));
        covey_future_free(future);
    }
    for (int i = 2; i >= 0; i--) {
        void *tag;
        gate_open(gates[i]);
        assert_ok(covey_set_next(set, PATIENCE, NULL, &tag));
        assert_ptr_equal(tag, &gates[i]);
    }

    future = submit_number(pools[0], task_fail, 1);
    assert_ok(covey_set_add(set, future, NULL));
    assert_ok(covey_set_wait(set, COVEY_FIRST_FAILURE, PATIENCE));
    assert_status(covey_set_wait(set, COVEY_ALL_COMPLETED, 0), COVEY_ETIMEDOUT);
    covey_future_free(future);
    covey_promise_free(promise);
    covey_set_free(set);
    covey_pool_free(pools[0]);
    covey_pool_free(pools[1]);
}
