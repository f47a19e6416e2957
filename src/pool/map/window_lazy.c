/*
 * Runs from a lazy input, whose next item may be long in coming or depend on an earlier result.
 *
 * The reading thread fills a run as it would from an array, and may get stuck in the input with the
 * run half full. So a timer thread submits the items of any run that it sees twice, which takes it
 * no help from the reader, and no lock of the host's. An input that has kept a run waiting gets a
 * job for each item until it has proved quick again.
 */
#include "pool/map/window_state.h"

#include "base/clock.h"
#include "pool/state.h"

#define TICK_NS COVEY_MS(1)
/* A read that takes longer dwarfs the cost of a job. */
#define QUICK_READ_NS 20000
/* So many quick reads in a row pay for the timer's thread. */
#define QUICK_READS 64

void covey__window_note_reads(struct covey__window *window, size_t items, int64_t taken_ns)
{
    bool is_quick = taken_ns <= (int64_t)items * QUICK_READ_NS;
    window->quick_reads = is_quick ? window->quick_reads + items : 0;
}

/* Says whether no item is left. If the pool refuses them, the reader will find that out too. */
static bool submit_so_far(struct covey__window *window, struct covey__run_writer *writer)
{
    atomic_store(&writer->is_late, true);
    struct covey__job *job = covey__run_take(writer, window->pool);
    size_t items = job ? covey__job_items(job) : 0;
    if (job && covey__window_submit(window, &job, 1) != COVEY_OK) {
        covey__job_destroy(window->pool, job);
        return true;
    }
    writer->taken += items;
    return writer->taken == atomic_load(&writer->count);
}

static void *keep_time(void *context)
{
    struct covey__window *window = context;
    struct covey__run_timer *timer = &window->timer;
    covey__thread_name(pthread_self(), window->pool->name, "runs");
    covey__lock(&window->submit_lock);
    for (uint64_t seen = 0; !timer->is_stopped;) {
        struct covey__run_writer *writer = timer->writer;
        bool is_news = timer->runs != seen;
        seen = timer->runs;
        /* The reader may commit one item just before it sees the flag, so a second look follows. */
        bool was_late = writer && atomic_load(&writer->is_late);
        bool is_submitted = writer && !is_news && submit_so_far(window, writer);
        timer->is_asleep = !is_news && (!writer || (was_late && is_submitted));
        struct covey__wait wait = covey__event_wait(
            &timer->changed, timer->is_asleep ? COVEY_FOREVER : covey__deadline(TICK_NS));
        covey__unlock(&window->submit_lock);
        covey__wait_asleep(&wait);
        covey__lock(&window->submit_lock);
    }
    covey__unlock(&window->submit_lock);
    return NULL;
}

bool covey__window_watch_run(struct covey__window *window, struct covey__run_writer *writer)
{
    struct covey__run_timer *timer = &window->timer;
    if (window->quick_reads < QUICK_READS)
        return false;
    if (!timer->has_thread) {
        timer->is_stopped = false;
        timer->has_thread = covey__thread_start(&timer->thread, keep_time, window, 0) == COVEY_OK;
    }
    if (!timer->has_thread) {
        window->quick_reads = 0;
        return false;
    }
    covey__lock(&window->submit_lock);
    timer->writer = writer;
    timer->runs++;
    bool wakes = timer->is_asleep;
    timer->is_asleep = false;
    covey__unlock(&window->submit_lock);
    if (wakes)
        covey__event_signal(&timer->changed);
    return true;
}

void covey__window_submit_read_items(struct covey__window *window)
{
    covey__lock(&window->submit_lock);
    if (window->timer.writer)
        submit_so_far(window, window->timer.writer);
    covey__unlock(&window->submit_lock);
}

void covey__window_unwatch_run(struct covey__window *window)
{
    covey__lock(&window->submit_lock);
    window->timer.writer = NULL;
    covey__unlock(&window->submit_lock);
}

/* The input may have forked, and its child has no such thread. */
void covey__window_stop_timer(struct covey__window *window)
{
    struct covey__run_timer *timer = &window->timer;
    if (!timer->has_thread || window->pool->fork_depth != covey__fork_depth)
        return;
    covey__lock(&window->submit_lock);
    timer->is_stopped = true;
    covey__unlock(&window->submit_lock);
    covey__event_signal(&timer->changed);
    pthread_join(timer->thread, NULL);
    timer->has_thread = false;
}
