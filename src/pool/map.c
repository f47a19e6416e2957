/* A map: one task for each item of a sequence, submitted as results are taken. */
#include "pool/state.h"

#include "os/clock.h"

#include <stdio.h>
#include <stdlib.h>

#define READ_AHEAD_PER_WORKER 512
#define READ_AHEAD_BYTES ((size_t)64 << 20)
/* A slow generator is read for this long at a time, so that it holds back no result. */
#define READING_NS COVEY_MS(1)

/* An item that has been submitted and not yet handed back. */
struct entry {
    struct covey__link link;
    covey_future *future;
    size_t index;
    size_t size;
};

struct array {
    const char *next;
    size_t left;
    size_t item_size;
};

struct covey_map {
    uint16_t fork_depth;
    covey_pool *pool;
    covey_fn *fn;
    covey_submit_options options; /* holds a reference to its shared data */
    covey_generator_fn *generator;
    void *context;
    struct array array;

    const void *item; /* yielded, and waiting for room in the pool */
    size_t item_size;
    bool has_item;
    size_t next_index;
    int end;       /* COVEY_OK while there may be more items */
    char why[512]; /* for an `end` that is a failure */

    covey_set *set;             /* NULL when in order */
    struct covey__link entries; /* oldest first */
    size_t count;
    size_t bytes;       /* of the entries' items */
    size_t result_size; /* of the latest result: the guess for those still to come */
    size_t most;
    size_t fewest; /* up to this many entries, bytes do not matter */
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

static bool wants_more(const covey_map *map)
{
    if (map->end != COVEY_OK || map->count >= map->most)
        return false;
    return map->count < map->fewest ||
           map->bytes + map->count * map->result_size < READ_AHEAD_BYTES;
}

static int submit_item(covey_map *map, int64_t room_timeout_ns)
{
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return covey__system_error(ENOMEM, "submit a map's item");
    *entry = (struct entry){.index = map->next_index, .size = map->item_size};
    int status = covey__submit(map->pool, map->fn, map->item, map->item_size, &map->options,
                               room_timeout_ns, &entry->future);
    if (status == COVEY_OK && map->set)
        status = covey_set_add(map->set, entry->future, entry);
    if (status != COVEY_OK) {
        if (entry->future)
            covey__future_try_cancel(entry->future);
        covey_future_free(entry->future);
        free(entry);
        return status;
    }
    covey__list_insert(&map->entries, &entry->link);
    map->count++;
    map->bytes += entry->size;
    map->next_index++;
    map->has_item = false;
    return COVEY_OK;
}

/* Submits one more item. It waits for room only if the map has no result to wait for instead. */
static bool advance(covey_map *map, int64_t deadline)
{
    int status =
        map->has_item ? COVEY_OK : map->generator(map->context, &map->item, &map->item_size);
    if (status != COVEY_OK) {
        map->end = status == COVEY_EEND ? COVEY_EEND : COVEY_EFAILED;
        snprintf(map->why, sizeof map->why, "the map's generator failed with %d", status);
        return false;
    }
    map->has_item = true;
    status = submit_item(map, map->count == 0 ? covey__remaining(deadline) : 0);
    if (status != COVEY_OK && status != COVEY_ETIMEDOUT) {
        map->end = status;
        snprintf(map->why, sizeof map->why, "%s", covey_last_error());
    }
    return status == COVEY_OK;
}

/* Returns whether it stopped only to let results through. */
static bool read_ahead(covey_map *map, int64_t deadline)
{
    int64_t until = 0;
    while (wants_more(map) && advance(map, deadline)) {
        if (map->generator == next_of_array || !wants_more(map))
            continue;
        if (until == 0)
            until = covey__deadline(READING_NS);
        else if (covey__passed(until))
            return true;
    }
    return false;
}

static struct entry *oldest(covey_map *map)
{
    return COVEY__CONTAINER(map->entries.next, struct entry, link);
}

static struct entry *await_entry(covey_map *map, int64_t timeout_ns)
{
    void *tag = NULL;
    if (map->set)
        covey_set_next(map->set, timeout_ns, NULL, &tag);
    else if (covey_future_result(oldest(map)->future, timeout_ns, NULL, NULL) != COVEY_ETIMEDOUT)
        tag = oldest(map);
    return tag;
}

static void hand_back(covey_map *map, struct entry *entry, covey_future **future, size_t *index)
{
    covey__list_remove(&entry->link);
    map->count--;
    map->bytes -= entry->size;
    covey_future_result(entry->future, 0, NULL, &map->result_size);
    if (index)
        *index = entry->index;
    if (future)
        *future = entry->future;
    else
        covey_future_free(entry->future);
    free(entry);
}

int covey_map_next(covey_map *map, int64_t timeout_ns, covey_future **future, size_t *index)
{
    if (future)
        *future = NULL;
    int status = covey__check_handle(map, "the map");
    if (status != COVEY_OK)
        return status;
    int64_t deadline = covey__deadline(timeout_ns);
    for (;;) {
        bool more_to_read = read_ahead(map, deadline);
        if (map->count == 0 && map->end != COVEY_OK)
            return map->end == COVEY_EEND ? COVEY_EEND : covey__error(map->end, "%s", map->why);
        struct entry *entry =
            map->count > 0 ? await_entry(map, more_to_read ? 0 : covey__remaining(deadline)) : NULL;
        if (entry) {
            hand_back(map, entry, future, index);
            return COVEY_OK;
        }
        if (covey__passed(deadline))
            return COVEY_ETIMEDOUT;
    }
}

static int configure(covey_map *map, const covey_map_options *given)
{
    covey_map_options options;
    int status = covey__read_options(&options, sizeof options, given, "covey_map_options");
    if (status == COVEY_OK)
        status = covey__submit_options(&map->options, map->pool, options.submit);
    if (status != COVEY_OK)
        return status;
    if (options.reserved)
        return covey__error(COVEY_ENOTSUP, "a covey_map_options sets its reserved field");
    if (options.order != COVEY_IN_ORDER && options.order != COVEY_AS_COMPLETED)
        return covey__error(COVEY_EINVAL, "%d is not a value for the option order", options.order);
    if (options.read_ahead < 0)
        return covey__error(COVEY_EINVAL, "the read-ahead is negative");
    size_t workers = (size_t)map->pool->backend->workers;
    map->most = options.read_ahead ? (size_t)options.read_ahead : READ_AHEAD_PER_WORKER * workers;
    map->fewest = options.read_ahead ? map->most : 2 * workers;
    return options.order == COVEY_AS_COMPLETED ? covey_set_new(&map->set) : COVEY_OK;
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
    status = covey__pool_check_open(wanted.pool);
    if (status == COVEY_OK)
        status = configure(&wanted, options);
    if (status != COVEY_OK)
        return status;
    covey_map *made = malloc(sizeof *made);
    if (!made) {
        covey_set_free(wanted.set);
        return covey__system_error(ENOMEM, "make a map");
    }
    *made = wanted;
    made->fork_depth = covey__fork_depth;
    if (made->generator == next_of_array)
        made->context = &made->array;
    covey__shared_ref(made->options.shared);
    covey__list_init(&made->entries);
    read_ahead(made, 0);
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

void covey_map_free(covey_map *map)
{
    if (!map || map->fork_depth != covey__fork_depth)
        return;
    covey_set_free(map->set);
    for (struct covey__link *next, *link = map->entries.next; link != &map->entries; link = next) {
        next = link->next;
        struct entry *entry = COVEY__CONTAINER(link, struct entry, link);
        covey__future_try_cancel(entry->future);
        covey_future_free(entry->future);
        free(entry);
    }
    covey_shared_free(map->options.shared);
    free(map);
}
