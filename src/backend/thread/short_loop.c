/* Short loops on threads: see short_loop.h. */
#include "backend/thread/threads.h"

#include "base/clock.h"
#include "base/inlining.h"
#include "linux/borrowed_thread.h"

#include <assert.h>

/* How long a caller may keep its signals blocked before the idle lender takes them instead. */
#define SIGNAL_DELAY_NS COVEY_MS(20)
/* Looks at the other ranges before the caller first yields, which takes as long as a range. */
#define EAGER_LOOKS 64
#define ONE_RANGE 2U /* in `unfinished` */

/* A range's task. It has room only for a message, or for a result that fails it. */
struct range_task {
    covey_task task;
    struct covey__threads *threads;
    void *buffer;
};

/* An initializer and a finalizer may keep state in their thread, which a caller would lack. */
void covey__short_loop_init(struct covey__threads *threads)
{
    struct covey__short_loop *loop = &threads->short_loop;
    size_t usual = covey__default_stack_size();
    loop->stack_needed = threads->stack_size ? threads->stack_size : usual - usual / 64;
    if (threads->init || threads->fini || threads->hosted || threads->counts_jobs)
        loop->stack_needed = SIZE_MAX;
    atomic_init(&loop->callers_signals, UINT64_MAX);
}

static void *reserve(covey_task *task, size_t size)
{
    struct range_task *range = COVEY__CONTAINER(task, struct range_task, task);
    covey__buffer_free(range->buffer);
    range->buffer = covey__buffer_new(NULL, size);
    if (!range->buffer)
        covey__set_system_error(ENOMEM, "hold the task's result");
    return range->buffer;
}

static bool stopping(const covey_task *task)
{
    const struct range_task *range = COVEY__CONTAINER(task, struct range_task, task);
    return atomic_load(&range->threads->base.mode) >= COVEY__STOPPING;
}

static size_t first_item(const struct covey__short_loop *loop, uint32_t range)
{
    size_t longer = loop->work.count % loop->ranges;
    return loop->work.count / loop->ranges * range + (range < longer ? range : longer);
}

static void count_out(struct covey__short_loop *loop, uint32_t ranges)
{
    uint32_t amount = ranges * ONE_RANGE;
    covey__note_release(&loop->unfinished);
    if (atomic_fetch_sub(&loop->unfinished, amount) == (amount | COVEY__SLEEPERS))
        covey__futex_wake(&loop->unfinished, 1, COVEY__PRIVATE);
}

/* Counts out ranges that nobody has claimed, and returns how many there were. */
static uint32_t withdraw(struct covey__threads *threads, int status)
{
    struct covey__short_loop *loop = &threads->short_loop;
    uint32_t count = atomic_load(&loop->unclaimed) ? atomic_exchange(&loop->unclaimed, 0) : 0;
    if (count > 0) {
        threads->base.events->ranges_ended(threads->base.pool, count, status);
        count_out(loop, count);
    }
    return count;
}

static int conclude(struct range_task *range, int returned)
{
    covey_task *task = &range->task;
    struct covey__threads *threads = range->threads;
    int status = covey__task_conclude(task, returned);
    const char *why = task->payload_size > 0 ? task->payload : "";
    if (stopping(task)) {
        status = covey__shutdown_status(atomic_load(&threads->base.mode), true);
        why = "";
    } else if (status == COVEY_OK && task->payload_size > 0) {
        status = COVEY_EFAILED;
        why = COVEY__RANGE_GAVE_RESULT;
    }
    if (status != COVEY_OK) {
        covey__loop_fail(threads->short_loop.failure, status, why);
        withdraw(threads, COVEY_ECANCELLED);
    }
    if (range->buffer)
        covey__buffer_free(range->buffer);
    return status;
}

static void run_range(struct covey__thread_worker *worker, uint32_t index)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__short_loop *loop = &threads->short_loop;
    const struct covey__loop_work *work = &loop->work;
    struct range_task range = {.task = worker->frame.task, .threads = threads};
    covey_task *task = &range.task;
    covey__task_reset(task);
    covey__task_set_shared(task, work->shared);
    task->input_count = 0;
    task->deadline = COVEY_FOREVER;
    task->reserve = reserve;
    task->stopping = stopping;

    size_t first = first_item(loop, index);
    covey__worker_add_depth(worker, 1);
    int status =
        conclude(&range, work->fn(task, first, first_item(loop, index + 1) - first,
                                  work->in_size ? work->in + first * work->in_size : NULL,
                                  work->out_size ? work->out + first * work->out_size : NULL));
    covey__worker_add_depth(worker, -1);
    covey__worker_count_task(worker);
    threads->base.events->ranges_ended(threads->base.pool, 1, status);
}

/* Gives a range's index, or 0. As with a job, it sees the range before it asks whether it may. */
static uint32_t claim(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__short_loop *loop = &threads->short_loop;
    uint32_t index = atomic_load(&loop->unclaimed);
    while (index > 0 && covey__worker_may_start(worker, COVEY_NORMAL)) {
        if (atomic_compare_exchange_weak(&loop->unclaimed, &index, index - 1)) {
            covey__note_acquire(&loop->unclaimed);
            return index;
        }
    }
    return 0;
}

COVEY__OUT_OF_LINE bool covey__short_loop_help(struct covey__thread_worker *worker)
{
    uint32_t index = claim(worker);
    if (index == 0)
        return false;
    covey__worker_end_idleness(worker);
    run_range(worker, index);
    count_out(&worker->frame.threads->short_loop, 1);
    return true;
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

/* A range that was expected to be short may never end, and Ctrl-C must still work. */
void covey__short_loop_reclaim_slot(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__short_loop *loop = &threads->short_loop;
    uint32_t loan = 0;
    int64_t deadline = 0;
    for (int state;
         (state = atomic_load(&worker->slot_state)) == COVEY__SLOT_LENT ||
         !atomic_compare_exchange_strong(&worker->slot_state, &state, COVEY__SLOT_BUSY);) {
        if (covey__passed(deadline)) {
            if (deadline != 0 && loan == atomic_load(&loop->loans))
                covey__take_signals_except(atomic_load(&loop->callers_signals));
            loan = atomic_load(&loop->loans);
            deadline = covey__deadline(SIGNAL_DELAY_NS);
        }
        covey__wakeup_sleep(&threads->wakeup, worker->index, should_wake_lender, worker, deadline);
    }
    covey__note_acquire(&worker->slot_state);
}

/* Returns the state from which it has taken the slot, or COVEY__SLOT_BUSY. */
static int try_to_borrow(struct covey__thread_worker *worker)
{
    int state = atomic_load(&worker->slot_state);
    if (state == COVEY__SLOT_BUSY ||
        !atomic_compare_exchange_strong(&worker->slot_state, &state, COVEY__SLOT_LENT))
        return COVEY__SLOT_BUSY;
    covey__note_acquire(&worker->slot_state);
    return state;
}

/* The highest slot is tried first, since its worker is the last to be woken for a task. */
static bool borrow_slot(struct covey__threads *threads, int size)
{
    struct covey__short_loop *loop = &threads->short_loop;
    int before = loop->lender && loop->lender->index == size - 1 ? try_to_borrow(loop->lender)
                                                                 : COVEY__SLOT_BUSY;
    if (before == COVEY__SLOT_BUSY) {
        covey__lock(&threads->lock);
        for (int i = size; i > 0 && before == COVEY__SLOT_BUSY; i--)
            before = try_to_borrow(loop->lender = threads->workers[i - 1]);
        covey__unlock(&threads->lock);
    }
    if (before == COVEY__SLOT_IDLE) /* it may be asleep with no deadline */
        covey__wake_sleeper(&threads->wakeup, loop->lender->index);
    return before != COVEY__SLOT_BUSY;
}

static void return_slot(struct covey__thread_worker *lender)
{
    assert(atomic_load(&lender->slot_state) == COVEY__SLOT_LENT); /* W7 */
    covey__note_release(&lender->slot_state);
    atomic_store(&lender->slot_state, COVEY__SLOT_RETURNED);
    if (covey__worker_is_wanted(lender))
        covey__wake_sleeper(&lender->frame.threads->wakeup, lender->index);
}

static void free_loop(struct covey__short_loop *loop)
{
    covey__note_release(&loop->is_taken);
    /* Release pairs with the exchange of the next caller. */
    atomic_store_explicit(&loop->is_taken, false, memory_order_release);
}

/* A loop passes no job, and goes the way of jobs where the pool would refuse those. */
static bool begin(struct covey__threads *threads, size_t count)
{
    struct covey__short_loop *loop = &threads->short_loop;
    int size = atomic_load(&threads->base.size);
    if (covey__thread_runs_tasks() || covey__stack_left() < loop->stack_needed ||
        covey__threads_has_work(threads) || atomic_exchange(&loop->is_taken, true))
        return false;
    covey__note_acquire(&loop->is_taken);
    if (borrow_slot(threads, size)) {
        uint32_t ranges = count < (size_t)size ? (uint32_t)count : (uint32_t)size;
        if (covey__worker_may_start(loop->lender, COVEY_NORMAL) &&
            threads->base.events->ranges_begin(threads->base.pool, ranges)) {
            loop->ranges = ranges;
            return true;
        }
        return_slot(loop->lender);
    }
    free_loop(loop);
    return false;
}

/* The relaxed stores are only for the lender's look at a long loan, for which any order will do. */
static void work_as(struct covey__thread_worker *lender, const sigset_t *blocked_before)
{
    struct covey__short_loop *loop = &lender->frame.threads->short_loop;
    atomic_store_explicit(&loop->loans, atomic_load(&loop->loans) + 1, memory_order_relaxed);
    atomic_store_explicit(&loop->callers_signals, covey__signal_bits(blocked_before),
                          memory_order_relaxed);
    covey__worker_set_current(lender);
    run_range(lender, 0);
    for (uint32_t index; (index = claim(lender)) > 0; count_out(loop, 1))
        run_range(lender, index);
    covey__worker_set_current(NULL);
    atomic_store_explicit(&loop->callers_signals, UINT64_MAX, memory_order_relaxed);
}

bool covey__short_loop_run(struct covey__backend *backend, const struct covey__loop_work *work,
                           struct covey__loop_failure *failure, struct covey__items *left)
{
    struct covey__threads *threads = covey__threads_of(backend);
    struct covey__short_loop *loop = &threads->short_loop;
    if (!begin(threads, work->count))
        return false;
    loop->work = *work;
    loop->failure = failure;
    /* Relaxed: the store of `unclaimed` releases it. */
    atomic_store_explicit(&loop->unfinished, (loop->ranges - 1) * ONE_RANGE, memory_order_relaxed);
    covey__note_release(&loop->unclaimed);
    atomic_store(&loop->unclaimed, loop->ranges - 1);
    if (loop->ranges > 1)
        covey__wake_another(&threads->wakeup, loop->lender->index);

    sigset_t before;
    covey__block_signals(&before);
    work_as(loop->lender, &before);
    int mode = atomic_load(&backend->mode);
    int status = mode >= COVEY__CANCELLING ? covey__shutdown_status(mode, false) : COVEY_ETIMEDOUT;
    uint32_t unstarted = withdraw(threads, status);
    *left = (struct covey__items){0, 0};
    if (unstarted > 0 && status != COVEY_ETIMEDOUT)
        covey__loop_fail(failure, status, "");
    else if (unstarted > 0)
        *left = (struct covey__items){first_item(loop, 1), first_item(loop, unstarted + 1)};
    return_slot(loop->lender);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return true;
}

void covey__short_loop_end(struct covey__backend *backend)
{
    struct covey__short_loop *loop = &covey__threads_of(backend)->short_loop;
    for (int i = 0; i < EAGER_LOOKS && atomic_load(&loop->unfinished) >= ONE_RANGE; i++)
        covey__relax();
    for (uint32_t seen; (seen = atomic_load(&loop->unfinished) & ~COVEY__SLEEPERS) != 0;) {
        struct covey__wait wait = {&loop->unfinished, ~COVEY__SLEEPERS, seen, COVEY_FOREVER};
        if (!covey__wait_awake(&wait))
            covey__wait_asleep(&wait);
    }
    covey__note_acquire(&loop->unfinished);
    free_loop(loop);
}
