/* Telling workers of the snapshots that have been released: see worker/snapshots.h. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_RELEASES_H
#define COVEY_BACKEND_PROCESS_OWNER_RELEASES_H

#include "backend/process/owner/owner.h"

/* These need no lock. The pool's shared memory must be mapped throughout. */
int covey__owner_open_snapshots(struct covey__owner *owner);
void covey__owner_close_snapshots(struct covey__owner *owner);

/* Frees what the workers have let go of. Returns when to call it again, if nothing else happens. */
int64_t covey__owner_collect_snapshots(struct covey__owner *owner);

#endif
