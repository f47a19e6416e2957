/*
 * The recursions, the same code for every contender. Each defines this before it includes them:
 *
 *     static inline int both(covey_task *, covey_call_fn *a, void *, covey_call_fn *b, void *);
 *
 * Only covey uses the task.
 */
#ifndef BENCH_RECURSIONS_H
#define BENCH_RECURSIONS_H

#include "loops.h"

#define SERIAL_SORT 1024

// NOLINTBEGIN(misc-no-recursion)
static int grow_tree(covey_task *task, void *arg)
{
    struct tree *tree = (struct tree *)arg;
    if (tree->leaves == 1) {
        tree->sum = tree->leaf(tree->seed);
        return 0;
    }
    struct tree one = *tree;
    struct tree other = *tree;
    one.seed = scramble(tree->seed + 1, 2);
    other.seed = scramble(tree->seed + 2, 2);
    one.leaves = 1 + (tree->is_random ? (one.seed >> 8) % (tree->leaves - 1) : tree->leaves / 10);
    other.leaves -= one.leaves;
    int code = both(task, grow_tree, &one, grow_tree, &other);
    tree->sum = one.sum + other.sum;
    return code;
}

static int quicksort(covey_task *task, void *arg)
{
    struct slice all = *(struct slice *)arg;
    if (all.count <= SERIAL_SORT) {
        sort_serially(all);
        return 0;
    }
    struct slice smaller = {all.items, partition(all)};
    struct slice larger = {all.items + smaller.count, all.count - smaller.count};
    return both(task, quicksort, &smaller, quicksort, &larger);
}

/* One call places a queen on the first candidate, and the other tries the rest. No cut-off. */
static int place_queens(covey_task *task, void *arg)
{
    const uint32_t full = (1U << BOARD) - 1;
    struct queens *board = (struct queens *)arg;
    if (board->candidates == 0) {
        board->solutions = board->columns == full;
        return 0;
    }
    uint32_t square = board->candidates & -board->candidates;
    struct queens rest = {board->candidates ^ square, board->columns, board->left, board->right, 0};
    struct queens below = {0, board->columns | square, (board->left | square) << 1,
                           (board->right | square) >> 1, 0};
    below.candidates = full & ~(below.columns | below.left | below.right);
    int code = both(task, place_queens, &below, place_queens, &rest);
    board->solutions = below.solutions + rest.solutions;
    return code;
}

static int make_empty_calls(covey_task *task, void *arg)
{
    struct calls *calls = (struct calls *)arg;
    if (calls->depth == 0) {
        calls->leaves = 1;
        return 0;
    }
    struct calls one = {calls->depth - 1, 0};
    struct calls other = one;
    int code = both(task, make_empty_calls, &one, make_empty_calls, &other);
    calls->leaves = one.leaves + other.leaves;
    return code;
}
// NOLINTEND(misc-no-recursion)

static covey_call_fn *const recursions[] = {grow_tree, quicksort, place_queens, make_empty_calls};

#endif
