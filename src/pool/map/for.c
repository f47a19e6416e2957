/* covey_for() and covey_reduce(): their checks, and the choice of who starts the steps. */
#include "pool/map/loop_jobs.h"

#include "linux/sizes.h"
#include "pool/shared.h"
#include "pool/state.h"

#include <stdlib.h>
#include <string.h>

/* No range is longer than this part of a worker's share, which bounds how unevenly a loop ends. */
#define RANGES_PER_WORKER 32

/* These fix the order in which a reduction combines, and covey.h states them. */
#define ITEMS_PER_BLOCK 4096
#define FEWEST_BLOCKS 128
#define MOST_BLOCKS 1024

/* Partial results that need more than this are made and combined in several rounds. */
#define PARTIAL_BYTES ((size_t)16 << 20)
#define PARTIAL_BYTES_ON_STACK 2048

static size_t clamp(size_t value, size_t least, size_t most)
{
    value = value < most ? value : most;
    return value > least ? value : least;
}

/* Returns false, having run nothing, unless the calling thread can work on the loop itself. */
static bool run_here(struct covey__loop_call *call, struct covey__steps steps)
{
    covey_pool *pool = call->pool;
    if (!pool->backend->ops->run_loop || pool->trace)
        return false;
    call->loop.is_nested = covey__pool_is_callers(pool);
    /* A pool that refuses a job says why. */
    if (call->loop.is_nested && covey__pool_check_open(pool, NULL) != COVEY_OK)
        return false;
    return pool->backend->ops->run_loop(pool->backend, &call->loop, steps);
}

static int run(struct covey__loop_call *call, struct covey__steps steps)
{
    struct covey__loop *loop = &call->loop;
    size_t ranges = RANGES_PER_WORKER * (size_t)call->pool->backend->workers;
    loop->work.longest = (steps.end - steps.first - 1) / ranges + 1;
    if (!run_here(call, steps))
        covey__loop_leave(loop, steps);
    if (loop->left) {
        covey__loop_run_jobs(call, steps.end - steps.first);
        free(loop->left);
        loop->left = NULL;
        loop->left_count = loop->left_room = 0;
    }
    int status = atomic_load(&loop->status);
    return status == COVEY_OK ? COVEY_OK : covey__error(status, "%s", loop->why);
}

static int check_context(const covey_for_options *options, const covey_pool *pool)
{
    if (options->context && options->context_size == 0 && !pool->backend->shares_memory)
        return covey__error(COVEY_ENOTSUP,
                            "a loop on processes copies its context, so it needs a context_size");
    return covey__check_bytes(options->context, options->context_size, "a loop's context");
}

/* Sets all of `call` but the loop's message, which is large and is written before it is read. */
static int prepare(struct covey__loop_call *call, covey_pool *pool,
                   const struct covey__loop_work *work, const covey_for_options *given)
{
    covey_for_options options;
    int status = covey__read_options(&options, sizeof options, given, "covey_for_options");
    if (status != COVEY_OK)
        return status;
    if (options.failure)
        *options.failure = NULL;
    if ((status = covey__check_handle(pool, "the pool")) != COVEY_OK)
        return status;
    if (!work->fn)
        return covey__error(COVEY_EINVAL, "the loop's function is NULL");
    if (options.reserved)
        return covey__error(COVEY_ENOTSUP, "a covey_for_options sets its reserved field");
    status = covey__check_array(work->in, work->items, work->in_size, "the input array");
    if (status == COVEY_OK)
        status = check_context(&options, pool);
    if (status == COVEY_OK)
        status = covey__submit_options(&call->options, pool, options.submit);
    if (status != COVEY_OK)
        return status;
    if (call->options.after_count > 0)
        return covey__error(COVEY_ENOTSUP, "the option after is for single tasks, not for a loop");
    if (call->options.retry_code != 0 || call->options.retry_on != 0)
        return covey__error(COVEY_ENOTSUP,
                            "the options retry_code and retry_on are not for a loop");

    struct covey__loop *loop = &call->loop;
    memset(loop, 0, offsetof(struct covey__loop, why));
    loop->work = *work;
    loop->work.context = options.context;
    loop->time_limit_ns =
        call->options.time_limit_ns ? call->options.time_limit_ns : pool->time_limit_ns;
    loop->priority = (int)call->options.priority;
    call->pool = pool;
    call->context_size = options.context_size;
    call->failure = options.failure;
    return COVEY_OK;
}

/* The last step before a loop runs. Unless it fails, the caller must free the loop's `shared`. */
static int retain_shared(struct covey__loop_call *call)
{
    int status = covey__options_retain(&call->options, call->pool);
    call->loop.shared = call->options.shared;
    return status;
}

/* Arrays that overlap in any other way would give other results on threads than on copies. */
static int check_overlap(const struct covey__loop_work *work)
{
    uintptr_t in = (uintptr_t)work->in;
    uintptr_t out = (uintptr_t)work->out;
    size_t in_bytes = work->items * work->in_size;
    size_t out_bytes = work->items * work->out_size;
    bool apart = in_bytes == 0 || out_bytes == 0 || (out - in >= in_bytes && in - out >= out_bytes);
    if (apart || (in == out && in_bytes == out_bytes))
        return COVEY_OK;
    return covey__error(COVEY_EINVAL, "the input and output arrays overlap, but are not the same");
}

int covey_for(covey_pool *pool, covey_range_fn *fn, size_t count, const void *in,
              size_t in_item_size, void *out, size_t out_item_size,
              const covey_for_options *options)
{
    const struct covey__loop_work work = {.fn = fn,
                                          .items = count,
                                          .in = in,
                                          .in_size = in_item_size,
                                          .out = out,
                                          .out_size = out_item_size};
    struct covey__loop_call call;
    int status = prepare(&call, pool, &work, options);
    if (status == COVEY_OK)
        status = covey__check_array(out, count, out_item_size, "the output array");
    if (status == COVEY_OK)
        status = check_overlap(&work);
    if (status != COVEY_OK || count == 0 || (status = retain_shared(&call)) != COVEY_OK)
        return status;
    status = run(&call, (struct covey__steps){0, count});
    covey_shared_free(call.loop.shared);
    return status;
}

/*
 * `room` has the total, and after it the partial results of one round. The caller's result is the
 * identity until the end.
 */
static int reduce_in(char *room, size_t per_round, struct covey__loop_call *call,
                     covey_combine_fn *combine, void *result)
{
    struct covey__loop_work *work = &call->loop.work;
    size_t size = work->out_size;
    for (size_t first = 0; first < work->blocks; first += per_round) {
        size_t count = clamp(work->blocks - first, 1, per_round);
        covey__loop_advance_input(work, first);
        work->out = room + size;
        int status = run(call, (struct covey__steps){first, first + count});
        if (status != COVEY_OK)
            return status;
        if (first == 0)
            memcpy(room, work->out, size);
        for (size_t i = first == 0; i < count; i++)
            combine(work->context, room, work->out + i * size);
    }
    memcpy(result, room, size);
    return COVEY_OK;
}

int covey_reduce(covey_pool *pool, covey_range_fn *fn, covey_combine_fn *combine, size_t count,
                 const void *in, size_t in_item_size, void *result, size_t result_size,
                 const covey_for_options *options)
{
    size_t blocks = clamp(clamp(count / ITEMS_PER_BLOCK, FEWEST_BLOCKS, MOST_BLOCKS), 0, count);
    const struct covey__loop_work work = {.fn = fn,
                                          .items = count,
                                          .blocks = blocks,
                                          .block_items = count > 0 ? count / blocks : 0,
                                          .longer_blocks = count > 0 ? count % blocks : 0,
                                          .in = in,
                                          .in_size = in_item_size,
                                          .out_size = result_size,
                                          .identity = result};
    struct covey__loop_call call;
    int status = prepare(&call, pool, &work, options);
    if (status != COVEY_OK)
        return status;
    if (!combine)
        return covey__error(COVEY_EINVAL, "the function that combines is NULL");
    if (result_size == 0)
        return covey__error(COVEY_EINVAL, "the size of the result is 0");
    if ((status = covey__check_bytes(result, result_size, "a result")) != COVEY_OK || count == 0)
        return status;

    size_t workers = (size_t)pool->backend->workers;
    size_t per_round = clamp(clamp(PARTIAL_BYTES / result_size, workers, SIZE_MAX), 1, blocks);
    alignas(max_align_t) char on_stack[PARTIAL_BYTES_ON_STACK];
    bool is_small = result_size <= sizeof on_stack / (per_round + 1);
    char *room = is_small ? on_stack : calloc(per_round + 1, result_size);
    if (!room)
        return covey__system_error(ENOMEM, "hold the partial results of a reduction");
    if ((status = retain_shared(&call)) == COVEY_OK) {
        status = reduce_in(room, per_round, &call, combine, result);
        covey_shared_free(call.loop.shared);
    }
    if (!is_small)
        free(room);
    return status;
}
