/* Work that a thread puts off: see deferred.h. */
#include "future/deferred.h"

#include "base/this_thread.h"

#define DEEPEST 16

static _Thread_local struct {
    int depth;
    struct covey__listener *first; /* those that were put off, through `next` */
    struct covey__listener *last;
} deferred;

void covey__defer(struct covey__deferred *work)
{
    struct covey__deferred_queue *queue = &covey__this_thread()->deferred;
    work->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
}

void covey__defer_destruction(covey_attachment *attachment)
{
    struct covey__deferred_queue *queue = &covey__this_thread()->deferred;
    attachment->next = queue->attachments;
    queue->attachments = attachment;
}

bool covey__has_deferred(void)
{
    const struct covey__deferred_queue *queue = &covey__this_thread()->deferred;
    return (queue->first || queue->attachments) && queue->pauses == 0;
}

void covey__deferred_flush(void)
{
    if (!covey__has_deferred())
        return;
    struct covey__deferred_queue *queue = &covey__this_thread()->deferred;
    queue->pauses++;
    for (struct covey__deferred *work; (work = queue->first);) {
        queue->first = work->next;
        work->run(work);
    }
    queue->pauses--;

    /* The list is taken whole, or a destructor that flushes would nest the rest inside itself. */
    covey_attachment *attachment = queue->attachments;
    queue->attachments = NULL;
    for (covey_attachment *next; attachment; attachment = next) {
        next = attachment->next;
        attachment->destroy(attachment);
    }
}

void covey__deferred_pause(void)
{
    covey__this_thread()->deferred.pauses++;
}

void covey__deferred_resume(void)
{
    covey__this_thread()->deferred.pauses--;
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

void covey__call_listeners(struct covey__listener *first)
{
    if (!first)
        return;
    covey__deferred_flush(); /* a listener may wait for it */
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
