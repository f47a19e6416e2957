/* OpenMP, as the compiler ships it. */
#include "loops.h"

#include <omp.h>

static inline int both(covey_task *task, covey_call_fn *a, void *a_arg, covey_call_fn *b,
                       void *b_arg)
{
#pragma omp task
    b(task, b_arg);
    a(task, a_arg);
#pragma omp taskwait
    return 0;
}

#include "recursions.h"

static double run_own_share(loop_body *body, size_t count)
{
    size_t thread = (size_t)omp_get_thread_num();
    size_t threads = (size_t)omp_get_num_threads();
    return body(count * thread / threads, count * (thread + 1) / threads);
}

static void loop(loop_body *body, size_t count, bool is_even)
{
    if (is_even) {
#pragma omp parallel
        run_own_share(body, count);
        return;
    }
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < count; i++)
        body(i, i + 1);
}

static double reduce(loop_body *body, size_t count)
{
    double sum = 0;
#pragma omp parallel reduction(+ : sum)
    sum += run_own_share(body, count);
    return sum;
}

static void recurse(enum recursion which, void *root)
{
#pragma omp parallel
#pragma omp single
    recursions[which](NULL, root);
}

static void wavefront(void)
{
#pragma omp parallel
#pragma omp single
    for (int row = 1; row <= GRID; row++) {
        for (int column = 1; column <= GRID; column++) {
            /* clang-format off */
#pragma omp task firstprivate(row, column) depend(out : cells[row][column]) \
    depend(in : cells[row - 1][column], cells[row][column - 1])
            /* clang-format on */
            update_cell(row, column);
        }
    }
}

const struct contender with_openmp = {"OpenMP", omp_set_num_threads, loop, reduce, recurse,
                                      wavefront};
