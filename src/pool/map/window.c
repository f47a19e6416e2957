/* A window's jobs: submitting them, waiting for them, and receiving those that have ended. */
#include "pool/map/window_state.h"

#include "base/clock.h"
#include "pool/state.h"

#include <stdlib.h>

/* The most bytes that are received in one batch, so that the first outcome is not held up. */
#define RECEIVE_BYTES ((size_t)64 << 10)

int covey__window_new(struct covey__window **window, covey_pool *pool,
                      const struct covey__window_settings *settings)
{
    struct covey__window *made = calloc(1, sizeof *made);
    if (!made)
        return covey__system_error(ENOMEM, "make a map");
    made->settings = *settings;
    made->pool = pool;
    made->workers = (size_t)pool->backend->workers;
    made->host_event = pool->host_event;
    made->takes_runs = settings->ops->read_run && !settings->has_chunks &&
                       (settings->batches || settings->reading != COVEY__READ_ON_DEMAND) &&
                       covey__pool_takes_runs(pool);
    covey__group_init(&made->group);
    made->group.context = settings->context;
    made->group.wakes_host = settings->wakes_host;
    made->reservation.priority = settings->priority;
    /* A program may count on the order of a single worker's tasks, so none ever overtakes there. */
    bool gives_way = settings->keeps_place && pool->backend->size != 1;
    made->reservation.may_block = gives_way && settings->input != COVEY__INPUT_IN_MEMORY;
    made->reservation.may_be_endless = gives_way && settings->input == COVEY__INPUT_UNSIZED;
    int status = settings->keeps_open
                     ? covey__reservation_begin(pool, &made->reservation, settings->keeps_place)
                     : covey__pool_check_open(pool, NULL);
    if (status == COVEY_OK)
        *window = made;
    else
        free(made);
    return status;
}

static void destroy(struct covey__group *group)
{
    free(COVEY__CONTAINER(group, struct covey__window, group));
}

void covey__window_free(struct covey__window *window)
{
    covey__window_close(window, COVEY_ECLOSED);
    covey__window_discard(window);
    covey__group_abandon(&window->group, destroy);
}

struct covey__group *covey__window_group(struct covey__window *window)
{
    return &window->group;
}

/* Makes room in the ring for so many more items. */
static int reserve(struct covey__window *window, size_t count)
{
    int status = COVEY_OK;
    covey__lock(&window->group.lock);
    uint64_t end = window->group.next_index;
    if (!window->discards && end + count - window->taken > window->capacity) {
        size_t capacity = window->capacity ? 2 * window->capacity : 8;
        while (end + count - window->taken > capacity)
            capacity *= 2;
        struct covey__outcome *ring = calloc(capacity, sizeof *ring);
        for (uint64_t position = window->taken; ring && position < end; position++)
            ring[position & (capacity - 1)] = *covey__window_outcome(window, position);
        if (ring) {
            free(window->ring);
            window->ring = ring;
            window->capacity = capacity;
        } else {
            status = covey__system_error(ENOMEM, "submit a map's item");
        }
    }
    covey__unlock(&window->group.lock);
    return status;
}

int covey__window_submit(struct covey__window *window, struct covey__job **jobs, size_t count)
{
    size_t items = covey__jobs_items(jobs, count);
    int status = atomic_load(&window->status);
    if (status == COVEY_OK)
        status = reserve(window, items);
    if (status == COVEY_OK)
        status = covey__pool_submit(window->pool, &window->reservation, jobs, count);
    if (atomic_load(&window->group.pending_count) <= items)
        covey__event_signal(
            &window->group.arrived); /* a consumer may have had no job to wait for */
    return status;
}

int covey__window_put(struct covey__window *window, void *value)
{
    struct covey__group *group = &window->group;
    covey__lock(&window->submit_lock);
    int status = atomic_load(&window->status);
    if (status == COVEY_OK)
        status = reserve(window, 1);
    bool is_kept = false;
    if (status == COVEY_OK) {
        covey__lock(&group->lock);
        uint64_t index = group->next_index++;
        uint64_t position = window->settings.as_completed ? window->received : index;
        window->received++;
        is_kept = !window->discards;
        if (is_kept)
            *covey__window_outcome(window, position) =
                (struct covey__outcome){.value = value, .index = index & INT64_MAX};
        else
            window->taken = window->received;
        covey__unlock(&group->lock);
    }
    covey__unlock(&window->submit_lock);
    if (is_kept)
        covey__event_signal(&group->arrived);
    else
        window->settings.ops->discard(value);
    return status;
}

void covey__window_discard(struct covey__window *window)
{
    covey__lock(&window->group.lock);
    struct covey__outcome *ring = window->ring;
    size_t capacity = window->capacity;
    window->ring = NULL;
    window->capacity = 0;
    window->discards = window->group.only_last = true;
    window->taken = window->received;
    covey__unlock(&window->group.lock);
    for (size_t i = 0; i < capacity; i++) {
        if (ring[i].value)
            window->settings.ops->discard(ring[i].value);
    }
    free(ring);
}

int covey__window_visit(struct covey__window *window, int (*visit)(void *value, void *context),
                        void *context)
{
    int result = 0;
    covey__lock(&window->group.lock);
    for (size_t i = 0; i < window->capacity && result == 0; i++) {
        if (window->ring[i].value)
            result = visit(window->ring[i].value, context);
    }
    covey__unlock(&window->group.lock);
    return result;
}

/* Called with the lock held. */
static bool has_received_all(struct covey__window *window)
{
    return atomic_load(&window->status) != COVEY_OK && window->received == window->group.next_index;
}

void covey__window_check_complete(struct covey__window *window)
{
    covey__lock(&window->group.lock);
    bool is_news = !window->is_complete && has_received_all(window);
    window->is_complete |= is_news;
    covey__unlock(&window->group.lock);
    if (is_news) {
        covey__event_signal(&window->group.arrived);
        if (window->settings.ops->complete)
            window->settings.ops->complete(window->settings.context);
    }
}

/* Takes one run, or a batch of other jobs. */
static size_t take_ended(struct covey__window *window, struct covey__job **jobs)
{
    struct covey__link *ended = &window->group.ended;
    size_t count = 0;
    covey__lock(&window->group.lock);
    for (size_t bytes = 0;
         count < COVEY__WINDOW_BATCH && bytes < RECEIVE_BYTES && !covey__list_empty(ended);) {
        if (count > 0 &&
            (covey__job_run(jobs[0]) || covey__job_run(covey__member_job(ended->next))))
            break;
        struct covey__job *job = jobs[count++] = covey__member_job(covey__list_pop(ended));
        bytes += window->result_size = job->future.size / covey__job_items(job);
        covey__window_measure(window, job);
    }
    window->receiving += count;
    covey__unlock(&window->group.lock);
    return count;
}

/* What a receiver has made of the jobs that it took. */
struct delivery {
    struct covey__job **jobs;
    size_t taken;
    size_t used; /* the jobs after these go back */
    const struct covey__outcome *outcomes;
    size_t outcome_count;
    size_t further_items;  /* that a chunk's one outcome stands for */
    size_t finished_early; /* of its items */
};

static void deliver(struct covey__window *window, struct delivery delivery)
{
    struct covey__group *group = &window->group;
    const struct covey__outcome *outcomes = delivery.outcomes;
    covey__lock(&group->lock);
    bool discards = window->discards;
    for (size_t i = 0; i < delivery.outcome_count && !discards; i++)
        *covey__window_outcome(window, window->settings.as_completed ? window->received + i
                                                                     : outcomes[i].index) =
            outcomes[i];
    window->received += delivery.outcome_count + delivery.further_items;
    window->taken = discards ? window->received : window->taken;
    group->finished_early -= delivery.finished_early;
    window->receiving -= delivery.taken;
    for (size_t i = delivery.taken; i > delivery.used; i--)
        covey__list_insert(group->ended.next, &covey__job_member(delivery.jobs[i - 1])->link);
    bool has_returned = delivery.used < delivery.taken;
    /*
     * A host may have gone to sleep since the last job ended, and this receiver may never be back.
     */
    bool wakes_host = has_returned && window->host_event && covey__list_empty(&group->pending);
    bool may_be_complete = has_received_all(window);
    covey__unlock(&group->lock);

    if (!discards || has_returned)
        covey__event_signal(&group->arrived);
    if (wakes_host)
        covey__event_signal(window->host_event);
    if (may_be_complete)
        covey__window_check_complete(window);
    for (size_t i = 0; i < delivery.outcome_count && discards; i++) {
        if (outcomes[i].value)
            window->settings.ops->discard(outcomes[i].value);
    }
}

static int receive_run(struct covey__window *window, struct covey__job *job)
{
    struct covey__outcome outcomes[COVEY__RECEIVED_AT_ONCE];
    size_t done = 0;
    covey__member_await_end(job);
    int status = covey__window_receive_run(window, job, outcomes, &done);
    bool is_used = covey__job_items(job) == 0;
    deliver(window, (struct delivery){&job, 1, is_used, outcomes, .outcome_count = done});
    if (is_used)
        covey_future_free(&job->future);
    return status;
}

int covey__window_receive_batch(struct covey__window *window)
{
    struct covey__job *jobs[COVEY__WINDOW_BATCH];
    struct covey__outcome outcomes[COVEY__WINDOW_BATCH];
    size_t count = take_ended(window, jobs);
    if (count == 0)
        return COVEY_EEND;
    const struct covey__run *chunk = covey__job_chunk(jobs[0]);
    if (covey__job_run(jobs[0]) && !chunk)
        return receive_run(window, jobs[0]);
    for (size_t i = 0; i < count; i++) {
        covey__member_await_end(jobs[i]);
        outcomes[i] = (struct covey__outcome){.index = covey__job_member(jobs[i])->index};
    }
    size_t further_items = chunk ? chunk->count - 1 : 0; /* `receive` frees the job */
    size_t finished_early = chunk ? chunk->finished : 0;
    size_t done = 0;
    int status =
        window->settings.ops->receive(window->settings.context, jobs, outcomes, count, &done);
    deliver(window, (struct delivery){jobs, count, done, outcomes, done,
                                      done > 0 ? further_items : 0, done > 0 ? finished_early : 0});
    return status;
}

int covey__window_receive(struct covey__window *window, int64_t deadline)
{
    int status;
    do
        status = covey__window_receive_batch(window);
    while (status == COVEY_OK || (status == COVEY_ETIMEDOUT && !covey__passed(deadline)));
    return status == COVEY__EINTERRUPTED ? status : COVEY_OK;
}

/* A reference to the oldest pending job or, with `untried`, to one for a worker thread to run. */
static covey_future *pending_future(struct covey__window *window, bool untried)
{
    struct covey__link *pending = &window->group.pending;
    covey_future *future = NULL;
    covey__lock(&window->group.lock);
    for (struct covey__link *link = pending->next; link != pending && !future; link = link->next) {
        struct covey__job *job = covey__member_job(link);
        if (!untried || !job->tried)
            future = covey_future_ref(&job->future);
        job->tried |= untried;
        if (!window->settings.as_completed)
            break;
    }
    covey__unlock(&window->group.lock);
    return future;
}

/* The pool may have been freed, so the wait reaches it only through a job that is pending. */
int covey__window_wait(struct covey__window *window, const struct covey__wait *wait, bool exclusive)
{
    covey_future *to_run =
        covey__thread_runs_tasks() && wait->deadline != 0 ? pending_future(window, true) : NULL;
    covey_future *future = to_run ? to_run : pending_future(window, false);
    struct covey__source *source = future ? covey__future_source(future) : NULL;
    const struct covey__window_settings *settings = &window->settings;
    int status = COVEY_OK;
    if (source && to_run)
        source->ops->run_here(source, future);
    else if (future && !source)
        status = COVEY_OK; /* it has just ended */
    else if (settings->ops->wait)
        status = settings->ops->wait(settings->context, source, wait, exclusive && source);
    else
        covey__source_wait(source, wait, exclusive && source);
    if (source)
        covey__source_release(source);
    covey_future_free(future);
    return status;
}

/* The reservation goes last, so that the pool cannot finish before the user has heard. */
bool covey__window_close(struct covey__window *window, int status)
{
    struct covey__group *group = &window->group;
    covey__lock(&window->submit_lock);
    covey__lock(&group->lock);
    bool was_open = atomic_load(&window->status) == COVEY_OK;
    if (was_open)
        atomic_store(&window->status, status);
    covey__unlock(&group->lock);
    covey__unlock(&window->submit_lock);
    if (was_open) {
        covey__event_signal(&group->thinned);
        covey__event_signal(&window->pool->changed);
        covey__window_check_complete(window);
        covey__reservation_end(window->pool, &window->reservation);
    }
    return was_open;
}

int covey__window_status(struct covey__window *window)
{
    return atomic_load(&window->status);
}

bool covey__window_cancel(struct covey__window *window, uint64_t from_index, uint64_t to_index,
                          bool stop)
{
    covey__lock(&window->submit_lock);
    bool any = covey__group_cancel(&window->group, from_index, to_index, stop);
    covey__unlock(&window->submit_lock);
    return any;
}

uint64_t covey__window_done(struct covey__window *window)
{
    covey__lock(&window->group.lock);
    uint64_t done = window->received + window->group.finished_early;
    covey__unlock(&window->group.lock);
    return done;
}

bool covey__window_has_ended(struct covey__window *window)
{
    covey__lock(&window->group.lock);
    bool has_ended =
        atomic_load(&window->status) != COVEY_OK && covey__list_empty(&window->group.pending);
    covey__unlock(&window->group.lock);
    return has_ended;
}
