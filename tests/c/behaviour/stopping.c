/* Ending a task that runs: by covey_future_stop(), by its time limit, or with its whole pool. */
#include "support/test.h"

#include <signal.h>
#include <unistd.h>

static TASK(report_stopping)
{
    return return_number(task, covey_task_stopping(task));
}

static void *await_stop(void *future)
{
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_ESTOPPED);
    return NULL;
}

POOL_TEST(a_stop_ends_one_task_and_wakes_every_waiter, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    struct gate gate = gate_new();
    covey_future *bystander = start_at(pool, task_pass, gate);
    covey_future *future = start_at(pool, task_until_stopped, gate_new());
    pthread_t waiters[] = {start_thread(await_stop, future), start_thread(await_stop, future)};
    assert_ok(covey_future_stop(future));
    assert_ok(covey_future_stop(future));
    for (size_t i = 0; i < COUNT(waiters); i++)
        pthread_join(waiters[i], NULL);
    assert_int_equal(covey_future_state(future), COVEY_DONE);
    assert_status(covey_future_cancel(future), COVEY_ETOOLATE);
    assert_ends(future, COVEY_ESTOPPED, "stopped");

    assert_int_equal(take_number(submit(pool, report_stopping, NULL, 0)), 0);
    gate_open(gate);
    assert_succeeds(bystander);
    covey_pool_free(pool);
}

POOL_TEST(a_stopped_thread_task_ends_only_when_it_returns, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    covey_future *future = start_at(pool, task_pass, gate);
    assert_ok(covey_future_stop(future));
    assert_status(covey_future_result(future, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(gate);
    assert_ends(future, COVEY_ESTOPPED, "");
    covey_pool_free(pool);
}

POOL_TEST(a_stop_that_races_the_end_tells_the_truth_and_spares_the_next_task, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    for (int i = 0; i < 150; i++) {
        covey_future *future = submit(pool, task_nothing, NULL, 0);
        covey_future *next = submit(pool, report_stopping, NULL, 0);
        for (int64_t until = now_ns() + i * 200; now_ns() < until;)
            continue;
        int answer = covey_future_stop(future);
        int status = report_of(future).status;
        assert_true(answer == COVEY_OK ? status == COVEY_ECANCELLED || status == COVEY_ESTOPPED
                                       : answer == COVEY_ETOOLATE && status == COVEY_OK);
        covey_future_free(future);
        assert_int_equal(take_number(next), 0);
    }
    covey_pool_free(pool);
}

static covey_future *submit_limited(covey_pool *pool, covey_fn *fn, struct gate gate, int64_t limit)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = limit;
    return submit_with(pool, fn, &gate, sizeof gate, &options);
}

POOL_TEST(a_time_limit_ends_one_task, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    struct gate gate = gate_new();
    covey_future *bystander = submit_limited(pool, task_pass, gate, 4 * PATIENCE);
    gate_await(gate, 1);
    covey_future *future = submit_limited(pool, task_until_stopped, gate_new(), A_MOMENT);
    assert_true(report_of(future).run_ns >= A_MOMENT);
    assert_ends(future, COVEY_EOVERTIME, "limit");
    assert_int_equal(take_number(submit(pool, report_stopping, NULL, 0)), 0);
    gate_open(gate);
    assert_succeeds(bystander);
    covey_pool_free(pool);
}

POOL_TEST(a_time_limit_holds_while_nobody_waits, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    struct gate after = gate_new();
    for (uint64_t i = stats_of(pool).workers; i > 0; i--)
        covey_future_free(submit_limited(pool, task_pass, gate_new(), A_MOMENT));
    covey_future_free(submit(pool, task_arrive, &after, sizeof after));
    gate_open(busy);
    gate_await(after, 1);
    covey_pool_free(pool);
}

POOL_TEST(a_time_limit_counts_from_the_start_of_its_task, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    covey_future *future = submit_limited(pool, task_until_stopped, gate_new(), A_MOMENT);
    assert_status(covey_future_result(future, 3 * A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(busy);
    assert_true(report_of(future).run_ns >= A_MOMENT);
    assert_ends(future, COVEY_EOVERTIME, "limit");
    covey_pool_free(pool);
}

POOL_TEST(a_task_has_its_pools_time_limit_unless_it_sets_one, ANY_POOL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 3;
    options.time_limit_ns = A_MOMENT;
    covey_pool *pool = new_pool_with(&options);
    struct gate gate = gate_new();
    covey_future *unlimited = submit_limited(pool, task_pass, gate, COVEY_FOREVER);
    covey_future *longer = submit_limited(pool, task_pass, gate, COVEY_FOREVER - 1);
    gate_await(gate, 2);
    assert_ends(submit(pool, task_until_stopped, &gate, sizeof gate), COVEY_EOVERTIME, "limit");
    assert_ends(submit_limited(pool, task_until_stopped, gate, 0), COVEY_EOVERTIME, "limit");
    gate_open(gate);
    assert_succeeds(unlimited);
    assert_succeeds(longer);
    assert_int_equal(stats_of(pool).overtime, 2);
    covey_pool_free(pool);
}

/* The gates at which a stubborn task and the programs that it starts leave their pids. */
enum member {
    CHILD,
    GRANDCHILD,
    DAEMON, /* in a session of its own, and with no parent left */
    WORKER,
    MEMBERS
};

struct family {
    struct gate gates[MEMBERS];
};

static _Noreturn void linger(struct gate gate)
{
    gate_pass(gate);
    _exit(0);
}

/* Blocks every signal, starts a family, and then stops itself as Ctrl-Z would. */
static TASK(resist)
{
    const struct family *family = arg;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (fork() == 0)
        linger(family->gates[fork() == 0 ? GRANDCHILD : CHILD]);
    if (fork() == 0) {
        setsid();
        if (fork() == 0)
            linger(family->gates[DAEMON]);
        _exit(0);
    }
    for (int i = 0; i < WORKER; i++)
        gate_await(family->gates[i], 1);
    gate_arrive(family->gates[WORKER]);
    raise(SIGSTOP);
    return 0;
}

static covey_future *submit_family(covey_pool *pool, struct family *family, int64_t limit)
{
    for (int i = 0; i < MEMBERS; i++)
        family->gates[i] = gate_new();
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = limit;
    return submit_with(pool, resist, family, sizeof *family, &options);
}

static covey_future *start_family(covey_pool *pool, struct family *family)
{
    covey_future *future = submit_family(pool, family, 0);
    gate_await(family->gates[WORKER], 1);
    eventually(process_state(gate_pid(family->gates[WORKER])) == 'T');
    return future;
}

static void assert_family_ends(const struct family *family)
{
    assert_true(process_ended(gate_pid(family->gates[WORKER])));
    for (int i = 0; i < WORKER; i++)
        eventually(process_ended(gate_pid(family->gates[i])));
}

POOL_TEST(a_stop_kills_a_stubborn_task_and_only_its_programs, ISOLATES)
{
    covey_pool *pool = new_pool(2);
    struct family families[2];
    covey_future *futures[] = {start_family(pool, &families[0]), start_family(pool, &families[1])};
    for (int i = 0; i < 2; i++) {
        for (int member = 0; member < MEMBERS; member++)
            assert_false(process_ended(gate_pid(families[i].gates[member])));
        assert_ok(covey_future_stop(futures[i]));
        assert_ends(futures[i], COVEY_ESTOPPED, "");
        assert_family_ends(&families[i]);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_time_limit_kills_a_stubborn_task_and_its_programs, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    struct family family;
    /* On a loaded machine a short limit may strike before the family is complete. */
    int64_t limit = A_MOMENT;
    do {
        limit *= 2;
        assert_ends(submit_family(pool, &family, limit), COVEY_EOVERTIME, "limit");
    } while (gate_arrivals(family.gates[WORKER]) == 0);
    assert_family_ends(&family);
    covey_pool_free(pool);
}

POOL_TEST(a_stopping_shutdown_kills_a_stubborn_task_and_its_programs, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    struct family family;
    covey_future *future = start_family(pool, &family);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, PATIENCE));
    assert_ends(future, COVEY_ESTOPPED, "");
    assert_family_ends(&family);
    covey_pool_free(pool);
}
