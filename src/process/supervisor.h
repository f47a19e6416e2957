/* The thread that keeps time, checks the board, and collects when nobody waits. */
#ifndef COVEY_PROCESS_SUPERVISOR_H
#define COVEY_PROCESS_SUPERVISOR_H

#include "process/owner.h"

/* Starts it, unless it has been started. COVEY_ECLOSED if the pool was shut down before that. */
int covey__supervisor_start(struct covey__owner *owner);

#endif
