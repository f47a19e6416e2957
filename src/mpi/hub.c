/* The back end as the pool sees it. What needs a station is passed to the courier. */
#include "mpi/hub.h"

#include "os/memory.h"
#include "os/thread.h"

#include <limits.h>
#include <stdlib.h>

static void submit(struct covey__backend *backend, struct covey__job *const *jobs, size_t count)
{
    struct covey__hub *hub = covey__hub_of(backend);
    covey__lock(&hub->lock);
    bool was_empty = covey__list_empty(&hub->queue);
    for (size_t i = 0; i < count; i++)
        covey__list_insert(&hub->queue, &jobs[i]->link);
    covey__unlock(&hub->lock);
    if (was_empty)
        covey__event_signal(&hub->alarm);
}

/* Called with the lock held, which it lets go until the answer is there. Gives the verdict. */
static int ask(struct covey__hub *hub, struct covey__question *question)
{
    covey__list_insert(&hub->questions, &question->link);
    hub->unanswered++;
    covey__event_signal(&hub->alarm);
    while (!question->answered) {
        struct covey__wait wait = covey__event_wait(&hub->answered, COVEY_FOREVER);
        covey__unlock(&hub->lock);
        covey__wait_asleep(&wait);
        covey__lock(&hub->lock);
    }
    return question->verdict;
}

/* Follows a job that a recall moves about. `kind` is CANCEL or STOP. */
static bool withdraw(struct covey__hub *hub, struct covey__job *job, int kind)
{
    int verdict = COVEY__NOT_HERE;
    covey__lock(&hub->lock);
    while (verdict == COVEY__NOT_HERE) {
        uint8_t stage = atomic_load(&job->stage);
        if (stage == COVEY__IN_QUEUE) {
            covey__list_remove(&job->link);
            covey__deal_end(hub, job, COVEY_ECANCELLED);
            verdict = COVEY__GRANTED;
        } else if (stage == COVEY__OVER || (stage == COVEY__AT_WORK && kind == COVEY__CANCEL)) {
            verdict = COVEY__REFUSED;
        } else {
            verdict = ask(hub, &(struct covey__question){.kind = kind, .job = job});
        }
    }
    covey__unlock(&hub->lock);
    return verdict == COVEY__GRANTED;
}

static bool cancel(struct covey__backend *backend, struct covey__job *job)
{
    return withdraw(covey__hub_of(backend), job, COVEY__CANCEL);
}

static bool stop(struct covey__backend *backend, struct covey__job *job)
{
    return withdraw(covey__hub_of(backend), job, COVEY__STOP);
}

static bool started(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__hub *hub = covey__hub_of(backend);
    covey__lock(&hub->lock);
    bool has_started = atomic_load(&job->stage) >= COVEY__AT_WORK;
    covey__unlock(&hub->lock);
    return has_started;
}

/* No result is less than a round trip away, so a spin would only keep a CPU from the courier. */
static void wait_for(struct covey__backend *backend, const struct covey__wait *wait, bool exclusive)
{
    (void)backend;
    (void)exclusive;
    covey__wait_asleep(wait);
}

static void shut_down(struct covey__backend *backend)
{
    struct covey__hub *hub = covey__hub_of(backend);
    covey__lock(&hub->lock);
    covey__deal_sweep(hub);
    covey__unlock(&hub->lock);
    covey__event_signal(&hub->alarm);
}

static void pool_stats(struct covey__backend *backend, covey_pool_report *report)
{
    struct covey__hub *hub = covey__hub_of(backend);
    covey__lock(&hub->lock);
    for (int rank = 0; rank < hub->ranks; rank++) {
        report->running += hub->posts[rank].running;
        report->retries += hub->posts[rank].counts.retries;
        report->restarts += hub->posts[rank].counts.restarts;
    }
    covey__unlock(&hub->lock);
}

/* Workers are numbered through the ranks in order. */
static void worker_stats(struct covey__backend *backend, int index, covey_worker_report *report)
{
    struct covey__hub *hub = covey__hub_of(backend);
    struct covey__question question = {.kind = COVEY__INSPECT, .worker = index, .report = report};
    while ((size_t)question.worker >= hub->posts[question.rank].workers)
        question.worker -= (int)hub->posts[question.rank++].workers;
    covey__lock(&hub->lock);
    if (!hub->posts[question.rank].closed)
        ask(hub, &question);
    covey__unlock(&hub->lock);
}

static void join(struct covey__backend *backend)
{
    struct covey__hub *hub = covey__hub_of(backend);
    covey__lock(&hub->lock);
    hub->freed = true;
    covey__unlock(&hub->lock);
    covey__event_signal(&hub->alarm);
    pthread_join(hub->courier, NULL);
    covey__rank_leave(hub->rank);
}

static void destroy(struct covey__backend *backend)
{
    struct covey__hub *hub = covey__hub_of(backend);
    covey__stock_close(&hub->stock);
    for (int rank = 0; rank < hub->ranks; rank++) {
        free(hub->posts[rank].jobs);
        free(hub->posts[rank].free_slots);
    }
    free(hub->posts);
    free(hub);
}

static const struct covey__backend_ops hub_ops = {
    .store = covey__stock_store,
    .discard = covey__stock_discard,
    .prepare = covey__stock_prepare,
    .submit = submit,
    .cancel = cancel,
    .stop = stop,
    .started = started,
    .wait = wait_for,
    .shut_down = shut_down,
    .pool_stats = pool_stats,
    .worker_stats = worker_stats,
    .join = join,
    .destroy = destroy,
};

static int open_post(struct covey__hub *hub, struct covey__post *post, int workers)
{
    covey__list_init(&post->questions);
    post->closed = workers == 0;
    if (post->closed)
        return COVEY_OK;
    if (workers > INT_MAX - hub->base.workers)
        return covey__error(COVEY_ETOOBIG, "the ranks have more than %d workers", INT_MAX);
    hub->base.workers += workers;
    hub->open_posts++;
    post->workers = (size_t)workers;
    post->jobs = calloc(post->workers * COVEY__SLOTS_PER_WORKER, sizeof(struct covey__job *));
    post->free_slots = calloc(post->workers * COVEY__SLOTS_PER_WORKER, sizeof *post->free_slots);
    return post->jobs && post->free_slots ? COVEY_OK : covey__system_error(ENOMEM, "make a pool");
}

static int open_posts(struct covey__hub *hub)
{
    hub->posts = calloc((size_t)hub->rank->count, sizeof *hub->posts);
    if (!hub->posts)
        return covey__system_error(ENOMEM, "make a pool");
    hub->ranks = hub->rank->count;
    hub->base.workers = 0;
    int status = COVEY_OK;
    for (int rank = 0; rank < hub->ranks && status == COVEY_OK; rank++)
        status = open_post(hub, &hub->posts[rank], hub->rank->workers[rank]);
    return status;
}

int covey__hub_new(struct covey__backend **backend, const struct covey__backend *base,
                   const covey_pool_options *options, void *context)
{
    struct covey__hub *hub = covey__new_aligned(1, sizeof *hub);
    if (!hub)
        return covey__system_error(ENOMEM, "make a pool");
    hub->base = *base;
    hub->base.ops = &hub_ops;
    hub->rank = context;
    covey__list_init(&hub->queue);
    covey__list_init(&hub->questions);
    *backend = &hub->base;
    int status = open_posts(hub);
    if (status == COVEY_OK)
        status = covey__thread_start(&hub->courier, covey__courier_run, hub, 0);
    if (status == COVEY_OK) {
        covey__thread_name(hub->courier, options->name, "mpi");
    } else {
        destroy(*backend);
        *backend = NULL;
    }
    return status;
}
