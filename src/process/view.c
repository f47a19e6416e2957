/* A read-only view of the arena, whose segments are mapped as they are first needed. */
#include "process/worker.h"

int covey__view_open(struct covey__view *view, int fd)
{
    view->fd = fd;
    return covey__map((void **)&view->notice, fd, 0, sizeof *view->notice,
                      COVEY__READ_ONLY | COVEY__INHERITED);
}

void covey__view_close(struct covey__view *view)
{
    for (int i = 0; i < COVEY__SEGMENTS && view->notice; i++)
        covey__unmap((void *)view->bases[i], (size_t)view->notice->segments[i].size);
    covey__unmap(view->notice, sizeof *view->notice);
}

int covey__view_block(struct covey__view *view, uint64_t place, const struct covey__block **block)
{
    unsigned index = covey__place_segment(place);
    if (!view->bases[index]) {
        /* A task that forks can go on reading its argument in the child. */
        const struct covey__segment *segment = &view->notice->segments[index];
        int status = covey__map((void **)&view->bases[index], view->fd, segment->offset,
                                (size_t)segment->size, COVEY__READ_ONLY | COVEY__INHERITED);
        if (status != COVEY_OK)
            return status;
    }
    *block = (const void *)(view->bases[index] + covey__place_offset(place));
    return COVEY_OK;
}
