/* A rank's side of the pool: following the tasks that it holds, and obeying the hub. */
#include "mpi/station.h"

#include "os/clock.h"
#include "os/error.h"

#include <stdlib.h>
#include <string.h>

/* The pool's counts are read this often, and whenever a task has met trouble. */
#define HEALTH_NS COVEY_MS(5)
/* A task for which a worker should be free is given back only after it has waited so long here. */
#define GRACE_NS COVEY_MS(50)
/* Tasks go to the workers in runs, each with one wake-up. */
#define LONGEST_RUN 128

/* A slot, and the task in it. */
struct covey__berth {
    struct covey__link link; /* in `waiting` or `running` */
    struct covey__job *job;  /* NULL if there is none */
};

/* Tasks that have arrived and are not yet in the pool. */
struct arrivals {
    size_t count;
    struct covey__job *jobs[LONGEST_RUN];
    uint32_t slots[LONGEST_RUN];
};

static struct covey__berth *berth_of(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__berth, link);
}

static uint32_t slot_of(const struct covey__station *station, const struct covey__berth *berth)
{
    return (uint32_t)(berth - station->berths);
}

static void tell(struct covey__station *station, int kind, uint32_t slot)
{
    covey__wire_put(&station->wire, 0, kind, slot, 0, COVEY__NO_PAYLOAD);
}

static void check_health(struct covey__station *station)
{
    station->check_health_at = covey__deadline(HEALTH_NS);
    const char *why = covey__pool_broken(station->pool);
    if (why && !station->told_broken) {
        station->told_broken = true;
        covey__wire_put(&station->wire, 0, COVEY__POOL_BROKE, 0, 0, covey__text_payload(why));
    }
    covey_pool_report report = COVEY_POOL_REPORT_INIT;
    covey_pool_stats(station->pool, &report);
    struct covey__counts counts = {report.retries, report.restarts};
    if (memcmp(&counts, &station->counts, sizeof counts) != 0) {
        station->counts = counts;
        memcpy(
            covey__wire_put(&station->wire, 0, COVEY__COUNTS, 0, sizeof counts, COVEY__NO_PAYLOAD),
            &counts, sizeof counts);
    }
}

static void report_ending(struct covey__station *station, uint32_t slot,
                          struct covey__ending ending, struct covey__payload payload)
{
    /* These may have cost a worker, and the hub must hear of a break before it does of them. */
    bool killed = ending.status == COVEY_ESTOPPED || ending.status == COVEY_EOVERTIME;
    if (killed || ending.status == COVEY_ECRASHED || ending.status == COVEY_EBROKEN ||
        ending.attempts > 1)
        check_health(station);
    memcpy(covey__wire_put(&station->wire, 0, COVEY__ENDED, slot, sizeof ending, payload), &ending,
           sizeof ending);
}

/* Ends a task that the pool has not taken, with this thread's last error. */
static void refuse(struct covey__station *station, uint32_t slot, int status)
{
    struct covey__ending ending = {.status = COVEY_EBROKEN, .exit_code = -1};
    if (status != COVEY_EBROKEN) {
        ending.status = COVEY_EFAILED;
        ending.code = status;
    }
    report_ending(station, slot, ending, covey__text_payload(covey_last_error()));
}

/* Empties a berth, and gives its reference to the future. */
static covey_future *vacate(struct covey__station *station, struct covey__berth *berth)
{
    covey_future *future = &berth->job->future;
    covey__list_remove(&berth->link);
    berth->job = NULL;
    station->held--;
    return future;
}

static void free_future(void *future)
{
    covey_future_free(future);
}

/* Reports the task if it has ended, as seen at `now` or later. */
static bool settle(struct covey__station *station, struct covey__berth *berth, int64_t now)
{
    if (!covey__future_ended(&berth->job->future))
        return false;
    int64_t age_ns = now - berth->job->submitted_ns - berth->job->future.queued_ns;
    covey_future *future = vacate(station, berth);
    struct covey__ending ending = {.age_ns = age_ns > future->run_ns ? age_ns : future->run_ns,
                                   .run_ns = future->run_ns,
                                   .code = future->code,
                                   .pid = future->pid,
                                   .status = (int16_t)future->status,
                                   .exit_code = future->exit_code,
                                   .attempts = future->attempts,
                                   .signal = future->signal};
    report_ending(station, slot_of(station, berth), ending,
                  (struct covey__payload){future->payload, future->size, free_future, future});
    return true;
}

/* Tasks start in order, so the first that has not is as far as there is news. */
static void survey(struct covey__station *station)
{
    if (station->held == 0)
        return;
    struct covey__backend *backend = covey__pool_backend(station->pool);
    covey__futex never = 0;
    backend->ops->wait(backend, &(struct covey__wait){.word = &never}, false);
    int64_t now = covey__now();
    for (struct covey__link *next, *link = station->running.next; link != &station->running;
         link = next) {
        next = link->next;
        settle(station, berth_of(link), now);
    }
    while (!covey__list_empty(&station->waiting)) {
        struct covey__berth *berth = berth_of(station->waiting.next);
        if (settle(station, berth, now))
            continue;
        if (!backend->ops->started(backend, berth->job))
            break;
        /* A job that a shutdown has just swept away counts as started too. */
        if (settle(station, berth, now))
            continue;
        covey__list_remove(&berth->link);
        covey__list_insert(&station->running, &berth->link);
        tell(station, COVEY__STARTED, slot_of(station, berth));
    }
}

static void enqueue(struct covey__station *station, struct arrivals *arrivals)
{
    int status = covey__pool_enqueue(station->pool, arrivals->jobs, arrivals->count);
    for (size_t i = 0; i < arrivals->count; i++) {
        if (status != COVEY_OK) {
            refuse(station, arrivals->slots[i], status);
            continue;
        }
        struct covey__berth *berth = &station->berths[arrivals->slots[i]];
        berth->job = arrivals->jobs[i];
        covey__list_insert(&station->waiting, &berth->link);
        station->held++;
    }
    arrivals->count = 0;
}

/* The argument is received where the workers read it. */
static void admit(struct covey__station *station, const struct covey__note *note,
                  struct arrivals *arrivals)
{
    const struct covey__assignment *assignment = covey__note_body(note);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = assignment->time_limit_ns;
    options.retries = assignment->retries;
    covey_fn *fn = NULL;
    struct covey__job *job = NULL;
    int status = covey__depot_find(&station->depot, assignment, &fn, &options.shared);
    if (status == COVEY_OK)
        status = covey__job_new(&job, station->pool, fn, (size_t)note->payload_size, &options,
                                COVEY_FOREVER);
    covey__wire_take(&station->wire, note, status == COVEY_OK ? covey__job_arg(job) : NULL);
    if (status != COVEY_OK) {
        refuse(station, note->slot, status);
        return;
    }
    job->call = (uint8_t)assignment->call;
    arrivals->jobs[arrivals->count] = job;
    arrivals->slots[arrivals->count++] = note->slot;
}

/* Newest first: the workers take the oldest, and the hub puts each at the front of its queue. */
static void give_back(struct covey__station *station)
{
    survey(station);
    int64_t now = covey__now();
    while (!covey__list_empty(&station->waiting)) {
        struct covey__berth *berth = berth_of(station->waiting.previous);
        bool has_a_worker = station->held <= station->workers;
        if ((has_a_worker && now - berth->job->submitted_ns < GRACE_NS) ||
            covey_future_cancel(&berth->job->future) != COVEY_OK)
            break;
        covey_future_free(vacate(station, berth));
        tell(station, COVEY__RETURNED, slot_of(station, berth));
    }
    tell(station, COVEY__RECALLED, 0);
}

/* What became of the task goes first, so that the asker finds its future up to date. */
static void cancel_or_stop(struct covey__station *station, const struct covey__note *note)
{
    struct covey__berth *berth = &station->berths[note->slot];
    uint32_t verdict = COVEY__NOT_HERE;
    if (berth->job) {
        covey_future *future = &berth->job->future;
        int status =
            note->kind == COVEY__STOP ? covey_future_stop(future) : covey_future_cancel(future);
        verdict = status == COVEY_OK ? COVEY__GRANTED : COVEY__REFUSED;
        if (!settle(station, berth, covey__now()))
            survey(station);
    }
    tell(station, COVEY__ANSWER, verdict);
}

static void inspect(struct covey__station *station, int index)
{
    covey_worker_report *report = covey__wire_put(&station->wire, 0, COVEY__ANSWER, COVEY__GRANTED,
                                                  sizeof *report, COVEY__NO_PAYLOAD);
    *report = (covey_worker_report)COVEY_WORKER_REPORT_INIT;
    covey_worker_stats(station->pool, index, report);
}

static void give_up(struct covey__station *station, const struct covey__note *note)
{
    if (note->slot == COVEY__BROKEN) {
        station->told_broken = true;
        covey__pool_break(station->pool, covey__note_text(note));
    } else {
        covey_pool_shutdown(station->pool, (int)note->slot - COVEY__DRAINING, 0);
    }
}

static void obey(struct covey__station *station, const struct covey__note *note)
{
    switch (note->kind) {
    case COVEY__RECALL:
        give_back(station);
        break;
    case COVEY__CANCEL:
    case COVEY__STOP:
        cancel_or_stop(station, note);
        break;
    case COVEY__INSPECT:
        inspect(station, (int)note->slot);
        break;
    case COVEY__GIVE_UP:
        give_up(station, note);
        break;
    case COVEY__CLOSE:
        station->closing = true;
        break;
    case COVEY__QUIT:
        station->dismissed = true;
        station->status = -(int)note->slot;
        if (station->status != COVEY_OK)
            covey__set_error("%s", covey__note_text(note));
        break;
    default:
        covey__depot_obey(&station->depot, &station->wire, note, station->pool);
    }
}

static void read_orders(struct covey__station *station)
{
    struct arrivals arrivals;
    arrivals.count = 0;
    for (const struct covey__note *note; (note = covey__wire_next(&station->wire));) {
        bool is_small_task = note->kind == COVEY__RUN && note->payload_size <= COVEY__SMALL_PAYLOAD;
        if (!is_small_task || arrivals.count == LONGEST_RUN)
            enqueue(station, &arrivals);
        if (note->kind == COVEY__RUN)
            admit(station, note, &arrivals);
        else
            obey(station, note);
    }
    enqueue(station, &arrivals);
}

static void watch_pool(struct covey__station *station)
{
    survey(station);
    station->closed =
        station->closing && covey_pool_shutdown(station->pool, COVEY_SHUTDOWN_DRAIN, 0) == COVEY_OK;
    if (station->closed || covey__passed(station->check_health_at))
        check_health(station);
    if (station->closed)
        tell(station, COVEY__CLOSED, 0);
}

bool covey__station_step(struct covey__station *station)
{
    bool heard = !station->dismissed && covey__wire_receive(&station->wire);
    if (heard)
        read_orders(station);
    if (!station->closed && !station->dismissed)
        watch_pool(station);
    return covey__wire_flush(&station->wire) || heard;
}

void covey__station_open(struct covey__station *station, MPI_Comm comm, covey_pool *pool)
{
    *station = (struct covey__station){.pool = pool, .closed = !pool};
    station->workers = pool ? (size_t)covey__pool_backend(pool)->workers : 0;
    station->berths =
        covey__wire_new(comm, station->workers * COVEY__SLOTS_PER_WORKER, sizeof *station->berths);
    covey__list_init(&station->waiting);
    covey__list_init(&station->running);
    covey__wire_open(&station->wire, comm, COVEY__REPORTS, 1);
}

void covey__station_close(struct covey__station *station)
{
    covey__wire_close(&station->wire);
    covey__depot_close(&station->depot);
    if (!station->closed)
        covey_pool_shutdown(station->pool, COVEY_SHUTDOWN_STOP, 0);
    covey_pool_free(station->pool);
    free(station->berths);
}
