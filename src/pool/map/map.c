/* covey_map: a window over an array or a generator, whose outcomes are futures. */
#include "pool/shared.h"
#include "pool/state.h"

#include "base/clock.h"
#include "base/copy.h"
#include "base/inlining.h"
#include "embed/map.h"
#include "linux/sizes.h"
#include "pool/group.h"
#include "pool/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define READ_AHEAD_PER_WORKER 512
#define READ_AHEAD_BYTES ((size_t)64 << 20)
/* Outcomes leave the window this many at a time, which saves most of the locking. */
#define TAKEN_AT_ONCE 64

struct array {
    const char *next;
    size_t left;
    size_t item_size;
};

struct covey_map {
    uint16_t fork_depth;
    covey_pool *pool; /* holds a reference */
    covey_fn *fn;
    covey_submit_options options; /* holds a reference to its shared data */
    covey_generator_fn *generator;
    void *context;
    struct array array;
    struct covey__window *window;

    const void *item; /* yielded, and waiting for room in the pool */
    size_t item_size;
    bool has_item;
    char why[512]; /* the input was closed by a failure */

    struct covey__outcome taken[TAKEN_AT_ONCE]; /* those from `next_taken` on are still the map's */
    size_t next_taken;
    size_t taken_count;
};

static int next_of_array(void *context, const void **item, size_t *size)
{
    struct array *array = context;
    if (array->left == 0)
        return COVEY_EEND;
    *item = array->next;
    *size = array->item_size;
    array->left--;
    if (array->item_size > 0)
        array->next += array->item_size;
    return COVEY_OK;
}

static int make_job(covey_map *map, struct covey__job **job)
{
    if (!map->item && map->item_size > 0)
        return covey__check_bytes(map->item, map->item_size, "an argument");
    int status = covey__room_take(map->pool, NULL, (int)map->options.priority, map->item_size, 0);
    if (status != COVEY_OK)
        return status;
    status = covey__job_make(job, map->pool,
                             &(struct covey__job_spec){.fn = map->fn,
                                                       .arg_size = map->item_size,
                                                       .options = &map->options,
                                                       .group = covey__window_group(map->window)});
    if (status != COVEY_OK) {
        covey__room_return(map->pool, (int)map->options.priority, map->item_size);
        return status;
    }
    (*job)->call = COVEY__CALL_ITEM;
    if (map->item && map->item_size > 0)
        memcpy(covey__job_arg(*job), map->item, map->item_size);
    return status;
}

/* A large item ends the batch, so that no worker waits while the next is copied. */
static int read_items(void *context, struct covey__job **jobs, size_t most, size_t *count)
{
    covey_map *map = context;
    do {
        int status =
            map->has_item ? COVEY_OK : map->generator(map->context, &map->item, &map->item_size);
        if (status == COVEY_EEND)
            return status;
        if (status != COVEY_OK) {
            snprintf(map->why, sizeof map->why, "the map's generator failed with %d", status);
            return COVEY_EFAILED;
        }
        status = make_job(map, &jobs[*count]);
        map->has_item = status != COVEY_OK;
        if (status != COVEY_OK)
            return status;
    } while (++*count < most && map->item_size < COVEY__LARGE_ITEM);
    return COVEY_OK;
}

static int receive(void *context, struct covey__job **jobs, struct covey__outcome *outcomes,
                   size_t count, size_t *done)
{
    (void)context;
    for (; *done < count; ++*done)
        outcomes[*done].value = &jobs[*done]->future;
    return COVEY_OK;
}

/* Only an array is read in batches, and so in runs. */
static int read_run(void *context, struct covey__run_writer *writer)
{
    covey_map *map = context;
    struct array *array = &map->array;
    if (map->has_item || array->left == 0 ||
        !covey__run_begin(writer, map->pool,
                          (struct covey__job_spec){.fn = map->fn,
                                                   .options = &map->options,
                                                   .group = covey__window_group(map->window)}))
        return COVEY_OK;
    for (; !covey__run_is_full(writer) && array->left > 0 &&
           covey__run_fits(writer, array->item_size);
         array->left--) {
        void *item = covey__run_add(writer, array->item_size);
        if (array->item_size > 0) {
            covey__copy(item, array->next, array->item_size);
            array->next += array->item_size;
        }
        covey__run_commit(writer);
    }
    return COVEY_OK;
}

COVEY__FLATTEN static int receive_run(void *context, struct covey__job *job, const void *list,
                                      size_t offset, struct covey__outcome *outcomes, size_t count,
                                      size_t *done)
{
    (void)context;
    const covey_future *whole = &job->future;
    for (; *done < count; ++*done) {
        size_t size = 0;
        const void *result = list ? covey__entry_next(list, &offset, &size) : NULL;
        outcomes[*done].value = !list && covey__job_items(job) == 1
                                    ? covey_future_ref(&job->future)
                                    : covey__future_like(whole, result, size);
        if (!outcomes[*done].value)
            return COVEY__EINTERRUPTED;
    }
    return COVEY_OK;
}

static void discard(void *future)
{
    covey_future_free(future);
}

static const struct covey__window_ops map_ops = {.read = read_items,
                                                 .receive = receive,
                                                 .read_run = read_run,
                                                 .receive_run = receive_run,
                                                 .discard = discard};

/* The failure of a submit is reported later than it happens. */
static void keep_cause(covey_map *map)
{
    int status = covey__window_status(map->window);
    if (status != COVEY_OK && status != COVEY_EEND && map->why[0] == '\0')
        snprintf(map->why, sizeof map->why, "%s", covey_last_error());
}

COVEY__OUT_OF_LINE static int take_outcomes(covey_map *map, int64_t timeout_ns)
{
    map->next_taken = 0;
    map->taken_count = covey__window_take_ready(map->window, map->taken, TAKEN_AT_ONCE);
    if (map->taken_count > 0)
        return COVEY_OK;
    int status = covey__window_next(map->window, covey__deadline(timeout_ns), map->taken);
    keep_cause(map);
    if (status == COVEY__EINTERRUPTED)
        return covey__system_error(ENOMEM, "hand back a map's item");
    if (status == COVEY_EEND && covey__window_status(map->window) != COVEY_EEND)
        return covey__error(covey__window_status(map->window), "%s", map->why);
    map->taken_count = status == COVEY_OK;
    return status;
}

int covey_map_next(covey_map *map, int64_t timeout_ns, covey_future **future, size_t *index)
{
    if (future)
        *future = NULL;
    int status = covey__check_handle(map, "the map");
    if (status == COVEY_OK && map->next_taken == map->taken_count)
        status = take_outcomes(map, timeout_ns);
    if (status != COVEY_OK)
        return status;
    const struct covey__outcome *outcome = &map->taken[map->next_taken++];
    if (index)
        *index = (size_t)outcome->index;
    if (future)
        *future = outcome->value;
    else
        covey_future_free(outcome->value);
    return COVEY_OK;
}

static int open_window(covey_map *map, const covey_map_options *given)
{
    covey_map_options options;
    int status = covey__read_options(&options, sizeof options, given, "covey_map_options");
    if (status == COVEY_OK)
        status = covey__submit_options(&map->options, map->pool, options.submit);
    if (status != COVEY_OK)
        return status;
    if (map->options.after_count > 0)
        return covey__error(COVEY_ENOTSUP, "the option after is for single tasks, not for a map");
    if (options.reserved)
        return covey__error(COVEY_ENOTSUP, "a covey_map_options sets its reserved field");
    if (options.order != COVEY_IN_ORDER && options.order != COVEY_AS_COMPLETED)
        return covey__error(COVEY_EINVAL, "%d is not a value for the option order", options.order);
    if (options.read_ahead < 0)
        return covey__error(COVEY_EINVAL, "the read-ahead is negative");
    size_t workers = (size_t)map->pool->backend->workers;
    struct covey__window_settings settings = {
        .ops = &map_ops,
        .context = map,
        .reading = COVEY__READ_ON_DEMAND,
        .batches = map->generator == next_of_array,
        .as_completed = options.order == COVEY_AS_COMPLETED,
        .most = options.read_ahead ? (size_t)options.read_ahead : READ_AHEAD_PER_WORKER * workers,
        .most_bytes = options.read_ahead ? 0 : READ_AHEAD_BYTES,
    };
    status = covey__options_retain(&map->options, map->pool);
    if (status != COVEY_OK)
        return status;
    status = covey__window_new(&map->window, map->pool, &settings);
    if (status != COVEY_OK)
        covey_shared_free(map->options.shared);
    return status;
}

static int start(covey_map **map, covey_map wanted, const covey_map_options *options)
{
    if (!map)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the map");
    *map = NULL;
    int status = covey__check_handle(wanted.pool, "the pool");
    if (status != COVEY_OK)
        return status;
    if (!wanted.fn || !wanted.generator)
        return covey__error(COVEY_EINVAL, "the %s is NULL",
                            wanted.fn ? "generator" : "task's function");
    covey_map *made = malloc(sizeof *made);
    if (!made)
        return covey__system_error(ENOMEM, "make a map");
    *made = wanted;
    made->fork_depth = covey__fork_depth;
    if (made->generator == next_of_array)
        made->context = &made->array;
    status = open_window(made, options);
    if (status != COVEY_OK) {
        free(made);
        return status;
    }
    covey__source_ref(&made->pool->source);
    covey__window_feed(made->window);
    keep_cause(made);
    *map = made;
    return COVEY_OK;
}

int covey_map_array(covey_map **map, covey_pool *pool, covey_fn *fn, const void *items,
                    size_t count, size_t item_size, const covey_map_options *options)
{
    int status = covey__check_array(items, count, item_size, "the array of items");
    if (status != COVEY_OK) {
        if (map)
            *map = NULL;
        return status;
    }
    return start(
        map,
        (covey_map){
            .pool = pool, .fn = fn, .generator = next_of_array, .array = {items, count, item_size}},
        options);
}

int covey_map_generator(covey_map **map, covey_pool *pool, covey_fn *fn,
                        covey_generator_fn *generator, void *context,
                        const covey_map_options *options)
{
    return start(map,
                 (covey_map){.pool = pool, .fn = fn, .generator = generator, .context = context},
                 options);
}

int covey_map_cancel(covey_map *map)
{
    int status = covey__check_handle(map, "the map");
    if (status == COVEY_OK) {
        covey__window_close(map->window, COVEY_EEND);
        covey__window_cancel(map->window, 0, UINT64_MAX, false);
    }
    return status;
}

void covey_map_free(covey_map *map)
{
    if (!map || map->fork_depth != covey__fork_depth)
        return;
    covey__window_cancel(map->window, 0, UINT64_MAX, false);
    covey__window_free(map->window);
    while (map->next_taken < map->taken_count)
        covey_future_free(map->taken[map->next_taken++].value);
    covey_shared_free(map->options.shared);
    covey__source_release(&map->pool->source);
    free(map);
}
