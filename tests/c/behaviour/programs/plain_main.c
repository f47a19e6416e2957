/* Process pools in a program whose main() does not call covey_main(). */
#include "support/test.h"

static int64_t set_by_the_host;

static TASK(read_global)
{
    return return_number(task, set_by_the_host);
}

TEST(workers_are_forked_by_default)
{
    covey_pool *pool;
    set_by_the_host = 5;
    assert_ok(covey_pool_new(&pool, NULL));
    assert_int_equal(take_number(submit(pool, read_global, NULL, 0)), 5);
    covey_pool_free(pool);
}

TEST(a_fresh_run_is_refused)
{
    covey_pool *pool;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.start = COVEY_START_EXEC;
    assert_int_not_equal(covey_pool_new(&pool, &options), COVEY_OK);
    assert_contains(covey_last_error(), "covey_main");
    assert_null(pool);
}

int main(int argc, char **argv)
{
    return run_cases(argc, argv, NULL, 0);
}
