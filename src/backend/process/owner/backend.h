/* The process back end as the pool sees it. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_BACKEND_H
#define COVEY_BACKEND_PROCESS_OWNER_BACKEND_H

#include "backend/process/owner/owner.h"

/* Makes one with no launcher, no worker and no thread. */
int covey__owner_new(struct covey__backend **backend, const struct covey__backend *base,
                     const covey_pool_options *options);

#endif
