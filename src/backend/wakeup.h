/*
 * Who is idle and whom to wake, for threads and processes alike.
 *
 * A wake-up costs as much as a hundred small tasks, so at most one idle worker, the scout, is
 * counted on to look for work. A submit that finds a scout wakes nobody. A worker that finds work
 * after being idle resigns as scout and, if more is waiting, wakes the next.
 *
 * Every operation is sequentially consistent, which the protocol needs: a submitter publishes and
 * then reads the roster, a worker writes the roster and then looks for work, and one of the two
 * must see the other. tests/model checks this.
 */
#ifndef COVEY_BACKEND_WAKEUP_H
#define COVEY_BACKEND_WAKEUP_H

#include "backend/backend.h"

/* Anybody writes both. Nothing here is trusted: the worst value costs a wake-up. */
struct covey__wakeup_state {
    alignas(COVEY__LINE) _Atomic uint32_t searcher; /* a worker's index plus 1, or 0 */
    alignas(COVEY__LINE) covey__futex asleep[COVEY__MOST_WORKERS / 32]; /* a bit for each */
};

/* One process's handle on a roster. */
struct covey__wakeup {
    struct covey__wakeup_state *wakeup_state;
    int workers;
    enum covey__scope scope;
};

/* Having published work, makes sure that some idle worker, if there is one, will look for it. */
void covey__wake_one(const struct covey__wakeup *wakeup);

/* The same for several tasks at once: it wakes up to `count` without waiting for the chain. */
void covey__wake_some(const struct covey__wakeup *wakeup, size_t count);

/* Wakes every sleeper, whatever the roster says, and forgets the scout. */
void covey__wake_all(const struct covey__wakeup *wakeup);

/* The same after a worker's death, which may have used up a wake-up. */
void covey__wakeup_forget(const struct covey__wakeup *wakeup, int index);

/* Wakes one worker if it sleeps, whatever the roster says, and changes nothing there. */
void covey__wake_worker(const struct covey__wakeup *wakeup, int index);

/* Spins and then sleeps, until `has_news`, a wake-up, a signal or the deadline. */
void covey__wakeup_idle(const struct covey__wakeup *wakeup, int index,
                        bool (*has_news)(void *context), void *context, int64_t deadline);

/* The same without the spin. */
void covey__wakeup_sleep(const struct covey__wakeup *wakeup, int index,
                         bool (*has_news)(void *context), void *context, int64_t deadline);

/* Ends a worker's idleness. It must then look for more work, and wake one if there is any. */
void covey__wakeup_stop_searching(const struct covey__wakeup *wakeup, int index);

#endif
