/* Maps of items so tiny that they go in runs, in which each must still be a task of its own. */
#include "support/test.h"

#define ITEMS 20000
#define PLACE 15001

struct item {
    int64_t number;
    struct gate gate;
};

static covey_map *start_map(covey_pool *pool, covey_fn *fn, struct gate gate)
{
    static struct item items[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        items[i] = (struct item){i, gate};
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, fn, items, ITEMS, sizeof *items, NULL));
    return map;
}

static covey_future *next_of(covey_map *map)
{
    covey_future *future;
    assert_ok(covey_map_next(map, PATIENCE, &future, NULL));
    return future;
}

static TASK(task_fail_at_times)
{
    int64_t number = ((const struct item *)arg)->number;
    return number % 777 == 0 ? covey_fail(task, 1, "unlucky") : return_number(task, number);
}

POOL_TEST(each_tiny_item_has_its_own_outcome_and_count, LOCAL)
{
    covey_pool *pool = new_pool(3);
    covey_map *map = start_map(pool, task_fail_at_times, gate_new());
    for (int i = 0; i < ITEMS; i++) {
        if (i % 777 == 0)
            assert_ends(next_of(map), COVEY_EFAILED, "unlucky");
        else
            assert_int_equal(take_number(next_of(map)), i);
        if (i % 1000 == 0)
            assert_true(stats_of(pool).succeeded + stats_of(pool).failed > (uint64_t)i);
    }
    covey_map_free(map);
    assert_int_equal(stats_of(pool).failed, ITEMS / 777 + 1);
    assert_int_equal(stats_of(pool).submitted, ITEMS);
    covey_pool_free(pool);
}

static TASK(task_block_three)
{
    const struct item *item = arg;
    if (item->number >= PLACE && item->number < PLACE + 3)
        gate_pass(item->gate);
    return return_number(task, item->number);
}

POOL_TEST(a_blocked_item_holds_back_neither_earlier_results_nor_later_items, LOCAL)
{
    covey_pool *pool = new_pool(3);
    struct gate gate = gate_new();
    covey_map *map = start_map(pool, task_block_three, gate);
    for (int i = 0; i < PLACE; i++)
        assert_int_equal(take_number(next_of(map)), i);
    gate_await(gate, 3);
    covey_map_free(map);
    gate_open(gate);
    covey_pool_free(pool);
}

static TASK(task_map_inside)
{
    covey_map *map = start_map(*(covey_pool *const *)arg, task_fail_at_times, gate_new());
    int64_t count = 0;
    while (covey_map_next(map, PATIENCE, NULL, NULL) == COVEY_OK)
        count++;
    covey_map_free(map);
    return return_number(task, count);
}

POOL_TEST(a_lone_worker_runs_the_tiny_items_that_it_waits_for, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(1);
    covey_future *future;
    assert_ok(covey_submit(pool, task_map_inside, &pool, sizeof(covey_pool *), &future));
    assert_int_equal(take_number(future), ITEMS);
    covey_pool_free(pool);
}
