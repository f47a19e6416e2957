/* A user's program, which tests/programs/tools builds with each tool: under_tools WHAT WORKERS. */
#include <covey.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TASKS 2000

static int *volatile kept;
static int cells[TASKS]; /* plain memory, which only the library's calls put in order */
static atomic_int arrivals;

static int stray_write(covey_task *task, const void *arg, size_t size)
{
    (void)task, (void)arg, (void)size;
    *kept = 1; // NOLINT: it is null
    return 0;
}

static int leak_memory(covey_task *task, const void *arg, size_t size)
{
    (void)task, (void)arg, (void)size;
    for (int i = 0; i < 10; i++)
        kept = malloc(4321);
    return 0;
}

static int race_with_a_task(covey_task *task, const void *arg, size_t size)
{
    (void)task, (void)arg, (void)size;
    atomic_fetch_add_explicit(&arrivals, 1, memory_order_relaxed);
    while (atomic_load_explicit(&arrivals, memory_order_relaxed) < 2)
        continue;
    for (int i = 0; i < TASKS; i++)
        cells[i]++;
    return 0;
}

static int count(covey_task *task, const void *arg, size_t size)
{
    cells[*(const int *)arg]++;
    return covey_return(task, arg, size); /* only a worker runs this line */
}

static void check(int status)
{
    if (status != COVEY_OK) {
        fprintf(stderr, "%s: %s\n", covey_strerror(status), covey_last_error());
        exit(EXIT_FAILURE);
    }
}

static void fail_twice(covey_pool *pool, covey_fn *fn)
{
    covey_future *futures[2];
    for (int i = 0; i < 2; i++)
        check(covey_submit(pool, fn, NULL, 0, &futures[i]));
    for (int i = 0; i < 2; i++) {
        covey_future_result(futures[i], COVEY_FOREVER, NULL, NULL);
        printf("%s\n%s", covey_future_message(futures[i]), covey_future_backtrace(futures[i]));
        covey_future_free(futures[i]);
    }
}

static covey_future *submit_cell(covey_pool *pool, int cell)
{
    int arg[64] = {cell};
    covey_future *future;
    cells[cell]++;
    check(covey_submit(pool, count, arg, cell % 2 ? sizeof arg : sizeof *arg, &future));
    return future;
}

static void take_cell(covey_future *future, void *promise)
{
    const void *cell;
    check(covey_future_result(future, COVEY_FOREVER, &cell, NULL));
    cells[*(const int *)cell]++;
    covey_future_free(future);
    if (promise) {
        check(covey_promise_return(promise, NULL, 0));
        covey_promise_free(promise);
    }
}

static void *use_futures(void *pool)
{
    for (int i = 0; i < TASKS / 2; i++)
        take_cell(submit_cell(pool, i), NULL);
    return NULL;
}

static void use_callbacks_and_a_set(covey_pool *pool)
{
    covey_set *set;
    check(covey_set_new(&set));
    for (int i = TASKS / 2; i < TASKS; i++) {
        covey_promise *promise;
        covey_future *called;
        check(covey_promise_new(&promise, &called));
        check(covey_future_on_done(submit_cell(pool, i), take_cell, promise));
        check(covey_set_add(set, called, &cells[i]));
        covey_future_free(called);
    }
    covey_future *called;
    for (void *cell; covey_set_next(set, COVEY_FOREVER, &called, &cell) == COVEY_OK;) {
        ++*(int *)cell;
        covey_future_free(called);
    }
    covey_set_free(set);
}

static int double_range(covey_task *task, size_t first, size_t length, const void *in, void *out)
{
    (void)task, (void)first;
    for (size_t i = 0; i < length; i++)
        ((int *)out)[i] = ((const int *)in)[i] % 2 * 2;
    return 0;
}

static void use_a_map_and_a_loop(covey_pool *pool)
{
    static int items[TASKS];
    for (int i = 0; i < TASKS; i++)
        items[i] = i;
    covey_map *map;
    check(covey_map_array(&map, pool, count, items, TASKS, sizeof *items, NULL));
    for (covey_future *future; covey_map_next(map, COVEY_FOREVER, &future, NULL) == COVEY_OK;)
        take_cell(future, NULL);
    covey_map_free(map);
    check(covey_for(pool, double_range, TASKS, items, sizeof *items, cells, sizeof *cells, NULL));
    for (int i = 0; i < TASKS; i++)
        cells[i]++;
}

static void use_everything(covey_pool *pool)
{
    pthread_t thread;
    pthread_create(&thread, NULL, use_futures, pool);
    use_callbacks_and_a_set(pool);
    pthread_join(thread, NULL);
    use_a_map_and_a_loop(pool);
    for (int i = 0; i < TASKS; i++)
        check(covey_submit(pool, count, &i, sizeof i, NULL));
    check(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, COVEY_FOREVER));
    memset(cells, 0, sizeof cells);
}

int main(int argc, char **argv)
{
    covey_main();
    if (argc != 3)
        return EXIT_FAILURE;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.kind = strcmp(argv[2], "threads") == 0 ? COVEY_THREADS : COVEY_PROCESSES;
    options.start = strcmp(argv[2], "fork") == 0 ? COVEY_START_FORK : COVEY_START_AUTO;
    covey_pool *pool;
    check(covey_pool_new(&pool, &options));
    if (strcmp(argv[1], "clean") == 0)
        use_everything(pool);
    else
        fail_twice(pool, strcmp(argv[1], "crash") == 0  ? stray_write
                         : strcmp(argv[1], "leak") == 0 ? leak_memory
                                                        : race_with_a_task);
    covey_pool_free(pool);
    return 0;
}
