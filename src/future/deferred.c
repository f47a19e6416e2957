/* Work that a thread puts off: see deferred.h. */
#include "future/deferred.h"

#define DEEPEST 16

static _Thread_local struct {
    int depth;
    struct covey__listener *first; /* those that were put off, through `next` */
    struct covey__listener *last;
} deferred;

static void defer(struct covey__listener *first)
{
    *(deferred.first ? &deferred.last->next : &deferred.first) = first;
    for (deferred.last = first; deferred.last->next;)
        deferred.last = deferred.last->next;
}

static void run_each(struct covey__listener *listener)
{
    for (struct covey__listener *next; listener; listener = next) {
        next = listener->next;
        listener->run(listener);
    }
}

void covey__run_listeners(struct covey__listener *first)
{
    if (!first)
        return;
    if (deferred.depth == DEEPEST) {
        defer(first);
        return;
    }
    deferred.depth++;
    while (first) {
        run_each(first);
        first = deferred.first;
        deferred.first = NULL;
    }
    deferred.depth--;
}
