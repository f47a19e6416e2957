/*
 * How often a rank looks for messages.
 *
 * MPI's own waits spin, and it has no descriptor to sleep on. So a rank polls, and sleeps between
 * polls for a fraction of the time for which nothing has happened.
 */
#ifndef COVEY_BACKEND_MPI_POLLING_H
#define COVEY_BACKEND_MPI_POLLING_H

#include "linux/sync.h"

#include <mpi.h>

/* Start it zeroed. */
struct covey__polling {
    int64_t quiet_since; /* 0 while things happen */
    struct covey__spin spin;
};

/* Follows each poll, which was `active` if it found work. A `wakeup` cuts the sleep short. */
void covey__polling_pause(struct covey__polling *polling, bool active,
                          const struct covey__wait *wakeup);

/* MPI_Wait() without the spinning. */
int covey__polling_await(MPI_Request *request);

#endif
