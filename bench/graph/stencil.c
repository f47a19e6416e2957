/*
 * bench_graph CONTENDER WIDTH STEPS ROUNDS REPEATS: prints the seconds that each run of the stencil
 * takes on warm workers, with the making of its graph, and then the answer.
 */
#include "stencil.h"

#include <covey.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static covey_pool *pool;

static void check(int status)
{
    if (status != COVEY_OK) {
        fprintf(stderr, "bench_graph: %s: %s\n", covey_strerror(status), covey_last_error());
        exit(EXIT_FAILURE);
    }
}

__attribute__((noinline)) static uint64_t compute(uint64_t value, int rounds)
{
    for (int i = 0; i < rounds; i++)
        value = (value ^ value >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    return value;
}

static uint64_t *row_of(const struct stencil *stencil, int row)
{
    return stencil->values + (size_t)row * (size_t)stencil->width;
}

void update(const struct stencil *stencil, int row, int column)
{
    uint64_t sum = (uint64_t)column + 1;
    for (int i = first_input(column); i <= last_input(stencil, column); i++)
        sum += row_of(stencil, row - 1)[i];
    row_of(stencil, row)[column] = compute(sum, stencil->rounds);
}

static void run_serially(const struct stencil *stencil)
{
    for (int row = 1; row <= stencil->steps; row++) {
        for (int column = 0; column < stencil->width; column++)
            update(stencil, row, column);
    }
}

static void run_on_openmp(const struct stencil *stencil)
{
#pragma omp parallel num_threads(stencil->width)
#pragma omp single
    for (int row = 1; row <= stencil->steps; row++) {
        for (int column = 0; column < stencil->width; column++) {
            /* clang-format off */
#pragma omp task firstprivate(row, column) depend(out : row_of(stencil, row)[column]) \
    depend(in : row_of(stencil, row - 1)[first_input(column)], row_of(stencil, row - 1)[column], \
                row_of(stencil, row - 1)[last_input(stencil, column)])
            /* clang-format on */
            update(stencil, row, column);
        }
    }
}

struct cell {
    int column;
    int rounds;
};

static int run_cell(covey_task *task, const void *arg, size_t size)
{
    (void)size;
    const struct cell *cell = arg;
    uint64_t sum = (uint64_t)cell->column + 1;
    const uint64_t *input;
    for (size_t i = 0; (input = covey_task_input(task, i, NULL)); i++)
        sum += *input;
    uint64_t value = compute(sum, cell->rounds);
    return covey_return(task, &value, sizeof value);
}

static void run_on_covey(const struct stencil *stencil)
{
    int width = stencil->width;
    covey_future **futures = calloc(2 * (size_t)width, sizeof(covey_future *));
    check(futures ? COVEY_OK : COVEY_ENOMEM);
    covey_future **before = futures;
    covey_future **now = futures + width;
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    for (int row = 1; row <= stencil->steps; row++) {
        for (int column = 0; column < width; column++) {
            int inputs = row > 1 ? last_input(stencil, column) - first_input(column) + 1 : 0;
            options.after = before + first_input(column);
            options.after_count = (size_t)inputs;
            check(covey_submit_with(pool, run_cell, &(struct cell){column, stencil->rounds},
                                    sizeof(struct cell), &options, COVEY_FOREVER, &now[column]));
        }
        for (int column = 0; column < width; column++) {
            covey_future_free(before[column]);
            before[column] = now[column];
        }
    }
    for (int column = 0; column < width; column++) {
        const void *value;
        check(covey_future_result(before[column], COVEY_FOREVER, &value, NULL));
        row_of(stencil, stencil->steps)[column] = *(const uint64_t *)value;
        covey_future_free(before[column]);
    }
    free(futures);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

int main(int argc, char **argv)
{
    covey_main();
    if (argc != 6) {
        fputs("usage: bench_graph CONTENDER WIDTH STEPS ROUNDS REPEATS\n", stderr);
        return 2;
    }
    struct stencil stencil = {number(argv[2]), number(argv[3]), number(argv[4]), NULL};
    stencil.values = calloc(((size_t)stencil.steps + 1) * (size_t)stencil.width, sizeof(uint64_t));
    check(stencil.values ? COVEY_OK : COVEY_ENOMEM);
    void (*run)(const struct stencil *) = strcmp(argv[1], "serial") == 0   ? run_serially
                                          : strcmp(argv[1], "OpenMP") == 0 ? run_on_openmp
                                          : strcmp(argv[1], "oneTBB") == 0 ? run_on_onetbb
                                                                           : run_on_covey;
    if (run == run_on_covey) {
        covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
        options.kind = strstr(argv[1], "threads") ? COVEY_THREADS : COVEY_PROCESSES;
        options.workers = stencil.width;
        check(covey_pool_new(&pool, &options));
    }
    struct stencil warm_up = stencil;
    warm_up.steps = stencil.steps < 1000 ? stencil.steps : 1000;
    run(&warm_up);
    for (int repeats = number(argv[5]); repeats > 0; repeats--) {
        double start = seconds();
        run(&stencil);
        printf("%.9f ", seconds() - start);
    }
    printf("%" PRIu64 "\n", row_of(&stencil, stencil.steps)[0]);
    covey_pool_free(pool);
    free(stencil.values);
    return 0;
}
