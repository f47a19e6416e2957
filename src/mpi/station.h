/*
 * A rank's side of the pool: it runs the hub's tasks in an ordinary process pool, and reports.
 * That pool does all that concerns workers: crashes, retries, time limits, stopping and recycling.
 *
 *   station.c   follows the tasks that it holds, and obeys the hub
 *   depot.c     keeps the functions and shared data that they need
 *
 * One thread uses a station.
 */
#ifndef COVEY_MPI_STATION_H
#define COVEY_MPI_STATION_H

#include "mpi/catalog.h"
#include "mpi/protocol.h"
#include "pool/pool.h"

struct covey__depot {
    struct covey__catalog functions;
    struct covey__catalog shared;
};

struct covey__station {
    struct covey__wire wire;
    covey_pool *pool; /* NULL if the rank has no workers */
    size_t workers;
    struct covey__depot depot;

    struct covey__berth *berths; /* one for each slot */
    size_t held;
    struct covey__link waiting; /* in the order in which they start */
    struct covey__link running;

    struct covey__counts counts; /* as last reported */
    int64_t check_health_at;
    bool told_broken;
    bool closing;
    bool closed;
    bool dismissed;
    int status; /* with `dismissed`; covey_last_error() has the cause of a failure */
};

/* Takes over `pool`, which may be NULL. */
void covey__station_open(struct covey__station *station, MPI_Comm comm, covey_pool *pool);

/* Does what is due. Returns whether there was anything. */
bool covey__station_step(struct covey__station *station);

void covey__station_close(struct covey__station *station);

/* Acts on a FUNCTION, SHARE or UNSHARE. If it fails, so do the tasks that need the thing. */
void covey__depot_obey(struct covey__depot *depot, struct covey__wire *wire,
                       const struct covey__note *note, covey_pool *pool);

/* Finds what a task needs. */
int covey__depot_find(struct covey__depot *depot, const struct covey__assignment *assignment,
                      covey_fn **fn, covey_shared **shared);

void covey__depot_close(struct covey__depot *depot);

#endif
