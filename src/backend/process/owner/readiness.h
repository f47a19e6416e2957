/* Whether workers are ready, and the time limit of their initializers. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_READINESS_H
#define COVEY_BACKEND_PROCESS_OWNER_READINESS_H

#include "backend/process/owner/owner.h"

/*
 * For the supervisor, with the lock. An initializer that is past its limit is asked for its stack,
 * and then breaks the pool. Returns when to call again.
 */
int64_t covey__initializers_check(struct covey__owner *owner, int64_t now);

#endif
