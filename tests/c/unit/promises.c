/* Futures and their callbacks, ended by hand. */
#include "support/test.h"

#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static covey_promise *promise;
static covey_future *future;

static void make_promise(void)
{
    assert_ok(covey_promise_new(&promise, &future));
}

static void free_both(void)
{
    covey_promise_free(promise);
    covey_future_free(future);
}

TEST(a_future_goes_from_pending_through_running_to_finished)
{
    make_promise();
    assert_int_equal(covey_future_state(future), COVEY_QUEUED);
    assert_ok(covey_promise_start(promise));
    assert_int_equal(covey_future_state(future), COVEY_RUNNING);
    assert_string_equal(covey_future_message(future), "");
    assert_status(covey_promise_start(promise), COVEY_ETOOLATE);
    assert_status(covey_future_cancel(future), COVEY_ETOOLATE);
    assert_refused(covey_future_stop(future), COVEY_ENOTSUP, "promise");

    assert_ok(covey_promise_return(promise, "done", 5));
    assert_int_equal(covey_future_state(future), COVEY_DONE);
    assert_string_equal(covey_future_message(future), "");
    assert_status(covey_future_cancel(future), COVEY_ETOOLATE);
    assert_status(covey_future_stop(future), COVEY_ETOOLATE);
    covey_promise_free(promise);
    assert_gives(future, "done", 5);
}

TEST(a_promise_gives_an_aligned_copy_of_any_size)
{
    static char bytes[1 << 20];
    for (size_t size = 0; size <= sizeof bytes; size = size < 130 ? size + 1 : size * 3) {
        make_promise();
        fill_pattern(bytes, size, size);
        assert_ok(covey_promise_return(promise, bytes, size));
        memset(bytes, 0, size);
        const void *data;
        size_t result_size;
        assert_ok(covey_future_result(future, 0, &data, &result_size));
        assert_int_equal(result_size, size);
        assert_int_equal((uintptr_t)data % alignof(max_align_t), 0);
        assert_true(has_pattern(data, size, size));
        free_both();
    }
}

TEST(only_the_first_ending_counts)
{
    static const char large[1000];
    make_promise();
    assert_ok(covey_promise_return(promise, "first", 6));
    assert_status(covey_promise_return(promise, large, sizeof large), COVEY_ETOOLATE);
    assert_status(covey_promise_fail(promise, 1, "third"), COVEY_ETOOLATE);
    assert_status(covey_promise_start(promise), COVEY_ETOOLATE);
    covey_promise_free(promise);
    assert_gives(future, "first", 6);
}

TEST(a_failure_has_a_code_and_a_message_and_no_result)
{
    make_promise();
    assert_ok(covey_promise_fail(promise, 42, "%d%% of %s", 5, "%n%s"));
    const void *data = &data;
    size_t size = 1;
    assert_status(covey_future_result(future, 0, &data, &size), COVEY_EFAILED);
    assert_null(data);
    assert_int_equal(size, 0);
    assert_string_equal(covey_future_message(future), "5% of %n%s");
    covey_future_report report = report_of(future);
    assert_int_equal(report.state, COVEY_DONE);
    assert_int_equal(report.status, COVEY_EFAILED);
    assert_int_equal(report.code, 42);
    assert_int_equal(report.signal, 0);
    assert_int_equal(report.exit_code, -1);
    free_both();
}

TEST(a_failure_with_no_code_or_text_is_still_a_failure)
{
    make_promise();
    assert_ok(covey_promise_fail(promise, 0, "%s", ""));
    assert_int_equal(report_of(future).code, COVEY_EFAILED);
    assert_string_equal(covey_future_message(future), covey_strerror(COVEY_EFAILED));
    free_both();
}

TEST(a_long_message_is_cut_between_characters)
{
    static const char bird[] = "\xF0\x9F\x90\xA6";
    for (int letters = 3995; letters <= 4001; letters++) {
        make_promise();
        assert_ok(covey_promise_fail(promise, 1, "%*s%s%s", letters, "", bird, bird));
        size_t wanted = letters <= 3996   ? (size_t)letters + 4
                        : letters <= 4000 ? (size_t)letters
                                          : 4000;
        assert_int_equal(strlen(covey_future_message(future)), wanted);
        free_both();
    }
}

TEST(a_cancelled_future_refuses_its_promise)
{
    make_promise();
    assert_ok(covey_future_cancel(future));
    assert_ok(covey_future_cancel(future));
    assert_ok(covey_future_stop(future));
    assert_int_equal(covey_future_state(future), COVEY_DONE);
    assert_status(covey_promise_start(promise), COVEY_ECANCELLED);
    assert_status(covey_promise_return(promise, NULL, 0), COVEY_ETOOLATE);
    assert_status(covey_promise_fail(promise, 1, "late"), COVEY_ETOOLATE);
    assert_int_equal(report_of(future).attempts, 0);
    covey_promise_free(promise);
    assert_ends(future, COVEY_ECANCELLED, "cancelled");
}

TEST(a_dropped_promise_breaks_its_future)
{
    make_promise();
    covey_promise_free(promise);
    assert_ends(future, COVEY_EBROKEN, "promise");
}

TEST(a_bad_result_leaves_the_promise_open)
{
    make_promise();
    assert_refused(covey_promise_return(promise, NULL, 3), COVEY_EINVAL, "NULL");
    assert_refused(covey_promise_return(promise, "", SIZE_MAX), COVEY_ETOOBIG, "memory");
    assert_ok(covey_promise_return(promise, "ok", 3));
    covey_promise_free(promise);
    assert_gives(future, "ok", 3);
}

TEST(a_wait_of_zero_or_less_polls)
{
    make_promise();
    const int64_t waits[] = {0, -1, INT64_MIN};
    for (size_t i = 0; i < COUNT(waits); i++)
        assert_status(covey_future_result(future, waits[i], NULL, NULL), COVEY_ETIMEDOUT);
    assert_int_equal(covey_future_state(future), COVEY_QUEUED);
    free_both();
}

static void ignore_signal(UNUSED int signal)
{
}

TEST(signals_do_not_cut_a_wait_short)
{
    make_promise();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    int64_t start = now_ns();
    assert_status(covey_future_result(future, COVEY_MS(30), NULL, NULL), COVEY_ETIMEDOUT);
    assert_true(now_ns() - start >= COVEY_MS(30));
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    free_both();
}

static void *await_seven(void *timeout)
{
    const void *data;
    require(covey_future_result(future, *(int64_t *)timeout, &data, NULL) == COVEY_OK);
    require(number_in(data) == 7);
    return NULL;
}

TEST(every_waiter_wakes_however_long_its_wait)
{
    make_promise();
    int64_t waits[] = {COVEY_FOREVER, COVEY_FOREVER - 1, PATIENCE, PATIENCE};
    pthread_t waiters[COUNT(waits)];
    for (size_t i = 0; i < COUNT(waits); i++)
        waiters[i] = start_thread(await_seven, &waits[i]);
    assert_status(covey_future_result(future, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    assert_ok(covey_promise_return(promise, &(int64_t){7}, sizeof(int64_t)));
    for (size_t i = 0; i < COUNT(waits); i++)
        pthread_join(waiters[i], NULL);
    free_both();
}

TEST(a_future_lasts_as_long_as_any_owner)
{
    make_promise();
    assert_ptr_equal(covey_future_ref(future), future);
    covey_future_free(future);
    assert_ok(covey_promise_return(promise, "kept", 5));
    covey_promise_free(promise);
    assert_gives(future, "kept", 5);
}

TEST(a_report_fits_older_and_newer_callers)
{
    make_promise();
    assert_ok(covey_promise_fail(promise, 9, "nine"));
    struct {
        covey_future_report known;
        uint64_t later;
    } report;

    memset(&report, 0x55, sizeof report);
    report.known.size = offsetof(covey_future_report, code);
    assert_ok(covey_future_info(future, &report.known));
    assert_int_equal(report.known.status, COVEY_EFAILED);
    assert_int_equal(report.known.code, 0x55555555);

    report.known.size = sizeof report;
    assert_ok(covey_future_info(future, &report.known));
    assert_int_equal(report.known.size, sizeof report.known);
    assert_int_equal(report.known.code, 9);
    assert_int_equal(report.later, 0);

    report.known.size = 0;
    assert_refused(covey_future_info(future, &report.known), COVEY_EINVAL, "covey_future_report");
    assert_ok(covey_future_info(future, NULL));
    free_both();
}

static char calls[8];
static pthread_t calling_thread;

static void note_call(covey_future *ended, void *letter)
{
    require(covey_future_state(ended) == COVEY_DONE);
    calls[strlen(calls)] = *(char *)letter;
    calling_thread = pthread_self();
}

static void *keep_promise(UNUSED void *nothing)
{
    require(covey_promise_return(promise, NULL, 0) == COVEY_OK);
    return NULL;
}

TEST(a_promise_runs_callbacks_in_order_in_the_thread_that_ends_it)
{
    make_promise();
    assert_refused(covey_future_on_done(future, NULL, NULL), COVEY_EINVAL, "NULL");
    assert_ok(covey_future_on_done(future, note_call, "a"));
    assert_ok(covey_future_on_done(future, note_call, "b"));
    assert_string_equal(calls, "");
    pthread_t keeper = start_thread(keep_promise, NULL);
    pthread_join(keeper, NULL);
    assert_string_equal(calls, "ab");
    assert_true(pthread_equal(calling_thread, keeper));

    assert_ok(covey_future_on_done(future, note_call, "c"));
    assert_string_equal(calls, "abc");
    assert_true(pthread_equal(calling_thread, pthread_self()));
    free_both();
}

static void add_callback_and_free_all(covey_future *ended, UNUSED void *nothing)
{
    require(covey_future_on_done(ended, note_call, "n") == COVEY_OK);
    require(covey_future_cancel(ended) == COVEY_OK);
    covey_promise_free(promise);
}

TEST(a_callback_may_make_any_call)
{
    make_promise();
    assert_ok(covey_future_on_done(future, add_callback_and_free_all, NULL));
    assert_ok(covey_future_cancel(future));
    assert_string_equal(calls, "n");
    covey_future_free(future);
}

TEST(a_callback_outlives_its_futures_owner)
{
    make_promise();
    assert_ok(covey_future_on_done(future, note_call, "x"));
    covey_future_free(future);
    covey_promise_free(promise);
    assert_string_equal(calls, "x");
}

#define RACES 3000

static struct race {
    covey_promise *promise;
    covey_future *future;
    atomic_int calls;
    int returned;
} races[RACES];
static pthread_barrier_t start_line;

static void count_call(UNUSED covey_future *ended, void *race)
{
    ((struct race *)race)->calls++;
}

static void *keep_promises(UNUSED void *nothing)
{
    for (struct race *race = races; race < races + RACES; race++) {
        pthread_barrier_wait(&start_line);
        race->returned = covey_promise_return(race->promise, NULL, 0);
        covey_promise_free(race->promise);
    }
    return NULL;
}

TEST(a_race_of_cancel_and_return_has_one_winner)
{
    pthread_barrier_init(&start_line, NULL, 2);
    for (struct race *race = races; race < races + RACES; race++)
        assert_ok(covey_promise_new(&race->promise, &race->future));
    pthread_t keeper = start_thread(keep_promises, NULL);
    static bool cancelled[RACES];
    for (int i = 0; i < RACES; i++) {
        pthread_barrier_wait(&start_line);
        assert_ok(covey_future_on_done(races[i].future, count_call, &races[i]));
        cancelled[i] = covey_future_cancel(races[i].future) == COVEY_OK;
    }
    pthread_join(keeper, NULL);
    for (int i = 0; i < RACES; i++) {
        assert_int_equal(races[i].calls, 1);
        assert_status(races[i].returned, cancelled[i] ? COVEY_ETOOLATE : COVEY_OK);
        assert_ends(races[i].future, cancelled[i] ? COVEY_ECANCELLED : COVEY_OK, "");
    }
}

static void end_next(covey_future *ended, void *next)
{
    (void)ended;
    require(covey_promise_return(next, "", 0) == COVEY_OK);
}

TEST(a_chain_of_promises_needs_no_stack_in_proportion_to_its_length)
{
    enum {
        LINKS = 200000
    };
    static covey_promise *promises[LINKS];
    static covey_future *futures[LINKS];
    for (int i = 0; i < LINKS; i++) {
        assert_ok(covey_promise_new(&promises[i], &futures[i]));
        if (i > 0)
            assert_ok(covey_future_on_done(futures[i - 1], end_next, promises[i]));
    }
    assert_ok(covey_promise_return(promises[0], "", 0));
    for (int i = 0; i < LINKS; i++) {
        assert_ok(covey_future_result(futures[i], 0, NULL, NULL));
        covey_future_free(futures[i]);
        covey_promise_free(promises[i]);
    }
}
