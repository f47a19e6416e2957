/* A worker's life: initializer, context, finalizer, shared data and recycling. */
#include "support/test.h"

#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct setup {
    struct gate started;
    struct gate finished;
    char ballast[200000];
};

struct context {
    const struct setup *setup;
    pid_t thread;
};

static int open_context(UNUSED covey_task *task, const void *arg, size_t size, void **context)
{
    require(size == sizeof(struct setup) && (uintptr_t)arg % alignof(max_align_t) == 0);
    struct context *mine = malloc(sizeof *mine);
    require(mine);
    *mine = (struct context){arg, gettid()};
    *context = mine;
    gate_arrive(mine->setup->started);
    return 0;
}

static void close_context(void *context)
{
    struct context *mine = context;
    require(mine->thread == gettid());
    gate_arrive(mine->setup->finished);
    free(mine);
}

static TASK(check_context)
{
    const struct context *mine = covey_task_context(task);
    require(mine->thread == gettid());
    require(has_pattern(mine->setup->ballast, sizeof mine->setup->ballast, 4));
    return return_number(task, getpid());
}

static struct gate started;
static struct gate finished;

/* The initializer's argument is wiped once the pool is made. */
static covey_pool *new_pool_with_contexts(int workers, uint64_t max_tasks_per_worker)
{
    static struct setup setup;
    setup.started = started = gate_new();
    setup.finished = finished = gate_new();
    fill_pattern(setup.ballast, sizeof setup.ballast, 4);
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = workers;
    options.max_tasks_per_worker = max_tasks_per_worker;
    options.init = open_context;
    options.fini = close_context;
    options.init_arg = &setup;
    options.init_arg_size = sizeof setup;
    covey_pool *pool = new_pool_with(&options);
    memset(&setup, 0, sizeof setup);
    return pool;
}

POOL_TEST(each_worker_has_a_context_from_init_to_fini, ANY_POOL)
{
    covey_pool *pool = new_pool_with_contexts(3, 0);
    int workers = (int)stats_of(pool).workers;
    gate_open(occupy(pool));
    for (int i = 0; i < 20; i++)
        assert_succeeds(submit(pool, check_context, NULL, 0));
    assert_int_equal(gate_arrivals(finished), 0);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_int_equal(gate_arrivals(started), workers);
    assert_int_equal(gate_arrivals(finished), workers);
    covey_pool_free(pool);
}

POOL_TEST(a_replacement_is_initialized_and_the_dead_are_not_finalized, ISOLATES)
{
    covey_pool *pool = new_pool_with_contexts(1, 0);
    int workers = (int)stats_of(pool).workers;
    assert_ends(submit_number(pool, task_raise, SIGKILL), COVEY_ECRASHED, "");
    gate_open(occupy(pool));
    assert_succeeds(submit(pool, check_context, NULL, 0));
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(started), workers + 1);
    assert_int_equal(gate_arrivals(finished), workers);
}

static TASK(expect_nothing_special)
{
    size_t shared_size = 1;
    require(!covey_task_context(task) && !covey_task_shared(task, &shared_size));
    require(shared_size == 0 && !covey_task_shared(task, NULL));
    return 0;
}

static int wait_to_start(UNUSED covey_task *task, const void *arg, UNUSED size_t size,
                         UNUSED void **context)
{
    gate_pass(gate_in(arg));
    return 0;
}

POOL_TEST(a_new_pool_does_not_wait_for_its_initializers, ANY_POOL)
{
    struct gate gate = gate_new();
    covey_pool *pool = new_pool_with_init(2, wait_to_start, &gate, sizeof gate);
    covey_future *future = submit(pool, expect_nothing_special, NULL, 0);
    gate_await(gate, 2);
    assert_int_equal(covey_future_state(future), COVEY_QUEUED);
    gate_open(gate);
    assert_succeeds(future);
    covey_pool_free(pool);
}

POOL_TEST(a_stopping_shutdown_kills_an_initializer_that_hangs, ISOLATES)
{
    struct gate gate = gate_new();
    covey_pool *pool = new_pool_with_init(1, wait_to_start, &gate, sizeof gate);
    gate_await(gate, 1);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, PATIENCE));
    assert_true(process_ended(gate_pid(gate)));
    covey_pool_free(pool);
}

static int refuse_to_start(covey_task *task, const void *arg, UNUSED size_t size,
                           UNUSED void **context)
{
    gate_pass(gate_in(arg));
    return covey_fail(task, 5, "no licence for %s", "this host");
}

static int die_at_start(UNUSED covey_task *task, const void *arg, UNUSED size_t size,
                        UNUSED void **context)
{
    gate_pass(gate_in(arg));
    die_of(SIGSEGV);
}

/* Returns how often the initializer ran, for each worker. */
static int assert_init_breaks_the_pool(covey_init_fn *init, const char *cause)
{
    struct gate gate = gate_new();
    covey_pool *pool = new_pool_with_init(2, init, &gate, sizeof gate);
    int workers = (int)stats_of(pool).workers;
    covey_future *future = submit(pool, task_nothing, NULL, 0);
    gate_await(gate, workers);
    gate_open(gate);
    assert_ends(future, COVEY_EBROKEN, cause);
    assert_refused(covey_submit(pool, task_nothing, NULL, 0, NULL), COVEY_EBROKEN, cause);
    covey_pool_free(pool);
    return gate_arrivals(gate) / workers;
}

POOL_TEST(an_initializer_that_fails_breaks_the_pool_with_its_message, ANY_POOL)
{
    assert_int_equal(assert_init_breaks_the_pool(refuse_to_start, "no licence for this host"), 1);
}

POOL_TEST(workers_that_keep_dying_at_the_start_break_the_pool, ISOLATES)
{
    assert_in_range(assert_init_breaks_the_pool(die_at_start, "SIGSEGV"), 1, 10);
}

/* Its number is both the size of the shared data and the seed of its pattern. */
static TASK(check_shared)
{
    size_t shared_size;
    const void *data = covey_task_shared(task, &shared_size);
    require(shared_size == (size_t)number_in(arg) && (uintptr_t)data % alignof(max_align_t) == 0);
    require(has_pattern(data, shared_size, shared_size));
    return 0;
}

POOL_TEST(tasks_keep_their_shared_data_after_it_is_freed, ANY_POOL)
{
    static char bytes[3 << 20];
    static const int64_t sizes[] = {0, 1, 5000, sizeof bytes};
    covey_future *futures[COUNT(sizes)][4];
    covey_pool *pool = new_pool(2);
    struct gate busy = occupy(pool);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
        fill_pattern(bytes, (size_t)sizes[i], (uint64_t)sizes[i]);
        assert_ok(covey_shared_new(&options.shared, pool, bytes, (size_t)sizes[i]));
        for (size_t j = 0; j < 3; j++)
            futures[i][j] = submit_with(pool, check_shared, &sizes[i], sizeof *sizes, &options);
        futures[i][3] = submit(pool, expect_nothing_special, NULL, 0);
        covey_shared_free(options.shared);
    }
    gate_open(busy);
    for (size_t i = 0; i < COUNT(sizes) * 4; i++)
        assert_succeeds(futures[i / 4][i % 4]);
    covey_pool_free(pool);
}

static TASK(locate_shared)
{
    return return_number(task, (intptr_t)covey_task_shared(task, NULL));
}

POOL_TEST(shared_data_is_not_copied_for_each_task, LOCAL)
{
    static char bytes[1 << 20];
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    assert_ok(covey_shared_new(&options.shared, pool, bytes, sizeof bytes));
    struct gate busy = occupy(pool);
    covey_future *first = submit_with(pool, locate_shared, NULL, 0, &options);
    covey_future *second = submit_with(pool, locate_shared, NULL, 0, &options);
    gate_open(busy);
    assert_int_equal(take_number(first), take_number(second));

    covey_pool *other = new_pool(1);
    assert_refused(covey_submit_with(other, task_nothing, NULL, 0, &options, COVEY_FOREVER, NULL),
                   COVEY_EINVAL, "pool");
    covey_pool_free(other);
    covey_pool_free(pool);
    covey_shared_free(options.shared);
}

POOL_TEST(workers_are_recycled_under_a_backlog_and_lose_no_task, ISOLATES)
{
    enum {
        TASKS = 200,
        EACH = 7
    };
    covey_future *futures[TASKS];
    int64_t pids[TASKS];
    covey_pool *pool = new_pool_with_contexts(2, EACH);
    for (int i = 0; i < TASKS; i++)
        futures[i] = submit(pool, check_context, NULL, 0);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    int most = 0;
    for (int i = 0; i < TASKS; i++) {
        pids[i] = take_number(futures[i]);
        int tasks = 0;
        for (int j = 0; j <= i; j++)
            tasks += pids[j] == pids[i];
        most = tasks > most ? tasks : most;
    }
    assert_int_equal(most, EACH);
    assert_int_equal(gate_arrivals(finished), gate_arrivals(started));
    covey_pool_report report = stats_of(pool);
    assert_in_range(report.restarts, TASKS / EACH + 1 - report.workers, TASKS / EACH);
    assert_int_equal(report.crashed, 0);
    covey_pool_free(pool);
}

static TASK(leak)
{
    void *memory = mmap(NULL, (size_t)number_in(arg), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED);
    memset(memory, 1, (size_t)number_in(arg));
    return return_number(task, getpid());
}

POOL_TEST(a_worker_that_has_grown_too_large_is_replaced, ISOLATES | LOCAL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.max_worker_memory = 96 << 20;
    covey_pool *pool = new_pool_with(&options);
    int64_t first = take_number(submit_number(pool, leak, 4096));
    assert_int_equal(take_number(submit_number(pool, leak, 100 << 20)), first);
    assert_int_not_equal(take_number(submit_number(pool, leak, 4096)), first);
    eventually(stats_of(pool).restarts == 1);
    covey_pool_free(pool);
}

POOL_TEST(a_memory_bound_that_no_worker_can_meet_still_lets_tasks_run, ISOLATES)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.max_worker_memory = 1;
    covey_pool *pool = new_pool_with(&options);
    for (int64_t i = 0; i < 20; i++)
        assert_int_equal(take_number(submit_number(pool, task_square, i)), i * i);
    covey_pool_free(pool);
}
