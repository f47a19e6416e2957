/* The states of a worker's slot. Every call needs the owner's lock. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_WORKER_SLOT_H
#define COVEY_BACKEND_PROCESS_OWNER_WORKER_SLOT_H

#include "backend/process/owner/owner.h"

/* Sets `spare_slots`. The calls below do so themselves. */
void covey__slots_count_spare(struct covey__owner *owner);

void covey__slot_keep_filled(struct covey__owner *owner, struct covey__worker_slot *slot);

/* From EMPTY to RESERVED, with a new mark for which one process may register. */
void covey__slot_reserve(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Its worker, or 0. One may register and run tasks before its launcher has reported it (B8). */
pid_t covey__slot_pid(const struct covey__worker_slot *slot);

/* Counts its worker as a restart, once, if it replaces another. */
void covey__slot_count_restart(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Lets no process register any more. Returns the one that has, or 0 (B8). */
pid_t covey__slot_revoke(struct covey__worker_slot *slot);

/* From RESERVED to OCCUPIED. */
void covey__slot_occupy(struct covey__owner *owner, struct covey__worker_slot *slot, pid_t pid);

/* From RESERVED or CLEANED_UP to EMPTY. */
void covey__slot_clear(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Has the worker killed. With `damaged`, it is taken to have written where it must not. */
void covey__slot_request_kill(struct covey__owner *owner, struct covey__worker_slot *slot,
                              bool damaged);

#endif
