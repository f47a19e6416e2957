/* Dependents run where their large inputs lie, and get them anywhere else too. */
#include "ranks.h"

#include "support/snapshots.h"

#define LARGE ((size_t)8 << 20)

/* It waits at its gate, so that the test can have one on each rank. */
static TASK(make_large)
{
    gate_pass(gate_in(arg));
    fill_pattern(covey_return_buffer(task, LARGE), LARGE, (uint64_t)getpid());
    return 0;
}

/* Its number is the process that has made its input. */
static TASK(check_input)
{
    size_t input_size;
    const void *input = covey_task_input(task, 0, &input_size);
    return input_size == LARGE && has_pattern(input, LARGE, (uint64_t)number_in(arg)) ? 0 : 1;
}

static pid_t worker_of_dependent(covey_pool *pool, covey_future *input)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.after = &input;
    options.after_count = 1;
    int64_t maker = report_of(input).pid;
    covey_future *dependent = submit_with(pool, check_input, &maker, sizeof maker, &options);
    pid_t worker = report_of(dependent).pid;
    assert_succeeds(dependent);
    return worker;
}

static void make_one_on_each_rank(covey_pool *pool, covey_future *inputs[RANKS - 1])
{
    struct gate gate = gate_new();
    for (int i = 0; i < RANKS - 1; i++)
        inputs[i] = submit(pool, make_large, &gate, sizeof gate);
    gate_await(gate, RANKS - 1);
    gate_open(gate);
    for (int i = 0; i < RANKS - 1; i++)
        assert_int_equal(report_of(inputs[i]).status, COVEY_OK);
}

POOL_TEST(a_dependent_runs_where_its_large_input_lies, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    covey_future *inputs[RANKS - 1];
    make_one_on_each_rank(pool, inputs);
    for (int i = 0; i < RANKS - 1; i++) {
        assert_int_equal(worker_of_dependent(pool, inputs[i]), report_of(inputs[i]).pid);
        covey_future_free(inputs[i]);
    }
    for (int rank = 0; rank < RANKS; rank++)
        eventually(snapshot_bytes_of(pid_of_rank(rank)) == 0);
    covey_pool_free(pool);
}

POOL_TEST(a_dependent_does_not_wait_for_the_rank_that_has_its_input, ISOLATES)
{
    covey_pool *pool = new_remote_pool();
    covey_future *inputs[RANKS - 1];
    make_one_on_each_rank(pool, inputs);
    struct gate gate = gate_new();
    covey_future *busy = start_at(pool, task_pass, gate);
    assert_int_equal(worker_of_dependent(pool, inputs[0]), worker_of_dependent(pool, inputs[1]));
    gate_open(gate);
    assert_succeeds(busy);
    for (int i = 0; i < RANKS - 1; i++)
        covey_future_free(inputs[i]);
    covey_pool_free(pool);
}
