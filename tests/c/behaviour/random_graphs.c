/*
 * Random graphs, with kills, cancels, failures, priorities and resizes, against the serial answer.
 * COVEY_TEST_SEED repeats a run, and COVEY_TEST_GRAPHS makes it longer.
 */
#include "support/test.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NODES 400
#define MOST_INPUTS 4
#define LARGE_RESULT 70000

enum kind {
    PLAIN,
    LARGE,
    DIES_ONCE,
    DIES,
    FAILS,
    PROMISE
};

struct work {
    uint64_t salt;
    int64_t kind;
    struct gate gate; /* counts the attempts of one that dies once */
};

struct node {
    struct work work;
    size_t inputs[MOST_INPUTS];
    size_t input_count;
    covey_future *future;
    covey_promise *promise;
    bool was_cancelled;
    uint64_t value; /* the serial answer, and the statuses that it may end with, a bit for each */
    uint64_t statuses;
};

static uint64_t mix(uint64_t value, uint64_t with)
{
    value = (value ^ with) * UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 29;
}

static size_t below(uint64_t *state, size_t bound)
{
    return (size_t)(mix(mix(++*state, 1), 2) % bound);
}

static TASK(run_node)
{
    const struct work *work = arg;
    if (work->kind == DIES || (work->kind == DIES_ONCE && gate_arrive(work->gate) == 0))
        die_of(SIGKILL);
    if (work->kind == FAILS)
        return 1;
    uint64_t value = work->salt;
    const uint64_t *input;
    size_t input_size;
    for (size_t i = 0; (input = covey_task_input(task, i, &input_size)); i++) {
        require(has_pattern(input + 1, input_size - sizeof *input, *input));
        value = mix(value, *input);
    }
    size_t rest = work->kind == LARGE ? LARGE_RESULT : (size_t)(value % 100);
    uint64_t *result = covey_return_buffer(task, sizeof value + rest);
    *result = value;
    fill_pattern(result + 1, rest, value);
    return 0;
}

static enum kind choose_kind(uint64_t *state)
{
    static const enum kind rare[] = {LARGE, LARGE,   LARGE,   LARGE,   DIES_ONCE, DIES_ONCE,
                                     DIES,  PROMISE, PROMISE, PROMISE, PROMISE,   FAILS};
    size_t draw = below(state, NODES);
    enum kind kind = draw < COUNT(rare) ? rare[draw] : PLAIN;
    return (kind == DIES || kind == DIES_ONCE) && !(backend->traits & ISOLATES) ? PLAIN : kind;
}

static void add_node(covey_pool *pool, struct node *nodes, size_t index, uint64_t *state)
{
    struct node *node = &nodes[index];
    *node = (struct node){.work = {.salt = mix(*state, index), .kind = choose_kind(state)}};
    if (node->work.kind == PROMISE) {
        assert_ok(covey_promise_new(&node->promise, &node->future));
        return;
    }
    covey_future *inputs[MOST_INPUTS];
    node->input_count = index > 0 && below(state, 3) > 0 ? below(state, MOST_INPUTS + 1) : 0;
    for (size_t i = 0; i < node->input_count; i++) {
        node->inputs[i] = index - 1 - below(state, index < 20 ? index : 20);
        inputs[i] = nodes[node->inputs[i]].future;
    }
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.after = inputs;
    options.after_count = node->input_count;
    options.priority = backend->traits & LOCAL ? COVEY_LOW + (int)below(state, 3) : COVEY_NORMAL;
    options.retries = node->work.kind == DIES_ONCE;
    if (node->work.kind == DIES_ONCE)
        node->work.gate = gate_new();
    node->future = submit_with(pool, run_node, &node->work, sizeof node->work, &options);
}

static void keep_promise(struct node *node)
{
    if (node->promise)
        covey_promise_return(node->promise, &node->work.salt, sizeof node->work.salt);
    covey_promise_free(node->promise);
    node->promise = NULL;
}

static void disturb(covey_pool *pool, struct node *nodes, size_t count, uint64_t *state)
{
    struct node *node = &nodes[count - 1 - below(state, count < 30 ? count : 30)];
    size_t draw = below(state, 100);
    if (draw == 0 && covey_future_cancel(node->future) == COVEY_OK)
        node->was_cancelled |= report_of(node->future).status == COVEY_ECANCELLED;
    else if (draw <= 2 && backend->traits & LOCAL)
        assert_ok(covey_pool_resize(pool, (int)below(state, 5)));
    else if (draw <= 6)
        covey_future_result(node->future, COVEY_MS(1), NULL, NULL);
    else
        keep_promise(node);
}

static uint64_t bit_of(int status)
{
    return UINT64_C(1) << -status;
}

static void run_serially(const struct node *nodes, struct node *node)
{
    node->value = node->work.salt;
    for (size_t i = 0; i < node->input_count; i++) {
        node->value = mix(node->value, nodes[node->inputs[i]].value);
        node->statuses |= nodes[node->inputs[i]].statuses & ~bit_of(COVEY_OK);
    }
    if (node->was_cancelled)
        node->statuses = bit_of(COVEY_ECANCELLED);
    else if (node->statuses == 0)
        node->statuses = bit_of(node->work.kind == DIES    ? COVEY_ECRASHED
                                : node->work.kind == FAILS ? COVEY_EFAILED
                                                           : COVEY_OK);
}

/* Returns how many tasks have succeeded. */
static size_t run_graph(uint64_t state)
{
    static struct node nodes[NODES];
    covey_pool *pool = new_pool(2);
    for (size_t i = 0; i < NODES; i++) {
        add_node(pool, nodes, i, &state);
        disturb(pool, nodes, i + 1, &state);
    }
    for (size_t i = 0; i < NODES; i++)
        keep_promise(&nodes[i]);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    covey_pool_free(pool);
    size_t succeeded = 0;
    for (struct node *node = nodes; node < nodes + NODES; node++) {
        run_serially(nodes, node);
        const void *result;
        int status = covey_future_result(node->future, 0, &result, NULL);
        assert_true(node->statuses & bit_of(status));
        if (status == COVEY_OK)
            assert_memory_equal(result, &node->value, sizeof node->value);
        succeeded += status == COVEY_OK;
        covey_future_free(node->future);
    }
    return succeeded;
}

POOL_TEST(random_graphs_give_the_serial_answer, ANY_POOL)
{
    const char *given = getenv("COVEY_TEST_SEED");
    const char *graphs = getenv("COVEY_TEST_GRAPHS");
    uint64_t seed = given ? strtoull(given, NULL, 10) : (uint64_t)now_ns();
    printf("COVEY_TEST_SEED=%" PRIu64 "\n", seed);
    fflush(stdout);
    size_t succeeded = 0;
    for (uint64_t i = graphs ? strtoull(graphs, NULL, 10) : 6; i > 0; i--)
        succeeded += run_graph(mix(seed, i));
    assert_true(succeeded > NODES);
}
