/* Tasks that wait for other futures. */
#include "support/test.h"

#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* Its number plus those of its inputs. */
static TASK(add)
{
    int64_t sum = number_in(arg);
    const void *input;
    for (size_t i = 0; (input = covey_task_input(task, i, NULL)); i++)
        sum += number_in(input);
    return return_number(task, sum);
}

static covey_submit_options after(covey_future *const *inputs, size_t count)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.after = inputs;
    options.after_count = count;
    return options;
}

static covey_future *add_after(covey_pool *pool, int64_t number, covey_future *const *inputs,
                               size_t count)
{
    covey_submit_options options = after(inputs, count);
    return submit_with(pool, add, &number, sizeof number, &options);
}

static covey_future *new_promise(covey_promise **promise)
{
    covey_future *future;
    assert_ok(covey_promise_new(promise, &future));
    return future;
}

static void keep(covey_promise *promise, int64_t number)
{
    require(covey_promise_return(promise, &number, sizeof number) == COVEY_OK);
    covey_promise_free(promise);
}

/* Takes the reference to `first`. Each link adds 1. */
static covey_future *chain(covey_pool *pool, covey_future *first, int length)
{
    for (int i = 0; i < length; i++) {
        covey_future *next = add_after(pool, 1, &first, 1);
        covey_future_free(first);
        first = next;
    }
    return first;
}

POOL_TEST(a_task_reads_inputs_of_any_origin, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_pool *other;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.kind = COVEY_THREADS;
    options.workers = 1;
    assert_ok(covey_pool_new(&other, &options));
    covey_promise *promise;
    covey_future *inputs[] = {submit_number(pool, task_square, 3), new_promise(&promise),
                              submit_number(other, task_square, 10), NULL};
    inputs[3] = inputs[0];
    covey_future *sum = add_after(pool, 1000, inputs, 4);
    covey_future *back = add_after(other, 1, &sum, 1);
    covey_future_free(sum);
    for (int i = 0; i < 3; i++)
        covey_future_free(inputs[i]);
    assert_status(covey_future_result(back, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    keep(promise, 20);
    assert_int_equal(take_number(back), 1000 + 9 + 20 + 100 + 9 + 1);
    covey_pool_free(other);
    covey_pool_free(pool);
}

static const size_t sizes[] = {0, 1, 16, 17, 95, 97, 5000, 65535, 65536, (1 << 20) + 3};

static TASK(check_inputs)
{
    require(has_pattern(arg, size, 99) && (uintptr_t)arg % alignof(max_align_t) == 0);
    size_t input_size;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const void *input = covey_task_input(task, i, &input_size);
        require(input && (uintptr_t)input % alignof(max_align_t) == 0);
        require(input_size == sizes[i] && has_pattern(input, input_size, i));
    }
    require(!covey_task_input(task, COUNT(sizes), &input_size) && input_size == 0);
    return return_number(task, (int64_t)size);
}

POOL_TEST(inputs_and_arguments_of_every_size_arrive_whole_and_aligned, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    void *data = malloc(sizes[COUNT(sizes) - 1]);
    covey_future *inputs[COUNT(sizes)];
    for (size_t i = 0; i < COUNT(sizes); i++) {
        fill_pattern(data, sizes[i], i);
        inputs[i] = submit(pool, task_echo, data, sizes[i]);
    }
    covey_submit_options options = after(inputs, COUNT(inputs));
    for (size_t i = 0; i < COUNT(sizes); i++) {
        fill_pattern(data, sizes[i], 99);
        assert_int_equal(take_number(submit_with(pool, check_inputs, data, sizes[i], &options)),
                         sizes[i]);
    }
    assert_int_equal(take_number(submit_number(pool, add, 7)), 7); /* no input is left over */
    for (size_t i = 0; i < COUNT(sizes); i++)
        covey_future_free(inputs[i]);
    free(data);
    covey_pool_free(pool);
}

POOL_TEST(a_waiting_task_holds_no_worker_and_no_later_task, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_promise *promise;
    covey_future *waiting = chain(pool, new_promise(&promise), 1);
    assert_int_equal(take_number(submit_number(pool, task_square, 4)), 16);
    assert_int_equal(covey_future_state(waiting), COVEY_QUEUED);
    assert_int_equal(stats_of(pool).queued, 1);
    assert_status(covey_pool_wait(pool, A_MOMENT), COVEY_ETIMEDOUT);
    keep(promise, 1);
    assert_int_equal(take_number(waiting), 2);
    covey_pool_free(pool);
}

POOL_TEST(a_graph_runs_while_nobody_waits_for_it, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_promise *promise;
    covey_future *last = chain(pool, new_promise(&promise), 50);
    struct gate gate = gate_new();
    covey_submit_options options = after(&last, 1);
    assert_ok(covey_submit_with(pool, task_arrive, &gate, sizeof gate, &options, 0, NULL));
    covey_future_free(last);
    keep(promise, 0);
    gate_await(gate, 1);
    covey_pool_free(pool);
}

POOL_TEST(a_failure_goes_down_a_long_chain_without_waiting_for_other_inputs, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_promise *start;
    covey_promise *never;
    covey_future *first = new_promise(&start);
    covey_submit_options options = after(&first, 1);
    covey_future *inputs[] = {new_promise(&never),
                              submit_with(pool, task_fail, &(int64_t){42}, 8, &options)};
    covey_future *last = chain(pool, add_after(pool, 0, inputs, 2), 100000);
    keep(start, 0);
    covey_future_report report = report_of(last);
    assert_int_equal(report.code, 42);
    assert_int_equal(report.attempts, 0);
    assert_string_equal(covey_future_message(last), covey_future_message(inputs[1]));
    assert_ends(chain(pool, last, 1), COVEY_EFAILED, "failed with 42");
    assert_int_equal(stats_of(pool).failed, 100003);
    covey_promise_free(never);
    assert_ends(chain(pool, inputs[0], 1), COVEY_EBROKEN, "promise was freed");
    covey_future_free(inputs[1]);
    covey_future_free(first);
    covey_pool_free(pool);
}

POOL_TEST(a_cancel_reaches_what_comes_after_and_nothing_before, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_promise *promise;
    covey_future *before = chain(pool, new_promise(&promise), 1);
    covey_future *middle = add_after(pool, 1, &before, 1);
    covey_future *last = chain(pool, covey_future_ref(middle), 3);
    assert_ok(covey_future_cancel(middle));
    assert_int_equal(covey_future_state(last), COVEY_DONE);
    assert_ends(last, COVEY_ECANCELLED, "");
    assert_ends(middle, COVEY_ECANCELLED, "");
    keep(promise, 1);
    assert_int_equal(take_number(before), 2);

    struct gate gate = occupy(pool);
    covey_future *queued = submit_number(pool, add, 0);
    last = chain(pool, covey_future_ref(queued), 3);
    assert_ok(covey_future_cancel(queued));
    assert_ends(last, COVEY_ECANCELLED, "");
    covey_future_free(queued);
    gate_open(gate);
    covey_pool_free(pool);
}

POOL_TEST(a_crash_is_the_cause_of_what_comes_after, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_future *last = chain(pool, submit_number(pool, task_raise, SIGKILL), 3);
    assert_int_equal(report_of(last).signal, SIGKILL);
    assert_ends(last, COVEY_ECRASHED, "SIGKILL");
    covey_pool_free(pool);
}

POOL_TEST(a_drain_waits_for_inputs_and_finishes_the_graph, ANY_POOL)
{
    covey_pool *pool = new_pool(2);
    covey_promise *promise;
    covey_future *last = chain(pool, new_promise(&promise), 100);
    assert_status(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, A_MOMENT), COVEY_ETIMEDOUT);
    keep(promise, 1);
    covey_pool_free(pool);
    assert_int_equal(covey_future_state(last), COVEY_DONE);
    assert_int_equal(take_number(last), 101);
}

POOL_TEST(a_drain_ends_when_the_last_input_fails, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_promise *promise;
    covey_future *last = chain(pool, new_promise(&promise), 2);
    assert_status(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, A_MOMENT), COVEY_ETIMEDOUT);
    covey_promise_free(promise);
    covey_pool_free(pool);
    assert_ends(last, COVEY_EBROKEN, "promise was freed");
}

POOL_TEST(a_shutdown_that_cancels_gives_up_on_an_input_that_never_ends, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_promise *promise;
    covey_future *last = chain(pool, new_promise(&promise), 10);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_CANCEL, PATIENCE));
    covey_pool_free(pool);
    keep(promise, 1);
    assert_ends(last, COVEY_ECANCELLED, "");
}

static int fail_at_gate(covey_task *task, const void *arg, UNUSED size_t size,
                        UNUSED void **context)
{
    gate_pass(gate_in(arg));
    return covey_fail(task, 1, "no licence");
}

POOL_TEST(a_pool_that_breaks_ends_its_waiting_tasks, LOCAL)
{
    struct gate gate = gate_new();
    covey_pool *pool = new_pool_with_init(1, fail_at_gate, &gate, sizeof gate);
    covey_promise *promise;
    covey_future *last = chain(pool, new_promise(&promise), 2);
    gate_open(gate);
    assert_ends(last, COVEY_EBROKEN, "no licence");
    covey_pool_free(pool);
    covey_promise_free(promise);
}

static void await_dependent(UNUSED covey_future *future, void *dependent)
{
    require(covey_future_result(dependent, PATIENCE, NULL, NULL) == COVEY_OK);
}

POOL_TEST(the_callback_of_a_promise_may_wait_for_its_dependent, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_promise *promise;
    covey_future *input = new_promise(&promise);
    covey_future *last = chain(pool, covey_future_ref(input), 3);
    assert_ok(covey_future_on_done(input, await_dependent, last));
    keep(promise, 1);
    assert_int_equal(take_number(last), 4);
    covey_future_free(input);
    covey_pool_free(pool);
}

struct nested {
    covey_pool *pool;
    covey_future *input;
    bool in_set;
    struct gate gate;
};

/* Builds a ladder, which has 2^40 paths, on a task of its own and `input`, and waits for it. */
static TASK(await_own_graph)
{
    const struct nested *nested = arg;
    int64_t zero = 0;
    covey_future *rung[2] = {covey_future_ref(nested->input), NULL};
    require(covey_submit(nested->pool, add, &zero, sizeof zero, &rung[1]) == COVEY_OK);
    for (int step = 0; step < 40; step++) {
        covey_future *below[2] = {rung[0], rung[1]};
        covey_submit_options options = after(below, 2);
        for (int i = 0; i < 2; i++)
            require(covey_submit_with(nested->pool, add, &zero, sizeof zero, &options, 0,
                                      &rung[i]) == COVEY_OK);
        covey_future_free(below[0]);
        covey_future_free(below[1]);
    }
    gate_arrive(nested->gate);
    covey_set *set = NULL;
    if (nested->in_set)
        require(covey_set_new(&set) == COVEY_OK && covey_set_add(set, rung[0], NULL) == COVEY_OK &&
                covey_set_wait(set, COVEY_ALL_COMPLETED, PATIENCE) == COVEY_OK);
    const void *result;
    require(covey_future_result(rung[0], PATIENCE, &result, NULL) == COVEY_OK);
    int returned =
        return_number(task, number_in(result) + number_in(covey_task_input(task, 0, NULL)));
    covey_set_free(set);
    covey_future_free(rung[0]);
    covey_future_free(rung[1]);
    return returned;
}

POOL_TEST(a_lone_worker_thread_may_wait_for_a_graph_of_its_own_pool, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(1);
    covey_future *seven = submit_number(pool, add, 7);
    covey_submit_options options = after(&seven, 1);
    for (int in_set = 0; in_set < 2; in_set++) {
        covey_promise *promise;
        struct nested nested = {pool, new_promise(&promise), in_set, gate_new()};
        covey_future *outer = submit_with(pool, await_own_graph, &nested, sizeof nested, &options);
        gate_await(nested.gate, 1);
        assert_status(covey_future_result(outer, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
        keep(promise, 1);
        assert_int_equal(take_number(outer), (INT64_C(1) << 39) + 7);
        covey_future_free(nested.input);
    }
    covey_future_free(seven);
    covey_pool_free(pool);
}

POOL_TEST(a_graph_gives_back_its_room, ANY_POOL)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.max_pending_bytes = 2 * sizeof(int64_t);
    covey_pool *pool = new_pool_with(&options);
    assert_int_equal(take_number(chain(pool, submit_number(pool, add, 0), 50)), 50);
    covey_promise *promise;
    covey_future *last = chain(pool, new_promise(&promise), 2);
    assert_status(covey_submit_with(pool, add, &(int64_t){0}, 8, NULL, 0, NULL), COVEY_ETIMEDOUT);
    keep(promise, 0);
    assert_int_equal(take_number(last), 2);
    covey_pool_free(pool);
}

POOL_TEST(bad_inputs_are_refused, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    covey_future *inputs[] = {submit_number(pool, add, 0), NULL};
    covey_submit_options options = after(inputs, 2);
    assert_refused(covey_submit_with(pool, add, NULL, 0, &options, 0, NULL), COVEY_EINVAL, "NULL");
    options = after(NULL, 1);
    assert_refused(covey_submit_with(pool, add, NULL, 0, &options, 0, NULL), COVEY_EINVAL, "after");
    options = after(inputs, SIZE_MAX);
    assert_refused(covey_submit_with(pool, add, NULL, 0, &options, 0, NULL), COVEY_ETOOBIG,
                   "limit");
    options = after(inputs, 1);
    covey_map *map;
    covey_map_options map_options = COVEY_MAP_OPTIONS_INIT;
    map_options.submit = &options;
    assert_refused(covey_map_array(&map, pool, add, NULL, 0, 0, &map_options), COVEY_ENOTSUP,
                   "after");
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_status(covey_submit_with(pool, add, NULL, 0, &options, 0, NULL), COVEY_ECLOSED);
    assert_succeeds(inputs[0]);
    covey_pool_free(pool);
}
