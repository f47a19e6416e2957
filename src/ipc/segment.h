/*
 * A shared memory file that grows, and that other processes can find.
 *
 * Its first COVEY__PAGE bytes hold a header, whose mapping never moves because locks and futexes
 * live there. The rest is reached by offset through views, which are mapped anew as the file grows.
 */
#ifndef COVEY_IPC_SEGMENT_H
#define COVEY_IPC_SEGMENT_H

#include "os/memory.h"

#include <covey/ipc.h>

/* The start of every header. Constant once the segment is made. */
struct covey__label {
    char kind[24]; /* names the layout too, so that another version of covey is refused */
    uint64_t id;
};

/* A process's hold on a segment. Constant, and as good in a fork. */
struct covey__segment {
    void *header;
    covey_locator origin; /* without a pid */
};

/* A mapping of the file from its start. Some lock in the header guards it. Start it zeroed. */
struct covey__view {
    unsigned char *base;
    size_t size;
};

/* Makes a zeroed segment of `size` bytes in all. `kind` reads like "covey-queue-1". */
int covey__segment_new(struct covey__segment *segment, const char *kind, uint64_t size);
int covey__segment_open(struct covey__segment *segment, const char *kind,
                        const covey_locator *locator);
int covey__segment_locate(struct covey__segment *segment, covey_locator *locator);

/* Also for a zeroed segment, and one that could not be made or opened. */
void covey__segment_close(struct covey__segment *segment);

/* Lengthens the file to hold `end` bytes, and gives pages to those from `start` on. */
int covey__segment_provide(struct covey__segment *segment, uint64_t start, uint64_t end);

/* Lengthens the file without giving it pages. */
int covey__segment_grow(struct covey__segment *segment, uint64_t size);

/* Returns to the system the whole pages between two offsets. */
void covey__segment_discard(struct covey__segment *segment, uint64_t start, uint64_t end);

int covey__view_widen(struct covey__view *view, struct covey__segment *segment, uint64_t size);

/* Makes the view reach `size` bytes at least. It may move. */
static inline int covey__view_cover(struct covey__view *view, struct covey__segment *segment,
                                    uint64_t size)
{
    return size <= view->size ? COVEY_OK : covey__view_widen(view, segment, size);
}

#endif
