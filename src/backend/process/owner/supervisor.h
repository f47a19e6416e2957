/* The thread that keeps time, checks the board, and collects when nobody waits. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_SUPERVISOR_H
#define COVEY_BACKEND_PROCESS_OWNER_SUPERVISOR_H

#include "backend/process/owner/owner.h"

/* Starts it, unless it has been started. COVEY_ECLOSED if the pool was shut down before that. */
int covey__supervisor_start(struct covey__owner *owner);

#endif
