/* Runs on threads: committing an item, cutting a run, and the timer that sees stalls. */
#include "backend/thread/threads.h"

#include "base/clock.h"
#include "base/copy.h"

#define TICK_NS COVEY_MS(1)
/* A list has room for results of this size. With larger ones the run is cut when it is full. */
#define USUAL_RESULT 24
/* In a run's progress: its worker may start no further item. */
#define CUT ((size_t)1 << 31)

enum rest {
    QUEUE_WHOLE,
    QUEUE_IN_HALVES, /* so that slow items soon reach every worker */
    CANCEL
};

static struct covey__frame *frame_at(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__frame, run.link);
}

static void split(struct covey__threads *threads, struct covey__job *job, struct covey__job *part,
                  size_t count, enum covey__side side)
{
    threads->base.events->split(threads->base.pool, job, part, count, side);
    atomic_store(&part->stage, side == COVEY__FRONT ? COVEY__JOB_OVER : COVEY__JOB_QUEUED);
}

/* No clock is read for an item, so each counts as having taken the average time. */
static void end_finished(struct covey__frame *frame, struct covey__job *piece, size_t finished)
{
    struct covey__frame_run *run = &frame->run;
    split(frame->threads, frame->job, piece, finished, COVEY__FRONT);
    covey__job_run(piece)->has_list = true;
    covey_future *future = &piece->future;
    future->payload = run->results;
    future->size = run->results_size;
    atomic_init(&future->snapshot, NULL);
    future->attempts = 1;
    future->pid = frame->threads->pid;
    future->queued_ns = frame->started - piece->submitted_ns;
    future->run_ns = (covey__now() - frame->started) / (int64_t)(finished + 1);
    frame->started += future->run_ns * (int64_t)finished;
    covey__threads_end_job(frame->threads, piece, COVEY_OK);
}

static void give_up_rest(struct covey__frame *frame, struct covey__job *piece, size_t count,
                         enum rest rest)
{
    struct covey__threads *threads = frame->threads;
    split(threads, frame->job, piece, count, COVEY__BACK);
    int mode = atomic_load(&threads->base.mode);
    if (rest == CANCEL || mode >= COVEY__CANCELLING) {
        atomic_store(&piece->stage, COVEY__JOB_OVER);
        covey__threads_end_job(threads, piece, covey__shutdown_status(mode, false));
        return;
    }
    struct covey__queue *queue = &threads->queues[piece->position];
    struct covey__job *half = rest == QUEUE_IN_HALVES && count > 1 ? covey__piece_new(piece) : NULL;
    if (half) {
        split(threads, piece, half, count / 2, COVEY__BACK);
        covey__queue_put_back(queue, half);
    }
    covey__queue_put_back(queue, piece);
    covey__wake_one(&threads->wakeup);
}

/* Called with the queue's lock held. If memory is short, it leaves the run as it is. */
static void cut(struct covey__frame *frame, enum rest rest)
{
    struct covey__frame_run *run = &frame->run;
    struct covey__job *job = frame->job;
    struct covey__job *front = covey__piece_new(job);
    struct covey__job *back = front ? covey__piece_new(job) : NULL;
    if (!back) {
        if (front)
            covey__piece_free(job, front);
        return;
    }
    covey__lock(&run->lock);
    size_t finished = atomic_fetch_or(&run->progress, CUT) & ~CUT;
    if (finished > 0 && run->arguments) {
        end_finished(frame, front, finished);
    } else {
        if (finished > 0)
            frame->threads->base.events->progressed(frame->threads->base.pool, job, finished);
        covey__buffer_free(run->results);
        covey__piece_free(job, front);
    }
    if (finished + 1 < run->count)
        give_up_rest(frame, back, run->count - finished - 1, rest);
    else
        covey__piece_free(job, back);
    covey__unlock(&run->lock);
    covey__list_remove(&run->link);
    covey__list_init(&run->link);
}

/* Cuts all runs, or those that it has seen before. Says whether there were any. */
static bool cut_each(struct covey__threads *threads, bool only_stalled)
{
    bool any = false;
    for (int i = 0; i < threads->queue_count; i++) {
        struct covey__queue *queue = &threads->queues[i];
        covey__lock(&queue->lock);
        for (struct covey__link *next, *link = queue->runs.next; link != &queue->runs;
             link = next) {
            next = link->next;
            any = true;
            if (only_stalled && !frame_at(link)->run.was_seen)
                frame_at(link)->run.was_seen = true;
            else
                cut(frame_at(link), only_stalled ? QUEUE_IN_HALVES : QUEUE_WHOLE);
        }
        covey__unlock(&queue->lock);
    }
    return any;
}

void covey__threads_cut_runs(struct covey__threads *threads)
{
    cut_each(threads, false);
}

bool covey__threads_have_runs(struct covey__threads *threads)
{
    bool any = false;
    for (int i = 0; i < threads->queue_count && !any; i++) {
        covey__lock(&threads->queues[i].lock);
        any = !covey__list_empty(&threads->queues[i].runs);
        covey__unlock(&threads->queues[i].lock);
    }
    return any;
}

void covey__queue_cancel_rest(struct covey__queue *queue, const struct covey__job *job)
{
    struct covey__link *link = queue->runs.next;
    while (link != &queue->runs && frame_at(link)->job != job)
        link = link->next;
    if (link != &queue->runs)
        cut(frame_at(link), CANCEL);
}

/* It sleeps for good only if a look has found no run, and none has been claimed since. */
static void *look_for_stalls(void *context)
{
    struct covey__threads *threads = context;
    struct covey__stall_timer *timer = &threads->timer;
    covey__thread_name(pthread_self(), threads->name, "stalls");
    for (uint64_t seen = 0;;) {
        bool any = cut_each(threads, true);
        covey__lock(&timer->lock);
        bool is_stopped = timer->is_stopped;
        timer->is_asleep = !any && timer->claims == seen;
        seen = timer->claims;
        struct covey__wait wait = covey__event_wait(
            &timer->changed, timer->is_asleep ? COVEY_FOREVER : covey__deadline(TICK_NS));
        covey__unlock(&timer->lock);
        if (is_stopped)
            return NULL;
        covey__wait_asleep(&wait);
    }
}

/* Returns false if the system refuses the timer's thread. */
static bool ask_for_watch(struct covey__threads *threads)
{
    struct covey__stall_timer *timer = &threads->timer;
    covey__lock(&timer->lock);
    if (!timer->has_thread)
        timer->has_thread =
            covey__thread_start(&timer->thread, look_for_stalls, threads, 0) == COVEY_OK;
    bool is_watched = timer->has_thread;
    if (timer->is_asleep)
        covey__event_signal(&timer->changed);
    timer->is_asleep = false;
    timer->claims++;
    covey__unlock(&timer->lock);
    return is_watched;
}

void covey__threads_stop_timer(struct covey__threads *threads)
{
    struct covey__stall_timer *timer = &threads->timer;
    covey__lock(&timer->lock);
    bool must_join = timer->has_thread && !timer->is_stopped;
    timer->is_stopped = true;
    covey__unlock(&timer->lock);
    covey__event_signal(&timer->changed);
    if (must_join)
        pthread_join(timer->thread, NULL);
}

void covey__frame_claim_run(struct covey__frame *frame, struct covey__queue *queue)
{
    const struct covey__run *claimed = covey__job_run(frame->job);
    struct covey__frame_run *run = &frame->run;
    *run = (struct covey__frame_run){.is_active = claimed->count > 1,
                                     .next_argument = COVEY__FIRST_ENTRY,
                                     .results_size = COVEY__FIRST_ENTRY};
    if (claimed->kind == COVEY__ENTRIES)
        run->arguments = claimed->arguments->blob.data;
    else
        run->next_argument = claimed->first;
    for (size_t size, i = 0; run->arguments && i < claimed->first; i++)
        covey__entry_next(run->arguments, &run->next_argument, &size);
    if (!run->is_active)
        return;
    covey__list_insert(&queue->runs, &run->link);
    run->count = claimed->count;
    if (!ask_for_watch(frame->threads))
        atomic_store(&run->progress, CUT);
    if (!run->arguments)
        return;
    run->results_capacity = COVEY__FIRST_ENTRY + run->count * covey__entry_length(USUAL_RESULT) +
                            covey__entry_length(COVEY__LARGEST_LISTED_RESULT);
    run->results = covey__buffer_new(frame->threads->base.buffer_cache, run->results_capacity);
    if (!run->results)
        atomic_store(&run->progress, CUT);
}

void covey__frame_load_item(struct covey__frame *frame)
{
    struct covey__frame_run *run = &frame->run;
    if (run->arguments) {
        frame->task.arg = covey__entry_next(run->arguments, &run->next_argument, &frame->task.size);
    } else {
        run->index = run->next_argument++;
        frame->task.arg = &run->index;
        frame->task.size = sizeof run->index;
    }
}

static bool keep_result(struct covey__frame_run *run, const covey_task *task)
{
    size_t size = task->payload_size;
    if (size > COVEY__LARGEST_LISTED_RESULT ||
        run->results_size + covey__entry_length(size) > run->results_capacity)
        return false;
    void *entry = covey__entry_add(run->results, &run->results_size, size);
    if (size > 0)
        covey__copy(entry, task->payload, size);
    return true;
}

/* R2. A list changes hands at a cut, so an entry is committed under the lock. */
bool covey__frame_commit(struct covey__frame *frame)
{
    struct covey__frame_run *run = &frame->run;
    size_t finished = atomic_load(&run->progress);
    if (finished + 1 >= run->count) /* which holds with CUT too */
        return false;
    if (!run->arguments)
        return atomic_compare_exchange_strong(&run->progress, &finished, finished + 1);
    covey__lock(&run->lock);
    bool goes_on = atomic_load(&run->progress) == finished && keep_result(run, &frame->task);
    if (goes_on) /* relaxed: the lock orders it */
        atomic_store_explicit(&run->progress, finished + 1, memory_order_relaxed);
    covey__unlock(&run->lock);
    return goes_on;
}

/* An item has run, and its outcome needs a job. So if memory is short, this waits for some. */
void covey__frame_leave_run(struct covey__frame *frame, bool has_failed)
{
    enum rest rest = has_failed && !frame->run.arguments ? CANCEL : QUEUE_WHOLE;
    struct covey__queue *queue = &frame->threads->queues[frame->job->position];
    while (frame->run.is_active) {
        covey__lock(&queue->lock);
        if (!covey__list_empty(&frame->run.link))
            cut(frame, rest);
        frame->run.is_active = !covey__list_empty(&frame->run.link);
        covey__unlock(&queue->lock);
        if (frame->run.is_active)
            covey__sleep(TICK_NS);
    }
}
