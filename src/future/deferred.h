/* Work that a thread puts off until it is in a better place for it, such as higher up its stack. */
#ifndef COVEY_FUTURE_DEFERRED_H
#define COVEY_FUTURE_DEFERRED_H

#include "future/future.h"

/*
 * Calls `run` for a list of listeners, in order. Calls nest only to a small depth: past that, the
 * list waits until the innermost list that is running is through. So a chain of any length,
 * in which each ends the next future, needs a bounded stack.
 */
void covey__run_listeners(struct covey__listener *first);

#endif
