/* Which parts of a worker's spill are in use: see spill_usage.h. */
#include "backend/process/worker/spill_usage.h"

#include <stdbool.h>
#include <string.h>

void covey__spill_usage_add(struct covey__spill_usage *usage, struct covey__spill_part part)
{
    if (usage->count == COVEY__MOST_SPILL_PARTS) {
        const struct covey__spill_part *last = &usage->parts[--usage->count];
        part.start = last->start < part.start ? last->start : part.start;
        part.end = last->end > part.end ? last->end : part.end;
    }
    usage->parts[usage->count++] = part;
}

void covey__spill_usage_update(struct covey__spill_usage *usage, uint32_t head, uint32_t consumed)
{
    size_t collected = 0;
    while (collected < usage->count && head - consumed <= head - usage->parts[collected].head)
        collected++;
    usage->count -= collected;
    if (collected > 0)
        memmove(usage->parts, usage->parts + collected, usage->count * sizeof *usage->parts);
}

size_t covey__spill_usage_find_room(const struct covey__spill_usage *usage, size_t size)
{
    size_t offset = 0;
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (size_t i = 0; i < usage->count; i++) {
            if (usage->parts[i].start < offset + size && offset < usage->parts[i].end) {
                offset = usage->parts[i].end;
                has_moved = true;
            }
        }
    }
    return offset;
}

size_t covey__spill_usage_end(const struct covey__spill_usage *usage)
{
    size_t end = 0;
    for (size_t i = 0; i < usage->count; i++)
        end = usage->parts[i].end > end ? usage->parts[i].end : end;
    return end;
}
