/*
 * The owner's allocator for the memory that workers read.
 *
 * Blocks come in powers of two. Only the pages that are written cost memory, so the rounding wastes
 * none. A freed block stays warm for the next of its size, since faulting in a fresh one is ten
 * times slower than filling it, and goes back to the system if it is not wanted for a while.
 *
 * A block gets its pages before it is touched. Under strict overcommit a page may be refused, which
 * is then a status, where a fault would be SIGBUS.
 *
 * The file grows by segments that double. When the file size limit stops that, the file takes all
 * that the limit leaves, one more segment maps the whole of it, and blocks are cut from the free
 * ranges, into which the free blocks of all sizes are merged when none is long enough.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_ARENA_H
#define COVEY_BACKEND_PROCESS_OWNER_ARENA_H

#include "backend/process/board.h"

#define COVEY__SIZE_CLASSES 48

/* The free blocks of one size, as a stack. It has room for all that were ever made. */
struct covey__size_class {
    uint64_t *ids;
    size_t count;
    size_t made;
    size_t room;
    size_t cold; /* those below have no pages */
    size_t low;  /* those below have not been used since the last trim */
};

/* The parts of the file that are in no block, by their offsets in it. They have no pages. */
struct covey__free_ranges {
    struct covey__span *spans;
    size_t count;
    size_t room;
    size_t next;      /* where the next search starts */
    uint64_t longest; /* none is longer */
    size_t discards;  /* of blocks, since the last merge */
};

/* `lock` guards what follows it, and the header's segments. No other lock is taken under it. */
struct covey__arena {
    int fd;
    struct covey__arena_header *header;
    covey__mutex lock;
    unsigned segments;
    unsigned char *bases[COVEY__SEGMENTS];
    uint64_t file_size;
    uint64_t used; /* of the last segment */
    uint64_t serial;
    uint64_t committed_page; /* the last that a small block was given, or 0 */
    size_t blobs;            /* stored and not discarded */
    struct covey__free_ranges ranges;
    uint64_t kept_end;        /* no block that stays for good lies past this offset */
    uint64_t small_blocks_id; /* small ones are packed in one, and split no free range */
    size_t small_blocks_left;
    struct covey__size_class classes[COVEY__SIZE_CLASSES];
};

/* The arena must start zeroed, and must be closed even if this fails. */
int covey__arena_open(struct covey__arena *arena);
void covey__arena_close(struct covey__arena *arena);

/* COVEY__EFULL if the file size limit leaves no room until other blobs are discarded. */
int covey__arena_store(struct covey__arena *arena, struct covey__blob *blob);
void covey__arena_discard(struct covey__arena *arena, const struct covey__blob *blob);

/* Stores a copy for the rest of the arena's life. */
int covey__arena_keep(struct covey__arena *arena, const void *data, size_t size, uint64_t *id);

/* Returns to the system what has been free since the last call. */
void covey__arena_trim(struct covey__arena *arena);

/* Whether any free block still has its pages. */
bool covey__arena_is_warm(struct covey__arena *arena);

#endif
