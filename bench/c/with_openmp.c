/* OpenMP, as the compiler ships it: a static loop, and tasks for recursion. */
#include "bench.h"

static int threads;

static void open_pool(int workers)
{
    threads = workers;
}

static void loop(loop_body *body, const double *in, double *out, size_t count)
{
#pragma omp parallel for schedule(static) num_threads(threads)
    for (int part = 0; part < threads; part++) {
        size_t first = count * (size_t)part / (size_t)threads;
        size_t end = count * (size_t)(part + 1) / (size_t)threads;
        body(in + first, out + first, end - first);
    }
}

static uint64_t fibonacci_here(int n)
{
    if (n < 2)
        return (uint64_t)n;
    uint64_t larger = 0;
#pragma omp task shared(larger)
    larger = fibonacci_here(n - 1);
    uint64_t smaller = fibonacci_here(n - 2);
#pragma omp taskwait
    return larger + smaller;
}

static uint64_t fibonacci(int n)
{
    uint64_t answer = 0;
#pragma omp parallel num_threads(threads)
#pragma omp single
    answer = fibonacci_here(n);
    return answer;
}

const struct contender openmp = {
    .name = "OpenMP", .open = open_pool, .loop = loop, .fibonacci = fibonacci};
