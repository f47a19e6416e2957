/*
 * Who is idle and whom to wake, for threads and processes alike.
 *
 * wakeup.md has the protocol, and the rules W1 to W7 that comments cite. Every operation is
 * sequentially consistent, which it needs.
 */
#ifndef COVEY_BACKEND_WAKEUP_H
#define COVEY_BACKEND_WAKEUP_H

#include "backend/backend.h"

/* Any worker or submitter writes these, so they are not trusted. A wrong value only delays work. */
struct covey__wakeup_state {
    alignas(COVEY__LINE) _Atomic uint32_t searcher; /* a worker's index plus 1, or 0 */
    alignas(COVEY__LINE) covey__futex asleep[COVEY__MOST_WORKERS / 32]; /* a bit for each */
};

/* One process's handle on that state. */
struct covey__wakeup {
    struct covey__wakeup_state *state;
    const atomic_int *workers; /* the number of slots, which may rise */
    enum covey__scope scope;
};

/* Having published work, makes sure that some idle worker, if there is one, will look for it. */
void covey__wake_one(const struct covey__wakeup *wakeup);

/* For several tasks: wakes up to `count` workers now, rather than each waking the next. */
void covey__wake_some(const struct covey__wakeup *wakeup, size_t count);

/* As covey__wake_one(), but it does not wake the worker at `index`. */
void covey__wake_another(const struct covey__wakeup *wakeup, int index);

/* Wakes this worker if its bit is set, and clears that. It does not make it the searcher. */
void covey__wake_sleeper(const struct covey__wakeup *wakeup, int index);

/* Wakes every sleeper, whatever the state says, and forgets the searcher. */
void covey__wake_all(const struct covey__wakeup *wakeup);

/* covey__wake_all() for after a worker's death: that worker may have used up a wake-up (W5). */
void covey__wakeup_forget(const struct covey__wakeup *wakeup, int index);

/* Wakes one worker if it sleeps, whatever the state says, and changes nothing there. */
void covey__wake_worker(const struct covey__wakeup *wakeup, int index);

/* Spins and then sleeps, until `should_wake`, a wake-up, a signal or the deadline. */
void covey__wakeup_idle(const struct covey__wakeup *wakeup, int index,
                        bool (*should_wake)(void *context), void *context, int64_t deadline);

/* The same without the spin. */
void covey__wakeup_sleep(const struct covey__wakeup *wakeup, int index,
                         bool (*should_wake)(void *context), void *context, int64_t deadline);

/* Ends a worker's idleness. It must then look for more work, and wake one if there is any (W3). */
void covey__wakeup_stop_searching(const struct covey__wakeup *wakeup, int index);

#endif
