/* A first-in, first-out queue of jobs from which any job can be taken out at constant cost. */
#include "backend/thread/queue.h"

#include "backend/run.h"

void covey__queue_init(struct covey__queue *queue)
{
    *queue = (struct covey__queue){.inbox = NULL};
    covey__list_init(&queue->jobs);
    covey__list_init(&queue->runs);
}

void covey__queue_push(struct covey__queue *queue, struct covey__job *const *jobs, size_t count)
{
    for (size_t i = 1; i < count; i++)
        jobs[i]->link.next = &jobs[i - 1]->link;
    struct covey__link *oldest = &jobs[0]->link;
    struct covey__link *newest = &jobs[count - 1]->link;
    struct covey__link *top = atomic_load(&queue->inbox);
    covey__note_release(queue);
    do {
        oldest->next = top;
    } while (!atomic_compare_exchange_weak(&queue->inbox, &top, newest));
}

static void empty_inbox(struct covey__queue *queue)
{
    if (!atomic_load(&queue->inbox))
        return;
    if (!atomic_load(&queue->has_jobs))
        atomic_store(&queue->has_jobs, true);
    struct covey__link *next = &queue->jobs;
    for (struct covey__link *older, *link = atomic_exchange(&queue->inbox, NULL); link;
         link = older) {
        older = link->next;
        covey__list_insert(next, link);
        next = link;
    }
    covey__note_acquire(queue);
}

/* Only the lock's holder takes from the inbox, so its top cannot leave and come back meanwhile. */
static bool pop_if_newest(struct covey__queue *queue, struct covey__job *job)
{
    struct covey__link *top = &job->link;
    if (atomic_load(&queue->inbox) != top)
        return false;
    covey__note_acquire(queue);
    return atomic_compare_exchange_strong(&queue->inbox, &top, job->link.next);
}

void covey__queue_remove(struct covey__queue *queue, struct covey__job *job)
{
    if (!job->link.previous && pop_if_newest(queue, job))
        return;
    while (!job->link.previous)
        empty_inbox(queue);
    covey__list_remove(&job->link);
    /* Relaxed: a stale `true` only costs a look under the lock. */
    if (covey__list_empty(&queue->jobs))
        atomic_store_explicit(&queue->has_jobs, false, memory_order_relaxed);
}

/* Only other rests can be ahead of one, since its run has been at the front. */
static bool is_ahead(struct covey__job *job, struct covey__job *rest)
{
    const struct covey__run *run = covey__job_run(job);
    if (run && run->arguments == covey__job_run(rest)->arguments)
        return run->first < covey__job_run(rest)->first;
    return run && run->first > 0 && job->submitted_ns < rest->submitted_ns;
}

void covey__queue_put_back(struct covey__queue *queue, struct covey__job *rest)
{
    struct covey__link *next = queue->jobs.next;
    while (next != &queue->jobs && is_ahead(COVEY__CONTAINER(next, struct covey__job, link), rest))
        next = next->next;
    covey__list_insert(next, &rest->link);
    atomic_store(&queue->has_jobs, true);
}

struct covey__job *covey__queue_first(struct covey__queue *queue)
{
    if (covey__list_empty(&queue->jobs))
        empty_inbox(queue);
    if (covey__list_empty(&queue->jobs))
        return NULL;
    return COVEY__CONTAINER(queue->jobs.next, struct covey__job, link);
}
