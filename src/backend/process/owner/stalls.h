/*
 * The supervisor's looks at runs, which cut those that keep items from idle workers: see runs.md.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_STALLS_H
#define COVEY_BACKEND_PROCESS_OWNER_STALLS_H

#include "backend/run.h"

struct covey__owner;

/*
 * For the supervisor, with the lock, on each of its rounds. It takes the time that it returned
 * last, and returns when to look again.
 */
int64_t covey__stalls_check(struct covey__owner *owner, int64_t look_at, int64_t now);

/* What the latest look has seen of a chunk, or how it has ended. It takes the lock. */
struct covey__chunk_progress covey__host_chunk_progress(struct covey__backend *backend,
                                                        struct covey__job *job);

#endif
