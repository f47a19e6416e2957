/* Buffers: memory that the owner and all workers read and write. */
#include "support/test.h"

#include "support/snapshots.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#define MIB ((size_t)1 << 20)

static covey_buffer *new_buffer(size_t size)
{
    covey_buffer *buffer;
    assert_ok(covey_buffer_new(&buffer, size));
    return buffer;
}

static covey_submit_options with_buffer(covey_buffer *buffer)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.buffer = buffer;
    return options;
}

/* Requires the pattern that its number names, and leaves the next. */
static TASK(advance_pattern)
{
    size_t buffer_size;
    void *data = covey_task_buffer(task, &buffer_size);
    require(data && (uintptr_t)data % 64 == 0);
    require(has_pattern(data, buffer_size, (uint64_t)number_in(arg)));
    fill_pattern(data, buffer_size, (uint64_t)number_in(arg) + 1);
    return return_number(task, (int64_t)buffer_size);
}

static TASK(has_no_buffer)
{
    size_t buffer_size = 1;
    return covey_task_buffer(task, &buffer_size) != NULL || buffer_size != 0;
}

POOL_TEST(the_owner_and_its_tasks_see_each_others_writes_to_a_buffer, LOCAL)
{
    static const size_t sizes[] = {0, 1, 100000, 3 * MIB + 1};
    covey_buffer *buffers[COUNT(sizes)] = {new_buffer(sizes[0]), new_buffer(sizes[1])};
    covey_pool *pool = new_pool(2);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        buffers[i] = buffers[i] ? buffers[i] : new_buffer(sizes[i]);
        size_t size;
        unsigned char *data = covey_buffer_data(buffers[i], &size);
        assert_int_equal(size, sizes[i]);
        assert_true(size == 0 || (data[0] == 0 && memcmp(data, data + 1, size - 1) == 0));
    }
    for (int64_t seed = 0; seed < 4; seed += 2) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            covey_submit_options options = with_buffer(buffers[i]);
            void *data = covey_buffer_data(buffers[i], NULL);
            fill_pattern(data, sizes[i], (uint64_t)seed);
            covey_future *future = submit_with(pool, advance_pattern, &seed, sizeof seed, &options);
            assert_int_equal(take_number(future), sizes[i]);
            assert_true(has_pattern(data, sizes[i], (uint64_t)seed + 1));
            assert_succeeds(submit(pool, has_no_buffer, NULL, 0));
        }
    }
    covey_pool_free(pool);
    for (size_t i = 0; i < COUNT(sizes); i++)
        covey_buffer_free(buffers[i]);
}

static TASK(copy_shared_data_to_buffer)
{
    size_t shared_size;
    const void *shared = covey_task_shared(task, &shared_size);
    memcpy(covey_task_buffer(task, NULL), shared, shared_size);
    return return_number(task, (int64_t)shared_size);
}

POOL_TEST(a_task_can_have_both_shared_data_and_a_buffer, LOCAL)
{
    static unsigned char bytes[MIB];
    covey_pool *pool = new_pool(1);
    covey_submit_options options = with_buffer(new_buffer(sizeof bytes));
    for (size_t size = 16; size <= sizeof bytes; size *= 256) {
        fill_pattern(bytes, size, size);
        assert_ok(covey_shared_new(&options.shared, pool, bytes, size));
        covey_future *future = submit_with(pool, copy_shared_data_to_buffer, NULL, 0, &options);
        covey_shared_free(options.shared);
        assert_int_equal(take_number(future), size);
        assert_true(has_pattern(covey_buffer_data(options.buffer, NULL), size, size));
    }
    covey_buffer_free(options.buffer);
    covey_pool_free(pool);
}

/* Adds its number to the buffer's first, and gives what that was. */
static TASK(add_to_buffer)
{
    _Atomic int64_t *sum = covey_task_buffer(task, NULL);
    return return_number(task, atomic_fetch_add(sum, number_in(arg)));
}

POOL_TEST(a_freed_buffer_lasts_for_its_tasks_and_maps_and_then_its_memory_goes, LOCAL)
{
    static int64_t ones[3000];
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    covey_pool *pool = new_pool(2);
    covey_submit_options options = with_buffer(new_buffer(2 * MIB));
    covey_map_options map_options = COVEY_MAP_OPTIONS_INIT;
    map_options.submit = &options;
    covey_map *map;
    assert_ok(
        covey_map_array(&map, pool, add_to_buffer, ones, COUNT(ones), sizeof *ones, &map_options));
    covey_promise *promise;
    covey_future *input;
    assert_ok(covey_promise_new(&promise, &input));
    options.after = &input;
    options.after_count = 1;
    covey_future *last = submit_with(pool, add_to_buffer, ones, sizeof *ones, &options);
    covey_buffer_free(options.buffer);

    for (covey_future *future; covey_map_next(map, PATIENCE, &future, NULL) == COVEY_OK;)
        assert_succeeds(future);
    covey_map_free(map);
    assert_true(snapshot_bytes() >= 2 * MIB);
    assert_ok(covey_promise_return(promise, NULL, 0));
    assert_int_equal(take_number(last), COUNT(ones));
    eventually(snapshot_bytes() < MIB);
    covey_promise_free(promise);
    covey_future_free(input);
    covey_pool_free(pool);
}

static TASK(count_attempts_and_die_twice)
{
    int64_t *attempts = covey_task_buffer(task, NULL);
    if (++*attempts <= 2)
        die_of(SIGKILL);
    return return_number(task, *attempts);
}

POOL_TEST(a_buffer_keeps_what_a_crashed_task_wrote, LOCAL | ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = with_buffer(new_buffer(2 * MIB));
    options.retries = 2;
    assert_int_equal(
        take_number(submit_with(pool, count_attempts_and_die_twice, NULL, 0, &options)), 3);
    covey_buffer_free(options.buffer);
    eventually(snapshot_bytes() < MIB);
    covey_pool_free(pool);
}

static void use_parents_buffer(void *buffer)
{
    size_t size = 1;
    require(covey_buffer_data(buffer, &size) == NULL && size == 0);
    covey_pool_options threads = COVEY_POOL_OPTIONS_INIT;
    threads.kind = COVEY_THREADS;
    covey_pool *pool;
    require(covey_pool_new(&pool, &threads) == COVEY_OK);
    covey_submit_options options = with_buffer(buffer);
    require(covey_submit_with(pool, task_nothing, NULL, 0, &options, 0, NULL) == COVEY_EFORKED);
    covey_pool_free(pool);
    covey_buffer_free(buffer);
}

TEST(a_buffer_belongs_to_the_process_that_made_it)
{
    covey_buffer *buffer = new_buffer(100);
    fill_pattern(covey_buffer_data(buffer, NULL), 100, 1);
    run_in_child(use_parents_buffer, buffer);
    assert_true(has_pattern(covey_buffer_data(buffer, NULL), 100, 1));
    covey_buffer_free(buffer);
}

static void make_buffer_past_the_file_size_limit(UNUSED void *context)
{
    covey_buffer *buffer;
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}) == 0);
    require(covey_buffer_new(&buffer, 2 * MIB) == COVEY_ESYSTEM && !buffer);
    require(strstr(covey_last_error(), "ulimit -f"));
}

TEST(a_buffer_that_cannot_be_made_is_refused)
{
    covey_buffer *buffer;
    assert_refused(covey_buffer_new(NULL, 1), COVEY_EINVAL, "nowhere");
    assert_refused(covey_buffer_new(&buffer, SIZE_MAX), COVEY_ETOOBIG, "a buffer of");
    assert_null(buffer);
    assert_null(covey_buffer_data(NULL, NULL));
    covey_buffer_free(NULL);
    run_in_child(make_buffer_past_the_file_size_limit, NULL);
}

POOL_TEST(only_a_pool_on_one_machine_takes_a_buffer, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = with_buffer(new_buffer(1));
    int status = covey_submit_with(pool, task_nothing, NULL, 0, &options, COVEY_FOREVER, NULL);
    if (backend->traits & LOCAL)
        assert_ok(status);
    else
        assert_refused(status, COVEY_ENOTSUP, "one machine");
    covey_buffer_free(options.buffer);
    covey_pool_free(pool);
}
