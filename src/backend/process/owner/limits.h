/* Keeping the limits on time and memory. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_LIMITS_H
#define COVEY_BACKEND_PROCESS_OWNER_LIMITS_H

#include "backend/process/owner/owner.h"

/* For the supervisor, with the lock. It sets the times of the next checks. */
void covey__limits_check_unlocking(struct covey__owner *owner, int64_t now);

#endif
