/* A task's way from submit to result: arguments, results, failures and order. */
#include "support/marks.h"
#include "support/test.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_aligned(const void *data)
{
    return (uintptr_t)data % alignof(max_align_t) == 0;
}

POOL_TEST(many_tasks_give_their_own_results, ANY_POOL)
{
    static covey_future *futures[20000];
    covey_pool *pool = new_pool(3);
    for (int64_t i = 0; i < (int64_t)COUNT(futures); i++)
        futures[i] = submit_number(pool, task_square, i);
    for (int64_t i = 0; i < (int64_t)COUNT(futures); i++)
        assert_int_equal(take_number(futures[i]), i * i);
    covey_pool_free(pool);
}

static TASK(echo_if_aligned)
{
    require(is_aligned(arg));
    return covey_return(task, arg, size);
}

/* Every small size, then each power of two with its neighbours. */
static size_t next_size(size_t size)
{
    bool just_past_a_power = ((size - 1) & (size - 2)) == 0;
    return size > 256 && just_past_a_power ? (size - 1) * 2 - 1 : size + 1;
}

POOL_TEST(arguments_and_results_of_every_size_arrive_whole_and_aligned, ANY_POOL)
{
    static char bytes[(8 << 20) + 1];
    static covey_future *futures[400];
    covey_pool *pool = new_pool(2);
    size_t count = 0;
    for (size_t size = 0; size <= sizeof bytes; size = next_size(size)) {
        fill_pattern(bytes, size, size);
        futures[count++] = submit(pool, echo_if_aligned, bytes, size);
    }
    covey_pool_free(pool);

    count = 0;
    for (size_t size = 0; size <= sizeof bytes; size = next_size(size)) {
        const void *data;
        size_t result_size;
        assert_ok(covey_future_result(futures[count], 0, &data, &result_size));
        assert_int_equal(result_size, size);
        assert_true(is_aligned(data));
        assert_true(has_pattern(data, size, size));
        covey_future_free(futures[count++]);
    }
}

#ifndef SANITIZED
#define PAST_4_GIB ((UINT64_C(1) << 32) + 4099)

POOL_TEST(an_argument_and_a_result_may_be_past_4_gib, FORKS)
{
    skip_without_memory_for(4, PAST_4_GIB);
    covey_pool *pool = new_pool(1);
    exchange_marks(pool, (size_t)PAST_4_GIB);
    covey_pool_free(pool);
}
#endif

POOL_TEST(an_argument_is_copied_by_the_submit, ANY_POOL)
{
    static char bytes[100000];
    covey_pool *pool = new_pool(1);
    struct gate gate = occupy(pool);
    fill_pattern(bytes, sizeof bytes, 1);
    covey_future *small = submit(pool, task_echo, bytes, 10);
    covey_future *large = submit(pool, task_echo, bytes, sizeof bytes);
    memset(bytes, 0, sizeof bytes);
    gate_open(gate);
    covey_pool_free(pool);
    fill_pattern(bytes, sizeof bytes, 1);
    assert_gives(small, bytes, 10);
    assert_gives(large, bytes, sizeof bytes);
}

struct cut {
    size_t whole;
    size_t start;
    size_t kept;
};

static TASK(keep_part_of_a_buffer)
{
    const struct cut *cut = arg;
    char *buffer = covey_return_buffer(task, cut->whole);
    require(buffer && is_aligned(buffer));
    memset(buffer, 0, cut->whole);
    fill_pattern(buffer + cut->start, cut->kept, 3);
    return cut->kept == cut->whole ? 0 : covey_return(task, buffer + cut->start, cut->kept);
}

POOL_TEST(a_result_can_be_built_in_place_and_cut_down, ANY_POOL)
{
    static char wanted[1 << 22];
    static const struct cut cuts[] = {
        {0, 0, 0},
        {16, 0, 16},
        {16, 3, 9},
        {1000, 0, 0},
        {1000, 500, 7},
        {1000, 1, 999},
        {1 << 22, 0, 5},
        {1 << 22, 0, 1 << 22},
        {1 << 22, 99, 300},
        {1 << 22, 7, 3 << 20},
        {1 << 22, 4000000, 9},
        {1 << 23, 0, 0},
        {1 << 23, 99, 300},
    };
    fill_pattern(wanted, sizeof wanted, 3);
    covey_pool *pool = new_pool(1);
    for (size_t i = 0; i < COUNT(cuts); i++)
        assert_gives(submit(pool, keep_part_of_a_buffer, &cuts[i], sizeof *cuts), wanted,
                     cuts[i].kept);
    covey_pool_free(pool);
}

/* Follows its argument as a script, and returns what the last step gave. */
static TASK(follow_script)
{
    static const char large[1 << 20];
    int returned = 0;
    for (const char *step = arg; *step; step++) {
        if (*step == 'r')
            returned = covey_return(task, "result", 7);
        else if (*step == 'L')
            returned = covey_return(task, large, sizeof large);
        else if (*step == 'f')
            returned = covey_fail(task, 0, "the %s", "reason");
        else if (*step == 'n')
            returned = covey_return(task, NULL, 5);
        else if (*step == 'h')
            returned = covey_return(task, large, SIZE_MAX / 2);
        else if (*step == 'H')
            require(!covey_return_buffer(task, SIZE_MAX));
        else
            returned = *step - '0';
    }
    return returned;
}

static covey_future *script(covey_pool *pool, const char *steps)
{
    return submit(pool, follow_script, steps, strlen(steps) + 1);
}

POOL_TEST(a_later_result_replaces_an_earlier_result_or_failure, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_gives(script(pool, ""), "", 0);
    assert_gives(script(pool, "LLr"), "result", 7);
    assert_gives(script(pool, "fr"), "result", 7);
    assert_ends(script(pool, "Lf"), COVEY_EFAILED, "the reason");
    assert_gives(script(pool, ""), "", 0);
    covey_pool_free(pool);
}

POOL_TEST(a_result_that_cannot_be_kept_fails_its_task, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_ends(script(pool, "n"), COVEY_EFAILED, "NULL");
    assert_ends(script(pool, "h"), COVEY_EFAILED, "memory");
    assert_ends(script(pool, "H0"), COVEY_EFAILED, "memory");
    assert_gives(script(pool, "r"), "result", 7);
    covey_pool_free(pool);
}

static void assert_fails_with(covey_future *future, int code, const char *cause)
{
    covey_future_report report = report_of(future);
    assert_int_equal(report.code, code);
    assert_int_equal(report.signal, 0);
    assert_int_equal(report.exit_code, -1);
    assert_null(strstr(covey_future_message(future), "result"));
    assert_ends(future, COVEY_EFAILED, cause);
}

static TASK(fail_at_length)
{
    return covey_fail(task, 1, "%9000s", "");
}

POOL_TEST(a_failure_carries_its_code_and_message, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_fails_with(submit_number(pool, task_fail, 42), 42, "failed with 42");
    assert_fails_with(submit_number(pool, task_fail, INT32_MIN), INT32_MIN, "-2147483648");
    assert_fails_with(submit_number(pool, task_fail, COVEY_ETIMEDOUT), COVEY_ETIMEDOUT, "-6");
    assert_fails_with(script(pool, "f"), COVEY_EFAILED, "the reason");
    assert_fails_with(script(pool, "r7"), 7, "7");

    covey_future *wordy = submit(pool, fail_at_length, NULL, 0);
    assert_int_equal(report_of(wordy).status, COVEY_EFAILED);
    assert_int_equal(strlen(covey_future_message(wordy)), 4000);
    covey_future_free(wordy);
    covey_pool_free(pool);
}

POOL_TEST(a_task_runs_with_no_future_or_a_freed_one, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    struct gate ran = gate_new();
    assert_ok(covey_submit(pool, task_arrive, &ran, sizeof ran, NULL));
    covey_future_free(submit(pool, task_arrive, &ran, sizeof ran));
    gate_open(busy);
    gate_await(ran, 2);
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(ran), 2);
}

static TASK(take_a_turn)
{
    return return_number(task, gate_arrive(gate_in(arg)));
}

POOL_TEST(one_threads_tasks_start_in_order, LOCAL)
{
    static covey_future *futures[30000];
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    struct gate turns = gate_new();
    for (size_t i = 0; i < COUNT(futures); i++) {
        futures[i] = submit(pool, take_a_turn, &turns, sizeof turns);
        if (i == COUNT(futures) / 2)
            gate_open(busy);
    }
    for (size_t i = 0; i < COUNT(futures); i++)
        assert_int_equal(take_number(futures[i]), i);
    covey_pool_free(pool);
}

POOL_TEST(no_task_waits_behind_a_slow_one_while_a_worker_is_idle, ANY_POOL)
{
    static covey_future *quick[10000];
    covey_pool *pool = new_pool(2);
    struct gate gate = gate_new();
    covey_future *slow = submit(pool, task_pass, &gate, sizeof gate);
    for (size_t i = 0; i < COUNT(quick); i++)
        quick[i] = submit(pool, task_nothing, NULL, 0);
    for (size_t i = 0; i < COUNT(quick); i++)
        assert_succeeds(quick[i]);
    gate_open(gate);
    assert_succeeds(slow);
    covey_pool_free(pool);
}

static void *submit_and_check(void *pool)
{
    covey_future *futures[50];
    for (int64_t round = 0; round < 40; round++) {
        for (int64_t i = 0; i < 50; i++)
            require(covey_submit(pool, task_square, &(int64_t){round + i}, 8, &futures[i]) == 0);
        for (int64_t i = 0; i < 50; i++) {
            const void *data;
            require(covey_future_result(futures[i], PATIENCE, &data, NULL) == COVEY_OK);
            require(number_in(data) == (round + i) * (round + i));
            covey_future_free(futures[i]);
        }
    }
    return NULL;
}

POOL_TEST(many_threads_share_a_pool, ANY_POOL)
{
    covey_pool *pool = new_pool(3);
    pthread_t threads[8];
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(submit_and_check, pool);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(stats_of(pool).succeeded, COUNT(threads) * 40 * 50);
    covey_pool_free(pool);
}

/* The pauses sweep across the moment at which a worker gives up spinning and sleeps. */
POOL_TEST(a_worker_wakes_for_a_task_that_comes_as_it_falls_asleep, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    for (int64_t pause = 0; pause < 100000; pause += 250) {
        assert_int_equal(take_number(submit_number(pool, task_square, pause)), pause * pause);
        for (int64_t until = now_ns() + pause; now_ns() < until;)
            continue;
    }
    covey_pool_free(pool);
}
