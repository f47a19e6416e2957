/* The pool's private calls: for back ends in other libraries, and for bindings. */
#ifndef COVEY_POOL_POOL_H
#define COVEY_POOL_POOL_H

#include "pool/job.h"

/* covey_pool_new() on the back end that `create` makes, which is also given `context`. */
int covey__pool_new(covey_pool **pool, const covey_pool_options *options,
                    covey__backend_new_fn *create, void *context);

struct covey__backend *covey__pool_backend(covey_pool *pool);

/* NULL if it writes no timeline. */
struct covey__trace *covey__pool_trace(covey_pool *pool);

/* Adds an owner to shared data, who must call covey_shared_free() too. NULL is allowed. */
covey_shared *covey__shared_ref(covey_shared *shared);

/* The jobs that are held, queued or running, as far as the pool has noticed. */
uint64_t covey__pool_pending(covey_pool *pool);

/* Whether the back end of a host's pool has a job of a lower priority than this. */
bool covey__pool_has_less_urgent(covey_pool *pool, int priority);

/* Whether any job waits for the host to give it an argument. */
bool covey__pool_lacks_arguments(covey_pool *pool);

/* The life cycle. life_cycle.c has the table of what each call does in each state. */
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
 * Puts a pool that has just been made in the state NEW, for a host that starts the workers itself.
 * The pool signals `host_event` when an argument is due, when a job with `wakes_host` ends, and at
 * each step of a shutdown.
 */
void covey__pool_set_host(covey_pool *pool, covey__futex *host_event);

/* Whether no job is pending. If so, the next submit signals the host's event too. */
bool covey__pool_host_may_sleep(covey_pool *pool);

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

#endif
