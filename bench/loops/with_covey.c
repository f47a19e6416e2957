/* covey on threads, with its default options: covey_for, covey_reduce and covey_join. */
#include "loops.h"

#define both covey_join
#include "recursions.h"

covey_pool *pool;

void open_covey(int workers)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.kind = COVEY_THREADS;
    options.workers = workers;
    CHECK(covey_pool_new(&pool, &options) == COVEY_OK);
}

static int run_range(covey_task *task, size_t first, size_t count, const void *in, void *out)
{
    (void)in;
    double sum = (*(loop_body **)covey_task_loop_context(task))(first, first + count);
    if (out)
        *(double *)out += sum;
    return 0;
}

static void loop(loop_body *body, size_t count, bool is_even)
{
    (void)is_even;
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.context = &body;
    CHECK(covey_for(pool, run_range, count, NULL, 0, NULL, 0, &options) == COVEY_OK);
}

static void add(void *context, void *left, const void *right)
{
    (void)context;
    *(double *)left += *(const double *)right;
}

static double reduce(loop_body *body, size_t count)
{
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.context = &body;
    double sum = 0;
    CHECK(covey_reduce(pool, run_range, add, count, NULL, 0, &sum, sizeof sum, &options) ==
          COVEY_OK);
    return sum;
}

struct root {
    covey_call_fn *fn;
    void *arg;
};

static int run_root(covey_task *task, const void *arg, size_t size)
{
    (void)size;
    const struct root *root = arg;
    return root->fn(task, root->arg);
}

static void recurse(enum recursion which, void *arg)
{
    covey_future *future;
    struct root root = {recursions[which], arg};
    CHECK(covey_submit(pool, run_root, &root, sizeof root, &future) == COVEY_OK);
    CHECK(covey_future_result(future, COVEY_FOREVER, NULL, NULL) == COVEY_OK);
    covey_future_free(future);
}

const struct contender with_covey = {
    .name = "covey", .open = open_covey, .loop = loop, .reduce = reduce, .recurse = recurse};
