/* Options: their defaults, wrong values, and structs from older and newer headers. */
#include "support/test.h"

#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define OPTIONS(...) (&(covey_pool_options){.size = sizeof(covey_pool_options), __VA_ARGS__})

static int64_t set_by_the_host;

static TASK(read_global)
{
    return return_number(task, set_by_the_host);
}

POOL_TEST(the_default_is_a_fresh_process_for_each_usable_cpu, LOCAL | EXECS)
{
    covey_pool *pool;
    use_one_cpu();
    set_by_the_host = 1;
    assert_ok(covey_pool_new(&pool, NULL));
    assert_int_equal(stats_of(pool).workers, 1);
    assert_int_equal(take_number(submit(pool, read_global, NULL, 0)), 0);
    covey_pool_free(pool);
}

POOL_TEST(workers_see_the_program_as_their_kind_says, LOCAL)
{
    set_by_the_host = 1;
    covey_pool *pool = new_pool_with(OPTIONS(.workers = 1));
    set_by_the_host = 2;
    int64_t wanted = backend->traits & SHARES_MEMORY ? 2 : backend->traits & FORKS ? 1 : 0;
    assert_int_equal(take_number(submit(pool, read_global, NULL, 0)), wanted);
    if (backend->traits & ISOLATES) {
        assert_ends(submit_number(pool, task_exit, 1), COVEY_ECRASHED, "");
        assert_int_equal(take_number(submit(pool, read_global, NULL, 0)), wanted);
    }
    covey_pool_free(pool);
}

static TASK(read_name)
{
    char name[16];
    require(prctl(PR_GET_NAME, name) == 0);
    return covey_return(task, name, strlen(name));
}

static void assert_worker_name(const char *given, const char *wanted)
{
    covey_pool *pool = new_pool_with(OPTIONS(.workers = 1, .name = given));
    assert_gives(submit(pool, read_name, NULL, 0), wanted, strlen(wanted));
    covey_pool_free(pool);
}

POOL_TEST(workers_are_named, LOCAL)
{
    assert_worker_name(NULL, "covey-0");
    assert_worker_name("%s%n", "%s%n-0");
    assert_worker_name("a-name-that-is-far-too-long", "a-name-that-i-0");
}

static TASK(read_stack_size)
{
    pthread_attr_t attributes;
    size_t stack_size;
    require(pthread_getattr_np(pthread_self(), &attributes) == 0);
    require(pthread_attr_getstacksize(&attributes, &stack_size) == 0);
    pthread_attr_destroy(&attributes);
    return return_number(task, (int64_t)stack_size);
}

POOL_TEST(threads_get_the_stack_that_was_asked_for, SHARES_MEMORY)
{
    covey_pool *pool = new_pool_with(OPTIONS(.workers = 1, .stack_size = 40 << 20));
    assert_in_range(take_number(submit(pool, read_stack_size, NULL, 0)), 40 << 20, 44 << 20);
    covey_pool_free(pool);
}

POOL_TEST(a_pool_has_as_many_workers_as_asked, LOCAL)
{
    covey_pool *pool = new_pool(40);
    assert_int_equal(stats_of(pool).workers, 40);
    gate_open(occupy(pool));
    covey_pool_free(pool);
}

static void assert_no_pool(const covey_pool_options *options, int status, const char *cause)
{
    covey_pool *pool = (covey_pool *)&pool;
    assert_refused(covey_pool_new(&pool, options), status, cause);
    assert_null(pool);
}

POOL_TEST(wrong_pool_options_are_refused_by_name, LOCAL | EXECS)
{
    assert_no_pool(OPTIONS(.kind = 2), COVEY_EINVAL, "kind");
    assert_no_pool(OPTIONS(.start = 3), COVEY_EINVAL, "start");
    assert_no_pool(OPTIONS(.on_crash = -1), COVEY_EINVAL, "on_crash");
    assert_no_pool(OPTIONS(.workers = -1), COVEY_EINVAL, "workers");
    assert_no_pool(OPTIONS(.workers = 4097), COVEY_ETOOBIG, "workers");
    assert_no_pool(OPTIONS(.time_limit_ns = -1), COVEY_EINVAL, "time limit");
    assert_no_pool(OPTIONS(.init_arg_size = 1), COVEY_EINVAL, "NULL");
    assert_no_pool(OPTIONS(.init_arg = "", .init_arg_size = SIZE_MAX), COVEY_ETOOBIG, "memory");
    assert_no_pool(OPTIONS(.keep_fd_count = 1), COVEY_EINVAL, "descriptors");
    assert_no_pool(OPTIONS(.keep_fds = (int[]){-1}, .keep_fd_count = 1), COVEY_EINVAL, "-1");
    assert_no_pool(OPTIONS(.keep_fds = (int[]){999}, .keep_fd_count = 1), COVEY_EINVAL, "999");
    assert_no_pool(&(covey_pool_options){0}, COVEY_EINVAL, "_INIT");
    assert_no_pool(&(covey_pool_options){.size = UINT64_MAX}, COVEY_EINVAL, "_INIT");
}

POOL_TEST(an_option_of_the_other_kind_of_pool_is_refused, SHARES_MEMORY)
{
#define THREADS(...) OPTIONS(.kind = COVEY_THREADS, __VA_ARGS__)
    assert_no_pool(THREADS(.start = COVEY_START_FORK), COVEY_ENOTSUP, "start");
    assert_no_pool(THREADS(.on_crash = COVEY_CRASH_BREAK), COVEY_ENOTSUP, "on_crash");
    assert_no_pool(THREADS(.max_tasks_per_worker = 1), COVEY_ENOTSUP, "max_tasks_per_worker");
    assert_no_pool(THREADS(.max_worker_memory = 1), COVEY_ENOTSUP, "max_worker_memory");
    assert_no_pool(OPTIONS(.stack_size = 1 << 20), COVEY_ENOTSUP, "stack_size");

    assert_no_pool(THREADS(.stack_size = 1), COVEY_EINVAL, "too small");
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 1;
    assert_refused(covey_submit_with(pool, task_nothing, NULL, 0, &options, COVEY_FOREVER, NULL),
                   COVEY_ENOTSUP, "retries");
    covey_pool_free(pool);
}

POOL_TEST(a_bad_submit_is_refused_and_the_pool_goes_on, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *earlier = submit_number(pool, task_square, 5);
    covey_future *future = earlier;
    assert_refused(covey_submit(pool, NULL, NULL, 0, &future), COVEY_EINVAL, "function");
    assert_null(future);
    assert_refused(covey_submit(pool, task_echo, NULL, 1, NULL), COVEY_EINVAL, "NULL");
    assert_refused(covey_submit(pool, task_echo, "", SIZE_MAX, NULL), COVEY_ETOOBIG, "memory");

    covey_shared *shared;
    assert_refused(covey_shared_new(NULL, pool, "", 1), COVEY_EINVAL, "shared");
    assert_refused(covey_shared_new(&shared, NULL, "", 1), COVEY_EINVAL, "pool");
    assert_refused(covey_shared_new(&shared, pool, NULL, 1), COVEY_EINVAL, "NULL");
    assert_refused(covey_shared_new(&shared, pool, "", SIZE_MAX), COVEY_ETOOBIG, "memory");

    const struct {
        covey_submit_options options;
        const char *cause;
    } wrong[] = {
        {{.size = sizeof(covey_submit_options), .time_limit_ns = -1}, "time limit"},
        {{.size = sizeof(covey_submit_options), .retries = -1}, "retries"},
        {{.size = sizeof(covey_submit_options), .retries = 1001}, "retries"},
        {{.size = sizeof(covey_submit_options), .reserved = &shared}, "reserved"},
        {{.size = 3}, "_INIT"},
    };
    for (size_t i = 0; i < COUNT(wrong); i++) {
        assert_true(covey_submit_with(pool, task_nothing, NULL, 0, &wrong[i].options, COVEY_FOREVER,
                                      NULL) < 0);
        assert_contains(covey_last_error(), wrong[i].cause);
    }
    assert_int_equal(take_number(earlier), 25);
    assert_succeeds(submit_with(pool, task_nothing, NULL, 0, NULL));
    assert_int_equal(stats_of(pool).submitted, 2);
    covey_pool_free(pool);
}

POOL_TEST(structs_from_an_older_header_take_the_defaults, SHARES_MEMORY)
{
    covey_pool *pool;
    covey_pool_options options;
    memset(&options, 0xff, sizeof options);
    options.size = offsetof(covey_pool_options, start);
    options.kind = COVEY_THREADS;
    options.workers = 3;
    assert_ok(covey_pool_new(&pool, &options));

    covey_submit_options submit_options;
    memset(&submit_options, 0xff, sizeof submit_options);
    submit_options.size = sizeof submit_options.size;
    assert_succeeds(submit_with(pool, task_nothing, NULL, 0, &submit_options));

    covey_pool_report report = {.size = offsetof(covey_pool_report, submitted), .submitted = 77};
    assert_ok(covey_pool_stats(pool, &report));
    assert_int_equal(report.workers, 3);
    assert_int_equal(report.submitted, 77);
    covey_pool_free(pool);
}

POOL_TEST(structs_from_a_newer_header_work_unless_they_ask_for_more, SHARES_MEMORY)
{
    covey_pool *pool;
    struct {
        covey_pool_options known;
        uint64_t later;
    } options = {{.size = sizeof options, .kind = COVEY_THREADS}, 1};
    assert_no_pool(&options.known, COVEY_ENOTSUP, covey_version());
    options.later = 0;
    assert_ok(covey_pool_new(&pool, &options.known));

    struct {
        covey_submit_options known;
        uint64_t later;
    } each = {{.size = sizeof each}, 1};
    assert_status(covey_submit_with(pool, task_nothing, NULL, 0, &each.known, COVEY_FOREVER, NULL),
                  COVEY_ENOTSUP);
    each.later = 0;
    assert_succeeds(submit_with(pool, task_nothing, NULL, 0, &each.known));
    covey_pool_free(pool);
}
