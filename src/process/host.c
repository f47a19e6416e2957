/* Workers that the host starts and reaps, and the engine only watches and kills. */
#include "process/engine.h"

#include "os/clock.h"
#include "process/worker.h"

#include <signal.h>
#include <stdlib.h>

/* How long a dead worker's task waits for the host to say how it died. */
#define REPORT_NS COVEY_SECONDS(2)

/* What is known of a seat's process. Guarded by the engine's lock. */
struct guest {
    struct covey__proc proc; /* closed only by the supervisor, which may use it without the lock */
    bool watched;            /* otherwise it is asked after now and then */
    enum {
        NOT_ENDED,
        ENDED,
        ANNOUNCED, /* covey__host_next() has given it */
        REAPED
    } stage;
    struct covey__exit exit;
    int64_t report_by;
};

struct host {
    covey__futex event; /* a worker has ended, or the pool has finished */
    bool finished;
    struct covey__family *families; /* the supervisor's room to list them all */
    struct guest guests[];
};

static void kill_condemned(struct covey__engine *engine)
{
    struct host *host = engine->launcher_state;
    size_t count = 0;
    for (int i = 0; i < engine->base.workers; i++) {
        struct covey__tenant *worker = &engine->seats[i].worker;
        if (worker->state == COVEY__OCCUPIED && worker->condemned && !worker->kill_sent) {
            worker->kill_sent = true;
            host->families[count++] =
                covey__worker_family(host->guests[i].proc, worker->mark, engine->seats[i].lane_fd);
        }
    }
    covey__engine_unlock(engine);
    covey__workers_kill(host->families, count);
    covey__lock(&engine->lock);
}

/* What a crashed task had started is gone before its future ends. It lets the lock go. */
static void notice_death(struct covey__engine *engine, struct covey__seat *seat)
{
    struct host *host = engine->launcher_state;
    struct guest *guest = &host->guests[seat->index];
    guest->exit = covey__proc_exit(&guest->proc, false);
    covey__engine_unwatch(engine, guest->proc.fd);
    covey__proc_close(&guest->proc);
    if (!seat->worker.kill_sent) {
        struct covey__family orphans =
            covey__worker_family(COVEY__NO_PROC, seat->worker.mark, seat->lane_fd);
        covey__engine_unlock(engine);
        covey__workers_kill(&orphans, 1);
        covey__lock(&engine->lock);
    }
    seat->worker.state = COVEY__DECEASED;
    guest->report_by = covey__deadline(REPORT_NS);
    guest->stage = ENDED;
    covey__event_signal(&host->event);
}

static bool is_known(struct covey__exit exit)
{
    return exit.signal != 0 || exit.code >= 0;
}

/* Returns when to look at the seat again. */
static int64_t tend_seat(struct covey__engine *engine, struct covey__seat *seat, bool news)
{
    struct host *host = engine->launcher_state;
    struct guest *guest = &host->guests[seat->index];
    const struct covey__tenant *worker = &seat->worker;
    if (worker->state == COVEY__OCCUPIED && (news || !guest->watched) &&
        !covey__proc_alive(&guest->proc))
        notice_death(engine, seat);
    if (worker->state == COVEY__DECEASED) {
        if (!is_known(guest->exit) && guest->stage != REAPED && !covey__passed(guest->report_by))
            return guest->report_by;
        covey__seat_bury(engine, seat, guest->exit);
        covey__event_signal(&host->event);
    }
    if (worker->state == COVEY__OCCUPIED && !guest->watched)
        return covey__deadline(worker->kill_sent || engine->closed ? COVEY_MS(2)
                                                                   : COVEY__PROC_POLL_NS);
    return COVEY_FOREVER;
}

static int64_t tend(struct covey__engine *engine, bool news)
{
    int64_t next = COVEY_FOREVER;
    covey__lock(&engine->lock);
    kill_condemned(engine);
    for (int i = 0; i < engine->base.workers; i++)
        next = covey__sooner(next, tend_seat(engine, &engine->seats[i], news));
    covey__engine_unlock(engine);
    return next;
}

/* Workers are left here only if the supervisor never started. */
static void close_host(struct covey__engine *engine)
{
    struct host *host = engine->launcher_state;
    covey__lock(&engine->lock);
    engine->closed = true;
    for (int i = 0; i < engine->base.workers; i++) {
        struct guest *guest = &host->guests[i];
        if (engine->seats[i].worker.state == COVEY__OCCUPIED) {
            covey__proc_signal(&guest->proc, SIGKILL);
            covey__proc_close(&guest->proc);
            engine->seats[i].worker.state = COVEY__BURIED;
            guest->stage = ENDED;
        }
    }
    host->finished = true;
    covey__unlock(&engine->lock);
    covey__event_signal(&host->event);
}

static void destroy_host(struct covey__engine *engine)
{
    struct host *host = engine->launcher_state;
    free(host->families);
    free(host);
}

static const struct covey__launcher hosted = {tend, close_host, destroy_host};

int covey__hosted_processes_new(struct covey__backend **backend, const struct covey__backend *base,
                                const covey_pool_options *options, void *context)
{
    (void)context;
    size_t workers = (size_t)base->workers;
    struct host *host = calloc(1, sizeof *host + workers * sizeof *host->guests);
    struct covey__family *families = calloc(workers, sizeof *families);
    int status = host && families ? covey__engine_new(backend, base, options)
                                  : covey__system_error(ENOMEM, "make a pool");
    if (!host || status != COVEY_OK) {
        free(families);
        free(host);
        return status;
    }
    host->families = families;
    covey__engine_of(*backend)->launcher = &hosted;
    covey__engine_of(*backend)->launcher_state = host;
    return COVEY_OK;
}

int covey__host_reserve(struct covey__backend *backend, struct covey__ticket *ticket)
{
    struct covey__engine *engine = covey__engine_of(backend);
    struct covey__seat *seat = NULL;
    covey__lock(&engine->lock);
    for (int i = 0; i < backend->workers && !seat; i++) {
        if (covey__seat_is_wanted(engine, &engine->seats[i]))
            seat = &engine->seats[i];
    }
    if (seat) {
        covey__seat_reserve(seat);
        *ticket = (struct covey__ticket){.fds = {[COVEY__ARENA_FD] = engine->arena.fd,
                                                 [COVEY__COMMONS_FD] = engine->commons_fd,
                                                 [COVEY__ALARM_FD] = engine->alarm_fd,
                                                 [COVEY__LANE_FD] = seat->lane_fd},
                                         .index = seat->index,
                                         .owner = engine->notice->owner,
                                         .mark = seat->worker.mark};
    }
    covey__unlock(&engine->lock);
    return seat ? COVEY_OK : covey__error(COVEY_ECLOSED, "the pool wants no more workers");
}

void covey__host_adopt(struct covey__backend *backend, int index, pid_t pid)
{
    struct covey__engine *engine = covey__engine_of(backend);
    struct host *host = engine->launcher_state;
    struct guest guest = {.proc = covey__proc_open(pid), .exit = COVEY__UNKNOWN_EXIT};
    covey__lock(&engine->lock);
    guest.watched = guest.proc.fd >= 0 && covey__engine_watch(engine, guest.proc.fd) == COVEY_OK;
    host->guests[index] = guest;
    if (pid > 0)
        covey__seat_occupy(engine, &engine->seats[index], pid);
    else
        covey__seat_vacate(engine, &engine->seats[index]);
    engine->chores = true;
    covey__unlock(&engine->lock);
    covey__engine_alarm(engine);
}

int covey__host_supervise(struct covey__backend *backend)
{
    return covey__supervisor_start(covey__engine_of(backend));
}

int covey__host_next(struct covey__backend *backend, int64_t timeout_ns, int *index)
{
    struct covey__engine *engine = covey__engine_of(backend);
    struct host *host = engine->launcher_state;
    int64_t deadline = covey__deadline(timeout_ns);
    for (;;) {
        struct covey__wait wait = covey__event_wait(&host->event, deadline);
        covey__lock(&engine->lock);
        int status = host->finished ? COVEY_EEND : COVEY_ETIMEDOUT;
        for (int i = 0; i < backend->workers && status != COVEY_OK; i++) {
            if (host->guests[i].stage == ENDED) {
                host->guests[i].stage = ANNOUNCED;
                *index = i;
                status = COVEY_OK;
            }
        }
        covey__unlock(&engine->lock);
        if (status != COVEY_ETIMEDOUT || covey__passed(deadline))
            return status;
        covey__wait_asleep(&wait);
    }
}

/* It waits for the burial, so that the place is free, or the pool broken, when it returns. */
void covey__host_reaped(struct covey__backend *backend, int index, struct covey__exit exit)
{
    struct covey__engine *engine = covey__engine_of(backend);
    struct host *host = engine->launcher_state;
    struct covey__seat *seat = &engine->seats[index];
    covey__lock(&engine->lock);
    host->guests[index].stage = REAPED;
    if (!is_known(host->guests[index].exit))
        host->guests[index].exit = exit;
    while (seat->worker.state == COVEY__DECEASED) {
        struct covey__wait wait = covey__event_wait(&host->event, COVEY_FOREVER);
        engine->chores = true;
        covey__unlock(&engine->lock);
        covey__engine_alarm(engine);
        covey__wait_asleep(&wait);
        covey__lock(&engine->lock);
    }
    if (seat->worker.state == COVEY__BURIED)
        covey__seat_vacate(engine, seat);
    covey__unlock(&engine->lock);
}
