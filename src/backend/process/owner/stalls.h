/* The supervisor's looks at runs, which cut those that keep items from idle workers: see runs.md.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_STALLS_H
#define COVEY_BACKEND_PROCESS_OWNER_STALLS_H

#include "backend/process/owner/owner.h"

/*
 * For the supervisor, with the lock, on each of its rounds. It takes the time that it returned
 * last, and returns when to look again.
 */
int64_t covey__stalls_check(struct covey__owner *owner, int64_t look_at, int64_t now);

#endif
