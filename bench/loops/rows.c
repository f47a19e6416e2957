/*
 * One measurement of one contender on loops or recursion. bench/c/run drives it, as it does
 * bench/c/rows.c, which says how.
 */
#include "loops.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ITEMS 1000000
#define SHORT_LOOP 1000
#define ROWS_OF_NEST 64
#define SLOW_ITEMS 32

static const struct contender *contender;
static int workers;
static double cpu_per_wall;

static double items[ITEMS];
static double results[ITEMS];

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return COVEY_SECONDS((int64_t)now.tv_sec) + now.tv_nsec;
}

static int64_t now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

/* Runs `step` to warm up, then for about a fifth of a second. Gives the milliseconds for each. */
static double time_of(void (*step)(void))
{
    for (int64_t until = now() + COVEY_MS(20); now() < until;)
        step();
    int64_t cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    int64_t started = now();
    int steps = 0;
    for (; now() - started < COVEY_MS(200); steps++)
        step();
    double wall = (double)(now() - started);
    cpu_per_wall = (double)(read_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu) / wall;
    return wall / steps / 1e6;
}

/* The quickest of several tries, so that every contender gets the same work. */
static void calibrate(void)
{
    int64_t least = INT64_MAX;
    for (int i = 0; i < 200; i++) {
        int64_t started = now();
        CHECK(scramble(1, 20000) != 0);
        int64_t taken = now() - started;
        least = taken < least ? taken : least;
    }
    rounds_per_microsecond = (uint64_t)(20000000 / least);
}

static double take_roots(size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        results[i] = sqrt(items[i]);
    return 0;
}

static double add_roots(size_t first, size_t end)
{
    double sum = 0;
    for (size_t i = first; i < end; i++)
        sum += sqrt(items[i]);
    return sum;
}

static void check_roots(size_t count)
{
    for (size_t i = 0; i < count; i++)
        CHECK(results[i] == (double)(i % 1000));
}

static double start_slowly(size_t first, size_t end)
{
    for (size_t i = first; i < end && i < SLOW_ITEMS; i++)
        CHECK(scramble(i, 200 * rounds_per_microsecond) != 0);
    return take_roots(first, end);
}

static void loop_with_slow_start(void)
{
    contender->loop(start_slowly, 1024, false);
}

static double slow_start(void)
{
    double ms = time_of(loop_with_slow_start);
    check_roots(1024);
    return ms;
}

static size_t loop_count;

/* Every step covers ITEMS items, so that reading the clock adds nothing to a short loop. */
static void some_loops(void)
{
    for (size_t done = 0; done < ITEMS; done += loop_count)
        contender->loop(take_roots, loop_count, true);
}

static void some_reductions(void)
{
    for (size_t done = 0; done < ITEMS; done += loop_count)
        CHECK(contender->reduce(add_roots, loop_count) == 499.5 * (double)loop_count);
}

static double loop_of(size_t count)
{
    loop_count = count;
    double ms = time_of(some_loops);
    check_roots(count);
    return ms;
}

/* A millisecond for a thousand short loops is a microsecond for each. */
static double short_loop(void)
{
    return loop_of(SHORT_LOOP);
}

static double long_loop(void)
{
    return loop_of(ITEMS);
}

static double short_reduction(void)
{
    loop_count = SHORT_LOOP;
    return time_of(some_reductions);
}

static double long_reduction(void)
{
    loop_count = ITEMS;
    return time_of(some_reductions);
}

static double reduce_rows(size_t first, size_t end)
{
    for (size_t row = first; row < end; row++)
        CHECK(contender->reduce(add_roots, 16000) == 499.5 * 16000);
    return 0;
}

static void loop_of_reductions(void)
{
    contender->loop(reduce_rows, ROWS_OF_NEST, true);
}

static double nested(void)
{
    return time_of(loop_of_reductions);
}

static uint64_t compute_leaf(uint64_t seed)
{
    return scramble(seed, 20 * rounds_per_microsecond) != 0;
}

static void grow_lopsided_tree(void)
{
    struct tree tree = {1, 1000, compute_leaf, false, 0};
    contender->recurse(TREE, &tree);
    CHECK(tree.sum == 1000);
}

static double lopsided_tree(void)
{
    return time_of(grow_lopsided_tree);
}

static void sort_once(void)
{
    static uint32_t keys[ITEMS / 2];
    for (size_t i = 0; i < ITEMS / 2; i++)
        keys[i] = (uint32_t)(scramble(i, 2) >> 32);
    contender->recurse(QUICKSORT, &(struct slice){keys, ITEMS / 2});
    for (size_t i = 1; i < ITEMS / 2; i++)
        CHECK(keys[i - 1] <= keys[i]);
}

static double quicksort_time(void)
{
    return time_of(sort_once);
}

static void solve_queens(void)
{
    struct queens board = {.candidates = (1U << BOARD) - 1};
    contender->recurse(QUEENS, &board);
    CHECK(board.solutions == 14200);
}

static double queens_time(void)
{
    return time_of(solve_queens);
}

static void make_a_million_calls(void)
{
    struct calls calls = {20, 0};
    contender->recurse(EMPTY_CALLS, &calls);
    CHECK(calls.leaves == 1 << 20);
}

static double empty_calls(void)
{
    return time_of(make_a_million_calls);
}

static double wavefront(void)
{
    for (int row = 1; row <= GRID; row++) {
        for (int column = 1; column <= GRID; column++)
            update_cell(row, column);
    }
    uint64_t expected = cells[GRID][GRID];
    memset(cells, 0, sizeof cells);
    contender->wavefront();
    CHECK(cells[GRID][GRID] == expected);
    return time_of(contender->wavefront);
}

static atomic_int sleeping;

/* Gives how long it slept, or 0 if it began while as many slept as there are workers. */
static uint64_t sleep_in_leaf(uint64_t seed)
{
    int64_t started = now();
    bool counts = ++sleeping <= workers;
    nanosleep(&(struct timespec){.tv_nsec = (long)(1000000 + (seed >> 8) % 2000000)}, NULL);
    sleeping--;
    return counts ? (uint64_t)(now() - started) : 0;
}

static double busy_share(void)
{
    uint64_t slept = 0;
    int64_t started = now();
    for (uint64_t seed = 1; seed <= 3; seed++) {
        struct tree tree = {seed, 128 * (uint64_t)workers, sleep_in_leaf, true, 0};
        contender->recurse(TREE, &tree);
        slept += tree.sum;
    }
    return 100 * (double)slept / (double)(now() - started) / workers;
}

struct row {
    const char *name;
    double (*measure)(void);
    size_t needs; /* the offset of a call that a contender must have */
    int workers;  /* or 0 for the usual number */
};

#define NEEDS(call) offsetof(struct contender, call)

static const struct row rows[] = {
    {"slow-start", slow_start, NEEDS(loop), 0},
    {"short-loop", short_loop, NEEDS(loop), 0},
    {"long-loop", long_loop, NEEDS(loop), 0},
    {"short-sum", short_reduction, NEEDS(reduce), 0},
    {"long-sum", long_reduction, NEEDS(reduce), 0},
    {"nested", nested, NEEDS(reduce), 0},
    {"tree", lopsided_tree, NEEDS(recurse), 0},
    {"quicksort", quicksort_time, NEEDS(recurse), 0},
    {"queens", queens_time, NEEDS(recurse), 0},
    {"calls", empty_calls, NEEDS(recurse), 0},
    {"wavefront", wavefront, NEEDS(wavefront), 0},
    {"busy-8", busy_share, NEEDS(recurse), 8},
    {"busy-32", busy_share, NEEDS(recurse), 32},
};

static bool takes_part(const struct row *row)
{
    void (*call)(void);
    memcpy(&call, (const char *)contender + row->needs, sizeof call);
    return call != NULL;
}

static void measure(const struct row *row)
{
    const char *chosen = getenv("WORKERS");
    workers = row->workers ? row->workers : chosen ? (int)strtol(chosen, NULL, 10) : 2;
    CHECK(workers > 0);
    for (size_t i = 0; i < ITEMS; i++)
        items[i] = (double)(i % 1000 * (i % 1000));
    calibrate();
    contender->open(workers);
    double figure = row->measure();
    printf("%.9g %.4f\n", figure, cpu_per_wall);
    covey_pool_free(pool);
}

int main(int argc, char **argv)
{
    const struct contender *all[] = {&with_covey, &with_covey_futures, &with_onetbb, &with_openmp};
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        for (size_t i = 0; i < sizeof all / sizeof(const struct contender *); i++) {
            contender = all[i];
            if (!takes_part(row))
                continue;
            if (argc == 1)
                printf("%s\t%s\n", row->name, contender->name);
            if (argc == 3 && !strcmp(argv[1], row->name) && !strcmp(argv[2], contender->name)) {
                measure(row);
                return EXIT_SUCCESS;
            }
        }
    }
    if (argc > 1)
        fprintf(stderr, "bench: run it without arguments to see its rows and contenders\n");
    return argc == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
