/*
 * The steps by which a worker is ended for its task: it is asked for its stack, gets SIGTERM and
 * the task's grace, and is killed. The first two are for the tasks that need them. The task's word
 * is KILLING throughout, so its outcome is settled (B1). Every call needs the owner's lock.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_TERMINATION_H
#define COVEY_BACKEND_PROCESS_OWNER_TERMINATION_H

#include "backend/process/owner/owner.h"

/* Starts those steps for the slot's `killed_job`. */
void covey__termination_begin(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Takes the first step alone, and says whether the worker still has time to answer. */
void covey__termination_request_stack(struct covey__owner *owner, struct covey__worker_slot *slot);
bool covey__termination_awaits_stack(const struct covey__worker_slot *slot, int64_t now);

/* For the supervisor: takes the steps that are due, and returns when the next is. */
int64_t covey__termination_advance(struct covey__owner *owner, int64_t now);

/* Kills the worker for the pool's mode, unless that lets it go on with its steps. */
void covey__termination_apply_mode(struct covey__owner *owner, struct covey__worker_slot *slot);

/*
 * Sets the backtrace of a job that has lost its worker: the stack that the worker wrote as it
 * crashed or was killed, or none.
 */
void covey__termination_take_stack(const struct covey__worker_slot *slot, struct covey__job *job);

/* Copies what the worker has written of its stack, and returns the length. */
size_t covey__slot_copy_stack(const struct covey__worker_slot *slot,
                              char text[COVEY__STACK_TEXT_SIZE]);

#endif
