/* A lock between processes that the death of its holder frees, and stores that a death orders. */
#ifndef COVEY_IPC_ROBUST_H
#define COVEY_IPC_ROBUST_H

#include "embed/ipc.h"
#include "linux/sync.h"

#include <pthread.h>

static inline bool covey__interrupted(const struct covey__wait_limits *limits)
{
    return limits->interrupted && limits->interrupted(limits->context);
}

/*
 * The kernel frees `mutex` when its holder dies. Nobody sleeps in it, because a waiter that is
 * woken and then killed takes the wake-up with it and strands the others. They sleep on `wanted`
 * instead, and never for long.
 */
struct covey__robust {
    pthread_mutex_t mutex;
    covey__futex wanted; /* 1 if somebody may be asleep */
};

/* Prepares a lock in zeroed shared memory. */
int covey__robust_init(struct covey__robust *lock);

bool covey__robust_try(struct covey__robust *lock);

/* Tries, sleeps briefly and tries again. Returns whether it has the lock. */
bool covey__robust_try_awhile(struct covey__robust *lock, int64_t deadline);

/*
 * COVEY_OK, COVEY_ETIMEDOUT or COVEY_ESTOPPED. Unless nonblocking it waits a second at least, so
 * that a poll does not mistake a busy peer for an empty queue.
 */
int covey__robust_lock(struct covey__robust *lock, const struct covey__wait_limits *limits);

void covey__robust_unlock(struct covey__robust *lock);

/*
 * A store that keeps its order among the stores around it. Whenever the process is killed, the
 * next holder of the lock sees all that came before it, or nothing that came after.
 */
static inline void covey__commit(_Atomic uint64_t *word, uint64_t value)
{
    /* Release pairs with the loads, sequentially consistent, of those who hold no lock. */
    atomic_store_explicit(word, value, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
}

#endif
