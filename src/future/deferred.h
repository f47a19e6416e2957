/* Work that a thread puts off until it holds no lock, or until its stack is shallower. */
#ifndef COVEY_FUTURE_DEFERRED_H
#define COVEY_FUTURE_DEFERRED_H

#include "future/future.h"

/*
 * Calls each listener's `run`, in order. A listener may end another future, whose listeners are
 * then called from inside it. To keep a long chain from overflowing the stack, a list that would
 * nest too deeply is queued, and called when the list in progress has finished.
 */
void covey__call_listeners(struct covey__listener *first);

/*
 * Work that becomes due when a future ends, such as queueing a dependent, and that would deadlock
 * under the locks held at that moment. It must not block or call the user's code. A thread that may
 * have ended a future calls covey__deferred_flush() once it holds no lock, and before it sleeps.
 */
struct covey__deferred {
    struct covey__deferred *next;
    void (*run)(struct covey__deferred *work);
};

void covey__defer(struct covey__deferred *work);

/*
 * Has an attachment destroyed at the end of the next flush, where its destructor may do anything.
 */
void covey__defer_destruction(covey_attachment *attachment);

/* Does this thread's deferred work in order, and any that it adds. A nested call does nothing. */
void covey__deferred_flush(void);

/* Whether covey__deferred_flush() has anything to do now. */
bool covey__has_deferred(void);

/* Between these two calls a flush does nothing. They bracket code that is called under a lock. */
void covey__deferred_pause(void);
void covey__deferred_resume(void);

#endif
