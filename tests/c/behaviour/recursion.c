/* Tasks that use a pool: their own on threads, and a new one on any back end. */
#include "support/test.h"

#include <signal.h>
#include <stdatomic.h>

static covey_pool *own_pool;

static covey_future *spawn(covey_pool *pool, covey_fn *fn, int64_t number)
{
    covey_future *future;
    require(covey_submit(pool, fn, &number, sizeof number, &future) == COVEY_OK);
    return future;
}

static int64_t join(covey_future *future)
{
    const void *data;
    require(covey_future_result(future, PATIENCE, &data, NULL) == COVEY_OK);
    int64_t number = number_in(data);
    covey_future_free(future);
    return number;
}

static TASK(fibonacci)
{
    int64_t n = number_in(arg);
    if (n < 2)
        return return_number(task, n);
    covey_future *one = spawn(own_pool, fibonacci, n - 1);
    covey_future *other = spawn(own_pool, fibonacci, n - 2);
    return return_number(task, join(one) + join(other));
}

static TASK(fibonacci_by_set)
{
    int64_t n = number_in(arg);
    if (n < 2)
        return return_number(task, n);
    covey_set *set;
    require(covey_set_new(&set) == COVEY_OK);
    for (int less = 1; less <= 2; less++) {
        covey_future *future = spawn(own_pool, fibonacci_by_set, n - less);
        require(covey_set_add(set, future, NULL) == COVEY_OK);
        covey_future_free(future);
    }
    require(n % 2 || covey_set_wait(set, COVEY_ALL_COMPLETED, PATIENCE) == COVEY_OK);
    int64_t sum = 0;
    for (covey_future *future; covey_set_next(set, PATIENCE, &future, NULL) == COVEY_OK;)
        sum += join(future);
    covey_set_free(set);
    return return_number(task, sum);
}

static TASK(fibonacci_by_map)
{
    int64_t n = number_in(arg);
    if (n < 2)
        return return_number(task, n);
    const int64_t items[] = {n - 1, n - 2};
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.order = n % 2 ? COVEY_IN_ORDER : COVEY_AS_COMPLETED;
    covey_map *map;
    require(covey_map_array(&map, own_pool, fibonacci_by_map, items, 2, 8, &options) == COVEY_OK);
    int64_t sum = 0;
    for (covey_future *future; covey_map_next(map, PATIENCE, &future, NULL) == COVEY_OK;)
        sum += join(future);
    covey_map_free(map);
    return return_number(task, sum);
}

POOL_TEST(recursion_does_not_deadlock_even_in_a_bounded_pool, SHARES_MEMORY)
{
    for (int i = 0; i < 4; i++) {
        covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
        options.workers = i % 2 ? 3 : 1;
        options.max_pending = i < 2 ? 0 : 2;
        own_pool = new_pool_with(&options);
        assert_int_equal(take_number(submit_number(own_pool, fibonacci, 18)), 2584);
        assert_int_equal(take_number(submit_number(own_pool, fibonacci_by_set, 15)), 610);
        assert_int_equal(take_number(submit_number(own_pool, fibonacci_by_map, 12)), 144);
        covey_pool_free(own_pool);
    }
}

static atomic_size_t cells;

static int count_cells(UNUSED covey_task *task, UNUSED size_t first, size_t count,
                       UNUSED const void *in, UNUSED void *out)
{
    cells += count;
    return 0;
}

static int count_rows(UNUSED covey_task *task, UNUSED size_t first, size_t count,
                      UNUSED const void *in, UNUSED void *out)
{
    for (size_t i = 0; i < count; i++)
        require(covey_for(own_pool, count_cells, 70, NULL, 0, NULL, 0, NULL) == COVEY_OK);
    return 0;
}

POOL_TEST(loops_nest, SHARES_MEMORY)
{
    own_pool = new_pool(2);
    assert_ok(covey_for(own_pool, count_rows, 50, NULL, 0, NULL, 0, NULL));
    assert_int_equal(cells, 50 * 70);
    covey_pool_free(own_pool);
}

static TASK(poll_then_wait)
{
    covey_future *future = spawn(own_pool, task_square, 6);
    require(covey_future_result(future, 0, NULL, NULL) == COVEY_ETIMEDOUT);
    require(covey_future_state(future) == COVEY_QUEUED);
    covey_return(task, "outer", 6);
    require(join(future) == 36);
    return 0;
}

POOL_TEST(a_wait_runs_a_subtask_and_a_poll_does_not, SHARES_MEMORY)
{
    own_pool = new_pool(1);
    assert_gives(submit(own_pool, poll_then_wait, NULL, 0), "outer", 6);
    covey_pool_free(own_pool);
}

static TASK(recurse_after_the_gate)
{
    gate_pass(gate_in(arg));
    return return_number(task, join(spawn(own_pool, fibonacci, 10)));
}

POOL_TEST(a_draining_pool_still_takes_subtasks, SHARES_MEMORY)
{
    own_pool = new_pool(2);
    struct gate gate = gate_new();
    covey_future *future = start_at(own_pool, recurse_after_the_gate, gate);
    assert_status(covey_pool_shutdown(own_pool, COVEY_SHUTDOWN_DRAIN, 0), COVEY_ETIMEDOUT);
    gate_open(gate);
    covey_pool_free(own_pool);
    assert_int_equal(take_number(future), 55);
}

static TASK(shut_down_own_pool)
{
    return return_number(task, covey_pool_shutdown(own_pool, COVEY_SHUTDOWN_DRAIN, COVEY_FOREVER));
}

POOL_TEST(a_task_may_start_its_pools_shutdown_but_not_wait_for_it, SHARES_MEMORY)
{
    own_pool = new_pool(2);
    assert_int_equal(take_number(submit(own_pool, shut_down_own_pool, NULL, 0)), COVEY_EDEADLOCK);
    assert_status(covey_submit(own_pool, task_nothing, NULL, 0, NULL), COVEY_ECLOSED);
    covey_pool_free(own_pool);
}

static TASK(free_own_pool)
{
    gate_pass(gate_in(arg));
    covey_pool_free(own_pool);
    return 0;
}

POOL_TEST(a_task_may_free_its_pool, SHARES_MEMORY)
{
    own_pool = new_pool(1);
    struct gate gate = gate_new();
    covey_future *freeing = start_at(own_pool, free_own_pool, gate);
    covey_future *queued = submit_number(own_pool, task_square, 3);
    gate_open(gate);
    assert_succeeds(freeing);
    assert_int_equal(take_number(queued), 9);
}

/* Its number is the kind of pool to make. */
static TASK(use_an_inner_pool)
{
    covey_pool *pool;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.kind = (int32_t)number_in(arg);
    options.workers = 2;
    require(covey_pool_new(&pool, &options) == COVEY_OK);
    if (options.kind == COVEY_PROCESSES) {
        covey_future *crash = spawn(pool, task_raise, SIGSEGV);
        require(covey_future_result(crash, PATIENCE, NULL, NULL) == COVEY_ECRASHED);
        covey_future_free(crash);
    }
    int64_t square = join(spawn(pool, task_square, 12));
    covey_pool_free(pool);
    return return_number(task, square);
}

POOL_TEST(a_task_may_make_a_pool, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    assert_int_equal(take_number(submit_number(pool, use_an_inner_pool, COVEY_PROCESSES)), 144);
    assert_int_equal(take_number(submit_number(pool, use_an_inner_pool, COVEY_THREADS)), 144);
    covey_pool_free(pool);
}

static TASK(wait_on_an_inner_pool)
{
    covey_pool *pool;
    require(covey_pool_new(&pool, NULL) == COVEY_OK);
    require(covey_submit(pool, task_pass, arg, size, NULL) == COVEY_OK);
    covey_pool_free(pool);
    return 0;
}

POOL_TEST(a_stop_ends_the_workers_of_an_inner_pool, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    struct gate inner = gate_new();
    covey_future *future = start_at(pool, wait_on_an_inner_pool, inner);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    eventually(process_ended(gate_pid(inner)));
    covey_pool_free(pool);
}
