/* An allocator of offsets in a sparse file. */
#include "base/extents.h"

#include <stdlib.h>
#include <string.h>

static void remove_hole(struct covey__extents *extents, size_t index)
{
    struct covey__extent *hole = &extents->holes[index];
    memmove(hole, hole + 1, (--extents->hole_count - index) * sizeof *hole);
}

static struct covey__extent fit(uint64_t start, uint64_t size, uint64_t alignment)
{
    return (struct covey__extent){start, (start + alignment - 1) / alignment * alignment + size};
}

bool covey__extents_take(struct covey__extents *extents, uint64_t size, uint64_t alignment,
                         struct covey__extent *taken)
{
    if (extents->taken == extents->room) {
        size_t room = 2 * extents->room + 8;
        struct covey__extent *holes = realloc(extents->holes, room * sizeof *holes);
        if (!holes)
            return false;
        extents->holes = holes;
        extents->room = room;
    }
    extents->taken++;
    for (size_t i = 0; i < extents->hole_count; i++) {
        struct covey__extent *hole = &extents->holes[i];
        if (hole->end - hole->start < size)
            continue;
        *taken = fit(hole->start, size, alignment);
        if (taken->end > hole->end)
            continue;
        hole->start = taken->end;
        if (hole->start == hole->end)
            remove_hole(extents, i);
        return true;
    }
    *taken = fit(extents->end, size, alignment);
    extents->end = taken->end;
    return true;
}

static size_t holes_before(const struct covey__extents *extents, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = extents->hole_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (extents->holes[middle].start < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void covey__extents_give_back(struct covey__extents *extents, struct covey__extent extent)
{
    struct covey__extent *holes = extents->holes;
    size_t index = holes_before(extents, extent.start);
    if (index < extents->hole_count && holes[index].start == extent.end) {
        extent.end = holes[index].end;
        remove_hole(extents, index);
    }
    if (index > 0 && holes[index - 1].end == extent.start) {
        extent.start = holes[--index].start;
        remove_hole(extents, index);
    }
    extents->taken--;
    if (extent.end == extents->end) {
        extents->end = extent.start;
        return;
    }
    memmove(&holes[index + 1], &holes[index], (extents->hole_count++ - index) * sizeof *holes);
    holes[index] = extent;
}

void covey__extents_free(struct covey__extents *extents)
{
    free(extents->holes);
}
