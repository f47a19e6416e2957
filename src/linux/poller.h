/* Sleeping until one of a changing set of descriptors is readable. */
#ifndef COVEY_LINUX_POLLER_H
#define COVEY_LINUX_POLLER_H

#include <stdint.h>

/* Returns the poller's descriptor, or a status. */
int covey__poller_new(void);

int covey__poller_add(int poller, int fd);

/* Call it before closing `fd`: a file that a forked child still has open would stay in the set. */
void covey__poller_remove(int poller, int fd);

#define COVEY__POLLER_BATCH 2

/* Gives some readable descriptors and returns how many: none after the deadline or a signal. */
int covey__poller_wait(int poller, int64_t deadline, int ready[COVEY__POLLER_BATCH]);

#endif
