/* Loops over arrays that lie in buffers, on which processes work in place. */
#include "support/test.h"

#include "support/snapshots.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define ITEMS ((size_t)100000)
#define BYTES (ITEMS * sizeof(int64_t))

static covey_buffer *new_buffer(size_t size)
{
    covey_buffer *buffer;
    assert_ok(covey_buffer_new(&buffer, size));
    return buffer;
}

static int64_t *count_up(int64_t *items)
{
    for (size_t i = 0; i < ITEMS; i++)
        items[i] = (int64_t)i;
    return items;
}

static void assert_tripled(const int64_t *items)
{
    for (size_t i = 0; i < ITEMS; i++)
        require(items[i] == 3 * (int64_t)i);
}

static int triple(UNUSED covey_task *task, UNUSED size_t first, size_t count, const void *in,
                  void *out)
{
    for (size_t i = 0; i < count; i++)
        ((int64_t *)out)[i] = 3 * ((const int64_t *)in)[i];
    return 0;
}

static int run_loop(covey_pool *pool, covey_range_fn *fn, const int64_t *in, int64_t *out,
                    const covey_submit_options *submit)
{
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.submit = submit;
    return covey_for(pool, fn, ITEMS, in, sizeof *in, out, sizeof *out, &options);
}

POOL_TEST(a_loop_gives_the_same_output_whichever_of_its_arrays_lie_in_buffers, ANY_POOL)
{
    static int64_t private_items[ITEMS];
    covey_pool *pool = new_pool(2);
    covey_buffer *one = new_buffer(2 * BYTES + 16);
    covey_buffer *other = new_buffer(BYTES);
    int64_t *in_one = covey_buffer_data(one, NULL);
    int64_t *arrays[] = {private_items, in_one + 1, in_one + ITEMS + 2,
                         covey_buffer_data(other, NULL)};
    for (size_t in = 0; in < COUNT(arrays); in++) {
        for (size_t out = 0; out < COUNT(arrays); out++) {
            fill_pattern(arrays[out], BYTES, 1);
            assert_ok(run_loop(pool, triple, count_up(arrays[in]), arrays[out], NULL));
            assert_tripled(arrays[out]);
            assert_true(in_one[0] == 0 && in_one[ITEMS + 1] == 0);
        }
    }
    covey_buffer_free(one);
    covey_buffer_free(other);
    covey_pool_free(pool);
}

/* The task's buffer has the input and then the output. */
static int triple_in_the_buffer(covey_task *task, size_t first, size_t count, const void *in,
                                void *out)
{
    int64_t *items = covey_task_buffer(task, NULL);
    require(in == items + first && out == items + ITEMS + first);
    return triple(task, first, count, in, out);
}

/* A copy of the output would not have what the caller left there. */
static int add_to_output(UNUSED covey_task *task, UNUSED size_t first, size_t count, const void *in,
                         void *out)
{
    require((const int64_t *)in + ITEMS == out);
    for (size_t i = 0; i < count; i++)
        ((int64_t *)out)[i] += 2 * ((const int64_t *)in)[i];
    return 0;
}

POOL_TEST(a_loop_works_in_place_in_a_buffer, LOCAL)
{
    covey_pool *pool = new_pool(2);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.buffer = new_buffer(2 * BYTES);
    int64_t *items = count_up(covey_buffer_data(options.buffer, NULL));
    assert_ok(run_loop(pool, triple_in_the_buffer, items, items + ITEMS, &options));
    assert_tripled(items + ITEMS);
    assert_ok(run_loop(pool, add_to_output, items, count_up(items + ITEMS), NULL));
    assert_tripled(items + ITEMS);
    covey_buffer_free(options.buffer);
    covey_pool_free(pool);
    assert_int_equal(snapshot_bytes(), 0);
}

/* The first range to finish its items dies. */
static int triple_and_die_once(covey_task *task, size_t first, size_t count, const void *in,
                               void *out)
{
    triple(task, first, count, in, out);
    if (first > 0 && atomic_fetch_add((atomic_int *)covey_task_buffer(task, NULL), 1) == 0)
        die_of(SIGKILL);
    return 0;
}

POOL_TEST(a_retry_changes_no_item_in_a_buffer_twice, LOCAL | ISOLATES)
{
    covey_pool *pool = new_pool(2);
    covey_buffer *buffer = new_buffer(BYTES);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.buffer = new_buffer(sizeof(atomic_int));
    options.retries = 1;
    int64_t *items = count_up(covey_buffer_data(buffer, NULL));
    assert_ok(run_loop(pool, triple_and_die_once, items, items, &options));
    assert_tripled(items);
    assert_int_equal(stats_of(pool).retries, 1);
    covey_buffer_free(options.buffer);
    covey_buffer_free(buffer);
    covey_pool_free(pool);
}

static TASK(use_up_descriptors)
{
    struct rlimit limit;
    require(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = number_in(arg) ? 0 : limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit);
}

POOL_TEST(a_worker_that_cannot_map_a_buffer_fails_only_the_work_that_needs_it, LOCAL | ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.buffer = new_buffer(BYTES);
    int64_t *items = count_up(covey_buffer_data(options.buffer, NULL));
    assert_succeeds(submit_number(pool, use_up_descriptors, true));
    assert_refused(run_loop(pool, triple, items, items, NULL), COVEY_EFAILED, "shared memory");
    assert_ends(submit_with(pool, task_nothing, NULL, 0, &options), COVEY_EFAILED, "shared memory");
    assert_succeeds(submit_number(pool, use_up_descriptors, false));
    assert_ok(run_loop(pool, triple, items, items, NULL));
    assert_tripled(items);
    covey_buffer_free(options.buffer);
    covey_pool_free(pool);
}
