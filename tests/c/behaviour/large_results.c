/* Results that are large enough to be written once, in a block that the owner maps. */
#include "support/snapshots.h"
#include "support/test.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define LARGE (((size_t)8 << 20) + 1234)

/* Its number is the value of every byte. */
static TASK(make_large)
{
    void *result = covey_return_buffer(task, LARGE);
    if (result)
        memset(result, (int)number_in(arg), LARGE);
    return 0;
}

static bool is_filled_with(const unsigned char *data, size_t size, int value)
{
    return size == LARGE && data[0] == value && memcmp(data, data + 1, size - 1) == 0;
}

static bool gives_large(covey_future *future, int value)
{
    const void *data;
    size_t size;
    return covey_future_result(future, PATIENCE, &data, &size) == COVEY_OK &&
           is_filled_with(data, size, value);
}

static TASK(check_input)
{
    size_t input_size;
    const void *input = covey_task_input(task, 0, &input_size);
    return return_number(task, is_filled_with(input, input_size, (int)number_in(arg)));
}

static covey_future *check_after(covey_pool *pool, covey_future *input, int64_t value)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.after = &input;
    options.after_count = 1;
    return submit_with(pool, check_input, &value, sizeof value, &options);
}

POOL_TEST(a_large_result_is_in_memory_once_for_the_owner_and_all_dependents, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(2);
    covey_future *made = submit_number(pool, make_large, 7);
    assert_true(gives_large(made, 7));
    size_t bytes = snapshot_bytes();
    assert_in_range(bytes, LARGE, LARGE + LARGE / 2);
    for (int i = 0; i < 2; i++)
        assert_int_equal(take_number(check_after(pool, made, 7)), true);
    assert_in_range(snapshot_bytes(), LARGE, LARGE + LARGE / 2);
    covey_pool_free(pool);
    assert_true(gives_large(made, 7));
    covey_future_free(made);
    assert_int_equal(snapshot_bytes(), 0);
}

POOL_TEST(later_results_never_overwrite_one_that_is_in_use, ISOLATES)
{
    covey_pool *pool = new_pool(2);
    covey_future *kept = submit_number(pool, make_large, 1);
    for (int value = 2; value < 5; value++) {
        covey_future *made = submit_number(pool, make_large, value);
        covey_future *checked = check_after(pool, made, value);
        covey_future_free(made);
        assert_int_equal(take_number(checked), true);
    }
    assert_true(gives_large(kept, 1));
    covey_future_free(kept);
    covey_pool_free(pool);
}

static void *last_buffer;

static TASK(make_large_and_remember)
{
    last_buffer = covey_return_buffer(task, LARGE);
    memset(last_buffer, 1, LARGE);
    return 0;
}

/* A write through the kernel fails where a store would crash. */
static TASK(write_to_last_buffer)
{
    int ends[2];
    require(pipe(ends) == 0 && write(ends[1], "stray", 5) == 5);
    bool has_written = read(ends[0], last_buffer, 5) == 5;
    close(ends[0]);
    close(ends[1]);
    return return_number(task, has_written);
}

POOL_TEST(a_large_result_is_out_of_its_writers_reach, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(1);
    covey_future *made = submit(pool, make_large_and_remember, NULL, 0);
    assert_int_equal(take_number(submit(pool, write_to_last_buffer, NULL, 0)), false);
    assert_true(gives_large(made, 1));
    covey_future_free(made);
    covey_pool_free(pool);
}

POOL_TEST(a_forked_child_keeps_a_large_result_that_its_parent_frees, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(1);
    struct gate freed = gate_new();
    covey_future *made = submit_number(pool, make_large, 3);
    assert_true(gives_large(made, 3));
    pid_t child = fork();
    if (child == 0) {
        gate_pass(freed);
        _exit(gives_large(made, 3) ? 0 : 1);
    }
    covey_future_free(made);
    made = submit_number(pool, make_large, 4);
    assert_true(gives_large(made, 4));
    gate_open(freed);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    covey_future_free(made);
    covey_pool_free(pool);
}

static TASK(make_large_and_fail)
{
    make_large(task, arg, size);
    return covey_fail(task, 1, "second thoughts");
}

static TASK(make_large_and_die)
{
    make_large(task, arg, size);
    die_of(SIGKILL);
}

POOL_TEST(a_block_that_gets_no_result_is_freed_at_once, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(1);
    assert_ends(submit_number(pool, make_large_and_fail, 1), COVEY_EFAILED, "second thoughts");
    assert_int_equal(snapshot_bytes(), 0);
    assert_ends(submit_number(pool, make_large_and_die, 1), COVEY_ECRASHED, "SIGKILL");
    assert_int_equal(snapshot_bytes(), 0);
    covey_pool_free(pool);
}

static TASK(make_large_under_a_file_size_limit)
{
    struct rlimit before;
    require(getrlimit(RLIMIT_FSIZE, &before) == 0);
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGE / 2, before.rlim_max}) == 0);
    make_large(task, arg, size);
    require(setrlimit(RLIMIT_FSIZE, &before) == 0);
    return 0;
}

POOL_TEST(a_large_result_with_no_room_fails_its_task_alone, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(1);
    covey_future *refused = submit_number(pool, make_large_under_a_file_size_limit, 1);
    covey_future *next = submit_number(pool, make_large, 2);
    assert_int_equal(report_of(refused).code, COVEY_ENOMEM);
    assert_ends(refused, COVEY_EFAILED, "shared memory");
    assert_true(gives_large(next, 2));
    assert_int_equal(stats_of(pool).restarts, 0);
    covey_future_free(next);
    covey_pool_free(pool);
}
