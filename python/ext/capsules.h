/* What covey._covey hands to, and takes from, the optional module covey._covey_mpi. */
#ifndef COVEY_EXT_CAPSULES_H
#define COVEY_EXT_CAPSULES_H

#include "embed.h"

/* A covey_pool, which is not freed while the capsule lasts. */
#define POOL_CAPSULE "covey._covey.pool"

/* A struct remote_backend, which makes one core. The capsule's context is that of `create`. */
#define BACKEND_CAPSULE "covey._covey.backend"

/* As covey__host_wait(), covey__host_stack() and covey__host_activity(). */
struct host_calls {
    int (*wait)(struct covey__backend *backend, int *index);
    size_t (*stack)(struct covey__backend *backend, struct covey__job *job,
                    char text[COVEY__STACK_TEXT_SIZE]);
    struct covey__worker_activity (*activity)(struct covey__backend *backend, int index);
};

/* A back end whose workers are other cores' to start. */
struct remote_backend {
    covey__backend_new_fn *create;
    struct host_calls calls;
};

#endif
