/* The owner's side of tasks that emit: their values come in, and their credit goes out (B10). */
#ifndef COVEY_BACKEND_PROCESS_OWNER_STREAMS_H
#define COVEY_BACKEND_PROCESS_OWNER_STREAMS_H

#include "backend/process/owner/owner.h"

/* Whether the slot's worker can have emitted a value for the job. */
bool covey__stream_is_from(struct covey__owner *owner, const struct covey__worker_slot *slot,
                           struct covey__job *job);

/* Brings the credit of the slot's task up to date, for a slot that `is_streaming`. */
void covey__stream_grant(struct covey__owner *owner, struct covey__worker_slot *slot);

/* The operation `renew_credit`. Unlike the others, it takes the owner's lock itself. */
void covey__owner_renew_credit(struct covey__backend *backend, struct covey__job *job);

#endif
