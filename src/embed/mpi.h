/* A pool on MPI for a host, which starts the workers of each rank itself. It needs libcovey-mpi. */
#ifndef COVEY_EMBED_MPI_H
#define COVEY_EMBED_MPI_H

#include "embed/processes.h"

#include <mpi.h>

/* One rank's part in a pool. */
struct covey__rank;

/*
 * Every rank of `comm` calls it, with a hosted pool that runs, or NULL for no workers. That stays
 * the caller's, who keeps it until the rank has left. Rank 0 then gives `*rank` to
 * covey__coordinator_new(), and its pool finishes once it has left. The others serve and leave.
 */
int covey__rank_join(struct covey__rank **rank, MPI_Comm comm, covey_pool *local);

/* Serves until the coordinator says QUIT, and gives the status that came with that. */
int covey__rank_serve(struct covey__rank *rank);

/* Frees all that the rank holds, but a host's local pool. It ends MPI if covey has started that. */
void covey__rank_leave(struct covey__rank *rank);

/* Its context is rank 0's struct covey__rank, which it takes over if it succeeds. */
covey__backend_new_fn covey__coordinator_new;

/* covey__host_wait(), whose one event here is COVEY__HOST_FINISHED. */
int covey__coordinator_wait(struct covey__backend *backend, int *index);

/* covey__host_stack(), for a task on any rank. */
size_t covey__coordinator_stack(struct covey__backend *backend, struct covey__job *job,
                                char text[COVEY__STACK_TEXT_SIZE]);

/* covey__host_activity(), for a worker on any rank. It blocks for that rank's answer. */
struct covey__worker_activity covey__coordinator_activity(struct covey__backend *backend,
                                                          int index);

/*
 * MPI's own waits spin, and it has no descriptor to sleep on. So a rank polls, and sleeps between
 * polls for a fraction of the time for which nothing has happened.
 * Start this zeroed.
 */
struct covey__polling {
    int64_t quiet_since; /* 0 while things happen */
    struct covey__spin spin;
};

/* Follows each poll, which was `active` if it found work. A `wakeup` cuts the sleep short. */
void covey__polling_pause(struct covey__polling *polling, bool active,
                          const struct covey__wait *wakeup);

/* MPI_Wait() without the spinning. */
int covey__polling_await(MPI_Request *request);

/* Raises MPI's error for a lack of memory, which ends the job. */
_Noreturn void covey__transport_out_of_memory(MPI_Comm comm);

#endif
