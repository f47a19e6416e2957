/* Versions, statuses, durations, the last error, and structs that start with their size. */
#include "support/test.h"

#include "base/error.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

TEST(the_version_is_the_headers)
{
    char wanted[32];
    snprintf(wanted, sizeof wanted, "%d.%d.%d", COVEY_VERSION_MAJOR, COVEY_VERSION_MINOR,
             COVEY_VERSION_PATCH);
    assert_string_equal(covey_version(), wanted);
}

static bool is_status(int value)
{
    return (value <= COVEY_OK && value >= COVEY_ECHANGED) ||
           (value <= COVEY_EFAILED && value >= COVEY_EBROKEN);
}

TEST(each_status_has_a_text_of_its_own)
{
    const char *unknown = covey_strerror(INT32_MIN);
    assert_contains(unknown, "unknown");
    for (int status = 1; status > -64; status--) {
        assert_int_equal(strcmp(covey_strerror(status), unknown) != 0, is_status(status));
        for (int other = 0; is_status(status) && other > status; other--)
            assert_string_not_equal(covey_strerror(status), covey_strerror(other));
    }
}

TEST(durations_are_nanoseconds)
{
    assert_int_equal(COVEY_MS(3), 3000000);
    assert_int_equal(COVEY_MS(1 + 1), 2000000);
    assert_int_equal(COVEY_SECONDS(0.5), 500000000);
    assert_int_equal(COVEY_SECONDS(86400), INT64_C(86400000000000));
}

static void *fail_in_another_way(UNUSED void *nothing)
{
    require(covey_last_error()[0] == '\0');
    require(covey_set_new(NULL) == COVEY_EINVAL);
    require(strstr(covey_last_error(), "set"));
    return NULL;
}

TEST(each_thread_has_its_own_last_error)
{
    assert_refused(covey_promise_new(NULL, NULL), COVEY_EINVAL, "promise");
    pthread_join(start_thread(fail_in_another_way, NULL), NULL);
    assert_contains(covey_last_error(), "promise");
}

TEST(answers_leave_the_last_error_alone)
{
    covey_promise *promise;
    covey_future *future;
    covey_set *set;
    assert_ok(covey_promise_new(&promise, &future));
    assert_ok(covey_set_new(&set));
    covey__set_error("an earlier failure");

    assert_status(covey_future_result(future, 0, NULL, NULL), COVEY_ETIMEDOUT);
    assert_status(covey_set_next(set, 0, NULL, NULL), COVEY_EEND);
    assert_ok(covey_promise_fail(promise, 1, "the task's own"));
    assert_ends(future, COVEY_EFAILED, "the task's own");
    assert_string_equal(covey_last_error(), "an earlier failure");
    covey_promise_free(promise);
    covey_set_free(set);
}

TEST(an_error_may_quote_the_one_before)
{
    covey__set_error("inner");
    covey__set_error("outer: %s", covey_last_error());
    assert_string_equal(covey_last_error(), "outer: inner");
}

TEST(a_system_error_names_the_limit_to_raise)
{
    assert_refused(covey__system_error(EMFILE, "open it"), COVEY_ESYSTEM, "ulimit -n");
    assert_refused(covey__system_error(EAGAIN, "start it"), COVEY_ESYSTEM, "ulimit -u");
    assert_refused(covey__system_error(EFBIG, "grow it"), COVEY_ESYSTEM, "ulimit -f");
    assert_refused(covey__system_error(ENOMEM, "copy it"), COVEY_ENOMEM, "cannot copy it");
}

TEST(freeing_null_does_nothing)
{
    covey__set_error("untouched");
    covey_future_free(NULL);
    covey_promise_free(NULL);
    covey_set_free(NULL);
    covey_pool_free(NULL);
    covey_shared_free(NULL);
    covey_map_free(NULL);
    assert_null(covey_future_ref(NULL));
    assert_string_equal(covey_last_error(), "untouched");
}

TEST(null_handles_are_refused_by_name)
{
    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    assert_refused(covey_future_result(NULL, 0, NULL, NULL), COVEY_EINVAL, "future");
    assert_refused(covey_future_state(NULL), COVEY_EINVAL, "future");
    assert_refused(covey_future_info(NULL, &report), COVEY_EINVAL, "future");
    assert_refused(covey_future_cancel(NULL), COVEY_EINVAL, "future");
    assert_refused(covey_future_stop(NULL), COVEY_EINVAL, "future");
    assert_refused(covey_future_on_done(NULL, NULL, NULL), COVEY_EINVAL, "future");
    assert_string_equal(covey_future_message(NULL), "");

    assert_refused(covey_promise_start(NULL), COVEY_EINVAL, "promise");
    assert_refused(covey_promise_return(NULL, "", 0), COVEY_EINVAL, "promise");
    assert_refused(covey_promise_fail(NULL, 1, "no"), COVEY_EINVAL, "promise");

    assert_refused(covey_set_add(NULL, NULL, NULL), COVEY_EINVAL, "set");
    assert_refused(covey_set_next(NULL, 0, NULL, NULL), COVEY_EINVAL, "set");
    assert_refused(covey_set_wait(NULL, COVEY_ALL_COMPLETED, 0), COVEY_EINVAL, "set");
    assert_refused(covey_set_fd(NULL), COVEY_EINVAL, "set");

    assert_refused(covey_pool_new(NULL, NULL), COVEY_EINVAL, "pool");
    assert_refused(covey_submit(NULL, task_nothing, NULL, 0, NULL), COVEY_EINVAL, "pool");
    assert_refused(covey_pool_shutdown(NULL, COVEY_SHUTDOWN_DRAIN, 0), COVEY_EINVAL, "pool");
    assert_refused(covey_pool_stats(NULL, NULL), COVEY_EINVAL, "pool");
    assert_refused(covey_worker_stats(NULL, 0, NULL), COVEY_EINVAL, "pool");
    assert_refused(covey_map_next(NULL, 0, NULL, NULL), COVEY_EINVAL, "map");

    assert_refused(covey_return(NULL, NULL, 0), COVEY_EINVAL, "task");
    assert_refused(covey_fail(NULL, 1, "unseen"), COVEY_EINVAL, "task");
    assert_null(covey_return_buffer(NULL, 1));
}

/* Callers built against other headers rely on every byte of these being a named field. */
TEST(sized_structs_start_from_their_size_and_zeroes)
{
    static const char zeroes[sizeof(covey_pool_options)];
#define CHECK_INIT(type, init)                                                                     \
    do {                                                                                           \
        type value = init;                                                                         \
        assert_int_equal(value.size, sizeof value);                                                \
        assert_memory_equal(&value.size + 1, zeroes, sizeof value - sizeof value.size);            \
    } while (0)
    CHECK_INIT(covey_pool_options, COVEY_POOL_OPTIONS_INIT);
    CHECK_INIT(covey_submit_options, COVEY_SUBMIT_OPTIONS_INIT);
    CHECK_INIT(covey_map_options, COVEY_MAP_OPTIONS_INIT);
    CHECK_INIT(covey_for_options, COVEY_FOR_OPTIONS_INIT);
    CHECK_INIT(covey_future_report, COVEY_FUTURE_REPORT_INIT);
    CHECK_INIT(covey_pool_report, COVEY_POOL_REPORT_INIT);
    CHECK_INIT(covey_worker_report, COVEY_WORKER_REPORT_INIT);
}
