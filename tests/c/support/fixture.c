/* The local back ends, and pools on whichever back end is under test. */
#include "support/test.h"

static int local_pool_new(covey_pool **pool, const covey_pool_options *options)
{
    covey_pool_options chosen = *options;
    if (backend->traits & SHARES_MEMORY)
        chosen.kind = COVEY_THREADS;
    else
        chosen.start = backend->traits & FORKS ? COVEY_START_FORK : COVEY_START_EXEC;
    return covey_pool_new(pool, &chosen);
}

const struct backend local_backends[3] = {
    {"threads", LOCAL | SHARES_MEMORY, local_pool_new},
    {"fork", LOCAL | ISOLATES | FORKS, local_pool_new},
    {"exec", LOCAL | ISOLATES | EXECS, local_pool_new},
};

covey_pool *new_pool_with(const covey_pool_options *options)
{
    covey_pool *pool = NULL;
    assert_ok(backend->pool_new(&pool, options));
    return pool;
}

covey_pool *new_pool_with_init(int workers, covey_init_fn *init, const void *arg, size_t size)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = workers;
    options.init = init;
    options.init_arg = arg;
    options.init_arg_size = size;
    return new_pool_with(&options);
}

covey_pool *new_pool(int workers)
{
    return new_pool_with_init(workers, NULL, NULL, 0);
}

covey_future *submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size)
{
    covey_future *future = NULL;
    assert_ok(covey_submit(pool, fn, arg, size, &future));
    return future;
}

covey_future *submit_with(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                          const covey_submit_options *options)
{
    covey_future *future = NULL;
    assert_ok(covey_submit_with(pool, fn, arg, size, options, COVEY_FOREVER, &future));
    return future;
}

covey_future *submit_number(covey_pool *pool, covey_fn *fn, int64_t number)
{
    return submit(pool, fn, &number, sizeof number);
}

covey_future *start_at(covey_pool *pool, covey_fn *fn, struct gate gate)
{
    int before = gate_arrivals(gate);
    covey_future *future = submit(pool, fn, &gate, sizeof gate);
    gate_await(gate, before + 1);
    return future;
}

covey_pool_report stats_of(covey_pool *pool)
{
    covey_pool_report report = COVEY_POOL_REPORT_INIT;
    assert_ok(covey_pool_stats(pool, &report));
    return report;
}

struct gate occupy(covey_pool *pool)
{
    struct gate gate = gate_new();
    int workers = (int)stats_of(pool).workers;
    for (int i = 0; i < workers; i++)
        assert_ok(covey_submit(pool, task_pass, &gate, sizeof gate, NULL));
    gate_await(gate, workers);
    return gate;
}
