/* The slots of worker threads: how threads come, go and are joined. */
#include "backend/thread/threads.h"

#include "base/clock.h"
#include "base/inlining.h"
#include "linux/memory.h"

#include <stdio.h>
#include <stdlib.h>

/* How long a spare thread waits to be needed again. */
#define PARKING_NS COVEY_SECONDS(1)

static void initialize(struct covey__thread_worker *worker, struct covey__threads *threads,
                       int index)
{
    worker->index = worker->last_slot = index;
    worker->frame.threads = threads;
    worker->next_slot = worker;
    covey__deque_init(&worker->deque);
    covey__threads_prepare_frame(worker);
}

/* Called with the lock held, as are all up to start_threads(). */
static void add_to_ring(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    if (!threads->first_slot)
        threads->first_slot = worker;
    worker->next_slot = atomic_load(&threads->first_slot->next_slot);
    threads->first_slot->next_slot = worker;
    worker->is_in_ring = true;
}

static int add_slots(struct covey__threads *threads, int count)
{
    if (count <= threads->base.workers)
        return COVEY_OK;
    void *slots = realloc(threads->workers, (size_t)count * sizeof(struct covey__thread_worker *));
    if (slots)
        threads->workers = slots;
    for (int index; slots && (index = threads->base.workers) < count; threads->base.workers++) {
        struct covey__thread_worker *worker = covey__new_aligned(1, sizeof *worker);
        if (!worker)
            break;
        initialize(worker, threads, index);
        add_to_ring(worker);
        threads->workers[index] = worker;
    }
    return threads->base.workers == count ? COVEY_OK : covey__system_error(ENOMEM, "add a worker");
}

/* Nothing else changes the size, so that `vacant` keeps up with it. */
static void set_size(struct covey__threads *threads, int size)
{
    int vacant = 0;
    for (int i = 0; i < size; i++)
        vacant += !threads->workers[i]->taken;
    threads->base.size = size;
    threads->vacant = vacant;
}

static void occupy(struct covey__thread_worker *worker)
{
    worker->taken = true;
    worker->was_idle = true;
    worker->leave_at = 0;
    worker->tid = 0;
    worker->stand_in = NULL;
    worker->own_queue = worker->index;
    if (!worker->is_handed_on)
        atomic_store(&worker->tasks, 0);
    worker->frame.threads->present++;
    worker->frame.threads->vacant -= !covey__worker_is_surplus(worker);
}

static void note_thread(struct covey__thread_worker *worker)
{
    worker->tid = covey__thread_id();
    pthread_getcpuclockid(pthread_self(), &worker->cpu_clock);
}

/* A task that was running when its pool shrank goes on, so it may have its surplus slot back. */
struct covey__thread_worker *covey__slot_take_again(const struct covey__thread_worker *stand_in)
{
    struct covey__threads *threads = stand_in->frame.threads;
    for (int i = 0; i < threads->base.size || i <= stand_in->last_slot; i++) {
        struct covey__thread_worker *worker = threads->workers[i];
        if (!worker->taken) {
            occupy(worker);
            note_thread(worker);
            worker->was_idle = false;
            return worker;
        }
    }
    return NULL;
}

/* NULL if none from `index` on is free, or if no more work will come. */
static struct covey__thread_worker *take_slot(struct covey__threads *threads, int index)
{
    while (index < threads->base.size && threads->workers[index]->taken)
        index++;
    if (index >= threads->base.size || covey__threads_are_drained(threads))
        return NULL;
    struct covey__thread_worker *worker = threads->workers[index];
    occupy(worker);
    return worker;
}

void covey__slot_free(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    worker->taken = false;
    worker->is_handed_on = threads->spares.slotless_count > 0;
    worker->tid = 0;
    threads->present--;
    threads->vacant += !covey__worker_is_surplus(worker);
    covey__event_signal(&threads->slots_changed);
}

static bool has_threads(const struct covey__threads *threads)
{
    return threads->present > 0 || threads->spares.slotless_count > 0 ||
           !covey__list_empty(&threads->spares.parked);
}

/* Gives the thread that has parked last a slot or, with NULL, has it leave. */
static void unpark(struct covey__spares *spares, struct covey__thread_worker *slot)
{
    struct covey__thread_worker *stand_in = covey__stand_in_at(covey__list_pop(&spares->parked));
    stand_in->assigned = slot ? slot : stand_in;
    if (!slot) {
        covey__list_insert(&spares->slotless, &stand_in->slotless_link);
        spares->slotless_count++;
    }
    covey__event_signal(&stand_in->unparked);
}

static void report_if_finished(struct covey__threads *threads)
{
    if (threads->present > 0 || !covey__threads_are_drained(threads))
        return;
    while (!covey__list_empty(&threads->spares.parked))
        unpark(&threads->spares, NULL);
    if (has_threads(threads))
        return;
    /* A cancel ends its job under one of these locks, and may be just about to return. */
    for (int i = 0; i < threads->queue_count; i++) {
        covey__lock(&threads->queues[i].lock);
        covey__unlock(&threads->queues[i].lock);
    }
    covey__threads_stop_timer(threads);
    threads->base.events->finished(threads->base.pool);
}

static void *run_thread(void *slot);

/* Fills all free slots from `index` on or, `on_demand`, only while the threads are too few. */
static int start_threads(struct covey__threads *threads, int index, bool on_demand)
{
    for (struct covey__thread_worker *worker;
         atomic_load(&threads->base.mode) < COVEY__CANCELLING &&
         (!on_demand || covey__threads_are_too_few(threads)) &&
         (worker = take_slot(threads, index));
         index = worker->index + 1) {
        if (!covey__list_empty(&threads->spares.parked)) {
            unpark(&threads->spares, worker);
            continue;
        }
        pthread_t thread;
        int status = covey__thread_start(&thread, run_thread, worker, threads->stack_size);
        if (status != COVEY_OK) {
            covey__slot_free(worker);
            return status;
        }
    }
    return COVEY_OK;
}

COVEY__OUT_OF_LINE void covey__threads_grow(struct covey__threads *threads)
{
    covey__lock(&threads->lock);
    bool is_stuck = start_threads(threads, 0, true) != COVEY_OK && !has_threads(threads);
    report_if_finished(threads);
    covey__unlock(&threads->lock);
    if (is_stuck) {
        char message[256];
        snprintf(message, sizeof message, "the pool is broken: it has no worker, and %.200s",
                 covey_last_error());
        threads->base.events->broken(threads->base.pool, message);
        threads->base.ops->shut_down(&threads->base);
        covey__deferred_flush();
    }
}

COVEY__OUT_OF_LINE void covey__threads_offer_fork(struct covey__thread_worker *worker)
{
    if (!worker->is_in_ring) {
        covey__lock(&worker->frame.threads->lock);
        add_to_ring(worker);
        covey__unlock(&worker->frame.threads->lock);
    }
    covey__forks_announce(worker);
    if (covey__threads_are_too_few(worker->frame.threads))
        covey__threads_grow(worker->frame.threads);
}

static void register_thread(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    covey__lock(&threads->lock);
    note_thread(worker);
    covey__unlock(&threads->lock);
    covey__event_signal(&threads->slots_changed);
}

int covey__thread_enter(struct covey__backend *backend, struct covey__thread_worker **worker)
{
    struct covey__threads *threads = covey__threads_of(backend);
    covey__lock(&threads->lock);
    *worker = take_slot(threads, 0);
    covey__unlock(&threads->lock);
    if (!*worker)
        return covey__error(COVEY_ECLOSED, "the pool wants no more workers");
    register_thread(*worker);
    return COVEY_OK;
}

int covey__thread_index(const struct covey__thread_worker *worker)
{
    return worker->index;
}

int64_t covey__thread_started_at(const struct covey__thread_worker *worker)
{
    return worker->frame.started;
}

/* A thread of the back end's own is joined by the next to leave, or else with the pool. */
void covey__thread_leave(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    bool hosted = threads->hosted;
    /* The next to wake does the same, so that all hear of the end, or of work left behind. */
    covey__wakeup_stop_searching(&threads->wakeup, worker->index);
    covey__wake_one(&threads->wakeup);
    covey__lock(&threads->lock);
    bool must_join = threads->has_left;
    pthread_t before = threads->last_to_leave;
    threads->has_left = !hosted;
    threads->last_to_leave = pthread_self();
    if (covey__worker_is_stand_in(worker)) {
        if (worker->slot_for_number)
            covey__slot_free(worker->slot_for_number);
        worker->slot_for_number = NULL;
        covey__list_remove(&worker->slotless_link);
        threads->spares.slotless_count--;
        covey__event_signal(&threads->slots_changed);
    } else {
        covey__slot_free(worker);
    }
    if (worker->stand_in)
        covey__list_insert(&threads->spares.unused, &worker->stand_in->slotless_link);
    report_if_finished(threads);
    covey__unlock(&threads->lock);
    if (!hosted && covey__threads_are_too_few(threads))
        covey__threads_grow(threads);
    if (must_join)
        pthread_join(before, NULL);
}

/* For a thread that leaves its slot to one that resumes. Gives its next slot, or its stand-in. */
static struct covey__thread_worker *park(struct covey__thread_worker *worker)
{
    struct covey__threads *threads = worker->frame.threads;
    struct covey__spares *spares = &threads->spares;
    struct covey__thread_worker *stand_in = worker->stand_in;
    covey__worker_set_current(NULL);
    covey__wakeup_stop_searching(&threads->wakeup, worker->index);
    covey__lock(&threads->lock);
    covey__slot_free(worker);
    stand_in->assigned = NULL;
    covey__list_insert(spares->parked.next, &stand_in->slotless_link);
    struct covey__wait wait = covey__event_wait(&stand_in->unparked, covey__deadline(PARKING_NS));
    report_if_finished(threads);
    covey__unlock(&threads->lock);
    if (covey__threads_has_work(threads) || covey__threads_are_drained(threads)) {
        covey__wake_one(&threads->wakeup); /* W3 */
        covey__threads_grow(threads);
    }
    covey__wait_asleep(&wait);

    covey__lock(&threads->lock);
    if (!stand_in->assigned) {
        covey__list_remove(&stand_in->slotless_link);
        covey__list_insert(spares->parked.next, &stand_in->slotless_link);
        unpark(spares, NULL);
    }
    covey__unlock(&threads->lock);
    return stand_in->assigned;
}

/* NULL if the thread is to keep its slot through its waits: S1, or a lack of memory. */
static struct covey__thread_worker *get_stand_in(struct covey__threads *threads)
{
    if (threads->init || threads->fini)
        return NULL;
    struct covey__link *unused = &threads->spares.unused;
    covey__lock(&threads->lock);
    struct covey__thread_worker *stand_in =
        covey__list_empty(unused) ? NULL : covey__stand_in_at(covey__list_pop(unused));
    covey__unlock(&threads->lock);
    if (!stand_in && (stand_in = covey__new_aligned(1, sizeof *stand_in))) {
        initialize(stand_in, threads, COVEY__MOST_WORKERS);
        stand_in->stand_in = stand_in;
    }
    return stand_in;
}

static void *run_thread(void *slot)
{
    struct covey__thread_worker *worker = slot;
    struct covey__threads *threads = worker->frame.threads;
    struct covey__thread_worker *stand_in = get_stand_in(threads);
    while (worker != stand_in) {
        worker->stand_in = stand_in;
        covey__worker_name(threads->name, worker->index);
        register_thread(worker);
        worker = covey__threads_serve(worker);
        if (!stand_in || worker == stand_in || covey__worker_is_surplus(worker) ||
            atomic_load(&threads->spares.slotless_count) == 0)
            break;
        worker = park(worker);
    }
    covey__thread_leave(worker);
    return NULL;
}

/* It lets the lock go meanwhile. */
void covey__slots_await_change(struct covey__threads *threads, int64_t deadline)
{
    struct covey__wait wait = covey__event_wait(&threads->slots_changed, deadline);
    covey__unlock(&threads->lock);
    if (!covey__wait_awake(&wait))
        covey__wait_asleep(&wait);
    covey__lock(&threads->lock);
}

/* Each thread registers before its initializer runs, so this never waits for the user's code. */
int covey__threads_resize(struct covey__backend *backend, int size)
{
    struct covey__threads *threads = covey__threads_of(backend);
    covey__lock(&threads->lock);
    int before = backend->size;
    int status = add_slots(threads, size);
    if (status == COVEY_OK)
        set_size(threads, size);
    if (status == COVEY_OK && !threads->hosted)
        status = start_threads(threads, before, false);
    if (status != COVEY_OK)
        set_size(threads, before);
    for (int i = before; i < backend->size; i++) {
        while (threads->workers[i]->taken && threads->workers[i]->tid == 0)
            covey__slots_await_change(threads, COVEY_FOREVER);
    }
    covey__unlock(&threads->lock);
    if (size < before || status != COVEY_OK)
        covey__wake_all(&threads->wakeup);
    return status;
}

void covey__threads_check_finished(struct covey__threads *threads)
{
    if (!covey__threads_are_drained(threads))
        return;
    covey__wake_all(&threads->wakeup);
    covey__lock(&threads->lock);
    report_if_finished(threads);
    covey__unlock(&threads->lock);
}

/* The last of a host's threads reports the finish under the lock, and then is gone. */
void covey__threads_join(struct covey__backend *backend)
{
    struct covey__threads *threads = covey__threads_of(backend);
    covey__lock(&threads->lock);
    while (has_threads(threads))
        covey__slots_await_change(threads, COVEY_FOREVER);
    covey__unlock(&threads->lock);
    if (threads->has_left)
        pthread_join(threads->last_to_leave, NULL);
}
