/* Work stealing: taking a fork, and waiting for one that has been taken. See forks.md. */
#include "backend/thread/threads.h"

#include "base/inlining.h"

/*
 * Looks at a stolen fork before its owner starts to steal in turn. They last about as long as a
 * theft does, so the last bits of a short loop do not go back and forth.
 */
#define LOOKS_BEFORE_STEALING 48

COVEY__OUT_OF_LINE bool covey__deque_pop_contended(struct covey__deque *deque)
{
    covey__lock(&deque->lock);
    size_t number = atomic_load(&deque->tail);
    bool is_stolen = atomic_load(&deque->head) > number;
    if (is_stolen) {
        deque->front = deque->end;
        atomic_store(&deque->head, number);
    }
    covey__unlock(&deque->lock);
    return !is_stolen;
}

/*
 * F3. The caller is running a descendant of `parent`, so the whole chain is alive. The first
 * owner's slot may be on loan, and waking its lender would only cost time.
 */
static void wake_thieves(struct covey__threads *threads, struct covey__fork *parent,
                         int first_owner)
{
    covey__wake_another(&threads->wakeup, first_owner);
    for (struct covey__fork *fork = parent; fork; fork = fork->parent) {
        if (atomic_load(&fork->state) & COVEY__SLEEPERS &&
            atomic_fetch_and(&fork->state, ~COVEY__SLEEPERS) & COVEY__SLEEPERS)
            covey__futex_wake(&fork->state, 1, COVEY__PRIVATE);
    }
}

COVEY__OUT_OF_LINE void covey__forks_announce(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    if (!atomic_load(&threads->uses_forks))
        atomic_store(&threads->uses_forks, true);
    struct covey__fork *parent = atomic_load(&worker->deque.running);
    wake_thieves(threads, parent, parent ? parent->first_owner : worker->index);
}

/* F5. Called with the deque's lock held, which keeps the chain alive. */
static bool works_for(struct covey__deque *deque, const struct covey__fork *ancestor)
{
    const struct covey__fork *fork = atomic_load(&deque->running);
    while (fork && fork != ancestor)
        fork = fork->parent;
    return fork != NULL;
}

/* F1 and F4. Called with the deque's lock held. */
static struct covey__fork *take_oldest(struct covey__thread_worker *victim)
{
    struct covey__deque *deque = &victim->deque;
    for (size_t head = atomic_load(&deque->head); head < atomic_load(&deque->tail);) {
        atomic_store(&deque->head, head + 1);
        if (head < atomic_load(&deque->tail)) {
            covey__note_acquire(deque);
            struct covey__fork *fork = *deque->front;
            deque->front = &fork->newer;
            fork->parent = atomic_load(&deque->running);
            fork->first_owner = fork->parent ? fork->parent->first_owner : victim->index;
            atomic_init(&fork->state, 0);
            return fork;
        }
        atomic_store(&deque->head, head);
    }
    return NULL;
}

/* Takes a fork that descends from `ancestor` or, with NULL, any. */
static struct covey__fork *steal(struct covey__thread_worker *thief,
                                 const struct covey__fork *ancestor)
{
    struct covey__thread_worker *victim = thief;
    while ((victim = atomic_load(&victim->next_slot)) != thief) {
        struct covey__deque *deque = &victim->deque;
        if (!covey__deque_has_work(deque) || (ancestor && !atomic_load(&deque->running)))
            continue;
        covey__lock(&deque->lock);
        struct covey__fork *fork =
            !ancestor || works_for(deque, ancestor) ? take_oldest(victim) : NULL;
        covey__unlock(&deque->lock);
        if (fork && covey__deque_has_work(deque))
            wake_thieves(thief->frame.threads, fork->parent, fork->first_owner);
        if (fork)
            return fork;
    }
    return NULL;
}

/* Relaxed: the lock orders it, or else the store of `tail` that publishes the next fork. */
static void set_running(struct covey__deque *deque, struct covey__fork *fork)
{
    covey__lock(&deque->lock);
    atomic_store_explicit(&deque->running, fork, memory_order_relaxed);
    covey__unlock(&deque->lock);
}

static void run(struct covey__thread_worker *thief, struct covey__fork *fork)
{
    struct covey__fork *outer = atomic_load(&thief->deque.running);
    set_running(&thief->deque, fork);
    fork->run_stolen(fork, thief);
    set_running(&thief->deque, outer);
}

/* The owner may return after the exchange. A futex wake-up uses only the fork's address. */
static void report_done(struct covey__fork *fork)
{
    covey__note_release(&fork->state);
    if (atomic_exchange(&fork->state, COVEY__FORK_DONE) & COVEY__SLEEPERS)
        covey__futex_wake(&fork->state, 1, COVEY__PRIVATE);
}

static bool is_done(struct covey__fork *fork)
{
    return atomic_load(&fork->state) & COVEY__FORK_DONE;
}

/* F6. Gives a fork if the last look finds one. */
static struct covey__fork *sleep_on(struct covey__thread_worker *worker, struct covey__fork *fork)
{
    atomic_fetch_or(&fork->state, COVEY__SLEEPERS);
    struct covey__fork *found = steal(worker, fork);
    if (!found) {
        struct covey__number *number = covey__number_suspend(worker);
        covey__futex_wait(&fork->state, COVEY__SLEEPERS, COVEY_FOREVER, COVEY__PRIVATE);
        covey__number_resume(number);
    }
    return found;
}

COVEY__OUT_OF_LINE void covey__fork_await(struct covey__thread_worker *worker,
                                          struct covey__fork *fork)
{
    for (int i = 0; i < LOOKS_BEFORE_STEALING && !is_done(fork); i++)
        covey__relax();
    struct covey__spin spin = {0};
    while (!is_done(fork)) {
        struct covey__fork *found = steal(worker, fork);
        if (!found && covey__spin(&spin))
            continue;
        if (found || (found = sleep_on(worker, fork))) {
            run(worker, found);
            report_done(found);
        }
        spin = (struct covey__spin){0};
    }
    covey__note_acquire(&fork->state);
}

COVEY__OUT_OF_LINE bool covey__forks_help(struct covey__thread_worker *worker)
{
    struct covey__fork *fork =
        covey__worker_may_start(worker, COVEY_NORMAL) ? steal(worker, NULL) : NULL;
    if (!fork)
        return false;
    covey__worker_end_idleness(worker, fork->first_owner);
    covey__worker_add_depth(worker, 1);
    run(worker, fork);
    covey__worker_add_depth(worker, -1);
    covey__number_release(worker);
    worker->now = 0;
    report_done(fork);
    return true;
}
