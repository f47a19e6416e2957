/*
 * How often a rank looks for messages.
 *
 * MPI's own waits spin, and it has no descriptor to sleep on. So a rank polls, and naps between
 * polls for a fraction of the time for which nothing has happened.
 */
#ifndef COVEY_MPI_PACE_H
#define COVEY_MPI_PACE_H

#include "os/sync.h"

#include <mpi.h>

/* Start it zeroed. */
struct covey__pace {
    int64_t quiet_since; /* 0 while things happen */
    struct covey__spin spin;
};

/* Follows each poll, which was `active` if it found work. An `alarm` cuts a nap short. */
void covey__pace_rest(struct covey__pace *pace, bool active, const struct covey__wait *alarm);

/* MPI_Wait() without the spinning. */
int covey__pace_await(MPI_Request *request);

#endif
