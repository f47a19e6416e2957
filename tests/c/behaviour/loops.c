/* covey_for: a loop over the ranges of arrays. */
#include "support/test.h"

#include <signal.h>
#include <string.h>

#define ITEMS 300007

#define RANGE(name)                                                                                \
    int name(UNUSED covey_task *task, UNUSED size_t first, UNUSED size_t count,                    \
             UNUSED const void *in, UNUSED void *out)

/* Three bytes, so that no range is aligned by luck. */
struct pixel {
    uint8_t channel[3];
};

static struct pixel pixels[ITEMS];
static uint64_t sums[ITEMS + 1];

static uint64_t sum_of(struct pixel pixel, size_t index)
{
    return index * 1000 + pixel.channel[0] + pixel.channel[1] + pixel.channel[2];
}

static RANGE(add_channels)
{
    require(count > 0);
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)out)[i] = sum_of(((const struct pixel *)in)[i], first + i);
    return 0;
}

POOL_TEST(a_loop_fills_its_output_and_nothing_more, ANY_POOL)
{
    covey_pool *pool = new_pool(3);
    const size_t counts[] = {0, 1, 2, 3, 64, 1001, ITEMS};
    fill_pattern(pixels, sizeof pixels, 1);
    for (size_t c = 0; c < COUNT(counts); c++) {
        memset(sums, 0xff, sizeof sums);
        assert_ok(covey_for(pool, add_channels, counts[c], pixels, sizeof *pixels, sums,
                            sizeof *sums, NULL));
        for (size_t i = 0; i < counts[c]; i++)
            assert_int_equal(sums[i], sum_of(pixels[i], i));
        assert_int_equal(sums[counts[c]], UINT64_MAX);
    }
    covey_pool_free(pool);
}

static RANGE(write_indices)
{
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)out)[i] = first + i;
    return 0;
}

static RANGE(add_shared)
{
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)out)[i] =
            ((const uint64_t *)in)[i] + (uint64_t)number_in(covey_task_shared(task, NULL));
    return 0;
}

#define EACH(options)                                                                              \
    &(covey_for_options)                                                                           \
    {                                                                                              \
        .size = sizeof(covey_for_options), .submit = &(options)                                    \
    }

static covey_submit_options sharing(covey_pool *pool, const void *data, size_t size)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    assert_ok(covey_shared_new(&options.shared, pool, data, size));
    return options;
}

POOL_TEST(a_loop_works_with_no_input_and_in_place, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_submit_options options = sharing(pool, &(int64_t){5}, 8);
    assert_ok(covey_for(pool, write_indices, ITEMS, NULL, 0, sums, 8, NULL));
    assert_ok(covey_for(pool, add_shared, ITEMS, sums, 8, sums, 8, EACH(options)));
    for (size_t i = 0; i < ITEMS; i++)
        assert_int_equal(sums[i], i + 5);
    covey_shared_free(options.shared);
    covey_pool_free(pool);
}

static RANGE(double_in_place)
{
    require(in == out);
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)out)[i] *= 2;
    return 0;
}

POOL_TEST(one_array_for_input_and_output_is_one_in_the_body_too, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    assert_ok(covey_for(pool, write_indices, ITEMS, NULL, 0, sums, 8, NULL));
    assert_ok(covey_for(pool, double_in_place, ITEMS, sums, 8, sums, 8, NULL));
    for (size_t i = 0; i < ITEMS; i++)
        assert_int_equal(sums[i], 2 * i);
    covey_pool_free(pool);
}

POOL_TEST(arrays_may_touch_but_not_overlap, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_range_fn *body = write_indices;
    assert_ok(covey_for(pool, body, 10, sums, 8, sums + 10, 8, NULL));
    assert_ok(covey_for(pool, body, 10, sums + 10, 8, sums, 8, NULL));
    assert_refused(covey_for(pool, body, 10, sums, 8, sums + 9, 8, NULL), COVEY_EINVAL, "overlap");
    assert_refused(covey_for(pool, body, 10, sums + 9, 8, sums, 8, NULL), COVEY_EINVAL, "overlap");
    assert_refused(covey_for(pool, body, 10, sums, 4, sums, 8, NULL), COVEY_EINVAL, "overlap");
    covey_pool_free(pool);
}

static RANGE(expect_the_callers_arrays)
{
    require(in == &pixels[first] && out == &sums[first]);
    return 0;
}

POOL_TEST(threads_loop_over_the_callers_own_arrays, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(2);
    assert_ok(covey_for(pool, expect_the_callers_arrays, ITEMS, pixels, 3, sums, 8, NULL));
    covey_pool_free(pool);
}

static RANGE(meet)
{
    struct gate gate = gate_in(covey_task_shared(task, NULL));
    for (size_t i = 0; i < count; i++) {
        gate_arrive(gate);
        gate_await(gate, 2);
    }
    return 0;
}

POOL_TEST(a_loop_of_few_items_still_runs_them_side_by_side, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    struct gate gate = gate_new();
    covey_submit_options options = sharing(pool, &gate, sizeof gate);
    assert_ok(covey_for(pool, meet, 2, NULL, 0, NULL, 0, EACH(options)));
    assert_int_equal(gate_arrivals(gate), 2);
    covey_shared_free(options.shared);
    covey_pool_free(pool);
}

static RANGE(fail_at_1000)
{
    gate_arrive(gate_in(covey_task_shared(task, NULL)));
    return first <= 1000 && 1000 < first + count ? covey_fail(task, 1, "bad item %d", 1000) : 0;
}

POOL_TEST(a_loop_reports_a_failure_and_leaves_nothing_running, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    struct gate ranges = gate_new();
    covey_submit_options options = sharing(pool, &ranges, sizeof ranges);
    assert_refused(covey_for(pool, fail_at_1000, ITEMS, NULL, 0, NULL, 0, EACH(options)),
                   COVEY_EFAILED, "bad item 1000");
    int ran = gate_arrivals(ranges);
    assert_int_equal(stats_of(pool).queued + stats_of(pool).running, 0);
    covey_shared_free(options.shared);
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(ranges), ran);
}

static RANGE(crash_once)
{
    if (gate_arrive(gate_in(covey_task_shared(task, NULL))) == 0)
        die_of(SIGFPE);
    return write_indices(task, first, count, in, out);
}

POOL_TEST(a_loop_reports_a_crash_or_retries_the_range, ISOLATES)
{
    covey_pool *pool = new_pool(2);
    for (int retries = 0; retries <= 1; retries++) {
        struct gate gate = gate_new();
        covey_submit_options options = sharing(pool, &gate, sizeof gate);
        options.retries = retries;
        memset(sums, 0, sizeof sums);
        assert_refused(covey_for(pool, crash_once, ITEMS, NULL, 0, sums, 8, EACH(options)),
                       retries ? COVEY_OK : COVEY_ECRASHED, retries ? "" : "SIGFPE");
        covey_shared_free(options.shared);
    }
    for (size_t i = 0; i < ITEMS; i++)
        assert_int_equal(sums[i], i);
    covey_pool_free(pool);
}

static RANGE(run_until_stopped)
{
    eventually(covey_task_stopping(task));
    return 0;
}

POOL_TEST(a_time_limit_holds_for_each_range, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = A_MOMENT;
    assert_refused(covey_for(pool, run_until_stopped, 100, NULL, 0, NULL, 0, EACH(options)),
                   COVEY_EOVERTIME, "limit");
    covey_pool_free(pool);
}

POOL_TEST(a_loop_runs_on_a_pool_with_room_for_one_task, ANY_POOL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.max_pending = 1;
    covey_pool *pool = new_pool_with(&options);
    memset(sums, 0, sizeof sums);
    assert_ok(covey_for(pool, write_indices, ITEMS, NULL, 0, sums, 8, NULL));
    assert_int_equal(sums[ITEMS - 1], ITEMS - 1);
    covey_pool_free(pool);
}

static RANGE(give_a_result)
{
    return covey_return(task, "abc", 3);
}

POOL_TEST(a_range_that_gives_a_result_fails_its_loop, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_refused(covey_for(pool, give_a_result, 1, NULL, 0, sums, 8, NULL), COVEY_EFAILED,
                   "must not set a result");
    covey_pool_free(pool);
}

POOL_TEST(a_bad_loop_is_refused, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_refused(covey_for(NULL, meet, 1, NULL, 0, NULL, 0, NULL), COVEY_EINVAL, "pool");
    assert_refused(covey_for(pool, NULL, 1, NULL, 0, NULL, 0, NULL), COVEY_EINVAL, "function");
    assert_refused(covey_for(pool, meet, 1, NULL, 8, NULL, 0, NULL), COVEY_EINVAL, "NULL");
    assert_refused(covey_for(pool, meet, 1, NULL, 0, NULL, 8, NULL), COVEY_EINVAL, "NULL");
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.reserved = pool;
    assert_refused(covey_for(pool, meet, 1, NULL, 0, NULL, 0, &options), COVEY_ENOTSUP, "reserved");
    options.size = 0;
    assert_refused(covey_for(pool, meet, 1, NULL, 0, NULL, 0, &options), COVEY_EINVAL, "_INIT");
    assert_status(covey_for(pool, meet, SIZE_MAX / 4, sums, 8, NULL, 0, NULL), COVEY_ETOOBIG);
    assert_status(covey_for(pool, meet, SIZE_MAX / 4, NULL, 0, sums, 8, NULL), COVEY_ETOOBIG);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_refused(covey_for(pool, meet, 1, NULL, 0, NULL, 0, NULL), COVEY_ECLOSED, "shut");
    covey_pool_free(pool);
}
