/**
 * @file covey/mpi.h
 * @brief A pool whose workers are on every rank of an MPI job. Link with libcovey-mpi.
 *
 * The rules at the top of covey.h hold here too.
 */
#ifndef COVEY_MPI_H
#define COVEY_MPI_H

#include <covey.h>

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup covey_mpi Pools on MPI
 *  @{ */

/** How to spread a pool over ranks. Every rank passes the same. */
typedef struct covey_mpi_options {
    uint64_t size;       /**< The size of this struct. */
    int32_t submit_only; /**< 1: rank 0 has no workers of its own. It needs covey_main(). */
    int32_t reserved;    /**< 0. */
} covey_mpi_options;

/** The initial value of a covey_mpi_options. */
#define COVEY_MPI_OPTIONS_INIT COVEY__SIZED(covey_mpi_options)

/**
 * Makes one pool out of worker processes on every rank of `comm`, all of which must make this
 * call, from the same build of the program. NULL for either kind of options gives the defaults.
 *
 * On rank 0 it blocks until the workers exist, and gives a pool that the caller frees. On the
 * other ranks it blocks until that pool is freed, and returns COVEY_OK with `*pool` NULL. If any
 * rank cannot take part, all return its status and its message. The pool's messages travel on a
 * duplicate of `comm`, on which any error of MPI's ends the job.
 *
 * Each rank's `options` describe its own workers, so `workers` counts for that rank alone. The
 * time limit and the two bounds are rank 0's, and hold for the whole pool. `kind` must be
 * COVEY_PROCESSES.
 *
 * If MPI is not initialised, this call initialises it, and it is finalised when the call fails or
 * the pool is freed: free it in the thread that made it. A program that makes MPI calls of its
 * own, or more than one pool, initialises and finalises MPI itself. Its `main` must then start
 * with covey_main(), since a fork is not safe after that, and it needs MPI_THREAD_SERIALIZED; or
 * MPI_THREAD_MULTIPLE, if rank 0 is to use MPI while the pool exists.
 *
 * On this pool, covey_future_cancel(), covey_future_stop(), covey_map_free() and
 * covey_worker_stats() may block for a rank's answer. States and counts lag by the time that a
 * message takes. Tasks are handed out in the order submitted, but each rank starts its own as it
 * can. A pid is one on the worker's machine.
 */
int covey_mpi_pool_new(covey_pool **pool, MPI_Comm comm, const covey_pool_options *options,
                       const covey_mpi_options *mpi_options);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
