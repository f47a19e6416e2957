/* covey_reduce, and the context of a loop. */
#include "support/test.h"

#include <stdlib.h>
#include <string.h>

#define ITEMS 600011

#define RANGE(name)                                                                                \
    int name(UNUSED covey_task *task, UNUSED size_t first, UNUSED size_t count,                    \
             UNUSED const void *in, UNUSED void *out)

static double values[ITEMS];

static RANGE(add_values)
{
    for (size_t i = 0; i < count; i++)
        *(double *)out += ((const double *)in)[i];
    return 0;
}

static void add(UNUSED void *context, void *left, const void *right)
{
    *(double *)left += *(const double *)right;
}

/* In the order that covey.h promises. */
static double sum_in_blocks(size_t count)
{
    size_t blocks = count < 128 ? count : count / 4096 < 128 ? 128 : count / 4096;
    double total = 0;
    for (size_t block = 0, next = 0; block < blocks; block++) {
        double partial = 0;
        for (size_t i = 0; i < count / blocks + (block < count % blocks); i++)
            partial += values[next++];
        total += partial;
    }
    return total;
}

POOL_TEST(a_floating_point_sum_depends_only_on_the_count, ANY_POOL)
{
    for (size_t i = 0; i < ITEMS; i++)
        values[i] = (i % 3 ? 1e9 : -2e9) / (double)(i % 1013 + 1);
    const size_t counts[] = {0, 1, 5, 129, 1000, ITEMS};
    for (int workers = 1; workers <= 3; workers += 2) {
        covey_pool *pool = new_pool(workers);
        for (size_t c = 0; c < COUNT(counts); c++) {
            double sum = 0;
            double expected = sum_in_blocks(counts[c]);
            assert_ok(covey_reduce(pool, add_values, add, counts[c], values, sizeof *values, &sum,
                                   sizeof sum, NULL));
            assert_memory_equal(&sum, &expected, sizeof sum);
        }
        covey_pool_free(pool);
    }
}

/* So large that the partial results take several rounds. */
struct interval {
    size_t first;
    size_t end;
    char identity[140000];
};

static RANGE(cover)
{
    struct interval *interval = out;
    require(interval->end == 0 && interval->identity[sizeof interval->identity - 1] == 'i');
    require(*(const double *)in == (double)first);
    require(strcmp(covey_task_loop_context(task), "context") == 0);
    interval->first = first;
    interval->end = first + count;
    return 0;
}

static void append(void *context, void *left, const void *right)
{
    require(strcmp(context, "context") == 0);
    require(((struct interval *)left)->end == ((const struct interval *)right)->first);
    ((struct interval *)left)->end = ((const struct interval *)right)->end;
}

POOL_TEST(large_partial_results_start_as_the_identity_and_combine_in_order, ANY_POOL)
{
    static struct interval whole;
    memset(&whole, 'i', sizeof whole);
    whole.end = 0;
    for (size_t i = 0; i < 1000; i++)
        values[i] = (double)i;
    covey_pool *pool = new_pool(2);
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.context = (char[]){"context"};
    options.context_size = sizeof "context";
    assert_ok(covey_reduce(pool, cover, append, 1000, values, sizeof *values, &whole, sizeof whole,
                           &options));
    assert_int_equal(whole.first, 0);
    assert_int_equal(whole.end, 1000);
    covey_pool_free(pool);
}

static RANGE(fail_at_700)
{
    *(double *)out = 1;
    return first <= 700 && 700 < first + count ? covey_fail(task, 9, "bad item") : 0;
}

POOL_TEST(a_reduction_that_fails_leaves_its_result_alone, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    double sum = 0;
    covey_future *failure;
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.failure = &failure;
    assert_refused(covey_reduce(pool, fail_at_700, add, 1000, NULL, 0, &sum, sizeof sum, &options),
                   COVEY_EFAILED, "bad item");
    assert_true(sum == 0);
    assert_true(backend->traits & SHARES_MEMORY ? !failure : report_of(failure).code == 9);
    covey_future_free(failure);
    assert_refused(covey_reduce(pool, add_values, NULL, 1, values, 8, &sum, 8, NULL), COVEY_EINVAL,
                   "combines");
    assert_refused(covey_reduce(pool, add_values, add, 1, values, 8, NULL, 8, NULL), COVEY_EINVAL,
                   "NULL");
    assert_refused(covey_reduce(pool, add_values, add, 1, values, 8, &sum, 0, NULL), COVEY_EINVAL,
                   "size");
    covey_pool_free(pool);
}

static RANGE(write_context)
{
    for (size_t i = 0; i < count; i++)
        ((double *)out)[i] = *(const double *)covey_task_loop_context(task);
    return 0;
}

static TASK(expect_no_loop_context)
{
    return covey_task_loop_context(task) != NULL;
}

POOL_TEST(a_context_needs_a_size_only_where_it_is_copied, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.context = &(double){2.5};
    bool copies = !(backend->traits & SHARES_MEMORY);
    assert_refused(covey_for(pool, write_context, 100, NULL, 0, values, 8, &options),
                   copies ? COVEY_ENOTSUP : COVEY_OK, copies ? "context_size" : "");
    options.context = &(double){3.5};
    options.context_size = sizeof(double);
    assert_ok(covey_for(pool, write_context, 100, NULL, 0, values, 8, &options));
    assert_true(values[0] == 3.5 && values[99] == 3.5);
    assert_succeeds(submit(pool, expect_no_loop_context, NULL, 0));
    options.context = NULL;
    assert_refused(covey_for(pool, write_context, 100, NULL, 0, values, 8, &options), COVEY_EINVAL,
                   "context");
    covey_pool_free(pool);
}
