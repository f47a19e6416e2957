/* The hub's thread: it reads the stations' reports, gives their orders, and works rank 0's own. */
#include "mpi/hub.h"

#include "mpi/pace.h"
#include "os/clock.h"
#include "os/error.h"

/* Gives the job's status. It lets the lock go for a large payload. */
static int take_payload(struct covey__hub *hub, const struct covey__note *note,
                        struct covey__job *job, int status)
{
    struct covey__wire *wire = &hub->rank->orders;
    size_t size = (size_t)note->payload_size;
    if (size > COVEY__SMALL_PAYLOAD)
        covey__unlock(&hub->lock);
    char *place =
        covey__future_reserve(&job->future, hub->base.buffer_cache, size + (status != COVEY_OK));
    covey__wire_take(wire, note, place);
    if (size > COVEY__SMALL_PAYLOAD)
        covey__lock(&hub->lock);

    if (place && status != COVEY_OK) {
        place[size] = '\0';
        job->future.size = size;
        /* A pid, or a failure to deliver the task, means little without its machine. */
        if (status == COVEY_ECRASHED || (status == COVEY_EFAILED && job->future.attempts == 0))
            covey__future_format(&job->future, "rank %d: %s", wire->source, place);
    } else if (!place && status == COVEY_OK) {
        covey__future_format(&job->future, "there is no memory for the task's result of %zu bytes",
                             size);
        job->future.code = COVEY_ENOMEM;
        return COVEY_EFAILED;
    }
    return status;
}

static void end_job(struct covey__hub *hub, struct covey__post *post,
                    const struct covey__note *note, int64_t now)
{
    const struct covey__ending *ending = covey__note_body(note);
    struct covey__job *job = post->jobs[note->slot];
    covey_future *future = &job->future;
    int64_t queued_ns = now - ending->age_ns - job->submitted_ns;
    future->queued_ns = queued_ns > 0 ? queued_ns : 0;
    future->run_ns = ending->run_ns;
    future->code = ending->code;
    future->pid = ending->pid;
    future->attempts = ending->attempts;
    future->exit_code = ending->exit_code;
    future->signal = (uint8_t)ending->signal;
    if (ending->attempts > 0)
        covey__deal_moved(hub, post, ending->run_ns, now);
    else if (ending->status == COVEY_ECANCELLED && post->held > post->workers)
        covey__deal_stall(post, now);
    int status = take_payload(hub, note, job, ending->status);
    covey__deal_end(hub, covey__deal_take(post, note->slot), status);
}

static void requeue(struct covey__hub *hub, struct covey__post *post, uint32_t slot, int64_t now)
{
    struct covey__job *job = covey__deal_take(post, slot);
    covey__hub_stage(job, COVEY__IN_QUEUE);
    covey__list_insert(hub->queue.next, &job->link);
    covey__deal_stall(post, now);
}

static struct covey__question *take_question(struct covey__link *list)
{
    struct covey__question *question = COVEY__CONTAINER(list->next, struct covey__question, link);
    covey__list_remove(&question->link);
    return question;
}

static void answer(struct covey__hub *hub, struct covey__question *question, int verdict)
{
    question->verdict = verdict;
    question->answered = true;
    hub->unanswered--;
    covey__event_signal(&hub->answered);
}

static void take_answer(struct covey__hub *hub, struct covey__post *post,
                        const struct covey__note *note)
{
    struct covey__question *question = take_question(&post->questions);
    if (question->report)
        *question->report = *(const covey_worker_report *)covey__note_body(note);
    answer(hub, question, (int)note->slot);
}

static void break_pool(struct covey__hub *hub, const struct covey__note *note)
{
    covey__set_error("rank %d: %s", hub->rank->orders.source, covey__note_text(note));
    hub->base.events->broken(hub->base.pool, covey_last_error());
}

static void take_report(struct covey__hub *hub, struct covey__post *post,
                        const struct covey__note *note, int64_t now)
{
    switch (note->kind) {
    case COVEY__STARTED:
        covey__hub_stage(post->jobs[note->slot], COVEY__AT_WORK);
        post->running++;
        covey__deal_moved(hub, post, -1, now);
        break;
    case COVEY__ENDED:
        end_job(hub, post, note, now);
        break;
    case COVEY__RETURNED:
        requeue(hub, post, note->slot, now);
        break;
    case COVEY__RECALLED:
        post->recalling = false;
        break;
    case COVEY__ANSWER:
        take_answer(hub, post, note);
        break;
    case COVEY__COUNTS:
        post->counts = *(const struct covey__counts *)covey__note_body(note);
        break;
    case COVEY__POOL_BROKE:
        break_pool(hub, note);
        break;
    default:
        post->closed = true;
        if (--hub->open_posts == 0)
            hub->base.events->finished(hub->base.pool);
    }
}

/* About one batch from each rank, so that a deal is neither long in coming nor made too often. */
static bool read_reports(struct covey__hub *hub)
{
    struct covey__wire *wire = &hub->rank->orders;
    int batches = 0;
    for (; batches < hub->ranks && covey__wire_receive(wire); batches++) {
        int64_t now = covey__now();
        covey__lock(&hub->lock);
        for (const struct covey__note *note; (note = covey__wire_next(wire));)
            take_report(hub, &hub->posts[wire->source], note, now);
        covey__unlock(&hub->lock);
    }
    return batches > 0;
}

/* A job's slot is looked up only now, when nothing can come between that and the order. */
static void ask_questions(struct covey__hub *hub)
{
    while (!covey__list_empty(&hub->questions)) {
        struct covey__question *question = take_question(&hub->questions);
        const struct covey__job *job = question->job;
        if (job && (job->stage == COVEY__IN_QUEUE || job->stage == COVEY__OVER)) {
            answer(hub, question, COVEY__NOT_HERE);
            continue;
        }
        int rank = job ? (int)job->holder : question->rank;
        uint32_t slot = job ? (uint32_t)job->position : (uint32_t)question->worker;
        covey__wire_put(&hub->rank->orders, rank, question->kind, slot, 0, COVEY__NO_PAYLOAD);
        covey__list_insert(&hub->posts[rank].questions, &question->link);
    }
}

static void order_all(struct covey__hub *hub, int kind, int mode)
{
    const char *why = mode == COVEY__BROKEN ? covey__pool_broken(hub->base.pool) : "";
    for (int rank = 0; rank < hub->ranks; rank++) {
        if (!hub->posts[rank].closed)
            covey__wire_put(&hub->rank->orders, rank, kind, (uint32_t)mode, 0,
                            covey__text_payload(why));
    }
}

/* Returns false when there will be no more. */
static bool give_orders(struct covey__hub *hub)
{
    covey__lock(&hub->lock);
    int mode = atomic_load(&hub->base.mode);
    if (mode >= COVEY__CANCELLING && mode > hub->mode_told) {
        hub->mode_told = mode;
        order_all(hub, COVEY__GIVE_UP, mode);
    }
    ask_questions(hub);
    covey__stock_unshare(hub);
    if (mode >= COVEY__CANCELLING)
        covey__deal_sweep(hub);
    else
        covey__deal(hub, covey__now());
    if (mode != COVEY__OPEN && !hub->closing && hub->base.events->drained(hub->base.pool)) {
        hub->closing = true;
        order_all(hub, COVEY__CLOSE, COVEY__DRAINING);
    }
    bool more = !hub->freed || hub->unanswered > 0;
    covey__unlock(&hub->lock);
    return more;
}

void *covey__courier_run(void *context)
{
    struct covey__hub *hub = context;
    struct covey__pace pace = {0};
    int64_t trim_at = covey__deadline(COVEY__TRIM_NS);
    for (;;) {
        struct covey__wait alarm = covey__event_wait(&hub->alarm, COVEY_FOREVER);
        bool active = read_reports(hub);
        if (!give_orders(hub))
            break;
        active |= covey__wire_flush(&hub->rank->orders);
        if (hub->posts[0].workers > 0)
            active |= covey__station_step(&hub->rank->station);
        if (covey__passed(trim_at)) {
            covey__backend_trim(&hub->base);
            trim_at = covey__deadline(COVEY__TRIM_NS);
        }
        covey__pace_rest(&pace, active, &alarm);
    }
    covey__rank_dismiss_all(hub->rank, COVEY_OK);
    return NULL;
}
