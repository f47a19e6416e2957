/* Cleaning up after a worker's death or its stray writes. Every call needs the owner's lock. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_RECOVERY_H
#define COVEY_BACKEND_PROCESS_OWNER_RECOVERY_H

#include "backend/process/owner/owner.h"

/* Ends or requeues a dead worker's jobs (B6), and clears its channel. The slot is CLEANED_UP. */
void covey__slot_clean_up_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot,
                                    struct covey__exit exit);

/* Fails the jobs whose words the protocol cannot have written (B7). */
void covey__board_check_unlocking(struct covey__owner *owner);

/* Ends the job for which the worker's kill was requested, if there is one. */
void covey__slot_end_killed_job(struct covey__owner *owner, struct covey__worker_slot *slot);

#endif
