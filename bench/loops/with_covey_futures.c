/* covey on threads, with a future for each task. */
#include "loops.h"

struct call {
    covey_call_fn *fn;
    void *arg;
};

static int run_call(covey_task *task, const void *arg, size_t size)
{
    (void)size;
    const struct call *call = arg;
    return call->fn(task, call->arg);
}

static covey_future *start(covey_call_fn *fn, void *arg)
{
    covey_future *future;
    CHECK(covey_submit(pool, run_call, &(struct call){fn, arg}, sizeof(struct call), &future) ==
          COVEY_OK);
    return future;
}

static void finish(covey_future *future)
{
    CHECK(covey_future_result(future, COVEY_FOREVER, NULL, NULL) == COVEY_OK);
    covey_future_free(future);
}

static inline int both(covey_task *task, covey_call_fn *a, void *a_arg, covey_call_fn *b,
                       void *b_arg)
{
    covey_future *second = start(b, b_arg);
    int code = a(task, a_arg);
    finish(second);
    return code;
}

#include "recursions.h"

static void recurse(enum recursion which, void *root)
{
    finish(start(recursions[which], root));
}

static int run_cell(covey_task *task, const void *arg, size_t size)
{
    (void)task;
    (void)size;
    const int *position = arg;
    update_cell(position[0], position[1]);
    return 0;
}

static void wavefront(void)
{
    covey_future *latest[GRID + 1] = {NULL}; /* of each column */
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    for (int row = 1; row <= GRID; row++) {
        for (int column = 1; column <= GRID; column++) {
            covey_future *above = latest[column];
            covey_future *inputs[] = {latest[column - 1], above};
            options.after = inputs + (column == 1);
            options.after_count = (size_t)(column > 1) + (row > 1);
            CHECK(covey_submit_with(pool, run_cell, (int[]){row, column}, 2 * sizeof(int), &options,
                                    COVEY_FOREVER, &latest[column]) == COVEY_OK);
            covey_future_free(above);
        }
    }
    for (int column = GRID; column > 0; column--)
        finish(latest[column]);
}

const struct contender with_covey_futures = {
    .name = "covey futures", .open = open_covey, .recurse = recurse, .wavefront = wavefront};
