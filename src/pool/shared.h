/* Shared data that is a snapshot, or that carries a buffer. */
#ifndef COVEY_POOL_SHARED_H
#define COVEY_POOL_SHARED_H

#include "backend/backend.h"

/* Whether the pool would keep shared data of that size in a snapshot. */
bool covey__shared_needs_snapshot(covey_pool *pool, size_t size);

/* Makes such shared data with no copy. It takes a reference of its own. */
int covey__shared_of_snapshot(covey_shared **shared, covey_pool *pool,
                              struct covey__snapshot *snapshot);

/*
 * Has options from covey__submit_options() carry their buffer in `shared`, where jobs look for it.
 * Unless it fails, the caller then has a reference to `shared`, for covey_shared_free().
 */
int covey__options_retain(covey_submit_options *options, covey_pool *pool);

#endif
