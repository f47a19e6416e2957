/* Sets, on futures that are ended by hand. */
#include "support/test.h"

#include <fcntl.h>
#include <stdatomic.h>

#define MANY 20000

static covey_set *set;
static covey_promise *promises[MANY];

/* Each member's tag is its place in `promises`. The set holds the only share of the futures. */
static void make_set(int members)
{
    assert_ok(covey_set_new(&set));
    for (int i = 0; i < members; i++) {
        covey_future *future;
        assert_ok(covey_promise_new(&promises[i], &future));
        assert_ok(covey_set_add(set, future, &promises[i]));
        covey_future_free(future);
    }
}

static void succeed(int64_t i)
{
    require(covey_promise_return(promises[i], &i, sizeof i) == COVEY_OK);
    covey_promise_free(promises[i]);
}

static void assert_next_is(int i)
{
    covey_future *future;
    void *tag;
    assert_ok(covey_set_next(set, 0, &future, &tag));
    assert_ptr_equal(tag, &promises[i]);
    assert_int_equal(take_number(future), i);
}

TEST(an_empty_set_has_nothing_to_wait_for)
{
    make_set(0);
    covey_future *future = (covey_future *)&future;
    assert_status(covey_set_next(set, COVEY_FOREVER, &future, NULL), COVEY_EEND);
    assert_null(future);
    for (int until = COVEY_FIRST_COMPLETED; until <= COVEY_ALL_COMPLETED; until++)
        assert_ok(covey_set_wait(set, until, COVEY_FOREVER));
    assert_refused(covey_set_wait(set, 3, 0), COVEY_EINVAL, "covey_until");
    assert_refused(covey_set_wait(set, -1, 0), COVEY_EINVAL, "covey_until");
    assert_refused(covey_set_add(set, NULL, NULL), COVEY_EINVAL, "future");
    covey_set_free(set);
}

TEST(a_set_gives_futures_in_the_order_in_which_they_end)
{
    make_set(MANY);
    assert_status(covey_set_next(set, 0, NULL, NULL), COVEY_ETIMEDOUT);
    assert_status(covey_set_next(set, COVEY_MS(1), NULL, NULL), COVEY_ETIMEDOUT);
    /* A stride that is prime to MANY visits each member once. */
    for (int i = 0; i < MANY; i++)
        succeed(i * 7919 % MANY);
    for (int i = 0; i < MANY; i++)
        assert_next_is(i * 7919 % MANY);
    assert_status(covey_set_next(set, 0, NULL, NULL), COVEY_EEND);
    covey_set_free(set);
}

static void assert_reached(bool first, bool failure, bool all)
{
    assert_status(covey_set_wait(set, COVEY_FIRST_COMPLETED, 0), first ? 0 : COVEY_ETIMEDOUT);
    assert_status(covey_set_wait(set, COVEY_FIRST_FAILURE, 0), failure ? 0 : COVEY_ETIMEDOUT);
    assert_status(covey_set_wait(set, COVEY_ALL_COMPLETED, 0), all ? 0 : COVEY_ETIMEDOUT);
}

TEST(a_set_waits_for_the_first_the_first_failure_or_all)
{
    make_set(3);
    assert_reached(false, false, false);
    succeed(0);
    assert_reached(true, false, false);
    covey_promise_free(promises[1]);
    assert_reached(true, true, false);

    assert_next_is(0);
    assert_ok(covey_set_next(set, 0, NULL, NULL));
    assert_reached(false, false, false);
    succeed(2);
    assert_reached(true, true, true);
    covey_set_free(set);
}

static void *await_condition(void *until)
{
    require(covey_set_wait(set, *(int *)until, PATIENCE) == COVEY_OK);
    return NULL;
}

TEST(each_waiter_on_a_set_wakes_for_its_own_condition)
{
    make_set(3);
    int conditions[] = {COVEY_FIRST_COMPLETED, COVEY_FIRST_FAILURE, COVEY_ALL_COMPLETED};
    pthread_t waiters[3];
    for (int i = 0; i < 3; i++)
        waiters[i] = start_thread(await_condition, &conditions[i]);
    assert_status(covey_set_wait(set, COVEY_FIRST_COMPLETED, A_MOMENT), COVEY_ETIMEDOUT);
    succeed(2);
    pthread_join(waiters[0], NULL);
    covey_promise_free(promises[1]);
    pthread_join(waiters[1], NULL);
    succeed(0);
    pthread_join(waiters[2], NULL);
    covey_set_free(set);
}

TEST(a_sets_descriptor_is_readable_while_it_has_a_future_to_give)
{
    make_set(3);
    succeed(1);
    int fd = covey_set_fd(set);
    assert_int_equal(covey_set_fd(set), fd);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_true(is_readable(fd, 0));
    succeed(0);
    assert_next_is(1);
    assert_true(is_readable(fd, 0));
    assert_next_is(0);
    assert_false(is_readable(fd, 0));
    succeed(2);
    assert_true(is_readable(fd, 0));
    assert_next_is(2);
    assert_false(is_readable(fd, 0));
    covey_set_free(set);
}

TEST(a_future_may_be_in_many_sets_and_outlast_them)
{
    covey_promise *promise;
    covey_future *future;
    covey_set *sets[4];
    assert_ok(covey_promise_new(&promise, &future));
    for (int i = 0; i < 4; i++) {
        assert_ok(covey_set_new(&sets[i]));
        assert_ok(covey_set_add(sets[i], future, NULL));
    }
    covey_set_free(sets[2]);
    covey_set_free(sets[0]);
    covey_set_free(sets[3]);
    assert_ok(covey_promise_return(promise, "one", 4));
    covey_promise_free(promise);
    assert_ok(covey_set_add(sets[1], future, NULL));
    assert_ok(covey_set_next(sets[1], 0, NULL, NULL));
    assert_ok(covey_set_next(sets[1], 0, NULL, NULL));
    assert_status(covey_set_next(sets[1], 0, NULL, NULL), COVEY_EEND);
    covey_set_free(sets[1]);
    assert_gives(future, "one", 4);
}

static void *end_all(UNUSED void *nothing)
{
    for (int i = 0; i < MANY; i++)
        succeed(i);
    return NULL;
}

static void *take_all(void *times_taken)
{
    covey_promise **tag;
    int status;
    while ((status = covey_set_next(set, PATIENCE, NULL, (void **)&tag)) == COVEY_OK)
        ((atomic_int *)times_taken)[tag - promises]++;
    require(status == COVEY_EEND);
    return NULL;
}

TEST(threads_that_share_a_set_get_each_future_once)
{
    static atomic_int times_taken[MANY];
    make_set(MANY);
    pthread_t takers[4];
    for (size_t i = 0; i < COUNT(takers); i++)
        takers[i] = start_thread(take_all, times_taken);
    end_all(NULL);
    for (size_t i = 0; i < COUNT(takers); i++)
        pthread_join(takers[i], NULL);
    for (int i = 0; i < MANY; i++)
        assert_int_equal(times_taken[i], 1);
    covey_set_free(set);
}

TEST(a_set_may_be_freed_while_its_members_end)
{
    make_set(MANY);
    pthread_t ender = start_thread(end_all, NULL);
    assert_ok(covey_set_wait(set, COVEY_FIRST_COMPLETED, PATIENCE));
    covey_set_free(set);
    pthread_join(ender, NULL);
}
