/* Loans of a slot to the caller of a loop: see loan.h. */
#include "backend/thread/threads.h"

#include "base/clock.h"
#include "linux/borrowed_thread.h"

#include <assert.h>

/* How long a caller may keep its signals blocked before the idle lender takes them instead. */
#define SIGNAL_DELAY_NS COVEY_MS(20)

/* An initializer and a finalizer may keep state in their thread, which a caller would lack. */
void covey__loans_init(struct covey__threads *threads)
{
    size_t usual = covey__default_stack_size();
    threads->stack_for_loan = threads->stack_size ? threads->stack_size : usual - usual / 64;
    if (threads->init || threads->fini || threads->hosted || threads->counts_jobs)
        threads->stack_for_loan = SIZE_MAX;
}

/*
 * Whoever woke a lender may count on it to search, so it passes that on. It says that it sleeps
 * before it reads its slot, and the caller returns the slot before it looks for work (W7).
 */
static bool should_wake_lender(void *context)
{
    struct covey__thread_worker *worker = context;
    struct covey__threads *threads = worker->frame.threads;
    if (atomic_load(&worker->slot_state) != COVEY__SLOT_LENT)
        return covey__worker_is_wanted(worker);
    if (covey__threads_has_work(threads))
        covey__wake_another(&threads->wakeup, worker->index);
    /*
     * A submitter may have skipped its wake-up meanwhile (W4). Check again, or its job is stranded.
     */
    return atomic_load(&worker->slot_state) != COVEY__SLOT_LENT && covey__worker_is_wanted(worker);
}

/* A loop may never end, and Ctrl-C must still work. */
void covey__loan_reclaim_slot(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    uint32_t loan = 0;
    int64_t deadline = 0;
    for (int state;
         (state = atomic_load(&worker->slot_state)) == COVEY__SLOT_LENT ||
         !atomic_compare_exchange_strong(&worker->slot_state, &state, COVEY__SLOT_BUSY);) {
        if (covey__passed(deadline)) {
            if (deadline != 0 && loan == atomic_load(&worker->loans))
                covey__take_signals_except(~atomic_load(&worker->callers_signals));
            loan = atomic_load(&worker->loans);
            deadline = covey__deadline(SIGNAL_DELAY_NS);
        }
        covey__wakeup_sleep(&threads->wakeup, worker->index, should_wake_lender, worker, deadline);
    }
    covey__note_acquire(&worker->slot_state);
}

static bool try_to_borrow(struct covey__thread_worker *worker)
{
    int state = atomic_load(&worker->slot_state);
    if (state == COVEY__SLOT_BUSY || state == COVEY__SLOT_LENT ||
        covey__worker_is_surplus(worker) ||
        !atomic_compare_exchange_strong(&worker->slot_state, &state, COVEY__SLOT_LENT))
        return false;
    covey__note_acquire(&worker->slot_state);
    if (state == COVEY__SLOT_IDLE) /* it may be asleep with no deadline */
        covey__wake_sleeper(&worker->frame.threads->wakeup, worker->index);
    return true;
}

/* The ring starts at the highest slot, whose worker is the last to be woken for a task. */
struct covey__thread_worker *covey__loan_begin(struct covey__threads *threads)
{
    if (covey__thread_runs_tasks() || covey__stack_left() < threads->stack_for_loan ||
        covey__threads_has_work(threads))
        return NULL;
    struct covey__thread_worker *last = threads->first_slot;
    struct covey__thread_worker *worker = last;
    do {
        worker = atomic_load(&worker->next_slot);
        if (try_to_borrow(worker))
            return worker;
    } while (worker != last);
    return NULL;
}

void covey__loan_end(struct covey__thread_worker *lender)
{
    assert(atomic_load(&lender->slot_state) == COVEY__SLOT_LENT); /* W7 */
    covey__note_release(&lender->slot_state);
    atomic_store(&lender->slot_state, COVEY__SLOT_RETURNED);
    if (covey__worker_is_wanted(lender))
        covey__wake_sleeper(&lender->frame.threads->wakeup, lender->index);
}

/* The relaxed stores are only for the lender's look at a long loan, for which any order will do. */
void covey__loan_enter(struct covey__thread_worker *lender, sigset_t *before)
{
    covey__block_signals(before);
    atomic_store_explicit(&lender->loans, atomic_load(&lender->loans) + 1, memory_order_relaxed);
    atomic_store_explicit(&lender->callers_signals, ~covey__signal_bits(before),
                          memory_order_relaxed);
    lender->loops++;
    covey__worker_set_current(lender);
}

void covey__loan_leave(struct covey__thread_worker *lender, const sigset_t *before)
{
    covey__worker_set_current(NULL);
    lender->loops--;
    covey__number_release(lender);
    atomic_store_explicit(&lender->callers_signals, 0, memory_order_relaxed);
    covey__loan_end(lender);
    pthread_sigmask(SIG_SETMASK, before, NULL);
}
