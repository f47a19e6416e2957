/* Workers that the host starts and reaps, and the engine only watches and kills. */
#include "process/owner.h"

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
    struct covey__process_tree *trees; /* the supervisor's room to list them all */
    struct guest guests[];
};

static void kill_condemned(struct covey__owner *owner)
{
    struct host *host = owner->launcher_state;
    size_t count = 0;
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_process *worker = &owner->worker_slots[i].worker;
        if (worker->state == COVEY__OCCUPIED && worker->kill_requested && !worker->kill_sent) {
            worker->kill_sent = true;
            host->trees[count++] = covey__worker_tree(host->guests[i].proc, worker->mark,
                                                      owner->worker_slots[i].channel_fd);
        }
    }
    covey__owner_unlock(owner);
    covey__workers_kill(host->trees, count);
    covey__lock(&owner->lock);
}

/* What a crashed task had started is gone before its future ends. It lets the lock go. */
static void notice_death(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct host *host = owner->launcher_state;
    struct guest *guest = &host->guests[slot->index];
    guest->exit = covey__proc_exit(&guest->proc, false);
    covey__owner_unwatch(owner, guest->proc.fd);
    covey__proc_close(&guest->proc);
    if (!slot->worker.kill_sent) {
        struct covey__process_tree orphans =
            covey__worker_tree(COVEY__NO_PROC, slot->worker.mark, slot->channel_fd);
        covey__owner_unlock(owner);
        covey__workers_kill(&orphans, 1);
        covey__lock(&owner->lock);
    }
    slot->worker.state = COVEY__EXITED;
    guest->report_by = covey__deadline(REPORT_NS);
    guest->stage = ENDED;
    covey__event_signal(&host->event);
}

static bool is_known(struct covey__exit exit)
{
    return exit.signal != 0 || exit.code >= 0;
}

/* Returns when to look at the seat again. */
static int64_t tend_seat(struct covey__owner *owner, struct covey__worker_slot *slot, bool news)
{
    struct host *host = owner->launcher_state;
    struct guest *guest = &host->guests[slot->index];
    const struct covey__worker_process *worker = &slot->worker;
    if (worker->state == COVEY__OCCUPIED && (news || !guest->watched) &&
        !covey__proc_alive(&guest->proc))
        notice_death(owner, slot);
    if (worker->state == COVEY__EXITED) {
        if (!is_known(guest->exit) && guest->stage != REAPED && !covey__passed(guest->report_by))
            return guest->report_by;
        covey__slot_clean_up(owner, slot, guest->exit);
        covey__event_signal(&host->event);
    }
    if (worker->state == COVEY__OCCUPIED && !guest->watched)
        return covey__deadline(worker->kill_sent || owner->closed ? COVEY_MS(2)
                                                                  : COVEY__PROC_POLL_NS);
    return COVEY_FOREVER;
}

static int64_t tend(struct covey__owner *owner, bool news)
{
    int64_t next = COVEY_FOREVER;
    covey__lock(&owner->lock);
    kill_condemned(owner);
    for (int i = 0; i < owner->base.workers; i++)
        next = covey__sooner(next, tend_seat(owner, &owner->worker_slots[i], news));
    covey__owner_unlock(owner);
    return next;
}

/* Workers are left here only if the supervisor never started. */
static void close_host(struct covey__owner *owner)
{
    struct host *host = owner->launcher_state;
    covey__lock(&owner->lock);
    owner->closed = true;
    for (int i = 0; i < owner->base.workers; i++) {
        struct guest *guest = &host->guests[i];
        if (owner->worker_slots[i].worker.state == COVEY__OCCUPIED) {
            covey__proc_signal(&guest->proc, SIGKILL);
            covey__proc_close(&guest->proc);
            owner->worker_slots[i].worker.state = COVEY__CLEANED_UP;
            guest->stage = ENDED;
        }
    }
    host->finished = true;
    covey__unlock(&owner->lock);
    covey__event_signal(&host->event);
}

static void destroy_host(struct covey__owner *owner)
{
    struct host *host = owner->launcher_state;
    free(host->trees);
    free(host);
}

static const struct covey__launcher hosted = {tend, close_host, destroy_host};

int covey__hosted_processes_new(struct covey__backend **backend, const struct covey__backend *base,
                                const covey_pool_options *options, void *context)
{
    (void)context;
    size_t workers = (size_t)base->workers;
    struct host *host = calloc(1, sizeof *host + workers * sizeof *host->guests);
    struct covey__process_tree *trees = calloc(workers, sizeof *trees);
    int status = host && trees ? covey__owner_new(backend, base, options)
                               : covey__system_error(ENOMEM, "make a pool");
    if (!host || status != COVEY_OK) {
        free(trees);
        free(host);
        return status;
    }
    host->trees = trees;
    covey__owner_of(*backend)->launcher = &hosted;
    covey__owner_of(*backend)->launcher_state = host;
    return COVEY_OK;
}

int covey__host_reserve(struct covey__backend *backend, struct covey__worker_params *params)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct covey__worker_slot *slot = NULL;
    covey__lock(&owner->lock);
    for (int i = 0; i < backend->workers && !slot; i++) {
        if (covey__slot_is_wanted(owner, &owner->worker_slots[i]))
            slot = &owner->worker_slots[i];
    }
    if (slot) {
        covey__slot_reserve(slot);
        *params =
            (struct covey__worker_params){.fds = {[COVEY__ARENA_FD] = owner->arena.fd,
                                                  [COVEY__BOARD_FD] = owner->board_fd,
                                                  [COVEY__SUPERVISOR_FD] = owner->supervisor_fd,
                                                  [COVEY__CHANNEL_FD] = slot->channel_fd},
                                          .index = slot->index,
                                          .owner = owner->header->owner_pid,
                                          .mark = slot->worker.mark};
    }
    covey__unlock(&owner->lock);
    return slot ? COVEY_OK : covey__error(COVEY_ECLOSED, "the pool wants no more workers");
}

void covey__host_adopt(struct covey__backend *backend, int index, pid_t pid)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct host *host = owner->launcher_state;
    struct guest guest = {.proc = covey__proc_open(pid), .exit = COVEY__UNKNOWN_EXIT};
    covey__lock(&owner->lock);
    guest.watched = guest.proc.fd >= 0 && covey__owner_watch(owner, guest.proc.fd) == COVEY_OK;
    host->guests[index] = guest;
    if (pid > 0)
        covey__slot_occupy(owner, &owner->worker_slots[index], pid);
    else
        covey__slot_clear(owner, &owner->worker_slots[index]);
    owner->launcher_due = true;
    covey__unlock(&owner->lock);
    covey__supervisor_wake(owner);
}

int covey__host_supervise(struct covey__backend *backend)
{
    return covey__supervisor_start(covey__owner_of(backend));
}

int covey__host_next(struct covey__backend *backend, int64_t timeout_ns, int *index)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct host *host = owner->launcher_state;
    int64_t deadline = covey__deadline(timeout_ns);
    for (;;) {
        struct covey__wait wait = covey__event_wait(&host->event, deadline);
        covey__lock(&owner->lock);
        int status = host->finished ? COVEY_EEND : COVEY_ETIMEDOUT;
        for (int i = 0; i < backend->workers && status != COVEY_OK; i++) {
            if (host->guests[i].stage == ENDED) {
                host->guests[i].stage = ANNOUNCED;
                *index = i;
                status = COVEY_OK;
            }
        }
        covey__unlock(&owner->lock);
        if (status != COVEY_ETIMEDOUT || covey__passed(deadline))
            return status;
        covey__wait_asleep(&wait);
    }
}

/* It waits for the burial, so that the place is free, or the pool broken, when it returns. */
void covey__host_reaped(struct covey__backend *backend, int index, struct covey__exit exit)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct host *host = owner->launcher_state;
    struct covey__worker_slot *slot = &owner->worker_slots[index];
    covey__lock(&owner->lock);
    host->guests[index].stage = REAPED;
    if (!is_known(host->guests[index].exit))
        host->guests[index].exit = exit;
    while (slot->worker.state == COVEY__EXITED) {
        struct covey__wait wait = covey__event_wait(&host->event, COVEY_FOREVER);
        owner->launcher_due = true;
        covey__unlock(&owner->lock);
        covey__supervisor_wake(owner);
        covey__wait_asleep(&wait);
        covey__lock(&owner->lock);
    }
    if (slot->worker.state == COVEY__CLEANED_UP)
        covey__slot_clear(owner, slot);
    covey__unlock(&owner->lock);
}
