/* A window's input: how far to read ahead, and what to wait for when that is far enough. */
#include "pool/map/window_state.h"

#include "base/clock.h"
#include "pool/state.h"

/* So many pending jobs keep the workers busy, and are still in a cache when they come back. */
#define AHEAD 1024
#define AHEAD_PER_WORKER 16
#define RUNS_AHEAD_PER_WORKER 8
#define CHUNKS_AHEAD_PER_WORKER 6
/* Items are not tiny if a batch of them is not back in this time. */
#define TINY_BATCH_NS 500000
/* A generator is read for this long at a time, and a read that takes longer is slow. */
#define READING_NS COVEY_MS(1)
/* A host's signal handlers and other threads wait this long for a pause. */
#define STRETCH_NS COVEY_MS(5)
#define STORAGE_RETRY_NS COVEY_MS(2)

/* How many more items the consumer lets it read. Called with the group's lock held. */
static size_t allowance(const struct covey__window *window)
{
    const struct covey__window_settings *settings = &window->settings;
    size_t out = (size_t)(window->group.next_index - window->taken);
    size_t most = settings->most ? settings->most : SIZE_MAX;
    if (settings->most_bytes) {
        size_t fitting = settings->most_bytes / (window->item_size + window->result_size + 1) + 1;
        most = covey__least(most, fitting > 2 * window->workers ? fitting : 2 * window->workers);
    }
    return out < most ? most - out : 0;
}

static int submit(struct covey__window *window, struct covey__job **jobs, size_t count)
{
    if (window->latest_run == 0)
        window->item_size = jobs[count - 1]->arg_size;
    covey__lock(&window->submit_lock);
    int status = covey__window_submit(window, jobs, count);
    covey__unlock(&window->submit_lock);
    for (size_t i = 0; status != COVEY_OK && i < count; i++) {
        if (window->settings.ops->refused)
            window->settings.ops->refused(window->settings.context, jobs[i]);
        covey__job_abandon(window->pool, jobs[i]);
    }
    return status;
}

/* After a run that an item has cut short, there may be more such items: a batch comes next. */
static int read_run(struct covey__window *window, size_t most, struct covey__job **job)
{
    struct covey__run_writer *writer = &window->writer;
    *writer = (struct covey__run_writer){.most = most, .item_size = window->item_size};
    int status = COVEY_OK;
    bool is_lazy = !window->settings.batches;
    if (most >= COVEY__SHORTEST_RUN &&
        (window->latest_run == 0 || window->latest_run >= COVEY__SHORTEST_RUN) &&
        (!is_lazy || covey__window_watch_run(window, writer))) {
        status = window->settings.ops->read_run(window->settings.context, writer);
        if (is_lazy)
            covey__window_unwatch_run(window);
    }
    size_t count = window->latest_run = covey__run_count(writer);
    if (count > 0)
        window->item_size = (writer->end - COVEY__FIRST_ENTRY) / count - sizeof(uint32_t);
    *job = covey__run_finish(writer, window->pool);
    return status;
}

/* Has the user make a run, or else a batch of jobs. */
static int read_jobs(struct covey__window *window, size_t most, size_t run_size,
                     struct covey__job **jobs, size_t *count)
{
    const struct covey__window_settings *settings = &window->settings;
    bool is_measured = window->takes_runs && !settings->batches;
    int64_t began = is_measured || window->reservation.may_block ? covey__now() : 0;
    if (window->reservation.may_block)
        atomic_store(&window->reservation.reading_since, began);
    int status = read_run(window, covey__least(most, run_size), jobs);
    size_t batch = settings->batches && !settings->has_chunks ? COVEY__WINDOW_BATCH : 1;
    if (jobs[0])
        *count = 1;
    else if (status == COVEY_OK && window->latest_run == 0)
        status = settings->ops->read(settings->context, jobs, covey__least(most, batch), count);
    if (window->reservation.may_block)
        atomic_store(&window->reservation.reading_since, 0);
    if (is_measured)
        covey__window_note_reads(window, window->latest_run > 0 ? window->latest_run : 1,
                                 covey__now() - began);
    return status;
}

static bool closes_input(const struct covey__window *window, int status)
{
    if (status == COVEY__EINTERRUPTED)
        return window->settings.reading == COVEY__READ_ON_DEMAND;
    return status != COVEY_OK && status != COVEY_ETIMEDOUT && status != COVEY__EFULL;
}

/* Gives what the user's `read` does, or the pool's refusal. */
static int read_batch(struct covey__window *window, size_t most, size_t run_size)
{
    const struct covey__window_settings *settings = &window->settings;
    struct covey__job *jobs[COVEY__WINDOW_BATCH];
    size_t count = 0;
    int status = read_jobs(window, most, run_size, jobs, &count);
    int submitted = count > 0 ? submit(window, jobs, count) : COVEY_OK;
    if (count > 0 && submitted == COVEY_OK && status != COVEY__EINTERRUPTED &&
        settings->ops->submitted)
        submitted = settings->ops->submitted(settings->context);
    if (closes_input(window, submitted))
        covey__window_close(window, submitted);
    if (submitted != COVEY_OK && status != COVEY__EINTERRUPTED)
        status = submitted;
    if (closes_input(window, status))
        covey__window_close(window, status);
    return status;
}

static int await_pool(struct covey__window *window, const struct covey__wait *wait)
{
    const struct covey__window_settings *settings = &window->settings;
    if (settings->ops->wait)
        return settings->ops->wait(settings->context, &window->pool->source, wait, false);
    covey__source_wait(&window->pool->source, wait, false);
    return COVEY_OK;
}

static int top_up(struct covey__window *window, int64_t deadline, bool is_first)
{
    bool is_timed = !window->settings.batches;
    for (int64_t began = 0, now = 0; atomic_load(&window->status) == COVEY_OK;) {
        covey__lock(&window->group.lock);
        size_t most = allowance(window);
        size_t run_size = covey__window_run_size(window);
        /* The first filling is complete, since the caller may count on what it has submitted. */
        bool awaits_room = !is_first && most < run_size && covey__window_has_next(window);
        window->takes_to_go = awaits_room ? run_size - most - 1 : 0;
        size_t out = (size_t)(window->group.next_index - window->taken);
        covey__unlock(&window->group.lock);
        if (most == 0 || window->takes_to_go > 0)
            break;
        if (now - began > READING_NS)
            return COVEY_OK;
        if (is_timed && began == 0)
            began = now = covey__now();

        struct covey__wait room = covey__event_wait(&window->pool->changed, deadline);
        int status = read_batch(window, most, run_size);
        /* A wide window measures its first items meanwhile, so that the rest can go in runs. */
        if (status == COVEY_OK && window->takes_runs && out >= AHEAD && most > AHEAD)
            status = covey__window_receive(window, 0);
        if (status == COVEY__EINTERRUPTED)
            return status;
        if (is_timed) {
            int64_t before = now;
            now = covey__now();
            window->slow_read_ns = now - before > READING_NS ? now - before : 0;
        }
        if (status == COVEY_ETIMEDOUT) {
            if (out > 0 || deadline == 0 || atomic_load(&window->group.pending_count) > 0)
                break;
            return await_pool(window, &room);
        }
    }
    return COVEY_ETIMEDOUT;
}

int covey__window_top_up(struct covey__window *window, int64_t deadline)
{
    return top_up(window, deadline, false);
}

/* Waits until a batch of the pending jobs has ended. */
static int await_workers(struct covey__window *window, struct covey__wait *wait)
{
    if (window->settings.reading == COVEY__READ_PACED)
        return covey__window_wait(window, wait, false);
    wait->deadline = covey__deadline(TINY_BATCH_NS);
    int status = covey__window_wait(window, wait, false);
    if (!covey__wait_over(wait))
        window->ahead *= 2;
    return status;
}

/* Whether it has fewer pending jobs than `wanted`. */
static bool has_fewer_jobs(struct covey__window *window, size_t wanted)
{
    struct covey__link *pending = &window->group.pending;
    covey__lock(&window->group.lock);
    for (struct covey__link *link = pending->next; link != pending && wanted > 0; link = link->next)
        wanted--;
    covey__unlock(&window->group.lock);
    return wanted > 0;
}

/*
 * One job may go without its argument. The next item is read only when that has been taken in. The
 * pool counts a chunk for all of its items, yet each worker needs one, and one more must be ready.
 */
static int await_budget(struct covey__window *window, bool *has_budget)
{
    covey_pool *pool = window->pool;
    struct covey__wait wait = covey__pool_watch(pool, true);
    *has_budget =
        covey__pool_wants_arguments(pool, &window->reservation, window->settings.priority) ||
        has_fewer_jobs(window, window->settings.has_chunks ? window->workers + 1 : 1);
    int status = *has_budget ? COVEY_OK : await_pool(window, &wait);
    covey__pool_unwatch(pool, true);
    return status;
}

/* Reads one batch, or waits once for what is in the way. */
static int feed_once(struct covey__window *window)
{
    struct covey__group *group = &window->group;
    size_t usual = AHEAD_PER_WORKER * window->workers;
    usual = usual > AHEAD ? usual : AHEAD;
    size_t in_runs = RUNS_AHEAD_PER_WORKER * window->workers * window->latest_run;
    usual = usual > in_runs ? usual : in_runs;
    size_t step = in_runs / 4 > COVEY__WINDOW_BATCH ? in_runs / 4 : COVEY__WINDOW_BATCH;
    covey__lock(&group->lock);
    struct covey__wait thinned = covey__event_wait(&group->thinned, COVEY_FOREVER);
    size_t most = allowance(window);
    size_t run_size = covey__window_run_size(window);
    size_t pending = atomic_load(&group->pending_count);
    if (pending < usual || window->ahead < usual)
        window->ahead = usual;
    group->low_water = pending >= window->ahead ? window->ahead - step : SIZE_MAX;
    if (window->settings.has_chunks)
        group->low_water = pending - 1;
    covey__unlock(&group->lock);

    if (atomic_load(&window->status) != COVEY_OK)
        return COVEY_OK;
    if (most == 0) {
        covey__reservation_give_way(window->pool, &window->reservation);
        return covey__window_wait(window, &thinned, false);
    }
    if (window->settings.has_chunks && window->settings.reading == COVEY__READ_PACED &&
        !has_fewer_jobs(window, CHUNKS_AHEAD_PER_WORKER * window->workers))
        return covey__window_wait(window, &thinned, false);
    if (pending >= window->ahead && !window->settings.has_chunks)
        return await_workers(window, &thinned);
    bool has_budget =
        window->settings.reading != COVEY__READ_PACED ||
        covey__pool_wants_arguments(window->pool, &window->reservation, window->settings.priority);
    int status = has_budget ? COVEY_OK : await_budget(window, &has_budget);
    if (!has_budget)
        return status;
    struct covey__wait room = covey__event_wait(&window->pool->changed, COVEY_FOREVER);
    status = read_batch(window, most, run_size);
    if (status == COVEY__EFULL)
        room.deadline = covey__deadline(STORAGE_RETRY_NS);
    if (status == COVEY_ETIMEDOUT || status == COVEY__EFULL)
        return await_pool(window, &room);
    return status == COVEY__EINTERRUPTED ? status : COVEY_OK;
}

int covey__window_feed(struct covey__window *window)
{
    const struct covey__window_settings *settings = &window->settings;
    if (settings->reading == COVEY__READ_ON_DEMAND) {
        int status;
        do
            status = top_up(window, 0, true);
        while (status == COVEY_OK && (settings->fills_at_first || !window->slow_read_ns));
        return status == COVEY__EINTERRUPTED ? status : COVEY_OK;
    }
    int status = COVEY_OK;
    int64_t pause_at = covey__deadline(STRETCH_NS);
    while (status == COVEY_OK && atomic_load(&window->status) == COVEY_OK) {
        status = feed_once(window);
        if (status == COVEY_OK && atomic_load(&window->status) == COVEY_OK)
            status = covey__window_receive(window, 0);
        if (status == COVEY_OK && settings->ops->wait && covey__passed(pause_at)) {
            status = settings->ops->wait(settings->context, NULL, NULL, false);
            pause_at = covey__deadline(STRETCH_NS);
        }
    }
    covey__window_stop_timer(window);
    return status;
}

/* A close that comes later finds the place, and gives it up. */
int covey__window_take_place(struct covey__window *window)
{
    covey__lock(&window->submit_lock);
    int status = atomic_load(&window->status) == COVEY_OK
                     ? covey__reservation_take_place(window->pool, &window->reservation)
                     : COVEY_OK;
    covey__unlock(&window->submit_lock);
    return status;
}

void covey__window_set_most(struct covey__window *window, size_t most)
{
    covey__lock(&window->group.lock);
    window->settings.most = most;
    covey__unlock(&window->group.lock);
    covey__event_signal(&window->group.thinned);
}

void covey__window_skip(struct covey__window *window, uint64_t count)
{
    covey__lock(&window->group.lock);
    window->group.next_index += count;
    window->received += count;
    window->taken += count;
    covey__unlock(&window->group.lock);
}

const struct covey__reservation *covey__window_reservation(struct covey__window *window)
{
    return &window->reservation;
}
