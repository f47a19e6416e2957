/*
 * Private buffers for arguments and results.
 *
 * Faulting in a buffer costs several times what filling it does, so a cache keeps freed ones of
 * several pages or more, with their pages, while its pool is busy. Buffers may outlive the cache's
 * owner.
 */
#ifndef COVEY_CACHE_BUFFER_CACHE_H
#define COVEY_CACHE_BUFFER_CACHE_H

#include "embed/future.h"

#include <stdbool.h>
#include <stddef.h>

struct covey__buffer_cache *covey__buffer_cache_new(void);

/* Whether it keeps buffers, or would: it then needs another trim. */
bool covey__buffer_cache_in_use(struct covey__buffer_cache *cache);

/*
 * Frees the buffers that have not been needed since the last trim. With `all`, or if none has been,
 * it frees all and keeps nothing more until the next such buffer is asked for.
 */
void covey__buffer_cache_trim(struct covey__buffer_cache *cache, bool all);

void covey__buffer_cache_free(struct covey__buffer_cache *cache);

#endif
