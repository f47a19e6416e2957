/* Work that a thread puts off until it is in a better place for it, such as higher up its stack. */
#ifndef COVEY_FUTURE_DEFERRED_H
#define COVEY_FUTURE_DEFERRED_H

#include "future/future.h"

/*
 * Calls `run` for a list of listeners, in order. Calls nest only to a small depth: past that, the
 * list waits until the innermost list that is running is through. So a chain of any length,
 * in which each ends the next future, needs a bounded stack.
 */
void covey__call_listeners(struct covey__listener *first);

/*
 * Work that the end of a future gives rise to, and that cannot be done under the locks that are
 * held there. It waits for nothing and calls no code of the user's. Whoever may have ended a future
 * calls covey__deferred_flush() once it holds no lock, and before it sleeps.
 */
struct covey__deferred {
    struct covey__deferred *next;
    void (*run)(struct covey__deferred *work);
};

void covey__defer(struct covey__deferred *work);

/* Runs this thread's work in order, with all that this adds. During that, it does nothing. */
void covey__deferred_flush(void);

/* Whether that would do anything now. */
bool covey__has_deferred(void);

/* Nor does it do anything between these two, which are for calls that are made under a lock. */
void covey__deferred_pause(void);
void covey__deferred_resume(void);

#endif
