/*
 * Spare threads: a thread that must sleep for a future gives up its slot meanwhile.
 *
 * The pool fills the empty slot as it fills any, with a spare thread, once there is work. When the
 * wait is over the thread *resumes*: it takes any free slot, and a thread that is between tasks
 * leaves its own to make one, and parks as a spare. So threads are all alike, and no more run than
 * there are slots.
 *
 * - S1. A thread keeps its slot while it is in a fork or a loop, or once a task on its stack has
 *   seen its number through covey_task_worker(). In a pool with an initializer or a finalizer all
 *   do, since a context may belong to its thread.
 * - S2. The threads in the slots may be blocked on a lock that a resuming thread holds. So one that
 *   gets no slot for a while goes on without. It starts only tasks that it waits for.
 *   numbers.h says how it gets a number.
 */
#ifndef COVEY_BACKEND_THREAD_SPARES_H
#define COVEY_BACKEND_THREAD_SPARES_H

#include "base/list.h"
#include "linux/sync.h"

#include <covey.h>

struct covey__threads;
struct covey__thread_worker;

/* The most threads that a pool has beyond its size. A chain of waits needs one for each link. */
#define COVEY__MOST_SPARES(size) (64 + 4 * (size))

/* The back end's lock guards the lists, and the writing of the rest. */
struct covey__spares {
    struct covey__link slotless; /* the stand-ins of the threads that have no slot */
    struct covey__link resuming; /* those of them that wait for one, the longest first */
    struct covey__link parked;   /* those of threads with neither slot nor task, for reuse */
    struct covey__link unused;   /* those of threads that have left, which thieves may still read */
    atomic_int slotless_count;
    atomic_int resuming_count;
    atomic_bool is_overdue;  /* the first has waited so long that a running task should yield */
    atomic_bool is_disabled; /* U2 of numbers.h */
};

/* Sleeps until the wait is over or its deadline passes. The thread's worker may then be another. */
void covey__spares_sleep(struct covey__thread_worker *worker, const struct covey__wait *wait);

/* Lets the threads that are resuming go first, if this one may give up its slot. */
void covey__spares_yield(struct covey__thread_worker *worker);

/*
 * Takes a free slot in its turn, or gives NULL at the deadline or by S2. The caller holds the back
 * end's lock, which this lets go meanwhile, and afterwards calls covey__spares_fill_slots().
 */
struct covey__thread_worker *covey__spares_await_slot(struct covey__thread_worker *stand_in,
                                                      int64_t deadline);

/* Starts threads for the empty slots, if there is work for them. */
void covey__spares_fill_slots(struct covey__threads *threads);

#endif
