/* The back end's operations for those who wait for a future, or listen to one. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_WAIT_H
#define COVEY_BACKEND_PROCESS_OWNER_WAIT_H

#include "backend/process/owner/owner.h"

void covey__owner_wait(struct covey__backend *backend, const struct covey__wait *wait,
                       bool exclusive);
void covey__owner_listened(struct covey__backend *backend);

#endif
