/* Reading and waiting for futures without the checks, and the messages, of the public calls. */
#ifndef COVEY_EMBED_FUTURE_H
#define COVEY_EMBED_FUTURE_H

#include "linux/sync.h"

#include <covey.h>

/* How a future has ended. `data` is valid until the future is freed. */
struct covey__future_outcome {
    int status;
    int code; /* the task's own, with COVEY_EFAILED */
    int attempts;
    int pid;
    int signal;
    int exit_code;
    int64_t run_ns;
    const void *data; /* the result, or the bytes of the failure */
    size_t size;
};

/* Whether it has ended, as far as its pool has noticed. It collects nothing, and never waits. */
bool covey__future_has_ended(const covey_future *future);

/* For a future that has ended. */
struct covey__future_outcome covey__future_outcome(const covey_future *future);

/* Whether the caller has the only reference, and so may write to the outcome's `data`. */
bool covey__future_is_unshared(const covey_future *future);

/* Whether the outcome's `data` is a private view. Dependents do not see what is written to that. */
bool covey__future_is_mapped(const covey_future *future);

/* covey_future_cancel() for a future known to be good, which leaves covey_last_error() alone. */
bool covey__future_try_cancel(covey_future *future);

/* What ends a future, such as its pool. A thread that waits through it helps to collect results. */
struct covey__source;

/*
 * Waits until the wait is over, or less long. `source` may be NULL. `exclusive` means that only
 * this source can end the wait.
 */
void covey__source_wait(struct covey__source *source, const struct covey__wait *wait,
                        bool exclusive);

struct covey__buffer_cache;

/* `size` bytes aligned for any type, or NULL. `cache` may be NULL. */
void *covey__buffer_new(struct covey__buffer_cache *cache, size_t size);
void covey__buffer_free(void *buffer);

/* covey_promise_return() for a result in a buffer from covey__buffer_new(), which it takes. */
int covey__promise_give(covey_promise *promise, void *buffer, size_t size);

#endif
