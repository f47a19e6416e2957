/* Making a pool whose workers a host starts, and following its life cycle. */
#ifndef COVEY_EMBED_POOL_H
#define COVEY_EMBED_POOL_H

#include "linux/sync.h"

#include <covey.h>

/* What runs a pool's jobs. It lasts as long as the pool. */
struct covey__backend;

/* Jobs that one party follows: see job.h. */
struct covey__group;

#define COVEY__MOST_WORKERS 4096

/* From a function of the host that the engine has called: give up this call, and leave the rest as
 * it is. */
#define COVEY__EINTERRUPTED (-200)

/* The type of a function that makes a back end. A host only passes one on. */
typedef int covey__backend_new_fn(struct covey__backend **backend,
                                  const struct covey__backend *base,
                                  const covey_pool_options *options, void *context);

/* covey_pool_new() on the back end that `create` makes, which is also given `context`. */
int covey__pool_new(covey_pool **pool, const covey_pool_options *options,
                    covey__backend_new_fn *create, void *context);

struct covey__backend *covey__pool_backend(covey_pool *pool);

/*
 * Puts a pool that has just been made in the state NEW, for a host that starts the workers itself.
 * The pool signals `host_event` when an argument is due, when a job with `wakes_host` ends, and at
 * each step of a shutdown.
 */
void covey__pool_set_host(covey_pool *pool, covey__futex *host_event);

/* Whether no job is pending. If so, the next submit signals the host's event too. */
bool covey__pool_host_may_sleep(covey_pool *pool);

/* The life cycle. pool/life_cycle.c has the table of what each call does in each state. */
enum covey__pool_state {
    COVEY__POOL_NEW,      /* its host has started no worker */
    COVEY__POOL_STARTING, /* one thread is starting the first */
    COVEY__POOL_RUNNING,
    COVEY__POOL_CLOSING, /* it takes no more, and has jobs or workers left */
    COVEY__POOL_CLOSED,
    COVEY__POOL_BROKEN /* as the last two, but its jobs and submits get COVEY_EBROKEN */
};

enum covey__pool_state covey__pool_state(covey_pool *pool);

/*
 * COVEY_OK if the caller is to start the first workers, and then to call covey__pool_end_start().
 * COVEY_ETOOLATE if that has been done, COVEY_ETIMEDOUT if another thread is still at it, and
 * COVEY_EDEADLOCK if this one is. Otherwise the pool is closed or broken.
 */
int covey__pool_begin_start(covey_pool *pool, int64_t timeout_ns);

/* Without `started`, the pool is NEW again. */
void covey__pool_end_start(covey_pool *pool, bool started);

/* Whether a thread has begun a start and not ended it. That can outlast the pool's finish. */
bool covey__pool_is_starting(covey_pool *pool);

/* Breaks the pool, unless it is broken already. */
void covey__pool_break(covey_pool *pool, const char *message);

/* Why the pool broke, or NULL. Valid until the pool is freed. */
const char *covey__pool_broken(covey_pool *pool);

/* Whether the pool is closed or broken, and its last job and worker have gone. */
bool covey__pool_has_finished(covey_pool *pool);

/* Whether a shutdown, or a break, ends the jobs that have not started. */
bool covey__pool_is_cancelling(covey_pool *pool);

/* Whether the pool is shutting down and has no job left. Once true, no job comes again. */
bool covey__pool_is_drained(covey_pool *pool);

/* The number of workers that it is to have; 0 while it is paused. */
size_t covey__pool_size(covey_pool *pool);

/*
 * How many workers a host that starts them on demand should have by now. `tasks` is the group of
 * its single tasks, each of which keeps a worker busy until it is removed from there. With
 * `has_maps`, the pool's other jobs count too. Ask after a submit, and count the workers after
 * that.
 */
size_t covey__pool_workers_wanted(covey_pool *pool, struct covey__group *tasks, bool has_maps);

/* Whether any job is running or may run. A host asks when a worker has left, or after a resize. */
bool covey__pool_has_work(covey_pool *pool);

/*
 * Sleeps until the wait is over, and meanwhile has this thread collect the results that arrive. It
 * may return early. With a deadline of 0 it only collects those that are there.
 */
void covey__pool_collect(covey_pool *pool, const struct covey__wait *wait);

#endif
