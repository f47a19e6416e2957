/* Large shared data, which worker processes see through snapshots. */
#include "support/test.h"

#include "support/snapshots.h"

#include <signal.h>

#define SIZE (((size_t)3 << 20) + 5)

static unsigned char bytes[SIZE];

/* Its number is the pattern's seed. With a negative one, it dies after reading. */
static TASK(read_shared)
{
    size_t shared_size;
    const void *shared = covey_task_shared(task, &shared_size);
    int64_t seed = number_in(arg);
    bool is_right = has_pattern(shared, shared_size, (uint64_t)(seed < 0 ? -seed : seed));
    if (seed < 0)
        die_of(SIGKILL);
    return return_number(task, is_right ? (int64_t)shared_size : -1);
}

static covey_future *submit_reader(covey_pool *pool, covey_shared *shared, int64_t seed)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.shared = shared;
    return submit_with(pool, read_shared, &seed, sizeof seed, &options);
}

static covey_shared *share_pattern(covey_pool *pool, int64_t seed)
{
    covey_shared *shared;
    fill_pattern(bytes, SIZE, (uint64_t)seed);
    assert_ok(covey_shared_new(&shared, pool, bytes, SIZE));
    return shared;
}

POOL_TEST(large_shared_data_goes_when_its_last_task_ends, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    for (int64_t round = 0; round < 3; round++) {
        covey_shared *shared[] = {share_pattern(pool, 2 * round),
                                  share_pattern(pool, 2 * round + 1)};
        covey_future *futures[12];
        for (size_t i = 0; i < COUNT(futures); i++)
            futures[i] = submit_reader(pool, shared[i % 2], 2 * round + (int64_t)i % 2);
        covey_shared_free(shared[0]);
        covey_shared_free(shared[1]);
        for (size_t i = 0; i < COUNT(futures); i++)
            assert_int_equal(take_number(futures[i]), SIZE);
    }
    eventually(snapshot_bytes() == 0);
    covey_pool_free(pool);
}

POOL_TEST(large_shared_data_is_one_copy_that_a_killed_worker_does_not_keep, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(1);
    covey_shared *shared = share_pattern(pool, 1);
    assert_ends(submit_reader(pool, shared, -1), COVEY_ECRASHED, "SIGKILL");
    assert_int_equal(take_number(submit_reader(pool, shared, 1)), SIZE);
    assert_in_range(snapshot_bytes(), SIZE, SIZE + SIZE / 10);
    covey_future *last = submit_reader(pool, shared, -1);
    covey_shared_free(shared);
    assert_ends(last, COVEY_ECRASHED, "SIGKILL");
    eventually(snapshot_bytes() == 0);
    covey_pool_free(pool);
}
