/*
 * No-op tasks for count-instructions to run under callgrind.
 *
 *     bench_instructions threads|processes WORKERS TASKS AT_ONCE
 *
 * It submits AT_ONCE tasks, takes their results, and does so again until it has run TASKS.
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
    covey_future **futures = calloc((size_t)at_once, sizeof(covey_future *));
    check(futures && at_once > 0 ? COVEY_OK : COVEY_EINVAL);
    covey_pool *pool;
    check(covey_pool_new(&pool, &options));
    for (long done = 0; done < tasks; done += at_once)
        run_batch(pool, futures, at_once);
    covey_pool_free(pool);
    free(futures);
    return EXIT_SUCCESS;
}
