/* Loops whose items are slow, crash or are stopped. */
#include "support/test.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define RANGE(name)                                                                                \
    int name(UNUSED covey_task *task, UNUSED size_t first, UNUSED size_t count,                    \
             UNUSED const void *in, UNUSED void *out)

#define ITEMS 4096

static int loop_with_gate(covey_pool *pool, covey_range_fn *fn, size_t count, struct gate gate)
{
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.context = &gate;
    options.context_size = sizeof gate;
    return covey_for(pool, fn, count, NULL, 0, NULL, 0, &options);
}

static RANGE(block_the_first_item_until_the_rest_is_done)
{
    static atomic_size_t done;
    if (first == 0)
        eventually(done == ITEMS - 1);
    done += count;
    return 0;
}

static int keep_nothing(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                        UNUSED void **context)
{
    return 0;
}

POOL_TEST(no_item_waits_behind_a_slow_first_one, SHARES_MEMORY)
{
    covey_pool *pool = new_pool_with_init(2, keep_nothing, NULL, 0);
    assert_ok(covey_for(pool, block_the_first_item_until_the_rest_is_done, ITEMS, NULL, 0, NULL, 0,
                        NULL));
    covey_pool_free(pool);
}

/* An item of the first worker's share waits for a later one of that share. */
static RANGE(start_slowly_then_meet)
{
    struct gate gate = gate_in(covey_task_loop_context(task));
    for (size_t item = first; item < first + count; item++) {
        if (item == 0)
            sleep_ns(3 * A_MOMENT);
        if (item == 1 || item == ITEMS / 2 - 1) {
            gate_arrive(gate);
            gate_await(gate, 2);
        }
    }
    return 0;
}

POOL_TEST(a_share_that_proves_slow_is_divided, LOCAL)
{
    covey_pool *pool = new_pool(2);
    assert_ok(loop_with_gate(pool, start_slowly_then_meet, ITEMS, gate_new()));
    covey_pool_free(pool);
}

static RANGE(increment_with_pauses)
{
    for (size_t i = 0; i < count; i++) {
        ((uint32_t *)out)[i]++;
        if ((first + i) % 300 == 0)
            sleep_ns(COVEY_MS(1));
    }
    return 0;
}

POOL_TEST(a_loop_that_is_divided_again_runs_each_item_once, ANY_POOL)
{
    uint32_t items[ITEMS];
    for (uint32_t i = 0; i < ITEMS; i++)
        items[i] = i;
    covey_pool *pool = new_pool(3);
    assert_ok(covey_for(pool, increment_with_pauses, ITEMS, items, 4, items, 4, NULL));
    for (uint32_t i = 0; i < ITEMS; i++)
        assert_int_equal(items[i], i + 1);
    covey_pool_free(pool);
}

static RANGE(crash_at_3000)
{
    if (first <= 3000 && 3000 < first + count)
        die_of(SIGFPE);
    return 0;
}

POOL_TEST(a_crash_names_the_items_and_the_place, ISOLATES)
{
    covey_pool *pool = new_pool(2);
    covey_future *failure;
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.failure = &failure;
    assert_refused(covey_for(pool, crash_at_3000, ITEMS, NULL, 0, NULL, 0, &options),
                   COVEY_ECRASHED, "SIGFPE");
    char *why = strdup(covey_last_error());
    char *rest = strstr(why, "in items ");
    assert_non_null(rest);
    assert_in_range(strtoul(rest + strlen("in items "), &rest, 10), 0, 3000);
    assert_in_range(strtoul(rest + strlen(" to "), &rest, 10), 3000, ITEMS - 1);
    rest += strlen(" of the loop");
    assert_true(*rest == '\n' || !*covey_future_backtrace(failure));
    rest += *rest == '\n';
    assert_memory_equal(rest, covey_future_backtrace(failure), strlen(rest));
    assert_int_equal(report_of(failure).signal, SIGFPE);
    free(why);
    covey_future_free(failure);
    covey_pool_free(pool);
}

static covey_pool *inner_pool;
static atomic_int loop_status;

static RANGE(run_until_stopped)
{
    gate_arrive(gate_in(covey_task_loop_context(task)));
    eventually(covey_task_stopping(task));
    return 0;
}

static TASK(loop_until_stopped)
{
    loop_status = loop_with_gate(inner_pool, run_until_stopped, ITEMS, gate_in(arg));
    return 0;
}

static void stop_and_limit_a_task_of(covey_pool *pool)
{
    struct gate ranges = gate_new();
    covey_future *future = start_at(pool, loop_until_stopped, ranges);
    gate_await(ranges, 2);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    assert_int_equal(loop_status, COVEY_ESTOPPED);
    assert_int_equal(gate_arrivals(ranges), 2);

    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = A_MOMENT;
    assert_ends(submit_with(pool, loop_until_stopped, &ranges, sizeof ranges, &options),
                COVEY_EOVERTIME, "");
    assert_int_equal(loop_status, COVEY_EOVERTIME);
}

POOL_TEST(a_stop_or_a_time_limit_reaches_a_loop_in_the_tasks_own_pool, SHARES_MEMORY)
{
    inner_pool = new_pool(2);
    stop_and_limit_a_task_of(inner_pool);
    covey_pool_free(inner_pool);
}

static covey_pool *new_threads(void)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.kind = COVEY_THREADS;
    options.workers = 1;
    covey_pool *threads;
    require(covey_pool_new(&threads, &options) == COVEY_OK);
    return threads;
}

POOL_TEST(a_stop_or_a_time_limit_reaches_a_loop_in_another_pool, LOCAL)
{
    inner_pool = new_pool(2);
    covey_pool *threads = new_threads();
    stop_and_limit_a_task_of(threads);
    covey_pool_free(threads);
    covey_pool_free(inner_pool);
}

static RANGE(do_nothing)
{
    return 0;
}

static TASK(loop_on_own_threads)
{
    covey_pool *threads = new_threads();
    int status = covey_for(threads, do_nothing, 10, NULL, 0, NULL, 0, NULL);
    covey_pool_free(threads);
    return status;
}

static TASK(make_a_pool_too_late)
{
    eventually(covey_task_stopping(task));
    inner_pool = new_pool(1);
    return 0;
}

POOL_TEST(the_time_limit_of_a_task_does_not_reach_the_workers_that_it_forks, FORKS)
{
    covey_pool *threads = new_threads();
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = 1;
    assert_ends(submit_with(threads, make_a_pool_too_late, NULL, 0, &options), COVEY_EOVERTIME, "");
    assert_succeeds(submit(inner_pool, loop_on_own_threads, NULL, 0));
    covey_pool_free(inner_pool);
    covey_pool_free(threads);
}

static atomic_size_t items_done;
static atomic_size_t done_before_urgent;

static TASK(note_items_done)
{
    done_before_urgent = items_done;
    return 0;
}

static RANGE(submit_an_urgent_task_first)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.priority = COVEY_HIGH;
    if (first == 0)
        require(covey_submit_with(inner_pool, note_items_done, NULL, 0, &options, 0, NULL) == 0);
    items_done += count;
    return 0;
}

POOL_TEST(an_urgent_task_passes_the_rest_of_a_loop, SHARES_MEMORY)
{
    inner_pool = new_pool(1);
    assert_ok(covey_for(inner_pool, submit_an_urgent_task_first, ITEMS, NULL, 0, NULL, 0, NULL));
    assert_int_equal(done_before_urgent, 1);
    assert_int_equal(items_done, ITEMS);
    covey_pool_free(inner_pool);
}
