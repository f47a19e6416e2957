/*
 * Making the slots, and changing how many of them have workers. A slot gets its channel when the
 * size first includes it, and keeps that for each later worker. None of these needs the lock.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_POOL_SIZE_H
#define COVEY_BACKEND_PROCESS_OWNER_POOL_SIZE_H

#include "backend/process/owner/owner.h"

/* The second follows even if the first has failed, or was never called. */
int covey__slots_open(struct covey__owner *owner);
void covey__slots_close(struct covey__owner *owner);

/* The back end's `resize`. */
int covey__owner_resize(struct covey__backend *backend, int size);

#endif
