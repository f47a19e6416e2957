/*
 * A rank's side of the pool: it runs the coordinator's tasks in an ordinary process pool, and
 * reports. That pool does all that concerns workers: crashes, retries, time limits, stopping and
 * recycling.
 *
 *   rank_agent.c   follows the tasks assigned to it, and carries out the coordinator's orders
 *   data_cache.c   keeps the functions, shared data and snapshots that they need
 *
 * One thread uses an agent.
 */
#ifndef COVEY_BACKEND_MPI_RANK_AGENT_H
#define COVEY_BACKEND_MPI_RANK_AGENT_H

#include "backend/mpi/catalog.h"
#include "backend/mpi/protocol.h"
#include "pool/group.h"
#include "pool/pool.h"

struct covey__data_cache {
    struct covey__catalog functions;
    struct covey__catalog shared;
    struct covey__catalog snapshots;
    struct covey__snapshot_list *named; /* by the next payload; an item is NULL if it is lacking */
};

struct covey__rank_agent {
    struct covey__transport transport;
    covey_pool *pool; /* NULL if the rank has no workers */
    size_t workers;
    struct covey__data_cache cache;
    uint16_t next_name; /* in the trace, for the task that comes next; or 0 */

    struct covey__task_slot *slots; /* one for each slot */
    size_t assigned;
    struct covey__link waiting; /* in the order in which they start */
    struct covey__link running;
    struct covey__group *chunks; /* a chunk must have a group; this one frees what ends */

    struct covey__agent_counts counts; /* as last reported */
    int64_t check_health_at;
    bool break_reported;
    bool closing;
    bool closed;
    bool has_quit;
    int status; /* with `has_quit`; covey_last_error() has the cause of a failure */
};

/* It alone submits to `pool`, which may be NULL, and shuts that down. */
void covey__rank_agent_open(struct covey__rank_agent *agent, MPI_Comm comm, covey_pool *pool);

/* Does what is due. Returns whether there was anything. */
bool covey__rank_agent_step(struct covey__rank_agent *agent);

void covey__rank_agent_close(struct covey__rank_agent *agent);

/* Acts on an order from FUNCTION to LOCATOR. If it fails, so do the tasks that need the thing. */
void covey__data_cache_update(struct covey__data_cache *cache, struct covey__transport *transport,
                              const struct covey__mpi_record *record, covey_pool *pool);

/* Keeps a result's snapshot for tasks that may name it. Gives its key, or 0 if memory is short. */
uint64_t covey__data_cache_keep_result(struct covey__data_cache *cache,
                                       struct covey__snapshot *snapshot);

/* Finds what a task needs. */
int covey__data_cache_find(struct covey__data_cache *cache,
                           const struct covey__assignment *assignment, covey_fn **fn,
                           covey_shared **shared);

/*
 * Follows each payload that LOCATORs may have gone before: writes those into it, and gives the
 * snapshots to hold, or NULL. With a NULL `payload` it only forgets them.
 */
int covey__data_cache_locate(struct covey__data_cache *cache, void *payload,
                             struct covey__snapshot_list **list);

void covey__data_cache_close(struct covey__data_cache *cache);

#endif
