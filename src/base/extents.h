/* An allocator of offsets in a sparse file. It has no lock, and starts zeroed but for `end`. */
#ifndef COVEY_BASE_EXTENTS_H
#define COVEY_BASE_EXTENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct covey__extent {
    uint64_t start;
    uint64_t end;
};

struct covey__extents {
    uint64_t end;                /* all from here on is free */
    struct covey__extent *holes; /* what is free before it: in order, and no two touch */
    size_t hole_count;
    size_t taken; /* there is room for as many holes, so giving back cannot fail */
    size_t room;
};

/*
 * Takes the first free extent that holds `size` bytes at a multiple of `alignment`. It includes
 * whatever is skipped to get there. Returns false if there is no memory.
 */
bool covey__extents_take(struct covey__extents *extents, uint64_t size, uint64_t alignment,
                         struct covey__extent *taken);

void covey__extents_give_back(struct covey__extents *extents, struct covey__extent extent);

void covey__extents_free(struct covey__extents *extents);

#endif
