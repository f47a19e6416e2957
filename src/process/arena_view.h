/* A read-only view of the arena, whose segments are mapped as they are first needed. */
#ifndef COVEY_PROCESS_ARENA_VIEW_H
#define COVEY_PROCESS_ARENA_VIEW_H

#include "process/board.h"

struct covey__arena_view {
    int fd;
    struct covey__arena_header *header;
    const unsigned char *bases[COVEY__SEGMENTS];
};

/* The view must start zeroed. */
int covey__arena_view_open(struct covey__arena_view *view, int fd);
void covey__arena_view_close(struct covey__arena_view *view);

/* The block at a place. It stays mapped for as long as the view. */
int covey__arena_view_block(struct covey__arena_view *view, uint64_t place,
                            const struct covey__block **block);

#endif
