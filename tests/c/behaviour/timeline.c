/* The timeline that COVEY_TRACE asks for. tests/python/test_debugging.py reads one as JSON. */
#include "support/test.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void start_tracing(void)
{
    enter_scratch_folder();
    setenv("COVEY_TRACE", "trace.json", 1);
}

/* Counts the events that have both parts. The file must be whole. */
static int count_events(const char *part, const char *other_part)
{
    FILE *file = fopen("trace.json", "re");
    require(file);
    int count = 0;
    char line[2048] = "";
    while (fgets(line, sizeof line, file))
        count += strstr(line, part) && strstr(line, other_part);
    fclose(file);
    return strcmp(line, "]}\n") == 0 ? count : -1;
}

static TASK(a_static_function)
{
    return (int)number_in(arg);
}

POOL_TEST(a_trace_has_an_event_for_each_task_that_ran, LOCAL)
{
    start_tracing();
    covey_pool *pool = new_pool(2);
    struct gate gate = occupy(pool);
    covey_future *cancelled = submit_number(pool, task_square, 1);
    assert_ok(covey_future_cancel(cancelled));
    covey_future_free(cancelled);
    gate_open(gate);
    for (int64_t i = 0; i < 3000; i++)
        covey_future_free(submit_number(pool, a_static_function, i % 3 == 0));
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_int_equal(count_events("\"name\":\"a_static_function\"", "\"succeeded\""), 2000);
    assert_int_equal(count_events("\"name\":\"a_static_function\"", "\"failed\""), 1000);
    assert_int_equal(count_events("\"ph\":\"X\"", "\"wait_us\""), 3002);
    assert_int_equal(count_events("\"thread_name\"", "\"covey-1\""), 1);
    covey_pool_free(pool);

    pool = new_pool(1);
    assert_succeeds(submit_number(pool, task_square, 1));
    eventually(count_events("\"name\":\"task_square\"", "") == 1);
    covey_pool_free(pool);
    assert_int_equal(count_events("\"ph\":\"X\"", ""), 3003);
    unsetenv("COVEY_TRACE");
}

POOL_TEST(a_trace_has_an_event_for_each_attempt, ISOLATES | LOCAL)
{
    start_tracing();
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 2;
    int64_t signal = SIGKILL;
    assert_ends(submit_with(pool, task_raise, &signal, sizeof signal, &options), COVEY_ECRASHED,
                "");
    covey_pool_free(pool);
    assert_int_equal(count_events("\"name\":\"task_raise\"", "\"crashed\""), 3);
    assert_int_equal(count_events("\"attempt\":3", ""), 1);
    unsetenv("COVEY_TRACE");
}

POOL_TEST(a_trace_that_cannot_be_written_fails_the_pool, LOCAL)
{
    static const char *const causes[][2] = {{"/nowhere/trace.json", "No such file"},
                                            {"/dev/full", "space"}};
    for (size_t i = 0; i < COUNT(causes); i++) {
        setenv("COVEY_TRACE", causes[i][0], 1);
        covey_pool *pool;
        covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
        assert_refused(backend->pool_new(&pool, &options), COVEY_ESYSTEM, causes[i][0]);
        assert_contains(covey_last_error(), causes[i][1]);
    }
    unsetenv("COVEY_TRACE");
}

static void trace_past_the_limit(UNUSED void *nothing)
{
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, 100000}) == 0);
    covey_pool *pool;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    require(backend->pool_new(&pool, &options) == COVEY_OK);
    for (int i = 0; i < 3000; i++)
        require(covey_submit(pool, task_nothing, NULL, 0, NULL) == COVEY_OK);
    covey_pool_free(pool);
}

POOL_TEST(a_trace_that_outgrows_its_file_stays_whole, SHARES_MEMORY)
{
    start_tracing();
    run_in_child(trace_past_the_limit, NULL);
    assert_in_range(count_events("\"ph\":\"X\"", ""), 1, 2999);
    unsetenv("COVEY_TRACE");
}
