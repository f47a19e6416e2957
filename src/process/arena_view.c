/* A read-only view of the arena, whose segments are mapped as they are first needed. */
#include "process/arena_view.h"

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

int covey__arena_view_block(struct covey__arena_view *view, uint64_t place,
                            const struct covey__block **block)
{
    unsigned index = covey__place_segment(place);
    if (!view->bases[index]) {
        /* A task that forks can go on reading its argument in the child. */
        const struct covey__span *segment = &view->header->segments[index];
        int status = covey__map((void **)&view->bases[index], view->fd, segment->offset,
                                (size_t)segment->size, COVEY__READ_ONLY | COVEY__INHERITED);
        if (status != COVEY_OK)
            return status;
    }
    *block = (const void *)(view->bases[index] + covey__place_offset(place));
    return COVEY_OK;
}
