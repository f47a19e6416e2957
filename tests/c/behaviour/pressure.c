/* Back-pressure: pools with a bound on the number or the bytes of their tasks. */
#include "support/test.h"

#include <stdatomic.h>

#define BOUND 64

static char bytes[100000];

static covey_pool *new_bounded_pool(uint64_t max_pending, uint64_t max_pending_bytes)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.max_pending = max_pending;
    options.max_pending_bytes = max_pending_bytes;
    return new_pool_with(&options);
}

static int offer(covey_pool *pool, size_t size, int64_t timeout_ns, covey_future **future)
{
    return covey_submit_with(pool, task_nothing, bytes, size, NULL, timeout_ns, future);
}

/* Fills a pool that is bounded by BOUND tasks, and returns the gate that holds its workers. */
static struct gate fill(covey_pool *pool, covey_future **last)
{
    struct gate busy = occupy(pool);
    for (uint64_t pending = stats_of(pool).workers + 1; pending <= BOUND; pending++)
        assert_ok(offer(pool, 0, 0, pending == BOUND ? last : NULL));
    return busy;
}

POOL_TEST(a_full_pool_refuses_at_once_or_after_a_wait, ANY_POOL)
{
    covey_pool *pool = new_bounded_pool(BOUND, 0);
    covey_future *last;
    struct gate busy = fill(pool, &last);
    covey_future *refused = last;
    assert_status(offer(pool, 0, 0, &refused), COVEY_ETIMEDOUT);
    assert_null(refused);
    int64_t start = now_ns();
    assert_status(offer(pool, 0, A_MOMENT, NULL), COVEY_ETIMEDOUT);
    assert_true(now_ns() - start >= A_MOMENT);
    assert_int_equal(stats_of(pool).submitted, BOUND);

    assert_ok(covey_future_cancel(last));
    covey_future_free(last);
    assert_ok(offer(pool, 0, 0, NULL));
    assert_status(offer(pool, 0, 0, NULL), COVEY_ETIMEDOUT);
    gate_open(busy);
    covey_pool_free(pool);
}

#define STILL_BLOCKED 1

static atomic_int submit_status;

static void *submit_one(void *pool)
{
    submit_status = covey_submit(pool, task_nothing, NULL, 0, NULL);
    return NULL;
}

static pthread_t start_blocked_submit(covey_pool *pool)
{
    submit_status = STILL_BLOCKED;
    pthread_t thread = start_thread(submit_one, pool);
    sleep_ns(A_MOMENT);
    assert_int_equal(submit_status, STILL_BLOCKED);
    return thread;
}

POOL_TEST(a_submit_blocks_until_there_is_room, ANY_POOL)
{
    covey_pool *pool = new_bounded_pool(BOUND, 0);
    struct gate busy = fill(pool, NULL);
    pthread_t submitter = start_blocked_submit(pool);
    gate_open(busy);
    pthread_join(submitter, NULL);
    assert_ok(submit_status);
    covey_pool_free(pool);
}

POOL_TEST(a_shutdown_wakes_a_blocked_submit, ANY_POOL)
{
    covey_pool *pool = new_bounded_pool(BOUND, 0);
    struct gate busy = fill(pool, NULL);
    pthread_t submitter = start_blocked_submit(pool);
    assert_status(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, 0), COVEY_ETIMEDOUT);
    pthread_join(submitter, NULL);
    assert_status(submit_status, COVEY_ECLOSED);
    gate_open(busy);
    covey_pool_free(pool);
}

POOL_TEST(whoever_sees_a_task_end_finds_its_room_free, ANY_POOL)
{
    covey_pool *pool = new_bounded_pool(1, 0);
    for (int i = 0; i < 500; i++) {
        covey_future *future;
        assert_ok(offer(pool, 0, 0, &future));
        assert_succeeds(future);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_pool_bounds_the_bytes_of_its_arguments, ANY_POOL)
{
    covey_pool *pool = new_bounded_pool(0, 10000);
    struct gate busy = occupy(pool);
    size_t room = 10000 - stats_of(pool).workers * sizeof busy;
    assert_ok(offer(pool, 6000, 0, NULL));
    assert_status(offer(pool, room - 6000 + 1, 0, NULL), COVEY_ETIMEDOUT);
    assert_ok(offer(pool, room - 6000, 0, NULL));
    assert_status(offer(pool, 1, 0, NULL), COVEY_ETIMEDOUT);
    gate_open(busy);
    assert_ok(offer(pool, 6000, PATIENCE, NULL));
    covey_pool_free(pool);
}

POOL_TEST(an_argument_past_the_bound_goes_alone, ANY_POOL)
{
    covey_pool *pool = new_bounded_pool(0, 10000);
    struct gate busy = occupy(pool);
    assert_status(offer(pool, sizeof bytes, 0, NULL), COVEY_ETIMEDOUT);
    gate_open(busy);

    struct {
        struct gate gate;
        char ballast[20000];
    } large = {.gate = gate_new()};
    covey_future *future = submit(pool, task_pass, &large, sizeof large);
    assert_status(offer(pool, 1, 0, NULL), COVEY_ETIMEDOUT);
    gate_open(large.gate);
    assert_succeeds(future);
    covey_pool_free(pool);
}
