/* Which worker a thread is, and whether there is work that it may do. */
#include "backend/thread/threads.h"

#include "base/inlining.h"

struct covey__thread_worker *covey__threads_current(struct covey__threads *threads)
{
    const struct covey__this_thread *thread = covey__this_thread();
    return thread->source == threads->base.source ? thread->worker : NULL;
}

void covey__worker_set_current(struct covey__thread_worker *worker)
{
    struct covey__this_thread *thread = covey__this_thread();
    thread->worker = worker;
    thread->source = worker ? worker->frame.threads->base.source : NULL;
}

COVEY__OUT_OF_LINE bool covey__threads_has_forks(struct covey__threads *threads)
{
    if (!atomic_load(&threads->uses_forks))
        return false;
    struct covey__thread_worker *worker = threads->first_slot;
    do {
        if (covey__deque_has_work(&worker->deque))
            return true;
    } while ((worker = atomic_load(&worker->next_slot)) != threads->first_slot);
    return false;
}

bool covey__threads_has_work(struct covey__threads *threads)
{
    if (covey__threads_has_forks(threads) || covey__threads_need_slot(threads))
        return true;
    for (int i = atomic_load(&threads->used_count); i > 0; i--) {
        if (covey__queue_has_work(&threads->queues[threads->used[i - 1]]))
            return true;
    }
    return atomic_load(&threads->uses_priorities) &&
           (covey__queue_has_work(&threads->queues[threads->normal_queues]) ||
            covey__queue_has_work(&threads->queues[threads->normal_queues + 1]));
}

bool covey__worker_is_surplus(const struct covey__thread_worker *worker)
{
    return worker->index >= atomic_load(&worker->frame.threads->base.size);
}

/* Whether a job of a higher priority has yet to start. */
static bool is_outranked(struct covey__threads *threads, int priority)
{
    if (!atomic_load(&threads->uses_priorities) || priority == COVEY_HIGH)
        return false;
    for (int i = priority == COVEY_LOW ? 0 : threads->normal_queues; i <= threads->normal_queues;
         i++) {
        if (covey__queue_has_work(&threads->queues[i]))
            return true;
    }
    return false;
}

bool covey__worker_may_start(struct covey__thread_worker *worker, int priority)
{
    struct covey__threads *threads = worker->frame.threads;
    return atomic_load(&threads->base.mode) < COVEY__CANCELLING &&
           !covey__worker_is_surplus(worker) && !is_outranked(threads, priority);
}

bool covey__worker_is_wanted(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    return (atomic_load(&threads->base.mode) < COVEY__CANCELLING &&
            covey__threads_has_work(threads)) ||
           covey__threads_are_drained(threads) || covey__worker_is_surplus(worker) ||
           covey__threads_need_slot(threads);
}

void covey__worker_end_idleness(struct covey__thread_worker *worker, int busy_slot)
{
    struct covey__threads *threads = worker->frame.threads;
    if (!worker->was_idle)
        return;
    worker->was_idle = false;
    worker->leave_at = 0;
    covey__wakeup_stop_searching(&threads->wakeup, worker->index);
    if (covey__threads_has_work(threads))
        covey__wake_another(&threads->wakeup, busy_slot);
}
