/* A 1-D stencil: task (t, i) needs tasks (t - 1, i - 1) to (t - 1, i + 1). */
#ifndef STENCIL_H
#define STENCIL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct stencil {
    int width; /* and the number of workers */
    int steps;
    int rounds;       /* of arithmetic in each task */
    uint64_t *values; /* a row for each step, after one that is given; only the last must be set */
};

static inline int first_input(int column)
{
    return column > 0 ? column - 1 : 0;
}

static inline int last_input(const struct stencil *stencil, int column)
{
    return column + 1 < stencil->width ? column + 1 : column;
}

/* Sets one value from the row before. */
void update(const struct stencil *stencil, int row, int column);

void run_on_onetbb(const struct stencil *stencil);

#ifdef __cplusplus
}
#endif

#endif
