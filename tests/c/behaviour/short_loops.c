/* Short loops on threads, in which the caller runs ranges: what holds for a task still holds. */
#include "support/test.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define MOST_WORKERS 4
#define TRIES 2000

typedef int action_fn(covey_task *task, size_t first);

static covey_pool *pool;
static pthread_t caller;
static action_fn *action; /* runs in each range of the caller's, and may take long */
static atomic_int actions;
static atomic_int visits[1000];
static atomic_int in_place[MOST_WORKERS];

static int body(covey_task *task, size_t first, size_t count, UNUSED const void *in,
                UNUSED void *out)
{
    int place = covey_task_worker(task);
    require(place >= 0 && place < MOST_WORKERS && in_place[place]++ == 0);
    for (size_t i = first; i < first + count; i++)
        visits[i]++;
    int code = 0;
    if (action && pthread_equal(pthread_self(), caller)) {
        actions++;
        code = action(task, first);
    }
    in_place[place]--;
    return code;
}

/* Runs loops of `count` items until the caller has worked in one, and gives that one's status. */
static int loop_until_caller_works(size_t count, action_fn *chosen)
{
    caller = pthread_self();
    action = chosen;
    actions = 0;
    int status = COVEY_OK;
    for (int64_t end = now_ns() + PATIENCE; actions == 0;) {
        require(status == COVEY_OK && now_ns() < end);
        for (size_t i = 0; i < count; i++)
            visits[i] = 0;
        status = covey_for(pool, body, count, NULL, 0, NULL, 0, NULL);
        for (size_t i = 0; i < count; i++)
            require(visits[i] == 1 || (visits[i] == 0 && status != COVEY_OK));
    }
    return status;
}

static int do_nothing(UNUSED covey_task *task, UNUSED size_t first)
{
    return 0;
}

static void assert_caller_never_works(void)
{
    caller = pthread_self();
    action = do_nothing;
    actions = 0;
    for (int i = 0; i < TRIES / 10; i++)
        require(covey_for(pool, body, 2, NULL, 0, NULL, 0, NULL) == COVEY_OK);
    require(actions == 0);
}

static int take_place(covey_task *task, UNUSED const void *arg, UNUSED size_t size)
{
    require(in_place[covey_task_worker(task)]++ == 0);
    in_place[covey_task_worker(task)]--;
    return 0;
}

static void *loop_and_submit(void *unused)
{
    for (int i = 0; i < TRIES; i++) {
        require(covey_for(pool, body, 1 + (size_t)i % 7, NULL, 0, NULL, 0, NULL) == COVEY_OK);
        if (i % 5 == 0)
            require(covey_submit(pool, take_place, NULL, 0, NULL) == COVEY_OK);
    }
    return unused;
}

POOL_TEST(short_loops_share_no_place_with_tasks_and_their_counts_add_up, SHARES_MEMORY)
{
    pool = new_pool(3);
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, loop_and_submit, NULL), 0);
    loop_and_submit(NULL);
    pthread_join(other, NULL);
    assert_int_equal(visits[0], 2 * TRIES);
    assert_ok(covey_pool_wait(pool, PATIENCE));
    uint64_t tasks = 0;
    for (int i = 0; i < 3; i++) {
        covey_worker_report report = COVEY_WORKER_REPORT_INIT;
        assert_ok(covey_worker_stats(pool, i, &report));
        tasks += report.tasks;
    }
    assert_int_equal(stats_of(pool).succeeded, tasks);
    assert_int_equal(stats_of(pool).submitted, tasks);
    covey_pool_free(pool);
}

POOL_TEST(a_short_loop_visits_each_item_once, SHARES_MEMORY)
{
    for (int workers = 1; workers <= MOST_WORKERS; workers++) {
        pool = new_pool(workers);
        for (size_t count = 1; count < 12; count++)
            assert_ok(loop_until_caller_works(count, do_nothing));
        covey_pool_free(pool);
    }
}

static int await_the_others(UNUSED covey_task *task, UNUSED size_t first)
{
    for (int i = 0; i < MOST_WORKERS; i++)
        eventually(visits[i] == 1);
    return 0;
}

POOL_TEST(no_range_waits_behind_the_callers, SHARES_MEMORY)
{
    pool = new_pool(MOST_WORKERS);
    for (int i = 0; i < 20; i++)
        assert_ok(loop_until_caller_works(MOST_WORKERS, await_the_others));
    covey_pool_free(pool);
}

static volatile sig_atomic_t handled_by;

static void note_thread(UNUSED int number)
{
    handled_by = gettid(); // NOLINT(bugprone-signal-handler): a bare system call is safe here
}

static int await_signal(UNUSED covey_task *task, UNUSED size_t first)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    require(sigismember(&blocked, SIGUSR1) && !sigismember(&blocked, SIGSEGV));
    kill(getpid(), SIGUSR1);
    eventually(sigpending(&blocked) == 0 && !sigismember(&blocked, SIGUSR1));
    return 0;
}

POOL_TEST(a_callers_range_sees_no_signal_and_holds_none_up, SHARES_MEMORY)
{
    pool = new_pool(1);
    signal(SIGUSR1, note_thread);
    assert_ok(loop_until_caller_works(1, await_signal));
    covey_pool_free(pool);
    assert_true(handled_by != 0 && handled_by != gettid());
    raise(SIGUSR1);
    assert_int_equal(handled_by, gettid());
}

static int act_as_a_task(UNUSED covey_task *task, UNUSED size_t first)
{
    covey_future *future;
    require(covey_submit(pool, covey_return, "x", 1, &future) == COVEY_OK);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_OK);
    covey_future_free(future);
    require(covey_pool_wait(pool, PATIENCE) == COVEY_EDEADLOCK);
    require(stats_of(pool).running == 1);
    return covey_fail(task, 7, "on purpose");
}

POOL_TEST(a_callers_range_can_recurse_and_fail, SHARES_MEMORY)
{
    pool = new_pool(1);
    assert_refused(loop_until_caller_works(1, act_as_a_task), COVEY_EFAILED, "on purpose");
    assert_int_equal(stats_of(pool).failed, 1);
    assert_ok(covey_pool_wait(pool, PATIENCE));
    covey_pool_free(pool);
}

static int stop_the_pool(covey_task *task, UNUSED size_t first)
{
    require(!covey_task_stopping(task));
    require(covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, 0) == COVEY_EDEADLOCK);
    require(covey_task_stopping(task));
    return 0;
}

POOL_TEST(a_shutdown_stops_a_short_loop, SHARES_MEMORY)
{
    pool = new_pool(3);
    assert_status(loop_until_caller_works(3, stop_the_pool), COVEY_ESTOPPED);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    covey_pool_free(pool);
}

static pthread_t resumer;

static void *resume_later(void *unused)
{
    sleep_ns(A_MOMENT);
    require(visits[0] == 1 && visits[1] == 0);
    require(covey_pool_resize(pool, 2) == COVEY_OK);
    return unused;
}

static int pause_the_pool(UNUSED covey_task *task, UNUSED size_t first)
{
    require(covey_pool_resize(pool, 0) == COVEY_OK);
    return pthread_create(&resumer, NULL, resume_later, NULL);
}

POOL_TEST(a_pause_holds_the_rest_of_a_short_loop, SHARES_MEMORY)
{
    pool = new_pool(2);
    struct gate gate = gate_new();
    covey_future *busy = start_at(pool, task_pass, gate);
    assert_ok(loop_until_caller_works(2, pause_the_pool));
    pthread_join(resumer, NULL);
    gate_open(gate);
    covey_future_free(busy);
    covey_pool_free(pool);
}

static struct gate holding;
static atomic_int visits_before_low;

static int note_visits(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size)
{
    visits_before_low = visits[1];
    return 0;
}

static int free_the_other_worker_for_a_low_task(UNUSED covey_task *task, UNUSED size_t first)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.priority = COVEY_LOW;
    visits_before_low = -1;
    require(covey_submit_with(pool, note_visits, NULL, 0, &options, 0, NULL) == COVEY_OK);
    gate_open(holding);
    for (int64_t end = now_ns() + PATIENCE; visits_before_low < 0; sleep_ns(COVEY_MS(1)))
        require(now_ns() < end);
    return 0;
}

POOL_TEST(a_low_task_does_not_pass_a_short_loops_ranges, SHARES_MEMORY)
{
    pool = new_pool(2);
    holding = gate_new();
    covey_future *busy = start_at(pool, task_pass, holding);
    assert_ok(loop_until_caller_works(2, free_the_other_worker_for_a_low_task));
    assert_int_equal(visits_before_low, 1);
    covey_future_free(busy);
    covey_pool_free(pool);
}

static int keep_nothing(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                        UNUSED void **context)
{
    return 0;
}

POOL_TEST(a_caller_does_not_work_where_an_option_needs_a_worker, SHARES_MEMORY)
{
    const covey_pool_options kinds[] = {
        {.init = keep_nothing}, {.time_limit_ns = PATIENCE}, {.max_pending = 1}};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        covey_pool_options options = kinds[i];
        options.size = sizeof options;
        options.workers = 2;
        pool = new_pool_with(&options);
        assert_caller_never_works();
        covey_pool_free(pool);
    }
}

static void *never_work(void *unused)
{
    assert_caller_never_works();
    return unused;
}

POOL_TEST(a_caller_with_less_stack_than_a_worker_does_not_work, SHARES_MEMORY)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.stack_size = 16 << 20;
    pool = new_pool_with(&options);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 2 << 20);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, &small, never_work, NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&small);
    covey_pool_free(pool);
}
