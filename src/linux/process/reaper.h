/* A process that adopts the orphans among its descendants, and reaps all its children. */
#ifndef COVEY_LINUX_PROCESS_REAPER_H
#define COVEY_LINUX_PROCESS_REAPER_H

#include "linux/proc.h"

/*
 * Makes the caller, which blocks SIGCHLD, the parent of its descendants' orphans; `*adopts` is
 * false where that is refused, as by an older gVisor. Returns a status, or a descriptor that is
 * readable from the end of a child until the next covey__reap().
 */
int covey__reaper_start(bool *adopts);

/*
 * Reaps every child that has ended. If `*child` is among them, sets it to 0 and fills in `exit`.
 * Returns whether any child is left.
 */
bool covey__reap(int reaper, pid_t *child, struct covey__exit *exit);

#endif
