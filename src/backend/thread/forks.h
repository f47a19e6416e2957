/*
 * Work stealing: each worker's deque of forks. forks.md has the protocol, and the rules F1 to F6
 * that comments cite.
 */
#ifndef COVEY_BACKEND_THREAD_FORKS_H
#define COVEY_BACKEND_THREAD_FORKS_H

#include "linux/sync.h"

#include <stddef.h>

struct covey__thread_worker;
struct covey__threads;

/* Work that another worker may take. It lies on its owner's stack, in a struct with its data. */
struct covey__fork {
    /* The owner writes these before it publishes the fork, or the next one. */
    void (*run_stolen)(struct covey__fork *fork, struct covey__thread_worker *thief);
    struct covey__fork **link; /* what points to this one */
    struct covey__fork *newer;

    /* A thief sets these under the deque's lock. */
    struct covey__fork *parent; /* the stolen fork that the owner was running, or NULL */
    int first_owner;            /* the slot of its oldest ancestor's owner */
    covey__futex state;         /* COVEY__FORK_DONE and COVEY__SLEEPERS */
};

#define COVEY__FORK_DONE 2U

/* The forks that a worker has open, as a list. Those numbered from `head` on can be stolen. */
struct covey__deque {
    atomic_size_t tail;       /* written by the owner */
    struct covey__fork **end; /* the owner's: where it links the next fork */
    struct covey__fork *oldest;

    covey__mutex lock; /* guards the writing of the rest */
    atomic_size_t head;
    struct covey__fork **front;            /* what points to the fork numbered `head` */
    _Atomic(struct covey__fork *) running; /* the innermost stolen fork that the owner runs */
};

static inline void covey__deque_init(struct covey__deque *deque)
{
    deque->end = deque->front = &deque->oldest;
}

/* Whether the owner is inside a fork: one of its own, or a stolen one. */
static inline bool covey__deque_is_in_use(struct covey__deque *deque)
{
    return atomic_load(&deque->tail) > 0 || atomic_load(&deque->running);
}

/*
 * Returns whether the owner must announce the fork (F3). Only the owner writes `tail`, so its own
 * loads of that are relaxed.
 */
static inline bool covey__deque_push(struct covey__deque *deque, struct covey__fork *fork)
{
    size_t number = atomic_load_explicit(&deque->tail, memory_order_relaxed);
    fork->link = deque->end;
    *deque->end = fork;
    deque->end = &fork->newer;
    covey__note_release(deque);
    atomic_store(&deque->tail, number + 1);
    return atomic_load(&deque->head) >= number;
}

/* F2, for covey__deque_pop(). */
bool covey__deque_pop_contended(struct covey__deque *deque);

/* Takes the newest fork back (F1). If that has been stolen it returns false: await it then. */
static inline bool covey__deque_pop(struct covey__deque *deque, struct covey__fork *fork)
{
    size_t number = atomic_load_explicit(&deque->tail, memory_order_relaxed) - 1;
    deque->end = fork->link;
    atomic_store(&deque->tail, number);
    return __builtin_expect(atomic_load(&deque->head) <= number, 1) ||
           covey__deque_pop_contended(deque);
}

/* Whether a thief would find a fork. */
static inline bool covey__deque_has_work(struct covey__deque *deque)
{
    return atomic_load(&deque->head) < atomic_load(&deque->tail);
}

/* Wakes those that may steal from this worker. */
void covey__forks_announce(struct covey__thread_worker *worker);

/* Returns once a stolen fork is done, and runs forks that descend from it meanwhile. */
void covey__fork_await(struct covey__thread_worker *worker, struct covey__fork *fork);

/* For a worker with no task: steals a fork and runs it. Returns whether it found one. */
bool covey__forks_help(struct covey__thread_worker *worker);

#endif
