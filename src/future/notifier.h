/* The thread that runs a source's callbacks, one at a time and in the order that they fall due. */
#ifndef COVEY_FUTURE_NOTIFIER_H
#define COVEY_FUTURE_NOTIFIER_H

#include "future/future.h"

#include <pthread.h>

/* Start it zeroed; its thread starts on first need. `lock` guards all but `event`. */
struct covey__notifier {
    covey__mutex lock;
    covey__futex event;
    struct covey__listener *first;
    struct covey__listener *last;
    pthread_t thread;
    bool started;
    bool closing;
};

/* Makes sure that the thread runs, under the name "NAME-done". For a source's `notifier`. */
int covey__notifier_start(struct covey__notifier *notifier, const char *name);

/* Whether the caller is that thread. */
bool covey__notifier_is_current(struct covey__notifier *notifier);

/* Runs the callbacks that are due and ends the thread. Every future must have ended. */
void covey__notifier_close(struct covey__notifier *notifier);

#endif
