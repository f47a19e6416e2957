/* What the rows on loops and recursion ask of each contender, and the work that they share. */
#ifndef BENCH_LOOPS_H
#define BENCH_LOOPS_H

#include <covey.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Runs items `first` to before `end`. That of a reduction gives their sum. */
typedef double loop_body(size_t first, size_t end);

enum recursion {
    TREE,
    QUICKSORT,
    QUEENS,
    EMPTY_CALLS
};

/* The side of the wavefront's grid. A cell needs the one above it and the one to its left. */
#define GRID 128

/* A row leaves out the contenders that lack what it calls. */
struct contender {
    const char *name;
    void (*open)(int workers);

    /* OpenMP is told whether the items are even, since it has no schedule that suits both. */
    void (*loop)(loop_body *body, size_t count, bool is_even);
    double (*reduce)(loop_body *body, size_t count);
    /* Runs one of recursions.h from its root. */
    void (*recurse)(enum recursion which, void *root);
    /* Calls update_cell() for each cell, with the making of the graph. */
    void (*wavefront)(void);
};

extern const struct contender with_covey, with_covey_futures, with_onetbb, with_openmp;

/* The arguments of the recursions. Each has its answer in the end. */
struct tree {
    uint64_t seed;
    uint64_t leaves;
    uint64_t (*leaf)(uint64_t seed);
    bool is_random; /* or else each node gives a tenth of its leaves to one side */
    uint64_t sum;
};

struct slice {
    uint32_t *items;
    size_t count;
};

#define BOARD 12

struct queens {
    uint32_t candidates; /* the squares of this row that are still to be tried */
    uint32_t columns;
    uint32_t left;
    uint32_t right;
    uint64_t solutions;
};

struct calls {
    int depth;
    uint64_t leaves;
};

/* Rounds of arithmetic. */
uint64_t scramble(uint64_t value, uint64_t rounds);

/* Moves the smaller items to the front, and gives their number, which is neither 0 nor all. */
size_t partition(struct slice slice);
void sort_serially(struct slice slice);

extern uint64_t cells[GRID + 1][GRID + 1];
extern uint64_t rounds_per_microsecond;
void update_cell(int row, int column);

extern covey_pool *pool;
void open_covey(int workers);

/* Ends the benchmark, naming the condition, unless that holds. */
#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition))
__attribute__((noreturn)) void check_failed(const char *condition);

#ifdef __cplusplus
}
#endif

#endif
