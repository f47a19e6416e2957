/*
 * A shared memory file that grows, and that other processes can find.
 *
 * Its first COVEY__PAGE bytes hold a header, whose mapping never moves because locks and futexes
 * live there. The rest is reached by offset through views, which are mapped anew as the file grows.
 */
#ifndef COVEY_IPC_SHARED_FILE_H
#define COVEY_IPC_SHARED_FILE_H

#include "linux/memory.h"

#include <covey/ipc.h>

/* The start of every header. Constant once the file is made. */
struct covey__label {
    char kind[24]; /* names the layout too, so that another version of covey is refused */
    uint64_t id;
};

/* A process's hold on a shared file. Constant, and as good in a fork. */
struct covey__shared_file {
    void *header;
    covey_locator origin; /* without a pid */
};

/* A mapping of the file from its start. Some lock in the header guards it. Start it zeroed. */
struct covey__file_view {
    unsigned char *base;
    size_t size;
};

/* Makes a zeroed shared file of `size` bytes in all. `kind` reads like "covey-queue-1". */
int covey__shared_file_new(struct covey__shared_file *file, const char *kind, uint64_t size);
int covey__shared_file_open(struct covey__shared_file *file, const char *kind,
                            const covey_locator *locator);
int covey__shared_file_locate(struct covey__shared_file *file, covey_locator *locator);

/* Also for a zeroed shared file, and one that could not be made or opened. */
void covey__shared_file_close(struct covey__shared_file *file);

/* Lengthens the file to hold `end` bytes, and gives pages to those from `start` on. */
int covey__shared_file_allocate(struct covey__shared_file *file, uint64_t start, uint64_t end);

/* Lengthens the file without giving it pages. */
int covey__shared_file_grow(struct covey__shared_file *file, uint64_t size);

/* Returns to the system the whole pages between two offsets. */
void covey__shared_file_discard(struct covey__shared_file *file, uint64_t start, uint64_t end);

int covey__file_view_widen(struct covey__file_view *view, struct covey__shared_file *file,
                           uint64_t size);

/* Makes the view reach `size` bytes at least. It may move. */
static inline int covey__file_view_cover(struct covey__file_view *view,
                                         struct covey__shared_file *file, uint64_t size)
{
    return size <= view->size ? COVEY_OK : covey__file_view_widen(view, file, size);
}

#endif
