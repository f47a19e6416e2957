/* Maps of items so tiny that they go in runs, with one item that is not like the others. */
#include "faults/common.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LENGTH 9000
#define LARGEST_RESULT 20000

/* Well past the first 512 items for each worker, which have a job each. */
static const int64_t places[] = {5000, 5001, 7255, LENGTH - 2, LENGTH - 1};

enum oddity {
    CRASHES,
    CRASHES_ONCE,
    HOLDS,
    ALL_LATER_HOLD,
    VARIED_RESULTS
};

struct book {
    enum oddity oddity;
    int64_t place;
    pid_t owner;
    struct gate gate;
    atomic_int started;
    atomic_int out_of_order;
    atomic_uchar runs[LENGTH];
    int64_t items[LENGTH];
};

static struct book *book_new(enum oddity oddity, int64_t place)
{
    struct book *book = ledger_new(sizeof *book);
    book->oddity = oddity;
    book->place = place;
    book->gate = gate_new();
    for (int64_t i = 0; i < LENGTH; i++)
        book->items[i] = i;
    return book;
}

/* Now and then either side of what fits in a list, and in a ring. */
static size_t varied_size(int64_t item)
{
    return (size_t)(item % 2999 == 0  ? LARGEST_RESULT
                    : item % 499 == 0 ? 500 + item % 20
                                      : item % 40);
}

static TASK(do_item)
{
    struct book *book = ledger();
    int64_t item = number_in(arg);
    require(size == sizeof item && (uintptr_t)arg % _Alignof(max_align_t) == 0);
    int earlier = book->runs[item]++;
    book->out_of_order += book->started++ != item;
    if (book->oddity == VARIED_RESULTS) {
        fill_pattern(covey_return_buffer(task, varied_size(item)), varied_size(item),
                     (uint64_t)item);
        return item % 1013 == 0 ? covey_fail(task, 7, "item %d", (int)item) : 0;
    }
    if (item == book->place &&
        (book->oddity == CRASHES || (book->oddity == CRASHES_ONCE && !earlier)))
        die_of(SIGSEGV);
    if (book->oddity == HOLDS ? item == book->place
                              : book->oddity == ALL_LATER_HOLD && item >= book->place)
        gate_pass(book->gate);
    return covey_return(task, &item, sizeof item);
}

static covey_map *start(covey_pool *pool, struct book *book, int32_t order,
                        covey_submit_options submit)
{
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.order = order;
    options.submit = &submit;
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, do_item, book->items, LENGTH, sizeof(int64_t), &options));
    return map;
}

static const covey_submit_options plain = COVEY_SUBMIT_OPTIONS_INIT;

static covey_future *next(covey_map *map, int64_t wanted)
{
    covey_future *future;
    size_t index;
    assert_ok(covey_map_next(map, PATIENCE, &future, &index));
    assert_int_equal(index, wanted);
    return future;
}

static void expect_results(covey_map *map, int64_t from, int64_t to)
{
    for (int64_t i = from; i < to; i++)
        assert_int_equal(take_number(next(map, i)), i);
}

static void finish(covey_pool *pool, covey_map *map, const struct book *book, int repeated)
{
    assert_status(covey_map_next(map, PATIENCE, NULL, NULL), COVEY_EEND);
    for (int64_t i = 0; i < LENGTH; i++)
        assert_int_equal(book->runs[i], 1 + (i == book->place ? repeated : 0));
    covey_pool_report stats = stats_of(pool);
    assert_int_equal(stats.submitted, LENGTH);
    assert_int_equal(stats.queued + stats.running, 0);
    assert_int_equal(stats.retries, repeated);
    covey_map_free(map);
    covey_pool_free(pool);
    ledger_free();
}

POOL_TEST(results_of_any_size_and_failures_keep_their_items, ISOLATES | LOCAL)
{
    struct book *book = book_new(VARIED_RESULTS, 0);
    covey_pool *pool = new_pool(2);
    covey_map *map = start(pool, book, COVEY_IN_ORDER, plain);
    static unsigned char wanted[LARGEST_RESULT];
    for (int64_t i = 0; i < LENGTH; i++) {
        covey_future *future = next(map, i);
        covey_future_report report = report_of(future);
        assert_true(report.pid > 0 && report.attempts == 1);
        fill_pattern(wanted, varied_size(i), (uint64_t)i);
        if (i % 1013 == 0) {
            assert_int_equal(strtol(covey_future_message(future) + strlen("item "), NULL, 10), i);
            assert_ends(future, COVEY_EFAILED, "item");
        } else {
            assert_gives(future, wanted, varied_size(i));
        }
    }
    assert_int_equal(stats_of(pool).failed, LENGTH / 1013 + 1);
    finish(pool, map, book, 0);
}

POOL_TEST(a_crash_costs_one_item_and_the_rest_stay_in_order, EXECS)
{
    for (size_t i = 0; i < COUNT(places); i++) {
        struct book *book = book_new(CRASHES, places[i]);
        covey_pool *pool = new_pool(1);
        covey_map *map = start(pool, book, COVEY_IN_ORDER, plain);
        expect_results(map, 0, book->place);
        assert_ends(next(map, book->place), COVEY_ECRASHED, "SIGSEGV");
        expect_results(map, book->place + 1, LENGTH);
        assert_int_equal(stats_of(pool).crashed, 1);
        assert_int_equal(book->out_of_order, 0);
        finish(pool, map, book, 0);
    }
}

POOL_TEST(a_crash_costs_one_item_in_a_window_as_wide_as_the_map, EXECS)
{
    struct book *book = book_new(CRASHES, places[2]);
    covey_pool *pool = new_pool(2);
    covey_submit_options submit = plain;
    submit.grace_ns = COVEY_SECONDS(1); /* which each piece of a run carries after its argument */
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.read_ahead = LENGTH;
    options.submit = &submit;
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, do_item, book->items, LENGTH, sizeof(int64_t), &options));
    assert_int_equal(stats_of(pool).submitted, LENGTH);
    expect_results(map, 0, book->place);
    assert_ends(next(map, book->place), COVEY_ECRASHED, "SIGSEGV");
    expect_results(map, book->place + 1, LENGTH);
    finish(pool, map, book, 0);
}

POOL_TEST(a_retry_repeats_one_item, EXECS)
{
    struct book *book = book_new(CRASHES_ONCE, places[0]);
    covey_pool *pool = new_pool(2);
    covey_submit_options options = plain;
    options.retries = 1;
    covey_map *map = start(pool, book, COVEY_IN_ORDER, options);
    expect_results(map, 0, LENGTH);
    finish(pool, map, book, 1);
}

POOL_TEST(a_time_limit_costs_one_item, EXECS)
{
    struct book *book = book_new(HOLDS, places[2]);
    covey_pool *pool = new_pool(2);
    covey_submit_options options = plain;
    options.time_limit_ns = COVEY_MS(500);
    covey_map *map = start(pool, book, COVEY_IN_ORDER, options);
    expect_results(map, 0, book->place);
    covey_future *future = next(map, book->place);
    assert_true(report_of(future).run_ns >= options.time_limit_ns);
    assert_ends(future, COVEY_EOVERTIME, "time limit");
    expect_results(map, book->place + 1, LENGTH);
    finish(pool, map, book, 0);
}

/* Its results fill the ring while nobody collects them. */
static TASK(stop_the_owner)
{
    struct book *book = ledger();
    require(size == sizeof book->place);
    if (number_in(arg) == book->place)
        kill(book->owner, SIGSTOP);
    memset(covey_return_buffer(task, 480), 0, 480);
    return 0;
}

static void own_a_limited_map(struct book *book, int64_t limit_ns)
{
    book->owner = getpid();
    covey_submit_options submit = plain;
    submit.time_limit_ns = limit_ns;
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.submit = &submit;
    covey_pool *pool = new_pool(1);
    covey_map *map;
    require(covey_map_array(&map, pool, stop_the_owner, book->items, LENGTH, sizeof(int64_t),
                            &options) == COVEY_OK);
    for (int i = 0; i < LENGTH; i++) {
        covey_future *future;
        require(covey_map_next(map, PATIENCE, &future, NULL) == COVEY_OK);
        require(covey_future_result(future, 0, NULL, NULL) == COVEY_OK);
        covey_future_free(future);
    }
    covey_map_free(map);
    covey_pool_free(pool);
}

POOL_TEST(waiting_for_a_stopped_owner_spends_no_time_limit, EXECS)
{
    struct book *book = book_new(VARIED_RESULTS, places[0]);
    pid_t owner = fork();
    assert_true(owner >= 0);
    if (owner == 0) {
        own_a_limited_map(book, COVEY_MS(500));
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(owner, &status, WUNTRACED), owner);
    assert_true(WIFSTOPPED(status));
    sleep_ns(COVEY_MS(700));
    kill(owner, SIGCONT);
    assert_int_equal(waitpid(owner, &status, 0), owner);
    assert_int_equal(status, 0);
    ledger_free();
}

POOL_TEST(results_before_a_slow_item_arrive_and_the_rest_stay_in_order, EXECS)
{
    for (size_t i = 0; i < COUNT(places); i++) {
        struct book *book = book_new(HOLDS, places[i]);
        covey_pool *pool = new_pool(1);
        covey_map *map = start(pool, book, COVEY_IN_ORDER, plain);
        expect_results(map, 0, book->place);
        gate_open(book->gate);
        expect_results(map, book->place, LENGTH);
        assert_int_equal(book->out_of_order, 0);
        finish(pool, map, book, 0);
    }
}

POOL_TEST(no_item_waits_behind_a_slow_one, EXECS)
{
    struct book *book = book_new(HOLDS, places[0]);
    covey_pool *pool = new_pool(2);
    covey_map *map = start(pool, book, COVEY_AS_COMPLETED, plain);
    for (int i = 0; i < LENGTH - 1; i++) {
        covey_future *future;
        size_t index;
        assert_ok(covey_map_next(map, PATIENCE, &future, &index));
        assert_int_equal(take_number(future), index);
    }
    gate_open(book->gate);
    expect_results(map, book->place, book->place + 1);
    finish(pool, map, book, 0);
}

POOL_TEST(items_that_turn_slow_reach_every_worker, EXECS)
{
    struct book *book = book_new(ALL_LATER_HOLD, LENGTH - 4);
    covey_pool *pool = new_pool(4);
    covey_map *map = start(pool, book, COVEY_IN_ORDER, plain);
    expect_results(map, 0, book->place);
    gate_await(book->gate, 4);
    gate_open(book->gate);
    expect_results(map, book->place, LENGTH);
    finish(pool, map, book, 0);
}

enum ending {
    FREE_THE_MAP,
    CANCEL_THE_POOL,
    PAUSE_THE_POOL,
    ENDINGS
};

/* Nothing waits here, so that the call finds runs at full speed. */
POOL_TEST(items_that_have_not_started_can_be_held_back, EXECS)
{
    for (int ending = 0; ending < ENDINGS; ending++) {
        struct book *book = book_new(HOLDS, places[0]);
        covey_pool *pool = new_pool(1);
        covey_map *map = start(pool, book, COVEY_IN_ORDER, plain);
        int64_t taken = 0;
        for (; book->started <= book->place; taken++) {
            if (taken == book->place)
                gate_await(book->gate, 1);
            else
                expect_results(map, taken, taken + 1);
        }
        if (ending == FREE_THE_MAP)
            covey_map_free(map);
        else if (ending == CANCEL_THE_POOL)
            covey_pool_shutdown(pool, COVEY_SHUTDOWN_CANCEL, 0);
        else
            assert_ok(covey_pool_resize(pool, 0));
        gate_open(book->gate);
        eventually(stats_of(pool).succeeded > (uint64_t)book->place);
        sleep_ns(A_MOMENT);
        covey_pool_report stats = stats_of(pool);
        assert_int_equal(book->started, book->place + 1);
        assert_int_equal(stats.succeeded, book->place + 1);
        assert_int_equal(ending == PAUSE_THE_POOL ? stats.queued : stats.cancelled,
                         stats.submitted - stats.succeeded);
        if (ending != FREE_THE_MAP)
            covey_map_free(map);
        covey_pool_free(pool);
        ledger_free();
    }
}

static TASK(count_started)
{
    int64_t started = ((struct book *)ledger())->started;
    return covey_return(task, &started, sizeof started);
}

POOL_TEST(a_higher_priority_passes_the_rest_of_a_run, EXECS)
{
    struct book *book = book_new(HOLDS, places[0]);
    covey_pool *pool = new_pool(1);
    covey_map *map = start(pool, book, COVEY_IN_ORDER, plain);
    int64_t taken = 0;
    for (; book->started <= book->place && taken < book->place; taken++)
        expect_results(map, taken, taken + 1);
    gate_await(book->gate, 1);
    covey_submit_options options = plain;
    options.priority = COVEY_HIGH;
    covey_future *urgent = submit_with(pool, count_started, NULL, 0, &options);
    gate_open(book->gate);
    assert_int_equal(take_number(urgent), book->place + 1);
    expect_results(map, taken, LENGTH);
    assert_int_equal(book->out_of_order, 0);
    covey_map_free(map);
    covey_pool_free(pool);
    ledger_free();
}
