/* Spare threads, which take the slots of worker threads that wait for running tasks. */
#include "support/test.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static covey_pool *pool;
static covey_future *awaited;

static void await(covey_future *future)
{
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_OK);
}

/* Makes a pool, and has `awaited` hold one of its workers until the gate is opened. */
static struct gate start_awaited(int workers)
{
    struct gate gate = gate_new();
    pool = new_pool(workers);
    awaited = start_at(pool, task_pass, gate);
    return gate;
}

static void finish(void)
{
    covey_pool_free(pool);
    covey_future_free(awaited);
}

static TASK(arrive_and_wait)
{
    gate_arrive(gate_in(arg));
    await(awaited);
    return 0;
}

POOL_TEST(a_queued_task_runs_while_a_worker_waits_for_a_running_one, SHARES_MEMORY)
{
    struct gate running = start_awaited(2);
    covey_future *waiter = start_at(pool, arrive_and_wait, gate_new());
    struct gate later = gate_new();
    covey_future *queued = start_at(pool, task_pass, later);
    assert_int_equal(stats_of(pool).running, 3);
    gate_open(later);
    assert_succeeds(queued);
    gate_open(running);
    assert_succeeds(waiter);
    finish();
}

POOL_TEST(the_spares_of_a_pool_are_bounded, SHARES_MEMORY)
{
    struct gate running = start_awaited(2);
    struct gate waiting = gate_new();
    for (int i = 0; i < 100; i++)
        assert_ok(covey_submit(pool, arrive_and_wait, &waiting, sizeof waiting, NULL));
    gate_await(waiting, 1 + 64 + 4 * 2);
    sleep_ns(A_MOMENT);
    assert_int_equal(gate_arrivals(waiting), 1 + 64 + 4 * 2);
    gate_open(running);
    assert_ok(covey_pool_wait(pool, PATIENCE));
    assert_int_equal(stats_of(pool).succeeded, 101);
    finish();
}

static TASK(hold_the_slot_through_a_wait)
{
    int slot = covey_task_worker(task);
    arrive_and_wait(task, arg, size);
    return slot != covey_task_worker(task);
}

static int keep_nothing(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                        UNUSED void **context)
{
    return 0;
}

POOL_TEST(no_spare_takes_a_slot_whose_number_or_context_is_in_use, SHARES_MEMORY)
{
    for (int has_init = 0; has_init <= 1; has_init++) {
        struct gate running = gate_new();
        struct gate later = gate_new();
        pool = new_pool_with_init(2, has_init ? keep_nothing : NULL, NULL, 0);
        awaited = start_at(pool, task_pass, running);
        covey_future *waiter =
            start_at(pool, has_init ? arrive_and_wait : hold_the_slot_through_a_wait, gate_new());
        assert_ok(covey_submit(pool, task_arrive, &later, sizeof later, NULL));
        sleep_ns(A_MOMENT);
        assert_int_equal(gate_arrivals(later), 0);
        gate_open(running);
        assert_succeeds(waiter);
        finish();
    }
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static TASK(wait_with_the_mutex)
{
    pthread_mutex_lock(&mutex);
    arrive_and_wait(task, arg, size);
    return pthread_mutex_unlock(&mutex);
}

static TASK(take_the_mutex)
{
    gate_arrive(gate_in(arg));
    pthread_mutex_lock(&mutex);
    return pthread_mutex_unlock(&mutex);
}

POOL_TEST(a_waiter_goes_on_when_every_slot_is_blocked_on_its_lock, SHARES_MEMORY)
{
    struct gate running = start_awaited(2);
    covey_future *waiter = start_at(pool, wait_with_the_mutex, gate_new());
    struct gate blocked = gate_new();
    for (int i = 0; i < 4; i++)
        assert_ok(covey_submit(pool, take_the_mutex, &blocked, sizeof blocked, NULL));
    gate_await(blocked, 1);
    gate_open(running);
    assert_succeeds(waiter);
    finish();
}

static int meet(UNUSED covey_task *task, void *gate)
{
    gate_arrive(gate_in(gate));
    gate_await(gate_in(gate), 2);
    return 0;
}

/* Waits until another task has the caller's slot, and has arrived at the gate too. */
static void lose_the_slot(struct gate gate)
{
    gate_arrive(gate);
    while (gate_arrivals(gate) < 2)
        require(covey_future_result(awaited, A_MOMENT, NULL, NULL) == COVEY_ETIMEDOUT);
}

static TASK(lose_the_slot_then_join)
{
    struct gate *gates = (void *)arg;
    lose_the_slot(gates[0]);
    return covey_join(task, meet, &gates[1], meet, &gates[1]);
}

POOL_TEST(workers_steal_from_a_task_that_has_gone_on_without_a_slot, SHARES_MEMORY)
{
    struct gate running = start_awaited(2);
    struct gate gates[] = {gate_new(), gate_new()};
    covey_future *joining = submit(pool, lose_the_slot_then_join, gates, sizeof gates);
    gate_await(gates[0], 1);
    covey_future *in_its_slot = submit(pool, task_pass, gates, sizeof *gates);
    gate_await(gates[1], 1);
    gate_open(gates[0]);
    assert_succeeds(joining);
    assert_succeeds(in_its_slot);
    gate_open(running);
    finish();
}

static TASK(lose_the_slot_then_pass)
{
    lose_the_slot(((const struct gate *)arg)[0]);
    gate_pass(((const struct gate *)arg)[1]);
    return 0;
}

static pid_t thread_in(int slot)
{
    covey_worker_report report = COVEY_WORKER_REPORT_INIT;
    assert_ok(covey_worker_stats(pool, slot, &report));
    return report.tid;
}

POOL_TEST(a_waiter_does_not_resume_in_a_slot_that_a_resize_has_closed, SHARES_MEMORY)
{
    struct gate gates[] = {gate_new(), gate_new()};
    pool = new_pool(3);
    assert_ok(covey_pool_resize(pool, 2));
    eventually(thread_in(2) == 0);
    awaited = start_at(pool, task_pass, gates[1]);
    covey_future *waiter = submit(pool, lose_the_slot_then_pass, gates, sizeof gates);
    gate_await(gates[0], 1);
    covey_future *in_its_slot = submit(pool, task_pass, gates, sizeof *gates);
    gate_await(gates[1], 2);
    assert_int_equal(thread_in(2), 0);
    gate_open(gates[0]);
    gate_open(gates[1]);
    assert_succeeds(waiter);
    assert_succeeds(in_its_slot);
    finish();
}

static TASK(lose_the_slot_with_the_mutex_then_ask)
{
    const struct gate *gates = arg;
    pthread_mutex_lock(&mutex);
    lose_the_slot(gates[0]);
    int number = covey_task_worker(task);
    pthread_mutex_unlock(&mutex);
    gate_pass(gates[1]);
    return return_number(task, number);
}

static TASK(take_the_mutex_then_ask)
{
    take_the_mutex(task, arg, size);
    return return_number(task, covey_task_worker(task));
}

static TASK(ask_then_pass)
{
    int number = covey_task_worker(task);
    gate_pass(gate_in(arg));
    return return_number(task, number);
}

POOL_TEST(a_task_gets_a_number_of_its_own_when_its_slot_is_blocked_on_its_lock, SHARES_MEMORY)
{
    struct gate running = gate_new();
    struct gate gates[] = {gate_new(), gate_new()};
    pool = new_pool(2);
    awaited = start_at(pool, ask_then_pass, running);
    covey_future *waiter = submit(pool, lose_the_slot_with_the_mutex_then_ask, gates, sizeof gates);
    gate_await(gates[0], 1);
    covey_future *in_its_slot = submit(pool, take_the_mutex_then_ask, gates, sizeof *gates);
    gate_await(gates[1], 1);
    assert_status(covey_future_result(in_its_slot, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(running);
    int64_t first_free = take_number(awaited);
    assert_int_equal(take_number(in_its_slot), first_free);
    gate_open(gates[1]);
    assert_int_equal(take_number(waiter), 1 - first_free);
    covey_pool_free(pool);
}

static void *ask(void *task)
{
    require(covey_task_worker(task) == 0);
    return NULL;
}

static TASK(ask_in_two_threads)
{
    pthread_t helper;
    require(pthread_create(&helper, NULL, ask, task) == 0);
    ask(task);
    return pthread_join(helper, NULL);
}

POOL_TEST(the_threads_that_a_task_starts_get_its_number, SHARES_MEMORY)
{
    pool = new_pool(1);
    for (int i = 0; i < 20; i++)
        assert_succeeds(submit(pool, ask_in_two_threads, NULL, 0));
    covey_pool_free(pool);
}

static covey_future *late_asker;

/* Its wait runs out, so it comes back when both slots are held by tasks that wait for it. */
static TASK(wait_then_ask)
{
    gate_arrive(gate_in(arg));
    while (covey_future_result(awaited, A_MOMENT, NULL, NULL) == COVEY_ETIMEDOUT &&
           gate_arrivals(gate_in(arg)) < 3)
        continue;
    return return_number(task, covey_task_worker(task));
}

static TASK(ask_then_wait)
{
    int slot = covey_task_worker(task);
    gate_arrive(gate_in(arg));
    await(late_asker);
    return slot != covey_task_worker(task);
}

static TASK(pass_then_ask_and_wait)
{
    gate_pass(((const struct gate *)arg)[1]);
    return ask_then_wait(task, arg, size);
}

POOL_TEST(a_task_gets_a_number_when_every_slot_waits_for_it, SHARES_MEMORY)
{
    struct gate gates[] = {gate_new(), gate_new()};
    pool = new_pool(2);
    awaited = submit(pool, pass_then_ask_and_wait, gates, sizeof gates);
    gate_await(gates[1], 1);
    late_asker = start_at(pool, wait_then_ask, gates[0]);
    covey_future *other = submit(pool, ask_then_wait, gates, sizeof gates);
    gate_await(gates[0], 2);
    gate_open(gates[1]);
    assert_succeeds(other);
    await(awaited);
    assert_in_range(take_number(late_asker), 0, 1);
    finish();
}

#define TREE_WORKERS 4

struct subtree {
    uint64_t seed;
    int64_t leaves;
};

static atomic_int in_slot[TREE_WORKERS];

static TASK(count_leaves);

static int count_leaves_in_call(covey_task *task, void *arg)
{
    struct subtree *tree = arg;
    covey_future *future;
    const void *data;
    require(covey_submit(pool, count_leaves, tree, sizeof *tree, &future) == COVEY_OK);
    require(covey_future_result(future, PATIENCE, &data, NULL) == COVEY_OK);
    tree->leaves = number_in(data);
    covey_future_free(future);
    return covey_task_stopping(task);
}

static TASK(count_leaves)
{
    struct subtree tree = *(const struct subtree *)arg;
    uint64_t random = (tree.seed * 6364136223846793005U + 1442695040888963407U) >> 20;
    if (tree.leaves == 1) {
        int slot = covey_task_worker(task);
        require(slot >= 0 && slot < TREE_WORKERS && in_slot[slot]++ == 0);
        sleep_ns((int64_t)(random % 200000));
        in_slot[slot]--;
        return return_number(task, 1);
    }
    struct subtree first = {random, 1 + (int64_t)(random % (uint64_t)(tree.leaves - 1))};
    struct subtree second = {~random, tree.leaves - first.leaves};
    if (tree.leaves < 6) {
        require(covey_join(task, count_leaves_in_call, &first, count_leaves_in_call, &second) == 0);
        return return_number(task, first.leaves + second.leaves);
    }
    covey_future *future;
    const void *data;
    require(covey_submit(pool, count_leaves, &first, sizeof first, &future) == COVEY_OK);
    count_leaves_in_call(task, &second);
    require(covey_future_result(future, PATIENCE, &data, NULL) == COVEY_OK);
    int64_t leaves = number_in(data) + second.leaves;
    covey_future_free(future);
    return return_number(task, leaves);
}

POOL_TEST(a_random_tree_of_waits_and_joins_never_shares_a_slot, SHARES_MEMORY)
{
    const char *chosen = getenv("COVEY_TEST_SEED");
    struct subtree tree = {chosen ? strtoull(chosen, NULL, 10) : (uint64_t)now_ns(), 600};
    printf("COVEY_TEST_SEED=%llu\n", (unsigned long long)tree.seed);
    pool = new_pool(TREE_WORKERS);
    assert_int_equal(take_number(submit(pool, count_leaves, &tree, sizeof tree)), 600);
    assert_int_equal(stats_of(pool).succeeded, 2 * 600 - 1);
    covey_pool_free(pool);
}
