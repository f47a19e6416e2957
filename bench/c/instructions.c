/*
 * No-op tasks for count-instructions to run under callgrind.
 *
 *     bench_instructions threads|processes WORKERS TASKS AT_ONCE
 *
 * It submits AT_ONCE tasks, takes their results, and does so again until it has run TASKS. With
 * an AT_ONCE of 0, the tasks are the items of one map.
 */
#include <covey.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int status)
{
    if (status != COVEY_OK) {
        fprintf(stderr, "bench: %s: %s\n", covey_strerror(status), covey_last_error());
        exit(EXIT_FAILURE);
    }
}

static int echo(covey_task *task, const void *arg, size_t size)
{
    return covey_return(task, arg, size);
}

static void run_batch(covey_pool *pool, covey_future **futures, long count)
{
    for (long i = 0; i < count; i++)
        check(covey_submit(pool, echo, &i, sizeof i, &futures[i]));
    for (long i = 0; i < count; i++) {
        const void *data;
        check(covey_future_result(futures[i], COVEY_FOREVER, &data, NULL));
        check(*(const long *)data == i ? COVEY_OK : COVEY_EFAILED);
        covey_future_free(futures[i]);
    }
}

static void run_map(covey_pool *pool, long count)
{
    long *items = calloc((size_t)count, sizeof *items);
    covey_map *map;
    check(covey_map_array(&map, pool, echo, items, (size_t)count, sizeof *items, NULL));
    for (long i = 0; i < count; i++) {
        covey_future *future;
        check(covey_map_next(map, COVEY_FOREVER, &future, NULL));
        check(covey_future_result(future, 0, NULL, NULL));
        covey_future_free(future);
    }
    covey_map_free(map);
    free(items);
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: %s threads|processes WORKERS TASKS AT_ONCE\n", argv[0]);
        return EXIT_FAILURE;
    }
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.kind = strcmp(argv[1], "threads") == 0 ? COVEY_THREADS : COVEY_PROCESSES;
    options.workers = (int32_t)strtol(argv[2], NULL, 10);
    long tasks = strtol(argv[3], NULL, 10);
    long at_once = strtol(argv[4], NULL, 10);
    covey_future **futures = calloc((size_t)at_once + 1, sizeof(covey_future *));
    check(futures ? COVEY_OK : COVEY_EINVAL);
    covey_pool *pool;
    check(covey_pool_new(&pool, &options));
    if (at_once == 0)
        run_map(pool, tasks);
    for (long done = 0; at_once > 0 && done < tasks; done += at_once)
        run_batch(pool, futures, at_once);
    covey_pool_free(pool);
    free(futures);
    return EXIT_SUCCESS;
}
