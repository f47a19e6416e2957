/*
 * The owner's allocator for the memory that workers read.
 *
 * Blocks come in powers of two. Only the pages that are written cost memory, so the rounding wastes
 * none. A freed block stays warm for the next of its size, since faulting in a fresh one is ten
 * times slower than filling it, and goes back to the system if it is not wanted for a while.
 */
#ifndef COVEY_PROCESS_ARENA_H
#define COVEY_PROCESS_ARENA_H

#include "process/board.h"

#define COVEY__SIZE_CLASSES 48

/* The free blocks of one size, as a stack. It has room for all that were ever made. */
struct covey__size_class {
    uint64_t *places;
    size_t count;
    size_t made;
    size_t room;
    size_t cold; /* those below have no pages */
    size_t low;  /* those below have not been used since the last trim */
};

/* `lock` guards what follows it, and the notice's segments. No other lock is taken under it. */
struct covey__arena {
    int fd;
    struct covey__arena_header *header;
    covey__mutex lock;
    unsigned segments;
    unsigned char *bases[COVEY__SEGMENTS];
    uint64_t file_size;
    uint64_t used; /* of the last segment */
    uint64_t serial;
    struct covey__size_class classes[COVEY__SIZE_CLASSES];
};

/* The arena must start zeroed, and must be closed even if this fails. */
int covey__arena_open(struct covey__arena *arena);
void covey__arena_close(struct covey__arena *arena);

int covey__arena_store(struct covey__arena *arena, struct covey__blob *blob);
void covey__arena_discard(struct covey__arena *arena, const struct covey__blob *blob);

/* Stores a copy for the rest of the arena's life. */
int covey__arena_keep(struct covey__arena *arena, const void *data, size_t size, uint64_t *place);

/* Returns to the system what has been free since the last call. */
void covey__arena_trim(struct covey__arena *arena);

/* Whether any free block still has its pages. */
bool covey__arena_is_warm(struct covey__arena *arena);

#endif
