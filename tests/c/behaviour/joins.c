/* covey_join: two calls, in parallel where a worker thread is free. */
#include "support/test.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define CALL(name) int name(UNUSED covey_task *task, UNUSED void *arg)

struct fibonacci {
    int64_t n;
    int64_t value;
};

static CALL(fibonacci)
{
    struct fibonacci *call = arg;
    struct fibonacci larger = {call->n - 1, 0};
    struct fibonacci smaller = {call->n - 2, 0};
    int code = call->n < 2 ? 0 : covey_join(task, fibonacci, &larger, fibonacci, &smaller);
    call->value = call->n < 2 ? call->n : larger.value + smaller.value;
    return code;
}

static TASK(fibonacci_task)
{
    struct fibonacci call = {number_in(arg), 0};
    int code = fibonacci(task, &call);
    return code ? code : return_number(task, call.value);
}

POOL_TEST(joins_nest_and_each_call_runs_once, ANY_POOL)
{
    covey_pool *pool = new_pool(3);
    covey_future *futures[20];
    for (size_t i = 0; i < COUNT(futures); i++)
        futures[i] = submit_number(pool, fibonacci_task, 19);
    for (size_t i = 0; i < COUNT(futures); i++)
        assert_int_equal(take_number(futures[i]), 4181);
    assert_int_equal(take_number(submit_number(pool, fibonacci_task, 24)), 46368);
    assert_int_equal(stats_of(pool).submitted, COUNT(futures) + 1);
    covey_pool_free(pool);
}

/* A tree whose leaves all wait for each other, so each needs a worker of its own. */
struct meeting {
    struct gate gate;
    int all;
    int leaves;
    int shape; /* the leaves of the first call: 1, all but 1, or with 0 a half */
};

static atomic_int slots_seen;

static CALL(meet)
{
    struct meeting first = *(struct meeting *)arg;
    struct meeting second = first;
    if (first.leaves == 1) {
        int slot = covey_task_worker(task);
        require(!covey_task_context(task) || *(int *)covey_task_context(task) == slot);
        slots_seen |= 1 << slot;
        gate_arrive(first.gate);
        gate_await(first.gate, first.all);
        return 0;
    }
    first.leaves = first.shape == 0 ? first.leaves / 2 : first.shape == 1 ? 1 : first.leaves - 1;
    second.leaves -= first.leaves;
    return covey_join(task, meet, &first, meet, &second);
}

static TASK(meet_task)
{
    struct meeting meeting = *(const struct meeting *)arg;
    return meet(task, &meeting);
}

static int keep_slot_number(covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                            void **context)
{
    static int numbers[8];
    numbers[covey_task_worker(task)] = covey_task_worker(task);
    *context = &numbers[covey_task_worker(task)];
    return 0;
}

POOL_TEST(no_call_waits_behind_a_blocked_one_and_each_has_its_workers_context, SHARES_MEMORY)
{
    const covey_pool_options kinds[] = {{0}, {.init = keep_slot_number}, {.idle_timeout_ns = 1}};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        covey_pool_options options = kinds[i];
        options.size = sizeof options;
        options.workers = 6;
        covey_pool *pool = new_pool_with(&options);
        for (int shape = 0; shape < 3; shape++) {
            struct meeting meeting = {gate_new(), 6, 6, shape};
            slots_seen = 0;
            assert_succeeds(submit(pool, meet_task, &meeting, sizeof meeting));
            assert_int_equal(slots_seen, 63);
        }
        covey_pool_free(pool);
    }
}

static CALL(await_arrival)
{
    gate_await(gate_in(arg), 1);
    return 0;
}

static CALL(meet_in_pairs_later)
{
    gate_arrive(gate_in(arg));
    sleep_ns(A_MOMENT); /* the owner is likely to be asleep by then */
    return meet(task, &(struct meeting){((struct gate *)arg)[1], 2, 2, 0});
}

static TASK(have_the_second_call_stolen)
{
    return covey_join(task, await_arrival, (void *)arg, meet_in_pairs_later, (void *)arg);
}

POOL_TEST(a_worker_that_waits_in_a_join_helps_its_thief, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(2);
    struct gate gates[] = {gate_new(), gate_new()};
    assert_succeeds(submit(pool, have_the_second_call_stolen, gates, sizeof gates));
    covey_pool_free(pool);
}

static CALL(arrive)
{
    gate_arrive(gate_in(arg));
    return 0;
}

static CALL(pass)
{
    gate_pass(gate_in(arg));
    return 0;
}

static TASK(wait_in_a_join)
{
    return covey_join(task, await_arrival, (void *)arg, pass, (void *)arg);
}

static TASK(offer_a_call)
{
    struct gate *gates = (void *)arg;
    gate_pass(gates[0]);
    return covey_join(task, pass, &gates[1], arrive, &gates[2]);
}

/* It might hold a lock that the other task's call needs. */
POOL_TEST(a_worker_that_waits_in_a_join_runs_nothing_unrelated, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(3);
    struct gate gates[] = {gate_new(), gate_new(), gate_new()};
    struct gate stolen = gate_new();
    covey_future *offering = submit(pool, offer_a_call, gates, sizeof gates);
    gate_await(gates[0], 1);
    covey_future *waiting = start_at(pool, wait_in_a_join, stolen);
    gate_open(gates[0]);
    gate_await(gates[1], 1);
    sleep_ns(A_MOMENT);
    assert_int_equal(gate_arrivals(gates[2]), 0);
    gate_open(stolen);
    gate_await(gates[2], 1);
    gate_open(gates[1]);
    assert_succeeds(waiting);
    assert_succeeds(offering);
    covey_pool_free(pool);
}

struct failing {
    struct gate second_started;
    bool is_parallel;
    int codes[2];
};

static CALL(fail_first)
{
    const struct failing *failing = arg;
    if (failing->is_parallel)
        gate_await(failing->second_started, 1);
    return failing->codes[0] ? covey_fail(task, failing->codes[0], "first") : 0;
}

static CALL(fail_second)
{
    const struct failing *failing = arg;
    require(number_in(covey_task_shared(task, NULL)) == 11);
    gate_arrive(failing->second_started);
    return failing->codes[1] ? covey_fail(task, failing->codes[1], "100%% second") : 0;
}

static TASK(join_failures)
{
    return covey_join(task, fail_first, (void *)arg, fail_second, (void *)arg);
}

POOL_TEST(a_join_gives_the_first_failure_with_its_message, ANY_POOL)
{
    for (int workers = 1; workers <= 2; workers++) {
        covey_pool *pool = new_pool(workers);
        covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
        assert_ok(covey_shared_new(&options.shared, pool, &(int64_t){11}, 8));
        for (int which = 1; which <= 3; which++) {
            struct failing failing = {gate_new(),
                                      workers == 2 && backend->traits & SHARES_MEMORY,
                                      {which & 1, which & 2}};
            covey_future *future =
                submit_with(pool, join_failures, &failing, sizeof failing, &options);
            assert_int_equal(report_of(future).code, which == 2 ? 2 : 1);
            assert_ends(future, COVEY_EFAILED, which == 2 ? "100% second" : "first");
            assert_int_equal(gate_arrivals(failing.second_started),
                             failing.is_parallel || which == 2);
        }
        covey_shared_free(options.shared);
        covey_pool_free(pool);
    }
}

/* A tree of 2^62 leaves. */
static CALL(grow_for_ever)
{
    int below = *(int *)arg + 1;
    return below > 62 ? 0 : covey_join(task, grow_for_ever, &below, grow_for_ever, &below);
}

static atomic_int join_status;

static TASK(join_for_ever)
{
    gate_arrive(gate_in(arg));
    join_status = grow_for_ever(task, &(int){0});
    return 0;
}

POOL_TEST(a_stop_or_a_time_limit_ends_the_joins_of_a_task, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(3);
    struct gate gate = gate_new();
    covey_future *future = start_at(pool, join_for_ever, gate);
    sleep_ns(A_MOMENT);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    assert_int_equal(join_status, COVEY_ESTOPPED);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = A_MOMENT;
    assert_ends(submit_with(pool, join_for_ever, &gate, sizeof gate, &options), COVEY_EOVERTIME,
                "");
    assert_int_equal(join_status, COVEY_EOVERTIME);
    covey_pool_free(pool);
}

static TASK(join_nothing)
{
    return covey_join(task, arrive, NULL, NULL, NULL);
}

POOL_TEST(a_bad_join_is_refused, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_refused(covey_join(NULL, arrive, NULL, arrive, NULL), COVEY_EINVAL, "task");
    assert_ends(submit(pool, join_nothing, NULL, 0), COVEY_EFAILED, "NULL");
    covey_pool_free(pool);
}
