/* Shared data that carries a buffer. */
#ifndef COVEY_POOL_SHARED_H
#define COVEY_POOL_SHARED_H

#include "backend/backend.h"

/*
 * Has options from covey__submit_options() carry their buffer in `shared`, where jobs look for it.
 * Unless it fails, the caller then has a reference to `shared`, for covey_shared_free().
 */
int covey__options_retain(covey_submit_options *options, covey_pool *pool);

#endif
