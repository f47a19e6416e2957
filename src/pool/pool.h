/* The pool's private calls for back ends in other libraries. Those for bindings are in embed/. */
#ifndef COVEY_POOL_POOL_H
#define COVEY_POOL_POOL_H

#include "pool/job.h"

/* NULL if it writes no timeline. */
struct covey__trace *covey__pool_trace(covey_pool *pool);

/* The jobs that are held, queued or running, as far as the pool has noticed. */
uint64_t covey__pool_pending(covey_pool *pool);

#endif
