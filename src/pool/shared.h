/* Shared data that is a snapshot. */
#ifndef COVEY_POOL_SHARED_H
#define COVEY_POOL_SHARED_H

#include "backend/backend.h"

/* Whether the pool would keep shared data of that size in a snapshot. */
bool covey__shared_needs_snapshot(covey_pool *pool, size_t size);

/* Makes such shared data with no copy. It takes a reference of its own. */
int covey__shared_of_snapshot(covey_shared **shared, covey_pool *pool,
                              struct covey__snapshot *snapshot);

#endif
