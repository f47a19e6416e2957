/* The pool's private calls: for back ends in other libraries, and for bindings. */
#ifndef COVEY_POOL_POOL_H
#define COVEY_POOL_POOL_H

#include "backend/backend.h"

/* covey_pool_new() on the back end that `create` makes, which is also given `context`. */
int covey__pool_new(covey_pool **pool, const covey_pool_options *options,
                    covey__backend_new_fn *create, void *context);

struct covey__backend *covey__pool_backend(covey_pool *pool);

/*
 * A submit in steps, for a caller that writes arguments in place or publishes many at once.
 *
 * covey__job_new() waits for room in a bounded pool and makes a job, whose `arg_size` bytes at
 * covey__job_arg() the caller fills in. `options` is NULL or comes from covey__submit_options().
 * The job then goes to covey__pool_enqueue() or covey__job_abandon(). It holds its room from the
 * start, so a caller that keeps jobs back must not wait for room meanwhile.
 */
int covey__job_new(struct covey__job **job, covey_pool *pool, covey_fn *fn, size_t arg_size,
                   const covey_submit_options *options, int64_t room_timeout_ns);
void covey__job_abandon(covey_pool *pool, struct covey__job *job);

/*
 * Submits all of the jobs in order, after which the caller owns a reference to each future. If the
 * pool is closed or broken it submits none, and abandons them.
 */
int covey__pool_enqueue(covey_pool *pool, struct covey__job *const *jobs, size_t count);

/* Checks a caller's submit options against a pool, and makes them full-sized. */
int covey__submit_options(covey_submit_options *options, covey_pool *pool,
                          const covey_submit_options *given);

/* Adds an owner to shared data, who must call covey_shared_free() too. NULL is allowed. */
covey_shared *covey__shared_ref(covey_shared *shared);

/* The jobs that are queued or running, as far as the pool has noticed. */
uint64_t covey__pool_pending(covey_pool *pool);

/* Breaks the pool, unless it is broken already: its jobs and submits get COVEY_EBROKEN. */
void covey__pool_break(covey_pool *pool, const char *message);

/* Why the pool broke, or NULL. Valid until the pool is freed. */
const char *covey__pool_broken(covey_pool *pool);

#endif
