/*
 * An allocator inside a shared file, whose bookkeeping can be rebuilt after a death.
 *
 * Chunks tile the heap, and each split or merge changes the tiling in one store, so it can always
 * be walked. All else is derived. To rebuild, the user forgets every chunk, keeps those that it can
 * reach, and sweeps. The user's lock guards everything here.
 */
#ifndef COVEY_IPC_HEAP_H
#define COVEY_IPC_HEAP_H

#include "ipc/shared_file.h"

enum {
    COVEY__HEAP_BINS = 64
};

/* The part that lives in the file's header. */
struct covey__heap_header {
    _Atomic uint64_t end;
    uint64_t last;                   /* the size of the chunk that ends there */
    uint64_t used;                   /* bytes in chunks that are in use */
    uint64_t peak;                   /* the most since pages were last given back */
    uint64_t bins[COVEY__HEAP_BINS]; /* lists of free chunks, by their size's highest bit */
};

/* A process's handle on a heap. */
struct covey__heap {
    struct covey__shared_file file;
    struct covey__file_view view;
    struct covey__heap_header *header;
};

/* Good until the next allocation. */
static inline void *covey__heap_at(const struct covey__heap *heap, uint64_t offset)
{
    return heap->view.base + offset;
}

/* Prepares a zeroed header. */
void covey__heap_init(struct covey__heap *heap);

/* Catches up with the growth that other processes have caused. Call it after taking the lock. */
int covey__heap_cover(struct covey__heap *heap);

/* Gives the offset, never 0, of `size` unset bytes. */
int covey__heap_allocate(struct covey__heap *heap, uint64_t size, uint64_t *offset);
void covey__heap_release(struct covey__heap *heap, uint64_t offset);

void covey__heap_forget(struct covey__heap *heap);
void covey__heap_keep(struct covey__heap *heap, uint64_t offset);
void covey__heap_sweep(struct covey__heap *heap);

#endif
