/* A loop over array ranges whose length is chosen for the caller. */
#include "pool/state.h"

#include "backend/task.h"
#include "base/clock.h"
#include "linux/sizes.h"

#include <stdlib.h>
#include <string.h>

/*
 * Ranges start at an eighth of the items per worker, which evens out items of unequal cost, and
 * shrink towards the end, so that the workers finish together.
 */
#define LONGEST_PER_WORKER 8
#define SHORTEST_PER_WORKER 128
/* Ranges that are copied stay small enough to be still in a cache when they are used. */
#define COPIED_BYTES ((size_t)256 << 10)
#define FLIGHTS_PER_WORKER 16
/* A loop that is expected to take less has one range for each worker: more would cost too much. */
#define SHORT_LOOP_NS 100000

/* A range that has been submitted. */
struct flight {
    covey_future *future; /* NULL if this one is free */
    size_t first;
    size_t count;
    struct flight *next_free;
};

struct loop {
    covey_pool *pool;
    struct covey__loop_work work;
    covey_submit_options options;
    bool in_place;
    size_t workers;

    bool is_short;

    struct covey__items left; /* not yet submitted */
    covey_set *set;
    struct flight *flights;
    struct flight *free;
    size_t flying;
    int64_t run_ns; /* of all ranges */
    struct covey__loop_failure *failure;
    bool has_cancelled;
};

static size_t clamp(size_t value, size_t least, size_t most)
{
    value = value < most ? value : most;
    return value > least ? value : least;
}

static size_t next_length(const struct loop *loop)
{
    size_t left = loop->left.end - loop->left.first;
    size_t length =
        clamp(left / (2 * loop->workers), loop->work.count / (SHORTEST_PER_WORKER * loop->workers),
              loop->work.count / (LONGEST_PER_WORKER * loop->workers));
    if (loop->is_short)
        length = (loop->work.count + loop->workers - 1) / loop->workers;
    size_t item_bytes = loop->work.in_size + loop->work.out_size;
    if (!loop->in_place && item_bytes > 0)
        length = clamp(length, 1, COPIED_BYTES / item_bytes);
    return clamp(length, 1, left);
}

/* Records the first failure, and cancels the ranges that have not started. */
static void fail(struct loop *loop, int status, const char *why)
{
    covey__loop_fail(loop->failure, status, why);
    if (loop->has_cancelled)
        return;
    loop->has_cancelled = true;
    for (size_t i = 0; i < FLIGHTS_PER_WORKER * loop->workers; i++) {
        if (loop->flights[i].future)
            covey__future_try_cancel(loop->flights[i].future);
    }
}

static int submit_range(struct loop *loop, struct flight *flight)
{
    struct covey__range range = {
        .first = flight->first,
        .count = flight->count,
        .in_size = loop->work.in_size,
        .out_size = loop->work.out_size,
        .in = loop->work.in_size ? loop->work.in + flight->first * loop->work.in_size : NULL,
        .out = loop->work.out_size ? loop->work.out + flight->first * loop->work.out_size : NULL,
        .in_place = loop->in_place,
    };
    size_t copied = loop->in_place ? 0 : flight->count * loop->work.in_size;
    struct covey__job *job;
    int status = covey__job_new(&job, loop->pool, (covey_fn *)(void (*)(void))loop->work.fn,
                                sizeof range + copied, &loop->options, COVEY_FOREVER);
    if (status != COVEY_OK)
        return status;
    job->call = COVEY__CALL_RANGE;
    struct covey__range *arg = covey__job_arg(job);
    *arg = range;
    if (copied > 0)
        memcpy(arg + 1, range.in, copied);
    status = covey__pool_enqueue(loop->pool, &job, 1);
    if (status == COVEY_OK)
        flight->future = &job->future;
    return status;
}

/* Takes in a range that has ended, waiting for that if need be. */
static void land(struct loop *loop, struct flight *flight)
{
    const void *data;
    size_t size;
    int status = covey_future_result(flight->future, COVEY_FOREVER, &data, &size);
    if (status != COVEY_OK)
        fail(loop, status, covey_future_message(flight->future));
    else if (size != (loop->in_place ? 0 : flight->count * loop->work.out_size))
        fail(loop, COVEY_EFAILED, COVEY__RANGE_GAVE_RESULT);
    else if (size > 0)
        memcpy(loop->work.out + flight->first * loop->work.out_size, data, size);
    loop->run_ns += flight->future->run_ns;
    covey_future_free(flight->future);
    *flight = (struct flight){.next_free = loop->free};
    loop->free = flight;
    loop->flying--;
}

static void launch(struct loop *loop)
{
    struct flight *flight = loop->free;
    flight->first = loop->left.first;
    flight->count = next_length(loop);
    int status = submit_range(loop, flight);
    if (status != COVEY_OK) {
        fail(loop, status, covey_last_error());
        return;
    }
    loop->free = flight->next_free;
    loop->flying++;
    loop->left.first += flight->count;
    status = covey_set_add(loop->set, flight->future, flight);
    if (status != COVEY_OK) {
        fail(loop, status, covey_last_error());
        land(loop, flight);
    }
}

static void run_flights(struct loop *loop)
{
    for (size_t i = 0; i < FLIGHTS_PER_WORKER * loop->workers; i++) {
        loop->flights[i].next_free = loop->free;
        loop->free = &loop->flights[i];
    }
    for (;;) {
        while (loop->free && loop->left.first < loop->left.end &&
               atomic_load(&loop->failure->status) == COVEY_OK)
            launch(loop);
        if (loop->flying == 0)
            return;
        /* With nothing left to submit or to copy, only a failure is worth waking up for. */
        if (loop->in_place && loop->left.first == loop->left.end)
            covey_set_wait(loop->set, COVEY_FIRST_FAILURE, COVEY_FOREVER);
        void *flight;
        if (covey_set_next(loop->set, COVEY_FOREVER, NULL, &flight) == COVEY_OK)
            land(loop, flight);
    }
}

static void run_as_jobs(struct loop *loop)
{
    loop->in_place = loop->pool->backend->shares_memory;
    loop->workers = (size_t)loop->pool->backend->workers;
    int status = covey_set_new(&loop->set);
    if (status == COVEY_OK &&
        !(loop->flights = calloc(FLIGHTS_PER_WORKER * loop->workers, sizeof *loop->flights)))
        status = covey__system_error(ENOMEM, "start a loop");
    if (status == COVEY_OK)
        run_flights(loop);
    else
        covey__loop_fail(loop->failure, status, covey_last_error());
    free(loop->flights);
    covey_set_free(loop->set);
}

/* Returns false, having run nothing, unless the options and the back end let the caller work. */
static bool run_with_caller(struct loop *loop)
{
    struct covey__backend *backend = loop->pool->backend;
    int64_t limit =
        loop->options.time_limit_ns ? loop->options.time_limit_ns : loop->pool->time_limit_ns;
    if (!backend->ops->run_loop || limit != COVEY_FOREVER || loop->options.priority != COVEY_NORMAL)
        return false;
    loop->work.shared = loop->options.shared;
    int64_t started = covey__now();
    if (!backend->ops->run_loop(backend, &loop->work, loop->failure, &loop->left))
        return false;
    if (loop->left.first < loop->left.end)
        run_as_jobs(loop);
    backend->ops->end_loop(backend);
    loop->run_ns = covey__now() - started;
    return true;
}

static void run(struct loop *loop)
{
    struct covey__loop_costs *costs = &loop->pool->loop_costs;
    loop->is_short =
        covey__loop_expected_ns(costs, loop->work.fn, loop->work.count) < SHORT_LOOP_NS;
    if (!loop->is_short || !run_with_caller(loop))
        run_as_jobs(loop);
    if (atomic_load(&loop->failure->status) == COVEY_OK)
        covey__loop_record(costs, loop->work.fn, loop->work.count, loop->run_ns);
}

/* Arrays that overlap in any other way would give other results on threads than on copies. */
static int check_overlap(const struct loop *loop)
{
    uintptr_t in = (uintptr_t)loop->work.in;
    uintptr_t out = (uintptr_t)loop->work.out;
    size_t in_bytes = loop->work.count * loop->work.in_size;
    size_t out_bytes = loop->work.count * loop->work.out_size;
    bool apart = in_bytes == 0 || out_bytes == 0 || (out - in >= in_bytes && in - out >= out_bytes);
    if (apart || (in == out && in_bytes == out_bytes))
        return COVEY_OK;
    return covey__error(COVEY_EINVAL, "the input and output arrays overlap, but are not the same");
}

static int configure(struct loop *loop, const covey_for_options *given)
{
    covey_for_options options;
    int status = covey__read_options(&options, sizeof options, given, "covey_for_options");
    if (status != COVEY_OK)
        return status;
    if (options.reserved)
        return covey__error(COVEY_ENOTSUP, "a covey_for_options sets its reserved field");
    status = covey__submit_options(&loop->options, loop->pool, options.submit);
    if (status == COVEY_OK && loop->options.after_count > 0)
        return covey__error(COVEY_ENOTSUP, "the option after is for single tasks, not for a loop");
    if (status == COVEY_OK && (loop->options.retry_code != 0 || loop->options.retry_on != 0))
        return covey__error(COVEY_ENOTSUP,
                            "the options retry_code and retry_on are not for a loop");
    return status;
}

int covey_for(covey_pool *pool, covey_range_fn *fn, size_t count, const void *in,
              size_t in_item_size, void *out, size_t out_item_size,
              const covey_for_options *options)
{
    struct loop loop = {.pool = pool,
                        .work = {.fn = fn,
                                 .count = count,
                                 .in = in,
                                 .in_size = in_item_size,
                                 .out = out,
                                 .out_size = out_item_size},
                        .left = {0, count}};
    int status = covey__check_handle(pool, "the pool");
    if (status == COVEY_OK && !fn)
        status = covey__error(COVEY_EINVAL, "the loop's function is NULL");
    if (status == COVEY_OK)
        status = covey__check_array(in, count, in_item_size, "the input array");
    if (status == COVEY_OK)
        status = covey__check_array(out, count, out_item_size, "the output array");
    if (status == COVEY_OK)
        status = check_overlap(&loop);
    if (status == COVEY_OK)
        status = configure(&loop, options);
    if (status != COVEY_OK || count == 0)
        return status;

    struct covey__loop_failure failure;
    atomic_init(&failure.status, COVEY_OK);
    loop.failure = &failure;
    run(&loop);
    if ((status = atomic_load(&failure.status)) != COVEY_OK)
        return covey__error(status, "%s", failure.why);
    return COVEY_OK;
}
