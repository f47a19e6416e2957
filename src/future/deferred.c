/* Work that a thread puts off: see deferred.h. */
#include "future/deferred.h"

#define DEEPEST 16

static _Thread_local struct {
    int depth;
    struct covey__listener *first; /* those that were put off, through `next` */
    struct covey__listener *last;
} deferred;

static _Thread_local struct {
    struct covey__deferred *first;
    struct covey__deferred *last;
    int pauses;
} queued;

void covey__defer(struct covey__deferred *work)
{
    work->next = NULL;
    *(queued.first ? &queued.last->next : &queued.first) = work;
    queued.last = work;
}

bool covey__has_deferred(void)
{
    return queued.first && queued.pauses == 0;
}

void covey__run_deferred(void)
{
    if (!covey__has_deferred())
        return;
    queued.pauses++;
    for (struct covey__deferred *work; (work = queued.first);) {
        queued.first = work->next;
        work->run(work);
    }
    queued.pauses--;
}

void covey__deferred_pause(void)
{
    queued.pauses++;
}

void covey__deferred_resume(void)
{
    queued.pauses--;
}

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
    covey__run_deferred(); /* a listener may wait for it */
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
