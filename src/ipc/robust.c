/* A lock between processes that the death of its holder frees. */
#include "ipc/robust.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/kill_point.h"

/* What a death costs those who wait for the lock: its holder's, or that of a woken waiter. */
#define LONGEST_SLEEP_NS COVEY_MS(10)
#define SHORTEST_WAIT_NS COVEY_SECONDS(1)

int covey__robust_init(struct covey__robust *lock)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    int error = pthread_mutex_init(&lock->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return error == 0 ? COVEY_OK : covey__system_error(error, "make a robust mutex");
}

bool covey__robust_try(struct covey__robust *lock)
{
    int error = pthread_mutex_trylock(&lock->mutex);
    if (error == EOWNERDEAD) {
        COVEY__KILL_POINT("robust.inherited");
        error = pthread_mutex_consistent(&lock->mutex);
    }
    return error == 0;
}

/* A sleeper cannot know whether it was the last, so it leaves `wanted` set for its own unlock. */
static bool want(struct covey__robust *lock)
{
    atomic_store(&lock->wanted, 1);
    return covey__robust_try(lock);
}

bool covey__robust_try_awhile(struct covey__robust *lock, int64_t deadline)
{
    if (covey__robust_try(lock) || want(lock))
        return true;
    covey__futex_wait(&lock->wanted, 1, covey__sooner(deadline, covey__now() + LONGEST_SLEEP_NS),
                      COVEY__SHARED);
    COVEY__KILL_POINT("robust.woken");
    return want(lock);
}

int covey__robust_lock(struct covey__robust *lock, const struct covey__wait_limits *limits)
{
    if (covey__robust_try(lock))
        return COVEY_OK;
    if (limits->nonblocking)
        return COVEY_ETIMEDOUT;
    for (struct covey__spin spin = {0}; covey__spin(&spin);) {
        if (covey__robust_try(lock))
            return COVEY_OK;
    }
    int64_t deadline = covey__now() + SHORTEST_WAIT_NS;
    if (deadline < limits->deadline)
        deadline = limits->deadline;
    while (!covey__robust_try_awhile(lock, deadline)) {
        if (covey__passed(deadline))
            return COVEY_ETIMEDOUT;
        if (covey__interrupted(limits))
            return COVEY_ESTOPPED;
    }
    return COVEY_OK;
}

void covey__robust_unlock(struct covey__robust *lock)
{
    pthread_mutex_unlock(&lock->mutex);
    COVEY__KILL_POINT("robust.unlocked");
    if (atomic_load(&lock->wanted) && atomic_exchange(&lock->wanted, 0))
        covey__futex_wake(&lock->wanted, 1, COVEY__SHARED);
}
