/* Taking results from the channels. Every call needs the owner's lock. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_COLLECT_H
#define COVEY_BACKEND_PROCESS_OWNER_COLLECT_H

#include "backend/process/owner/owner.h"

/* Collects from every channel that may have results, and refills the board. */
void covey__collect_unlocking(struct covey__owner *owner);

/* The same, but it leaves to the supervisor whatever would take long to copy. */
void covey__collect_small(struct covey__owner *owner);

void covey__collect_channel_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot);

/* Sets the notify word. The caller must then collect (N1). */
void covey__subscribe(struct covey__owner *owner, uint32_t notify);

/* Sets the notify word for the supervisor, unless there is a leader. True if it set any bit. */
bool covey__subscribe_supervisor(struct covey__owner *owner);

#endif
