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
    return !worker->keeps_slot && worker->loops == 0 && !covey__deque_is_in_use(&worker->deque) &&
           !atomic_load(&worker->frame.threads->spares.is_disabled);
}

/* Called with the lock held, as are all up to resume(). */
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
    covey__list_insert(&spares->slotless, &worker->stand_in->slotless_link);
    spares->slotless_count++;
    covey__slot_free(worker);
}

static bool is_first(struct covey__thread_worker *stand_in)
{
    return stand_in->frame.threads->spares.resuming.next == &stand_in->resuming_link;
}

/* Takes a free slot in its turn, or gives NULL. It lets the lock go meanwhile. */
static struct covey__thread_worker *await_slot(struct covey__thread_worker *stand_in,
                                               int64_t deadline)
{
    struct covey__threads *threads = stand_in->frame.threads;
    struct covey__spares *spares = &threads->spares;
    covey__list_insert(&spares->resuming, &stand_in->resuming_link);
    spares->resuming_count++;
    struct covey__thread_worker *slot = NULL;
    int64_t overdue_at = COVEY_FOREVER;
    while (!(is_first(stand_in) && (slot = covey__slot_take_any(threads))) &&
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

/* S3: one of those that wait has unlocked its number. */
static struct covey__thread_worker *borrow_number(struct covey__threads *threads)
{
    struct covey__link *slotless = &threads->spares.slotless;
    if (atomic_load(&threads->spares.blocked_slots) < threads->present)
        return NULL;
    for (int i = 0; i < threads->base.workers; i++) {
        if (covey__try_lock(&threads->workers[i]->number_lock))
            return threads->workers[i];
    }
    for (struct covey__link *link = slotless->next; link != slotless; link = link->next) {
        struct covey__thread_worker *other = covey__stand_in_at(link);
        if (covey__try_lock(&other->number_lock))
            return other;
    }
    return NULL;
}

/* As a submitter does, having published its job: the slot is counted out before this look. */
static void fill_slots(struct covey__threads *threads)
{
    if (covey__threads_are_too_few(threads) && covey__threads_has_work(threads))
        covey__threads_grow(threads);
}

static void resume(struct covey__thread_worker *stand_in, int64_t deadline)
{
    struct covey__threads *threads = stand_in->frame.threads;
    covey__lock(&threads->lock);
    struct covey__thread_worker *slot = await_slot(stand_in, deadline);
    if (slot) {
        covey__list_remove(&stand_in->slotless_link);
        threads->spares.slotless_count--;
        move_thread(stand_in, slot);
    }
    covey__unlock(&threads->lock);
    fill_slots(threads);
}

static void sleep_in_slot(struct covey__thread_worker *worker, const struct covey__wait *wait)
{
    struct covey__spares *spares = &worker->frame.threads->spares;
    bool has_slot = !covey__worker_is_stand_in(worker) || worker->slot_for_number;
    if (!has_slot && !worker->number_lender) {
        covey__wait_asleep(wait);
        return;
    }
    covey__unlock(&worker->number_lock);
    atomic_fetch_add(&spares->blocked_slots, has_slot);
    covey__wait_asleep(wait);
    covey__lock(&worker->number_lock);
    atomic_fetch_sub(&spares->blocked_slots, has_slot);
}

/* A caller that has a slot on loan is in a loop, so it never reads the lender's `stand_in`. */
void covey__spares_sleep(struct covey__thread_worker *worker, const struct covey__wait *wait)
{
    struct covey__threads *threads = worker->frame.threads;
    if (!may_give_up_slot(worker) || !worker->stand_in || worker->slot_for_number ||
        covey__remaining(wait->deadline) < TIME_SLICE_NS) {
        sleep_in_slot(worker, wait);
        return;
    }
    struct covey__thread_worker *stand_in = worker->stand_in;
    covey__lock(&threads->lock);
    give_up_slot(worker);
    covey__unlock(&threads->lock);
    fill_slots(threads);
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

/* S3. The thread may be in a fork, so it stays with its stand-in and takes only the number. */
static void get_number(struct covey__thread_worker *stand_in)
{
    struct covey__threads *threads = stand_in->frame.threads;
    covey__lock(&threads->lock);
    while (
        !(stand_in->slot_for_number = await_slot(stand_in, covey__deadline(2 * TIME_SLICE_NS))) &&
        !(stand_in->number_lender = borrow_number(threads)))
        continue;
    if (stand_in->number_lender)
        threads->spares.is_disabled = true;
    stand_in->number =
        (stand_in->number_lender ? stand_in->number_lender : stand_in->slot_for_number)->number;
    covey__unlock(&threads->lock);
    fill_slots(threads);
}

int covey__spares_keep_slot(const covey_task *task)
{
    struct covey__thread_worker *worker = task->thread->worker;
    if (covey__worker_is_stand_in(worker) && !worker->slot_for_number && !worker->number_lender)
        get_number(worker);
    worker->keeps_slot = true;
    return worker->number;
}
