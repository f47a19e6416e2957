/* Spare threads: giving up a slot for a wait, and getting one again. See spares.h. */
#include "backend/thread/threads.h"

#include "base/clock.h"
#include "base/inlining.h"

/* A slot is not worth giving up for a shorter wait, nor taking from a task before this long. */
#define TIME_SLICE_NS COVEY_MS(10)
/* S2. */
#define PATIENCE_NS COVEY_MS(200)

static bool may_give_up_slot(struct covey__thread_worker *worker)
{
    return !atomic_load(&worker->numbered_by) && !worker->slot_for_number && worker->loops == 0 &&
           !covey__deque_is_in_use(&worker->deque) &&
           !atomic_load(&worker->frame.threads->spares.is_disabled);
}

/* Called with the lock held, as are all up to covey__spares_fill_slots(). */
static void move_thread(struct covey__thread_worker *from, struct covey__thread_worker *to)
{
    atomic_store(&to->depth, atomic_exchange(&from->depth, 0));
    to->stand_in = from->stand_in;
    to->own_queue = from->own_queue;
    to->now = 0;
    covey__worker_set_current(to);
}

static void give_up_slot(struct covey__thread_worker *worker)
{
    struct covey__spares *spares = &worker->frame.threads->spares;
    if (covey__worker_is_stand_in(worker))
        return;
    move_thread(worker, worker->stand_in);
    worker->stand_in->last_slot = worker->index;
    covey__list_insert(&spares->slotless, &worker->stand_in->slotless_link);
    spares->slotless_count++;
    covey__slot_free(worker);
}

static bool is_first(struct covey__thread_worker *stand_in)
{
    return stand_in->frame.threads->spares.resuming.next == &stand_in->resuming_link;
}

struct covey__thread_worker *covey__spares_await_slot(struct covey__thread_worker *stand_in,
                                                      int64_t deadline)
{
    struct covey__threads *threads = stand_in->frame.threads;
    struct covey__spares *spares = &threads->spares;
    covey__list_insert(&spares->resuming, &stand_in->resuming_link);
    spares->resuming_count++;
    struct covey__thread_worker *slot = NULL;
    int64_t overdue_at = COVEY_FOREVER;
    while (!(is_first(stand_in) && (slot = covey__slot_take_again(stand_in))) &&
           !covey__passed(deadline)) {
        if (is_first(stand_in) && overdue_at == COVEY_FOREVER) {
            overdue_at = covey__deadline(TIME_SLICE_NS);
            deadline = covey__sooner(deadline, covey__deadline(PATIENCE_NS));
        }
        bool is_overdue = covey__passed(overdue_at);
        if (is_overdue)
            spares->is_overdue = true;
        covey__wake_one(&threads->wakeup);
        covey__slots_await_change(threads,
                                  is_overdue ? deadline : covey__sooner(deadline, overdue_at));
    }
    if (is_first(stand_in))
        spares->is_overdue = false;
    covey__list_remove(&stand_in->resuming_link);
    if (--spares->resuming_count > 0)
        covey__event_signal(&threads->slots_changed);
    return slot;
}

/*
 * As a submitter does, having published its job: the slot is counted out before this look. A run
 * counts as work, since its rest is queued again if it stalls, and that starts no thread.
 */
void covey__spares_fill_slots(struct covey__threads *threads)
{
    if (covey__threads_are_too_few(threads) &&
        (covey__threads_has_work(threads) || covey__threads_have_runs(threads)))
        covey__threads_grow(threads);
}

static void resume(struct covey__thread_worker *stand_in, int64_t deadline)
{
    struct covey__threads *threads = stand_in->frame.threads;
    covey__lock(&threads->lock);
    struct covey__thread_worker *slot = covey__spares_await_slot(stand_in, deadline);
    if (slot) {
        covey__list_remove(&stand_in->slotless_link);
        threads->spares.slotless_count--;
        move_thread(stand_in, slot);
    }
    covey__unlock(&threads->lock);
    covey__spares_fill_slots(threads);
}

/* A caller that has a slot on loan is in a loop, so it never reads the lender's `stand_in`. */
void covey__spares_sleep(struct covey__thread_worker *worker, const struct covey__wait *wait)
{
    struct covey__threads *threads = worker->frame.threads;
    if (!may_give_up_slot(worker) || !worker->stand_in ||
        covey__remaining(wait->deadline) < TIME_SLICE_NS) {
        struct covey__number *number = covey__number_suspend(worker);
        covey__wait_asleep(wait);
        covey__number_resume(number);
        return;
    }
    struct covey__thread_worker *stand_in = worker->stand_in;
    covey__lock(&threads->lock);
    give_up_slot(worker);
    covey__unlock(&threads->lock);
    covey__spares_fill_slots(threads);
    covey__wait_asleep(wait);
    resume(stand_in, wait->deadline);
}

COVEY__OUT_OF_LINE void covey__spares_yield(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__thread_worker *stand_in = worker->stand_in;
    if (!may_give_up_slot(worker) || !stand_in || stand_in == worker)
        return;
    covey__lock(&threads->lock);
    threads->spares.is_overdue = false;
    give_up_slot(worker);
    covey__unlock(&threads->lock);
    resume(stand_in, COVEY_FOREVER);
}
