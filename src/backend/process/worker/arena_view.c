/* A read-only view of the arena, whose segments are mapped as they are first needed. */
#include "backend/process/worker/arena_view.h"

#include "base/inlining.h"

#include <unistd.h>

/* A segment is mapped whole only if the limit on the address space would hold so many of it. */
#define SEGMENTS_PER_LIMIT 256

int covey__arena_view_open(struct covey__arena_view *view, int fd)
{
    view->fd = fd;
    return covey__map((void **)&view->header, fd, 0, sizeof *view->header,
                      COVEY__READ_ONLY | COVEY__INHERITED);
}

void covey__arena_view_close(struct covey__arena_view *view)
{
    for (int i = 0; i < COVEY__SEGMENTS && view->header; i++)
        covey__unmap((void *)view->bases[i], (size_t)view->header->segments[i].size);
    covey__unmap(view->header, sizeof *view->header);
}

void covey__arena_view_begin_task(struct covey__arena_view *view)
{
    view->has_task = true;
    while (view->lone_count > 0) {
        struct covey__lone_block lone = view->lone[--view->lone_count];
        covey__unmap(lone.start, lone.size);
    }
}

/* A task that forks can go on reading its argument in the child. */
static int map_part(const struct covey__arena_view *view, uint64_t offset, uint64_t size,
                    void **start)
{
    return covey__map(start, view->fd, offset, (size_t)size, COVEY__READ_ONLY | COVEY__INHERITED);
}

static int map_alone(struct covey__arena_view *view, uint64_t offset,
                     const struct covey__block **block)
{
    struct covey__block head;
    if (pread(view->fd, &head, sizeof head, (off_t)offset) != sizeof head)
        return covey__system_error(errno, "read shared memory");
    size_t before = offset % COVEY__PAGE;
    struct covey__lone_block lone = {.size = before + sizeof head + (size_t)head.size};
    int status = map_part(view, offset - before, lone.size, &lone.start);
    if (status == COVEY_OK) {
        view->lone[view->lone_count++] = lone;
        *block = (const void *)((const unsigned char *)lone.start + before);
    }
    return status;
}

COVEY__OUT_OF_LINE static int map_block(struct covey__arena_view *view, uint64_t block_id,
                                        const struct covey__block **block)
{
    unsigned index = covey__block_segment(block_id);
    struct covey__span segment = view->header->segments[index];
    bool may_be_alone = view->has_task && view->lone_count < COVEY__TASK_BLOCKS;
    if (!may_be_alone || segment.size <= covey__address_space_limit() / SEGMENTS_PER_LIMIT) {
        int status = map_part(view, segment.offset, segment.size, (void **)&view->bases[index]);
        if (status == COVEY_OK)
            *block = (const void *)(view->bases[index] + covey__block_offset(block_id));
        if (status == COVEY_OK || !may_be_alone)
            return status;
    }
    return map_alone(view, segment.offset + covey__block_offset(block_id), block);
}

int covey__arena_view_block(struct covey__arena_view *view, uint64_t block_id,
                            const struct covey__block **block)
{
    const unsigned char *base = view->bases[covey__block_segment(block_id)];
    if (!base)
        return map_block(view, block_id, block);
    *block = (const void *)(base + covey__block_offset(block_id));
    return COVEY_OK;
}
