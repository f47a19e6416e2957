/* Worker numbers: see numbers.h. */
#include "backend/thread/threads.h"

#include "base/clock.h"
#include "base/inlining.h"

/* U1. */
#define SLOT_WAIT_NS COVEY_MS(20)
/* Giving a number back wakes nobody, so that it is cheap. A waiter looks this often. */
#define LOOK_AGAIN_NS COVEY_MS(1)

/* Locks the slot's number if no thread has it. */
static bool lock_if_unused(struct covey__thread_worker *slot)
{
    if (!slot || !covey__try_lock(&slot->number.lock))
        return false;
    bool is_unused = slot->number.users == 0;
    if (!is_unused)
        covey__unlock(&slot->number.lock);
    return is_unused;
}

/* U1 and U2. Gives a slot whose number it has locked, or NULL. It needs the back end's lock. */
static struct covey__thread_worker *lock_any(struct covey__threads *threads)
{
    bool all_sleep = true;
    for (int i = 0; i < threads->base.workers; i++) {
        struct covey__number *number = &threads->workers[i]->number;
        if (!covey__try_lock(&number->lock)) {
            all_sleep = false;
        } else if (number->users == 0) {
            return threads->workers[i];
        } else if (all_sleep && i == threads->base.workers - 1) {
            threads->spares.is_disabled = true;
            return threads->workers[i];
        } else {
            covey__unlock(&number->lock);
        }
    }
    return NULL;
}

/* NULL if the thread has none. */
static struct covey__thread_worker *own_slot(struct covey__thread_worker *worker)
{
    return covey__worker_is_stand_in(worker) ? worker->slot_for_number : worker;
}

/* The thread may be in a fork, so it stays with its stand-in even if it gets a slot. */
COVEY__OUT_OF_LINE static struct covey__thread_worker *await(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__thread_worker *found;
    covey__lock(&threads->lock);
    do {
        if (own_slot(worker))
            covey__slots_await_change(threads, covey__deadline(LOOK_AGAIN_NS));
        else
            worker->slot_for_number =
                covey__spares_await_slot(worker, covey__deadline(SLOT_WAIT_NS));
        found = lock_if_unused(own_slot(worker)) ? own_slot(worker) : lock_any(threads);
    } while (!found);
    covey__unlock(&threads->lock);
    covey__spares_fill_slots(threads);
    return found;
}

/* Threads that the task has started itself, as with OpenMP, may all ask at once. */
int covey__number_of(const covey_task *task)
{
    struct covey__thread_worker *worker = task->thread->worker;
    struct covey__thread_worker *slot = atomic_load(&worker->numbered_by);
    if (slot)
        return slot->index;
    covey__lock(&worker->asking);
    if (!(slot = atomic_load(&worker->numbered_by))) {
        slot = lock_if_unused(own_slot(worker)) ? own_slot(worker) : await(worker);
        slot->number.users++;
        /* Release pairs with the first load above. */
        atomic_store_explicit(&worker->numbered_by, slot, memory_order_release);
    }
    covey__unlock(&worker->asking);
    return slot->index;
}
