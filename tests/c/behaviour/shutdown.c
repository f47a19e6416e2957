/* The ways in which a pool ends. */
#include "support/test.h"

#include <stdatomic.h>

#define QUEUED 10000

/* A pool whose workers all run `fn` at a gate, with a long queue behind them. */
struct backlog {
    covey_pool *pool;
    struct gate gate;
    struct gate ran;
    covey_set *running;
    covey_future *queued[QUEUED];
};

static struct backlog *new_backlog(covey_fn *fn)
{
    static struct backlog work;
    work.pool = new_pool(2);
    work.gate = gate_new();
    work.ran = gate_new();
    assert_ok(covey_set_new(&work.running));
    for (uint64_t i = stats_of(work.pool).workers; i > 0; i--) {
        covey_future *future = start_at(work.pool, fn, work.gate);
        assert_ok(covey_set_add(work.running, future, NULL));
        covey_future_free(future);
    }
    for (int i = 0; i < QUEUED; i++)
        work.queued[i] = submit(work.pool, task_arrive, &work.ran, sizeof work.ran);
    return &work;
}

/* Everything has ended by the time a shutdown returns COVEY_OK, so this only polls. */
static void assert_outcomes(struct backlog *work, int running, int queued)
{
    assert_ok(covey_set_wait(work->running, COVEY_ALL_COMPLETED, 0));
    for (covey_future *future; covey_set_next(work->running, 0, &future, NULL) == COVEY_OK;)
        assert_ends(future, running, "");
    for (int i = 0; i < QUEUED; i++) {
        assert_status(covey_future_result(work->queued[i], 0, NULL, NULL), queued);
        covey_future_free(work->queued[i]);
    }
    assert_int_equal(gate_arrivals(work->ran), queued == COVEY_OK ? QUEUED : 0);
    if (backend->traits & ISOLATES)
        assert_true(process_ended(gate_pid(work->gate)));
    covey_set_free(work->running);
    covey_pool_free(work->pool);
}

POOL_TEST(a_drain_runs_everything_and_admits_nothing, ANY_POOL)
{
    struct backlog *work = new_backlog(task_pass);
    assert_status(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_DRAIN, A_MOMENT), COVEY_ETIMEDOUT);
    covey_future *refused = work->queued[0];
    assert_refused(covey_submit(work->pool, task_nothing, NULL, 0, &refused), COVEY_ECLOSED,
                   "shut");
    assert_null(refused);
    gate_open(work->gate);
    assert_ok(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_ok(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_STOP, 0));
    assert_status(covey_submit(work->pool, task_nothing, NULL, 0, NULL), COVEY_ECLOSED);
    assert_outcomes(work, COVEY_OK, COVEY_OK);
}

POOL_TEST(a_cancelling_shutdown_lets_running_tasks_finish, ANY_POOL)
{
    struct backlog *work = new_backlog(task_pass);
    assert_status(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_CANCEL, 0), COVEY_ETIMEDOUT);
    for (int i = 0; i < QUEUED; i++)
        assert_int_equal(report_of(work->queued[i]).status, COVEY_ECANCELLED);
    gate_open(work->gate);
    assert_ok(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_outcomes(work, COVEY_OK, COVEY_ECANCELLED);
}

POOL_TEST(a_stopping_shutdown_ends_running_tasks_too, ANY_POOL)
{
    struct backlog *work = new_backlog(task_until_stopped);
    assert_ok(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_STOP, PATIENCE));
    assert_outcomes(work, COVEY_ESTOPPED, COVEY_ECANCELLED);
}

static void *await_shutdown(void *pool)
{
    require(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE) == COVEY_OK);
    return NULL;
}

POOL_TEST(a_later_shutdown_gives_up_more_and_wakes_the_earlier, ANY_POOL)
{
    struct backlog *work = new_backlog(task_until_stopped);
    pthread_t waiter = start_thread(await_shutdown, work->pool);
    assert_status(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_DRAIN, A_MOMENT), COVEY_ETIMEDOUT);
    assert_status(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_CANCEL, 0), COVEY_ETIMEDOUT);
    assert_ok(covey_pool_shutdown(work->pool, COVEY_SHUTDOWN_STOP, PATIENCE));
    pthread_join(waiter, NULL);
    assert_outcomes(work, COVEY_ESTOPPED, COVEY_ECANCELLED);
}

POOL_TEST(a_wrong_shutdown_leaves_the_pool_open, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_refused(covey_pool_shutdown(pool, 3, 0), COVEY_EINVAL, "covey_shutdown");
    assert_refused(covey_pool_shutdown(pool, -1, 0), COVEY_EINVAL, "covey_shutdown");
    assert_succeeds(submit(pool, task_nothing, NULL, 0));
    covey_pool_free(pool);
}

POOL_TEST(a_pool_may_end_as_soon_as_it_is_made, LOCAL)
{
    for (int i = 0; i < 12; i++) {
        covey_pool *pool = new_pool(3);
        if (i % 4 < 3)
            assert_ok(covey_pool_shutdown(pool, i % 4, PATIENCE));
        covey_pool_free(pool);
    }
}

static struct gate accepted_ran;
static atomic_int accepted;

static void *submit_until_closed(void *pool)
{
    int status;
    while ((status = covey_submit(pool, task_arrive, &accepted_ran, sizeof accepted_ran, NULL)) ==
           0)
        accepted++;
    require(status == COVEY_ECLOSED);
    return NULL;
}

POOL_TEST(a_submit_that_races_a_drain_is_refused_or_runs, ANY_POOL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.max_pending = 1000;
    covey_pool *pool = new_pool_with(&options);
    accepted = 0;
    accepted_ran = gate_new();
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(submit_until_closed, pool);
    gate_await(accepted_ran, 500);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    int ran = gate_arrivals(accepted_ran);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(ran, accepted);
    covey_pool_free(pool);
}
