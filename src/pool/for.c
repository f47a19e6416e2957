/* A loop over array ranges whose length is chosen for the caller. */
#include "pool/state.h"

#include "backend/task.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * Ranges start at an eighth of a worker's share, which evens out items of unequal cost, and shrink
 * towards the end, so that the workers finish together.
 */
#define LONGEST_PER_WORKER 8
#define SHORTEST_PER_WORKER 128
/* Ranges that are copied stay small enough to be still in a cache when they are used. */
#define COPIED_BYTES ((size_t)256 << 10)
#define FLIGHTS_PER_WORKER 16

/* A range that has been submitted. */
struct flight {
    covey_future *future; /* NULL if this one is free */
    size_t first;
    size_t count;
    struct flight *next_free;
};

struct loop {
    covey_pool *pool;
    covey_range_fn *fn;
    size_t count;
    const char *in;
    size_t in_size;
    char *out;
    size_t out_size;
    covey_submit_options options;
    bool in_place;
    size_t workers;

    size_t next; /* the first item that is not yet submitted */
    covey_set *set;
    struct flight *flights;
    struct flight *free;
    size_t flying;
    int status; /* of the first failure */
    char why[512];
};

static size_t clamp(size_t value, size_t least, size_t most)
{
    value = value < most ? value : most;
    return value > least ? value : least;
}

static size_t next_length(const struct loop *loop)
{
    size_t left = loop->count - loop->next;
    size_t length =
        clamp(left / (2 * loop->workers), loop->count / (SHORTEST_PER_WORKER * loop->workers),
              loop->count / (LONGEST_PER_WORKER * loop->workers));
    size_t item_bytes = loop->in_size + loop->out_size;
    if (!loop->in_place && item_bytes > 0)
        length = clamp(length, 1, COPIED_BYTES / item_bytes);
    return clamp(length, 1, left);
}

/* Records the first failure, and cancels the ranges that have not started. */
static void fail(struct loop *loop, int status, const char *why)
{
    if (loop->status != COVEY_OK)
        return;
    loop->status = status;
    snprintf(loop->why, sizeof loop->why, "%s", why);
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
        .in_size = loop->in_size,
        .out_size = loop->out_size,
        .in = loop->in_size ? loop->in + flight->first * loop->in_size : NULL,
        .out = loop->out_size ? loop->out + flight->first * loop->out_size : NULL,
        .in_place = loop->in_place,
    };
    size_t copied = loop->in_place ? 0 : flight->count * loop->in_size;
    struct covey__job *job;
    int status = covey__job_new(&job, loop->pool, (covey_fn *)(void (*)(void))loop->fn,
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
    else if (size != (loop->in_place ? 0 : flight->count * loop->out_size))
        fail(loop, COVEY_EFAILED, "the body of a covey_for() must not set a result");
    else if (size > 0)
        memcpy(loop->out + flight->first * loop->out_size, data, size);
    covey_future_free(flight->future);
    *flight = (struct flight){.next_free = loop->free};
    loop->free = flight;
    loop->flying--;
}

static void launch(struct loop *loop)
{
    struct flight *flight = loop->free;
    flight->first = loop->next;
    flight->count = next_length(loop);
    int status = submit_range(loop, flight);
    if (status != COVEY_OK) {
        fail(loop, status, covey_last_error());
        return;
    }
    loop->free = flight->next_free;
    loop->flying++;
    loop->next += flight->count;
    status = covey_set_add(loop->set, flight->future, flight);
    if (status != COVEY_OK) {
        fail(loop, status, covey_last_error());
        land(loop, flight);
    }
}

static void run(struct loop *loop)
{
    for (size_t i = 0; i < FLIGHTS_PER_WORKER * loop->workers; i++) {
        loop->flights[i].next_free = loop->free;
        loop->free = &loop->flights[i];
    }
    for (;;) {
        while (loop->free && loop->next < loop->count && loop->status == COVEY_OK)
            launch(loop);
        if (loop->flying == 0)
            return;
        /* With nothing left to submit or to copy, only a failure is worth waking up for. */
        if (loop->in_place && loop->next == loop->count)
            covey_set_wait(loop->set, COVEY_FIRST_FAILURE, COVEY_FOREVER);
        void *flight;
        if (covey_set_next(loop->set, COVEY_FOREVER, NULL, &flight) == COVEY_OK)
            land(loop, flight);
    }
}

/* Arrays that overlap in any other way would give other results on threads than on copies. */
static int check_overlap(const struct loop *loop)
{
    uintptr_t in = (uintptr_t)loop->in;
    uintptr_t out = (uintptr_t)loop->out;
    size_t in_bytes = loop->count * loop->in_size;
    size_t out_bytes = loop->count * loop->out_size;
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
    return status;
}

int covey_for(covey_pool *pool, covey_range_fn *fn, size_t count, const void *in,
              size_t in_item_size, void *out, size_t out_item_size,
              const covey_for_options *options)
{
    struct loop loop = {.pool = pool,
                        .fn = fn,
                        .count = count,
                        .in = in,
                        .in_size = in_item_size,
                        .out = out,
                        .out_size = out_item_size};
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
    if (status == COVEY_OK)
        status = covey_set_new(&loop.set);
    if (status != COVEY_OK)
        return status;

    loop.in_place = pool->backend->shares_memory;
    loop.workers = (size_t)pool->backend->workers;
    loop.flights = calloc(FLIGHTS_PER_WORKER * loop.workers, sizeof *loop.flights);
    if (loop.flights) {
        run(&loop);
        status = loop.status == COVEY_OK ? COVEY_OK : covey__error(loop.status, "%s", loop.why);
    } else {
        status = covey__system_error(ENOMEM, "start a loop");
    }
    free(loop.flights);
    covey_set_free(loop.set);
    return status;
}
