/*
 * Small blocks, kept for reuse while pools are busy.
 *
 * malloc(), free() and the page faults after the heap has shrunk would cost as much as all the rest
 * of a small task. A future may outlive its pool, so the cache belongs to the process. Blocks
 * are only kept while some pool is due to call covey__job_cache_trim(), and no call here ever
 * waits. Each thread also keeps a few dozen blocks of a size to itself, until it exits.
 */
#ifndef COVEY_CACHE_JOB_CACHE_H
#define COVEY_CACHE_JOB_CACHE_H

#include "base/this_thread.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A block's size, as the calls below take it. 0 stands for any block from malloc(). */
static inline uint8_t covey__job_cache_class(size_t size)
{
    return (uint8_t)((size + 7) / 16);
}

/* As malloc(), for up to COVEY__LARGEST_CACHED_JOB bytes. The caller sees to the next trim. */
void *covey__job_cache_get(uint8_t size_class);

/* The same for a caller that cannot: it takes a block if one is kept, and causes none to be. */
void *covey__job_cache_reuse(uint8_t size_class);

void covey__job_cache_put(void *block, uint8_t size_class);

/* Whether a trim is still due. */
bool covey__job_cache_in_use(void);

/*
 * Frees the blocks that nobody has needed since the last call, or with `all`, every one. Those that
 * other threads keep to themselves stay.
 */
void covey__job_cache_trim(bool all);

#endif
