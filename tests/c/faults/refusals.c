/* Each allocation and system call in the owner fails in turn: no crash, leak or lost future. */
#include "faults/common.h"
#include "faults/seam.h"
#include "faults/sweep.h"

#include <signal.h>
#include <string.h>

#define LARGE 200000
#define ITEMS 4

static unsigned char bytes[LARGE];

/* The future must end as wanted, or else for a lack of memory for its result. It is freed. */
static void expect(covey_future *future, int wanted, size_t echoed)
{
    const void *data;
    size_t size;
    int status = covey_future_result(future, PATIENCE, &data, &size);
    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    require(covey_future_info(future, &report) == COVEY_OK);
    require(status == wanted || (status == COVEY_EFAILED && report.code == COVEY_ENOMEM));
    if (status == COVEY_OK)
        require(size == echoed && memcmp(data, bytes, size) == 0);
    else
        require(covey_future_message(future)[0] != '\0');
    covey_future_free(future);
}

static void run(covey_pool *pool, covey_fn *fn, const void *arg, size_t size, int wanted)
{
    covey_future *future;
    if (worked(covey_submit(pool, fn, arg, size, &future)))
        expect(future, wanted, size);
}

static void echo_every_size(covey_pool *pool)
{
    static const size_t sizes[] = {8, 500, 5000, LARGE};
    for (size_t i = 0; i < COUNT(sizes); i++)
        run(pool, task_echo, bytes, sizes[i], COVEY_OK);
    run(pool, task_fail, &(int64_t){12345678}, sizeof(int64_t), COVEY_EFAILED);
    require(covey_pool_stats(pool, NULL) == COVEY_OK);
    require(covey_worker_stats(pool, 0, NULL) == COVEY_OK);
}

static TASK(wait_to_be_stopped)
{
    eventually(covey_task_stopping(task));
    return 0;
}

static void lose_workers(covey_pool *pool)
{
    if (backend->traits & ISOLATES)
        run(pool, task_raise, &(int64_t){SIGKILL}, sizeof(int64_t), COVEY_ECRASHED);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = 1;
    covey_future *future;
    if (worked(
            covey_submit_with(pool, wait_to_be_stopped, NULL, 0, &options, COVEY_FOREVER, &future)))
        expect(future, COVEY_EOVERTIME, 0);
}

static atomic_int callbacks_due;

static void count_callback(UNUSED covey_future *future, UNUSED void *context)
{
    callbacks_due--;
}

static void listen_to(covey_future *future)
{
    callbacks_due += worked(covey_future_on_done(future, count_callback, NULL));
    covey_set *set;
    if (!worked(covey_set_new(&set)))
        return;
    worked(covey_set_fd(set));
    bool added = worked(covey_set_add(set, future, NULL));
    covey_future_stop(future);
    require(covey_set_next(set, PATIENCE, NULL, NULL) == (added ? COVEY_OK : COVEY_EEND));
    covey_set_free(set);
}

static void share_and_listen(covey_pool *pool)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    covey_future *future;
    worked(covey_shared_new(&options.shared, pool, bytes, LARGE));
    bool submitted = worked(
        covey_submit_with(pool, wait_to_be_stopped, NULL, 0, &options, COVEY_FOREVER, &future));
    covey_shared_free(options.shared);
    if (submitted) {
        listen_to(future);
        require(covey_future_stop(future) == COVEY_OK);
        covey_future_free(future);
    }

    covey_promise *promise;
    if (worked(covey_promise_new(&promise, &future))) {
        bool kept = worked(covey_promise_return(promise, bytes, 500));
        covey_promise_free(promise);
        expect(future, kept ? COVEY_OK : COVEY_EBROKEN, 500);
    }
}

static int copy_range(UNUSED covey_task *task, UNUSED size_t first, size_t count, const void *in,
                      void *out)
{
    memcpy(out, in, count);
    return 0;
}

static void map_and_loop(covey_pool *pool)
{
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.order = COVEY_AS_COMPLETED;
    covey_map *map;
    if (worked(covey_map_array(&map, pool, task_nothing, bytes, ITEMS, 1, &options))) {
        int status;
        size_t count = 0;
        for (covey_future *future; !(status = covey_map_next(map, PATIENCE, &future, NULL));) {
            expect(future, COVEY_OK, 0);
            count++;
        }
        require(status == COVEY_EEND ? count == ITEMS : !worked(status));
        covey_map_free(map);
    }
    unsigned char copy[ITEMS];
    if (worked(covey_for(pool, copy_range, ITEMS, bytes, 1, copy, 1, NULL)))
        require(memcmp(copy, bytes, ITEMS) == 0);
}

static int keep_nothing(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                        UNUSED void **context)
{
    return 0;
}

static void live_a_pools_life(void)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.max_pending = 64;
    options.init = keep_nothing;
    options.init_arg = bytes;
    options.init_arg_size = 500;
    covey_pool *pool;
    if (!worked(backend->pool_new(&pool, &options)))
        return;
    echo_every_size(pool);
    lose_workers(pool);
    share_and_listen(pool);
    map_and_loop(pool);
    require(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE) == COVEY_OK);
    covey_pool_report report = stats_of(pool);
    require(report.queued + report.running + report.broken == 0);
    covey_pool_free(pool);
    require(callbacks_due == 0);
}

static void sweep_a_pools_life(bool lasting)
{
#ifdef SANITIZED
    if (backend->traits & FORKS)
        skip(); /* slow here, and it differs from the other way to start in one call */
#endif
    fill_pattern(bytes, sizeof bytes, 1);
    assert_true(refuse_each_in_turn(live_a_pools_life, lasting, NULL) > 40);
}

POOL_TEST(any_one_call_may_fail, LOCAL)
{
    sweep_a_pools_life(false);
}

POOL_TEST(any_call_may_keep_failing, LOCAL)
{
    sweep_a_pools_life(true);
}

#define IN_BLOCK ((size_t)8 << 20)

/* The bytes in between stay unwritten, which saves time. */
static TASK(return_block)
{
    char *result = covey_return_buffer(task, IN_BLOCK);
    result[0] = result[IN_BLOCK - 1] = 7;
    return 0;
}

static TASK(add_ends_in_buffer)
{
    const char *input = covey_task_input(task, 0, NULL);
    char *sum = covey_task_buffer(task, NULL);
    *sum = (char)(input[0] + input[IN_BLOCK - 1]);
    return 0;
}

static void pass_on(covey_pool *pool, covey_future *input)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.after = &input;
    options.after_count = 1;
    covey_future *future;
    if (worked(covey_buffer_new(&options.buffer, 1)) &&
        worked(covey_submit_with(pool, add_ends_in_buffer, NULL, 0, &options, COVEY_FOREVER,
                                 &future))) {
        if (covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_OK)
            require(*(char *)covey_buffer_data(options.buffer, NULL) == 14);
        expect(future, COVEY_OK, 0);
    }
    covey_buffer_free(options.buffer);
}

static void hand_over_a_large_result(void)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    covey_pool *pool;
    covey_future *future;
    if (!worked(backend->pool_new(&pool, &options)))
        return;
    if (worked(covey_submit(pool, return_block, NULL, 0, &future))) {
        const void *data;
        if (covey_future_result(future, PATIENCE, &data, NULL) == COVEY_OK) {
            require(((const char *)data)[0] == 7 && ((const char *)data)[IN_BLOCK - 1] == 7);
            pass_on(pool, future);
        } else {
            require(report_of(future).code == COVEY_ENOMEM);
        }
        covey_future_free(future);
    }
    covey_pool_free(pool);
}

POOL_TEST(any_one_call_for_a_large_result_or_a_buffer_may_fail, EXECS)
{
    assert_true(refuse_each_in_turn(hand_over_a_large_result, false, NULL) > 40);
}

/* The handler is registered once, so this needs a process that has made no handle yet. */
TEST(the_fork_handler_may_be_refused)
{
    const struct call *call = refusable_calls;
    while (strcmp(call->name, "pthread_atfork") != 0)
        call = call->next;
    covey_pool *pool;
    covey_set *set;
    covey_promise *promise;
    start_refusing(call, 0, true);
    assert_refused(covey_pool_new(&pool, NULL), COVEY_ENOMEM, "fork handler");
    assert_refused(covey_set_new(&set), COVEY_ENOMEM, "fork handler");
    assert_refused(covey_promise_new(&promise, NULL), COVEY_ENOMEM, "fork handler");
    assert_true(stop_refusing());
    assert_int_equal(count_leaks(), 0);
    assert_ok(covey_set_new(&set));
    covey_set_free(set);
}
