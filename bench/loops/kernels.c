/* The work itself, kept apart so that no contender's copy is optimised differently. */
#include "loops.h"

#include <stdio.h>
#include <stdlib.h>

uint64_t cells[GRID + 1][GRID + 1];
uint64_t rounds_per_microsecond;

void check_failed(const char *condition)
{
    fprintf(stderr, "bench: this does not hold: %s\n", condition);
    exit(EXIT_FAILURE);
}

__attribute__((noinline)) uint64_t scramble(uint64_t value, uint64_t rounds)
{
    for (uint64_t i = 0; i < rounds; i++)
        value = (value ^ value >> 31) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return value;
}

size_t partition(struct slice slice)
{
    uint32_t pivot = slice.items[(slice.count - 1) / 2];
    for (size_t low = 0, high = slice.count - 1;; low++, high--) {
        while (slice.items[low] < pivot)
            low++;
        while (slice.items[high] > pivot)
            high--;
        if (low >= high)
            return high + 1;
        uint32_t item = slice.items[low];
        slice.items[low] = slice.items[high];
        slice.items[high] = item;
    }
}

void sort_serially(struct slice slice) // NOLINT(misc-no-recursion)
{
    while (slice.count > 1) {
        size_t smaller = partition(slice);
        sort_serially((struct slice){slice.items, smaller});
        slice = (struct slice){slice.items + smaller, slice.count - smaller};
    }
}

void update_cell(int row, int column)
{
    cells[row][column] =
        scramble(cells[row - 1][column] + 3 * cells[row][column - 1], 2 * rounds_per_microsecond);
}
