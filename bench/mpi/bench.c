/*
 * bench_mpi plain|no-ops|sleeps|round-trip|idle: measures one thing on the ranks of its job, and
 * prints the figures as JSON. Rank 0 only submits, so every task crosses MPI.
 */
#include <covey/mpi.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WARM_UP_SECONDS 0.1
#define SECONDS 0.5
#define SLEEPERS_PER_RANK 16
#define SLEEP_NS 1000000

enum tag {
    TASK,
    STOP
};

static double read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

static double cpu(void)
{
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

static void check(bool ok)
{
    if (!ok) {
        fprintf(stderr, "bench_mpi: a call failed or a result is wrong: %s\n", covey_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Calls `finish_one` over and over, and prints how often that was and what it cost rank 0. */
static void measure(void (*finish_one)(void *context), void *context)
{
    double warm_at = now() + WARM_UP_SECONDS;
    while (now() < warm_at)
        finish_one(context);
    double start = now();
    double cpu_before = cpu();
    double tasks = 0;
    while (now() - start < SECONDS) {
        for (int i = 0; i < 64; i++)
            finish_one(context);
        tasks += 64;
    }
    printf("{\"rate\": %g, \"cpu_us\": %g}\n", tasks / (now() - start),
           (cpu() - cpu_before) / tasks * 1e6);
}

/* The usual master and workers: a rank gets its next task when it answers the last. */
static void finish_plain(void *next_tag)
{
    int64_t number;
    MPI_Status status;
    MPI_Recv(&number, 1, MPI_INT64_T, MPI_ANY_SOURCE, TASK, MPI_COMM_WORLD, &status);
    MPI_Send(&number, 1, MPI_INT64_T, status.MPI_SOURCE, *(int *)next_tag, MPI_COMM_WORLD);
}

static void plain_loop(int rank, int ranks)
{
    if (rank == 0) {
        measure(finish_plain, &(int){TASK});
        for (int i = 1; i < ranks; i++)
            finish_plain(&(int){STOP});
        return;
    }
    int64_t number = rank;
    for (MPI_Status status = {.MPI_TAG = TASK}; status.MPI_TAG == TASK;) {
        MPI_Send(&number, 1, MPI_INT64_T, 0, TASK, MPI_COMM_WORLD);
        MPI_Recv(&number, 1, MPI_INT64_T, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    }
}

static int echo(covey_task *task, const void *arg, size_t size)
{
    return covey_return(task, arg, size);
}

static int sleep_and_echo(covey_task *task, const void *arg, size_t size)
{
    nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
    return echo(task, arg, size);
}

/* A task and a future for each number, with `depth` of them pending. */
struct stream {
    covey_pool *pool;
    covey_fn *fn;
    int64_t depth;
    int64_t next;
    covey_future *futures[4096];
};

static void submit_next(struct stream *stream)
{
    check(covey_submit(stream->pool, stream->fn, &stream->next, sizeof stream->next,
                       &stream->futures[stream->next % stream->depth]) == COVEY_OK);
    stream->next++;
}

static void finish_future(void *context)
{
    struct stream *stream = context;
    covey_future *oldest = stream->futures[stream->next % stream->depth];
    const void *result = NULL;
    covey_future_result(oldest, COVEY_FOREVER, &result, NULL);
    check(result && *(const int64_t *)result == stream->next - stream->depth);
    covey_future_free(oldest);
    submit_next(stream);
}

static void measure_stream(covey_pool *pool, covey_fn *fn, int64_t depth)
{
    struct stream stream = {.pool = pool, .fn = fn, .depth = depth};
    while (stream.next < depth)
        submit_next(&stream);
    measure(finish_future, &stream);
    covey_pool_shutdown(pool, COVEY_SHUTDOWN_CANCEL, COVEY_FOREVER);
    for (int64_t i = 0; i < depth; i++)
        covey_future_free(stream.futures[i]);
}

static void measure_idle(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    double start = now();
    double cpu_before = cpu();
    nanosleep(&(struct timespec){.tv_nsec = 500000000}, NULL);
    printf("{\"load\": %g}\n", 100 * (cpu() - cpu_before) / (now() - start));
}

static void with_pool(const char *way)
{
    bool sleeps = strcmp(way, "sleeps") == 0;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = sleeps ? SLEEPERS_PER_RANK : 1;
    covey_mpi_options mpi_options = COVEY_MPI_OPTIONS_INIT;
    mpi_options.submit_only = 1;
    covey_pool *pool;
    check(covey_mpi_pool_new(&pool, MPI_COMM_WORLD, &options, &mpi_options) == COVEY_OK);
    if (!pool)
        return;
    if (strcmp(way, "idle") == 0)
        measure_idle();
    else
        measure_stream(pool, sleeps ? sleep_and_echo : echo, strcmp(way, "round-trip") ? 4096 : 1);
    covey_pool_free(pool);
}

int main(int argc, char **argv)
{
    covey_main();
    const char *way = argc > 1 ? argv[1] : "no-ops";
    bool plain = strcmp(way, "plain") == 0;
    int rank;
    int ranks;
    MPI_Init_thread(NULL, NULL, plain ? MPI_THREAD_SINGLE : MPI_THREAD_SERIALIZED, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    check(ranks > 1);
    if (plain)
        plain_loop(rank, ranks);
    else
        with_pool(way);
    MPI_Finalize();
    return 0;
}
