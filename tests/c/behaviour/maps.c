/* covey_map: one task for each item of an array or a generator. */
#include "support/test.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#define ITEMS 5000

/* Yields 0, 1, 2 and so on, and at `end` gives `end_status`. */
struct counter {
    int64_t end;
    int end_status;
    int64_t yielded;
    int64_t item;
    pthread_t thread;
};

static int count_up(void *context, const void **item, size_t *size)
{
    struct counter *counter = context;
    require(pthread_equal(counter->thread, pthread_self()) && counter->yielded <= counter->end);
    counter->item = counter->yielded++;
    *item = &counter->item;
    *size = sizeof counter->item;
    return counter->item == counter->end ? counter->end_status : COVEY_OK;
}

static struct counter counter_to(int64_t end, int end_status)
{
    return (struct counter){end, end_status, 0, 0, pthread_self()};
}

static covey_map_options map_options(int order, int read_ahead)
{
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.order = order;
    options.read_ahead = read_ahead;
    return options;
}

static covey_future *next_of(covey_map *map, size_t wanted_index)
{
    covey_future *future;
    size_t index;
    assert_ok(covey_map_next(map, PATIENCE, &future, &index));
    assert_int_equal(index, wanted_index);
    assert_true(covey_future_state(future) == COVEY_DONE);
    return future;
}

static void assert_squares(covey_map *map, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_int_equal(take_number(next_of(map, i)), i * i);
}

static void assert_over(covey_map *map, int status)
{
    covey_future *future = (covey_future *)&future;
    assert_status(covey_map_next(map, PATIENCE, &future, NULL), status);
    assert_null(future);
    assert_status(covey_map_next(map, 0, NULL, NULL), status);
    covey_map_free(map);
}

static const int64_t *numbers(void)
{
    static int64_t items[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        items[i] = i;
    return items;
}

POOL_TEST(a_map_gives_an_arrays_results_in_order, ANY_POOL)
{
    covey_pool *pool = new_pool(3);
    const size_t counts[] = {0, 1, ITEMS};
    for (size_t i = 0; i < COUNT(counts); i++) {
        covey_map *map;
        assert_ok(covey_map_array(&map, pool, task_square, numbers(), counts[i], 8, NULL));
        assert_squares(map, counts[i]);
        assert_over(map, COVEY_EEND);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_map_as_completed_gives_each_item_once, ANY_POOL)
{
    covey_pool *pool = new_pool(3);
    covey_map *map;
    covey_map_options options = map_options(COVEY_AS_COMPLETED, 37);
    bool seen[ITEMS] = {0};
    assert_ok(covey_map_array(&map, pool, task_square, numbers(), ITEMS, 8, &options));
    for (int i = 0; i < ITEMS; i++) {
        covey_future *future;
        size_t index;
        assert_ok(covey_map_next(map, PATIENCE, &future, &index));
        assert_true(index < ITEMS && !seen[index]);
        seen[index] = true;
        assert_int_equal(take_number(future), index * index);
    }
    assert_over(map, COVEY_EEND);
    covey_pool_free(pool);
}

POOL_TEST(a_slow_item_holds_back_only_a_map_in_order, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    for (int order = COVEY_IN_ORDER; order <= COVEY_AS_COMPLETED; order++) {
        struct gate gates[] = {gate_new(), gate_new()};
        covey_map *map;
        covey_map_options options = map_options(order, 0);
        assert_ok(covey_map_array(&map, pool, task_pass, gates, 2, sizeof *gates, &options));
        gate_await(gates[0], 1);
        gate_await(gates[1], 1);
        gate_open(gates[1]);
        if (order == COVEY_AS_COMPLETED)
            assert_succeeds(next_of(map, 1));
        assert_status(covey_map_next(map, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
        gate_open(gates[0]);
        assert_succeeds(next_of(map, 0));
        if (order == COVEY_IN_ORDER)
            assert_ok(covey_map_next(map, PATIENCE, NULL, NULL));
        assert_over(map, COVEY_EEND);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_map_reads_a_bounded_way_into_an_endless_generator, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    const int read_aheads[] = {1, 10, 0};
    for (size_t i = 0; i < COUNT(read_aheads); i++) {
        int64_t bound = read_aheads[i] ? read_aheads[i] : 512 * (int64_t)stats_of(pool).workers;
        struct counter counter = counter_to(INT64_MAX, COVEY_OK);
        covey_map_options options = map_options(COVEY_IN_ORDER, read_aheads[i]);
        covey_map *map;
        assert_ok(covey_map_generator(&map, pool, task_square, count_up, &counter, &options));
        for (int64_t taken = 0; taken < 100 + 3 * bound; taken++) {
            assert_in_range(counter.yielded - taken, 0, bound);
            assert_int_equal(take_number(next_of(map, (size_t)taken)), taken * taken);
        }
        covey_map_free(map);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_map_of_tiny_items_keeps_its_bound_and_can_be_freed_halfway, ANY_POOL)
{
    static int64_t zeros[40000];
    covey_pool *pool = new_pool(2);
    covey_map_options options = map_options(COVEY_IN_ORDER, 600);
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, task_square, zeros, COUNT(zeros), 8, &options));
    for (size_t taken = 0; taken < COUNT(zeros) / 2; taken++) {
        if (taken % 97 == 0)
            assert_in_range(stats_of(pool).submitted - taken, 0, options.read_ahead);
        assert_int_equal(take_number(next_of(map, taken)), 0);
    }
    covey_map_free(map);
    covey_pool_free(pool);
}

static int yield_4_mib(void *yielded, const void **item, size_t *size)
{
    static char bytes[4 << 20];
    ++*(int *)yielded;
    *item = bytes;
    *size = sizeof bytes;
    return COVEY_OK;
}

POOL_TEST(a_map_reads_fewer_large_items_ahead, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    int yielded = 0;
    covey_map *map;
    assert_ok(covey_map_generator(&map, pool, task_nothing, yield_4_mib, &yielded, NULL));
    for (int taken = 0; taken < 20; taken++) {
        assert_in_range(yielded - taken, 0, 64 / 4 + 1);
        assert_succeeds(next_of(map, (size_t)taken));
    }
    covey_map_free(map);
    covey_pool_free(pool);
}

/* Three items at once, and then each only after a while, as from a pipe. */
static int trickle(void *counter, const void **item, size_t *size)
{
    if (((struct counter *)counter)->yielded >= 3)
        usleep(100000);
    return count_up(counter, item, size);
}

POOL_TEST(a_map_hands_back_what_is_ready_before_it_asks_a_slow_generator_again, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    struct counter counter = counter_to(6, COVEY_EEND);
    covey_map *map;
    assert_ok(covey_map_generator(&map, pool, task_square, trickle, &counter, NULL));
    int64_t read = counter.yielded;
    assert_in_range(read, 1, 4);
    eventually(stats_of(pool).succeeded == (uint64_t)read);
    for (int64_t i = 0; i < 6; i++) {
        assert_int_equal(take_number(next_of(map, (size_t)i)), i * i);
        assert_true(i >= read || counter.yielded == read);
    }
    assert_over(map, COVEY_EEND);
    covey_pool_free(pool);
}

POOL_TEST(a_generators_end_or_failure_comes_after_its_items, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    const struct counter counters[] = {counter_to(0, COVEY_EEND), counter_to(100, COVEY_EEND),
                                       counter_to(0, -1000), counter_to(100, COVEY_ETIMEDOUT)};
    for (size_t i = 0; i < COUNT(counters); i++) {
        struct counter counter = counters[i];
        covey_map *map;
        assert_ok(covey_map_generator(&map, pool, task_square, count_up, &counter, NULL));
        assert_squares(map, (size_t)counter.end);
        assert_over(map, counter.end_status == COVEY_EEND ? COVEY_EEND : COVEY_EFAILED);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_refused_submit_comes_after_the_items_before_it, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_map *map;
    covey_map_options options = map_options(COVEY_IN_ORDER, 10);
    assert_ok(covey_map_array(&map, pool, task_square, numbers(), ITEMS, 8, &options));
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_squares(map, 10);
    assert_over(map, COVEY_ECLOSED);
    assert_contains(covey_last_error(), "shut");
    covey_pool_free(pool);
}

static TASK(go_wrong_on_some)
{
    if (number_in(arg) == 3)
        return covey_fail(task, 3, "three");
    if (number_in(arg) == 5 && covey_task_shared(task, NULL))
        die_of(SIGSEGV);
    return 0;
}

POOL_TEST(a_map_goes_on_past_items_that_fail_or_crash, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_submit_options each = COVEY_SUBMIT_OPTIONS_INIT;
    bool crashes = backend->traits & ISOLATES;
    if (crashes)
        assert_ok(covey_shared_new(&each.shared, pool, "crash", 6));
    covey_map_options options = map_options(COVEY_IN_ORDER, 2);
    options.submit = &each;
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, go_wrong_on_some, numbers(), 10, 8, &options));
    covey_shared_free(each.shared);
    memset(&each, 0xff, sizeof each);
    for (size_t i = 0; i < 10; i++) {
        int status = i == 3 ? COVEY_EFAILED : i == 5 && crashes ? COVEY_ECRASHED : COVEY_OK;
        assert_ends(next_of(map, i), status, "");
    }
    assert_over(map, COVEY_EEND);
    covey_pool_free(pool);
}

POOL_TEST(freeing_a_map_cancels_what_has_not_started, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    int workers = (int)stats_of(pool).workers;
    struct gate gates[100] = {gate_new()};
    for (size_t i = 1; i < COUNT(gates); i++)
        gates[i] = gates[0];
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, task_pass, gates, COUNT(gates), sizeof *gates, NULL));
    gate_await(gates[0], workers);
    covey_map_free(map);
    gate_open(gates[0]);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_int_equal(gate_arrivals(gates[0]), workers);
    assert_int_equal(stats_of(pool).succeeded, workers);
    covey_pool_free(pool);
}

POOL_TEST(a_map_that_is_still_reading_can_be_freed_after_its_pool, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_map *map;
    covey_map_options options = map_options(COVEY_IN_ORDER, 2);
    assert_ok(covey_map_array(&map, pool, task_square, numbers(), ITEMS, 8, &options));
    covey_pool_free(pool);
    assert_squares(map, 2);
    assert_over(map, COVEY_ECLOSED);
}

POOL_TEST(a_map_on_a_full_pool_keeps_its_time_out_and_loses_no_item, LOCAL)
{
    covey_pool_options bounded = COVEY_POOL_OPTIONS_INIT;
    bounded.workers = 2;
    bounded.max_pending = 2;
    covey_pool *pool = new_pool_with(&bounded);
    struct gate busy = occupy(pool);
    struct counter counter = counter_to(200, COVEY_EEND);
    covey_map *map;
    assert_ok(covey_map_generator(&map, pool, task_square, count_up, &counter, NULL));
    assert_status(covey_map_next(map, 0, NULL, NULL), COVEY_ETIMEDOUT);
    assert_status(covey_map_next(map, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(busy);
    assert_squares(map, 200);
    assert_over(map, COVEY_EEND);
    covey_pool_free(pool);
}

POOL_TEST(a_bad_map_is_refused, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_map *map;
    const int64_t *items = numbers();
    assert_refused(covey_map_array(NULL, pool, task_echo, items, 1, 8, NULL), COVEY_EINVAL, "map");
    assert_refused(covey_map_array(&map, NULL, task_echo, items, 1, 8, NULL), COVEY_EINVAL, "pool");
    assert_refused(covey_map_array(&map, pool, NULL, items, 1, 8, NULL), COVEY_EINVAL, "function");
    assert_refused(covey_map_array(&map, pool, task_echo, NULL, 1, 8, NULL), COVEY_EINVAL, "NULL");
    assert_status(covey_map_array(&map, pool, task_echo, items, SIZE_MAX / 4, 8, NULL),
                  COVEY_ETOOBIG);
    assert_refused(covey_map_generator(&map, pool, task_echo, NULL, NULL, NULL), COVEY_EINVAL,
                   "generator");

    covey_submit_options negative = COVEY_SUBMIT_OPTIONS_INIT;
    negative.retries = -1;
    const struct {
        covey_map_options options;
        const char *cause;
    } wrong[] = {
        {{.size = sizeof(covey_map_options), .order = 2}, "order"},
        {{.size = sizeof(covey_map_options), .read_ahead = -1}, "read-ahead"},
        {{.size = sizeof(covey_map_options), .submit = &negative}, "retries"},
        {{.size = sizeof(covey_map_options), .reserved = &map}, "reserved"},
        {{.size = 0}, "_INIT"},
    };
    for (size_t i = 0; i < COUNT(wrong); i++) {
        assert_true(covey_map_array(&map, pool, task_echo, items, 1, 8, &wrong[i].options) < 0);
        assert_contains(covey_last_error(), wrong[i].cause);
        assert_null(map);
    }
    assert_int_equal(stats_of(pool).submitted, 0);
    covey_pool_free(pool);
}

POOL_TEST(a_cancelled_map_still_hands_back_its_tasks, LOCAL)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    struct gate items[] = {gate, gate, gate, gate, gate};
    covey_map_options options = map_options(COVEY_IN_ORDER, 3);
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, task_pass, items, COUNT(items), sizeof gate, &options));
    gate_await(gate, 1);
    assert_ok(covey_map_cancel(map));
    assert_status(covey_map_next(map, 0, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(gate);
    assert_succeeds(next_of(map, 0));
    size_t index = 1;
    for (covey_future *future; covey_map_next(map, PATIENCE, &future, NULL) == COVEY_OK; index++)
        assert_ends(future, COVEY_ECANCELLED, "");
    assert_in_range(index, 1, 3); /* a slow first read makes a map read fewer ahead */
    assert_int_equal(index, stats_of(pool).submitted);
    assert_status(covey_map_next(map, 0, NULL, NULL), COVEY_EEND);
    covey_map_free(map);
    covey_pool_free(pool);
}
