/* Where tasks run, and how those that were handed out in advance come back. */
#include "ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

POOL_TEST(every_rank_has_workers_of_its_own, ISOLATES)
{
    covey_pool *pool = new_pool(2);
    assert_int_equal(stats_of(pool).workers, 2 * RANKS);
    for (int i = 0; i < 2 * RANKS; i++)
        assert_int_equal(rank_of_worker(worker_pid(pool, i)), i / 2);
    covey_pool_free(pool);
}

POOL_TEST(rank_0_can_be_spared, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    assert_int_equal(stats_of(pool).workers, RANKS - 1);
    for (int i = 0; i < RANKS - 1; i++)
        assert_int_equal(rank_of_worker(worker_pid(pool, i)), i + 1);
    gate_open(occupy(pool));
    covey_pool_free(pool);
}

POOL_TEST(a_crash_names_its_rank, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    struct gate gate = gate_new();
    covey_future *future = start_at(pool, task_pass, gate);
    char cause[64];
    snprintf(cause, sizeof cause, "rank %d: worker %d was killed", rank_of_worker(gate_pid(gate)),
             gate_pid(gate));
    assert_int_equal(kill(gate_pid(gate), SIGKILL), 0);
    assert_ends(future, COVEY_ECRASHED, cause);
    covey_pool_free(pool);
}

/* Holds each rank's one worker at a gate of its own, with tasks that arrive at `ran` behind it. */
static covey_pool *new_blocked_pool(struct gate gates[RANKS], struct gate ran, int tasks)
{
    covey_pool *pool = new_pool(1);
    for (int i = 0; i < RANKS; i++)
        covey_future_free(start_at(pool, task_pass, gates[i] = gate_new()));
    for (int i = 0; i < tasks; i++)
        assert_ok(covey_submit(pool, task_arrive, &ran, sizeof ran, NULL));
    /* The answer comes after the assignment. */
    worker_pid(pool, 0);
    return pool;
}

POOL_TEST(whichever_rank_falls_idle_gets_the_tasks_that_wait_on_the_others, ISOLATES)
{
    for (int idle = 0; idle < RANKS; idle++) {
        struct gate gates[RANKS];
        struct gate ran = gate_new();
        covey_pool *pool = new_blocked_pool(gates, ran, 20);
        gate_open(gates[idle]);
        gate_await(ran, 20);
        for (int i = 0; i < RANKS; i++)
            gate_open(gates[i]);
        covey_pool_free(pool);
        assert_int_equal(gate_arrivals(ran), 20);
    }
}

static TASK(take_a_while)
{
    sleep_ns(COVEY_MS(2));
    return 0;
}

POOL_TEST(an_endless_stream_does_not_pass_a_waiting_task_for_ever, ISOLATES)
{
    struct gate gates[RANKS];
    struct gate ran = gate_new();
    covey_pool *pool = new_blocked_pool(gates, ran, 20);
    for (int64_t work = 0; work < 2 * PATIENCE; work += COVEY_MS(2))
        assert_ok(covey_submit(pool, take_a_while, NULL, 0, NULL));
    gate_open(gates[0]);
    gate_await(ran, 20);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, PATIENCE));
    covey_pool_free(pool);
}

struct slow_start {
    struct gate gate;
    int quick_rank;
};

static int start_slowly(UNUSED covey_task *task, const void *arg, UNUSED size_t size,
                        UNUSED void **context)
{
    const struct slow_start *start = arg;
    if (parent_of(getppid()) != start->quick_rank)
        gate_pass(start->gate);
    return 0;
}

POOL_TEST(no_task_waits_for_a_rank_whose_initializer_is_slow, ISOLATES)
{
    struct slow_start start = {gate_new(), pid_of_rank(RANKS - 1)};
    covey_pool *pool = new_pool_with_init(1, start_slowly, &start, sizeof start);
    covey_future *futures[5];
    for (size_t i = 0; i < COUNT(futures); i++)
        futures[i] = submit(pool, task_pid, NULL, 0);
    for (size_t i = 0; i < COUNT(futures); i++)
        assert_int_equal(rank_of_worker((pid_t)take_number(futures[i])), RANKS - 1);
    gate_open(start.gate);
    covey_pool_free(pool);
}

struct errand {
    struct gate ran;
    int64_t duration;
};

static TASK(run_errand)
{
    const struct errand *errand = arg;
    gate_arrive(errand->ran);
    sleep_ns(errand->duration);
    return 0;
}

/* Uneven bursts keep tasks moving between the ranks while cancels chase them. */
POOL_TEST(a_cancel_tells_the_truth_about_a_task_that_is_being_recalled, ISOLATES)
{
    unsigned seed = getenv("COVEY_SEED") ? (unsigned)strtoul(getenv("COVEY_SEED"), NULL, 10) : 1;
    printf("seed %u\n", seed);
    covey_pool *pool = new_pool(1);
    struct errand errand = {gate_new(), 0};
    int wanted = 0;
    for (int round = 0; round < 60; round++) {
        covey_future *futures[60];
        bool cancelled[COUNT(futures)] = {false};
        for (size_t i = 0; i < COUNT(futures); i++) {
            errand.duration = rand_r(&seed) % 30 == 0 ? COVEY_MS(6) : 0;
            futures[i] = submit(pool, run_errand, &errand, sizeof errand);
        }
        sleep_ns(rand_r(&seed) % COVEY_MS(3));
        for (size_t i = COUNT(futures); i-- > 0;)
            cancelled[i] = rand_r(&seed) % 2 && covey_future_cancel(futures[i]) == COVEY_OK;
        for (size_t i = 0; i < COUNT(futures); i++) {
            wanted += !cancelled[i];
            assert_ends(futures[i], cancelled[i] ? COVEY_ECANCELLED : COVEY_OK, "");
        }
    }
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(errand.ran), wanted);
}

static int64_t cpu_ns_of_ranks(void)
{
    int64_t total = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        clockid_t clock;
        struct timespec used;
        require(clock_getcpuclockid(pid_of_rank(rank), &clock) == 0);
        require(clock_gettime(clock, &used) == 0);
        total += COVEY_SECONDS(used.tv_sec) + used.tv_nsec;
    }
    return total;
}

static bool ranks_rest(void)
{
    int64_t before = cpu_ns_of_ranks();
    sleep_ns(COVEY_MS(200));
    return cpu_ns_of_ranks() - before < COVEY_MS(10);
}

POOL_TEST(no_rank_spins_while_the_workers_are_idle_or_busy, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    eventually(ranks_rest());
    struct gate busy = occupy(pool);
    for (int i = 0; i < 100; i++)
        assert_ok(covey_submit(pool, task_nothing, NULL, 0, NULL));
    eventually(ranks_rest());
    gate_open(busy);
    covey_pool_free(pool);
}
