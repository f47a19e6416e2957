/* Workers that the host starts and reaps, and the back end only watches and kills. */
#include "backend/process/process.h"

#include "backend/process/owner/backend.h"
#include "backend/process/owner/collect.h"
#include "backend/process/owner/recovery.h"
#include "backend/process/owner/start_policy.h"
#include "backend/process/owner/supervisor.h"
#include "backend/process/owner/termination.h"
#include "backend/process/owner/worker_slot.h"
#include "backend/process/worker/worker.h"
#include "base/clock.h"
#include "linux/poller.h"
#include "linux/process/resumer.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* How long a dead worker's task waits for the host to say how it died. */
#define REPORT_NS COVEY_SECONDS(2)
#define STACK_NS COVEY_SECONDS(1)

/* What is known of a slot's process. Guarded by the owner's lock. */
struct hosted_process {
    struct covey__proc proc; /* closed only by the supervisor, which may use it without the lock */
    int sentinel; /* in the poller: the pidfd of `proc`, or the host's. With -1, it is polled */
    enum {
        NOT_ENDED,
        ENDED,
        ANNOUNCED, /* the host has been told */
        REAPED
    } stage;
    struct covey__exit exit;
    int64_t report_by;
};

struct host {
    bool finished;
    covey__mutex
        stack_lock; /* one thread asks for stacks at a time. It comes before the owner's. */
    struct covey__process_tree trees[COVEY__MOST_WORKERS]; /* the supervisor's room to list them */
    struct hosted_process processes[COVEY__MOST_WORKERS];
};

/* `signal` stops the workers for a moment, and a stopped one could not follow the owner's death. */
static void signal_unlocking(struct covey__owner *owner, size_t count,
                             void (*signal)(struct covey__process_tree *trees, size_t count))
{
    struct host *host = owner->launcher_state;
    if (count == 0)
        return;
    covey__owner_unlock(owner);
    struct covey__resumer resumer = covey__resumer_arm(count == 1 ? host->trees[0].head.pid : 0);
    signal(host->trees, count);
    covey__resumer_disarm(&resumer);
    covey__lock(&owner->lock);
}

static void terminate_trees(struct covey__process_tree *trees, size_t count)
{
    covey__process_trees_terminate(trees, count);
}

static void send_kills_unlocking(struct covey__owner *owner)
{
    struct host *host = owner->launcher_state;
    size_t count = 0;
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_process *worker = &owner->worker_slots[i].worker;
        if (worker->state == COVEY__OCCUPIED && worker->kill_requested && !worker->kill_sent) {
            worker->kill_sent = true;
            host->trees[count++] = covey__worker_tree(host->processes[i].proc, worker->mark,
                                                      owner->worker_slots[i].channel_fd);
        }
    }
    signal_unlocking(owner, count, covey__workers_kill);
}

static void send_steps_unlocking(struct covey__owner *owner)
{
    struct host *host = owner->launcher_state;
    size_t count = 0;
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_process *worker = &owner->worker_slots[i].worker;
        if (worker->state != COVEY__OCCUPIED || worker->step == COVEY__NO_STEP ||
            worker->step == worker->step_sent)
            continue;
        worker->step_sent = worker->step;
        if (worker->step == COVEY__AWAITING_STACK)
            covey__proc_signal(&host->processes[i].proc, COVEY__STACK_SIGNAL);
        else
            host->trees[count++] = covey__worker_tree(host->processes[i].proc, worker->mark,
                                                      owner->worker_slots[i].channel_fd);
    }
    signal_unlocking(owner, count, terminate_trees);
}

/* Whether a dead worker's programs are still there, and may use the rest of its task's grace. */
static bool orphans_have_grace_unlocking(struct covey__owner *owner,
                                         const struct covey__worker_slot *slot)
{
    if (slot->worker.step != COVEY__IN_GRACE)
        return false;
    struct covey__process_tree orphans =
        covey__worker_tree(COVEY__NO_PROC, slot->worker.mark, slot->channel_fd);
    covey__owner_unlock(owner);
    bool has_orphans = covey__process_tree_has_orphans(&orphans);
    covey__lock(&owner->lock);
    return has_orphans;
}

static void stop_watching(struct covey__owner *owner, struct hosted_process *process)
{
    if (process->sentinel >= 0)
        covey__poller_remove(owner->supervisor.poller, process->sentinel);
    process->sentinel = -1;
}

/* The host's sentinel may also be readable for another reason, and is then of no more use. */
static bool has_ended(struct covey__owner *owner, struct hosted_process *process, bool readable)
{
    if (process->sentinel >= 0 &&
        (!readable || poll(&(struct pollfd){.fd = process->sentinel, .events = POLLIN}, 1, 0) == 0))
        return false;
    if (!covey__proc_alive(&process->proc))
        return true;
    stop_watching(owner, process);
    return false;
}

/* What a crashed task had started is gone before its future ends. */
static void handle_death_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct host *host = owner->launcher_state;
    struct hosted_process *process = &host->processes[slot->index];
    process->exit = covey__proc_exit(&process->proc, false);
    covey__proc_close(&process->proc);
    if (!slot->worker.kill_sent) {
        struct covey__process_tree orphans =
            covey__worker_tree(COVEY__NO_PROC, slot->worker.mark, slot->channel_fd);
        covey__owner_unlock(owner);
        covey__workers_kill(&orphans, 1);
        covey__lock(&owner->lock);
    }
    slot->worker.state = COVEY__EXITED;
    process->report_by = covey__deadline(REPORT_NS);
    process->stage = ENDED;
    covey__event_signal(&owner->slots_changed);
}

static bool is_known(struct covey__exit exit)
{
    return exit.signal != 0 || exit.code >= 0;
}

/* Returns when to look at the slot again. */
static int64_t update_slot_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot,
                                     bool readable)
{
    struct host *host = owner->launcher_state;
    struct hosted_process *process = &host->processes[slot->index];
    const struct covey__worker_process *worker = &slot->worker;
    if (worker->state == COVEY__OCCUPIED && has_ended(owner, process, readable)) {
        stop_watching(owner, process);
        if (orphans_have_grace_unlocking(owner, slot))
            return covey__deadline(COVEY__ORPHAN_POLL_NS);
        handle_death_unlocking(owner, slot);
    }
    if (worker->state == COVEY__EXITED) {
        if (!is_known(process->exit) && process->stage != REAPED &&
            !covey__passed(process->report_by))
            return process->report_by;
        covey__slot_clean_up_unlocking(owner, slot, process->exit);
        covey__event_signal(&owner->slots_changed);
    }
    if (worker->state == COVEY__OCCUPIED && process->sentinel < 0)
        return covey__deadline(worker->kill_sent || owner->closed ? COVEY_MS(2)
                                                                  : COVEY__PROC_POLL_NS);
    return COVEY_FOREVER;
}

static int64_t update(struct covey__owner *owner, bool readable)
{
    int64_t next = COVEY_FOREVER;
    covey__lock(&owner->lock);
    send_steps_unlocking(owner);
    send_kills_unlocking(owner);
    for (int i = 0; i < owner->base.workers; i++)
        next = covey__sooner(next, update_slot_unlocking(owner, &owner->worker_slots[i], readable));
    covey__owner_unlock(owner);
    return next;
}

/* For a pool that has no supervisor, and no jobs any more. */
static void kill_unsupervised(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct host *host = owner->launcher_state;
    struct hosted_process *process = &host->processes[slot->index];
    covey__proc_signal(&process->proc, SIGKILL);
    covey__proc_close(&process->proc);
    slot->worker.state = COVEY__CLEANED_UP;
    process->stage = ENDED;
}

/* Workers are left here only if the supervisor never started. */
static void close_host(struct covey__owner *owner)
{
    struct host *host = owner->launcher_state;
    covey__lock(&owner->lock);
    for (int i = 0; i < owner->base.workers; i++) {
        if (owner->worker_slots[i].worker.state == COVEY__OCCUPIED)
            kill_unsupervised(owner, &owner->worker_slots[i]);
    }
    host->finished = true;
    covey__unlock(&owner->lock);
    covey__event_signal(&owner->slots_changed);
}

static void destroy_host(struct covey__owner *owner)
{
    covey__unmap(owner->launcher_state, sizeof(struct host));
}

static const struct covey__launcher hosted = {update, close_host, destroy_host};

int covey__hosted_processes_new(struct covey__backend **backend, const struct covey__backend *base,
                                const covey_pool_options *options, void *context)
{
    (void)context;
    struct host *host = covey__new_sparse(sizeof *host);
    if (!host)
        return covey__system_error(ENOMEM, "make a pool");
    int status = covey__owner_new(backend, base, options);
    if (status != COVEY_OK) {
        covey__unmap(host, sizeof *host);
        return status;
    }
    covey__owner_of(*backend)->is_hosted = true;
    covey__owner_of(*backend)->launcher = &hosted;
    covey__owner_of(*backend)->launcher_state = host;
    return COVEY_OK;
}

/* A slot that must be filled goes before a spare one. */
static struct covey__worker_slot *slot_to_fill(struct covey__owner *owner)
{
    int64_t now = covey__now();
    struct covey__worker_slot *spare = NULL;
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (covey__start_allowed_at(owner, slot) > now)
            continue;
        if (slot->keep_filled)
            return slot;
        spare = spare ? spare : slot;
    }
    return spare;
}

int covey__host_reserve(struct covey__backend *backend, struct covey__worker_params *params)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    struct covey__worker_slot *slot = slot_to_fill(owner);
    if (slot) {
        covey__slot_reserve(owner, slot);
        *params = (struct covey__worker_params){
            .fds = {[COVEY__ARENA_FD] = owner->arena.fd,
                    [COVEY__BOARD_FD] = owner->board_fd,
                    [COVEY__SUPERVISOR_FD] = owner->supervisor.wake_fd,
                    [COVEY__STORE_FD] = owner->snapshots.store_fd,
                    [COVEY__CHANNEL_FD] = slot->channel_fd},
            .index = slot->index,
            .owner = owner->header->owner_pid,
            .mark = slot->worker.mark};
    }
    covey__unlock(&owner->lock);
    return slot ? COVEY_OK : covey__error(COVEY_ECLOSED, "the pool wants no more workers");
}

void covey__host_adopt(struct covey__backend *backend, int index, pid_t pid, int sentinel)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct host *host = owner->launcher_state;
    struct hosted_process process = {.exit = COVEY__UNKNOWN_EXIT};
    process.proc = sentinel >= 0 ? covey__proc_identify(pid) : covey__proc_open(pid);
    process.sentinel = sentinel >= 0 ? sentinel : process.proc.fd;
    covey__lock(&owner->lock);
    if (process.sentinel >= 0 &&
        covey__poller_add(owner->supervisor.poller, process.sentinel) != COVEY_OK)
        process.sentinel = -1;
    host->processes[index] = process;
    covey__slot_occupy(owner, &owner->worker_slots[index], pid);
    if (host->finished)
        kill_unsupervised(owner, &owner->worker_slots[index]);
    owner->launcher_due = true;
    covey__unlock(&owner->lock);
    covey__owner_wake_supervisor(owner);
}

/* Kills, reaps and cleans up after a process that has registered and will never be adopted. */
static void end_lost_worker_unlocking(struct covey__owner *owner, struct covey__worker_slot *slot,
                                      pid_t pid)
{
    uint64_t mark = slot->worker.mark;
    slot->worker.pid = pid;
    covey__slot_request_kill(owner, slot, false);
    covey__owner_unlock(owner);
    struct covey__proc proc = covey__proc_open(pid);
    if (pid == getpid() || !covey__process_may_have_mark(pid, mark))
        covey__proc_close(&proc); /* it is gone, and the pid may be another's */
    struct covey__process_tree tree = covey__worker_tree(proc, mark, slot->channel_fd);
    covey__workers_kill(&tree, 1);
    covey__proc_await(&proc, covey__deadline(REPORT_NS));
    struct covey__exit exit = covey__proc_exit(&proc, true);
    covey__proc_close(&proc);
    covey__lock(&owner->lock);
    covey__slot_clean_up_unlocking(owner, slot, exit);
}

bool covey__host_take_call(struct covey__backend *backend)
{
    _Atomic uint32_t *flag = &covey__owner_of(backend)->board->calls_host;
    return atomic_load(flag) && atomic_exchange(flag, 0);
}

void covey__host_start_failed(struct covey__backend *backend, int index, const char *why)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct covey__worker_slot *slot = &owner->worker_slots[index];
    covey__lock(&owner->lock);
    if (slot->worker.state == COVEY__RESERVED) {
        pid_t pid = covey__slot_revoke(slot);
        if (pid != 0)
            end_lost_worker_unlocking(owner, slot, pid);
        if (why)
            covey__start_failed(owner, slot, why);
        else
            covey__slot_clear(owner, slot);
    }
    covey__owner_unlock(owner);
    covey__owner_wake_supervisor(owner);
}

void covey__host_keep_state(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    owner->state_loss.workers_hold_state = true;
    covey__unlock(&owner->lock);
}

int covey__host_supervise(struct covey__backend *backend)
{
    return covey__supervisor_start(covey__owner_of(backend));
}

/* The time from which the next worker is wanted. A finished task is no reason for one. */
static int64_t next_start(struct covey__owner *owner)
{
    if (covey__start_has_demand(owner))
        covey__collect_small(owner);
    int64_t next = COVEY_FOREVER;
    for (int i = 0; i < owner->base.workers; i++)
        next = covey__sooner(next, covey__start_wanted_at(owner, &owner->worker_slots[i]));
    return next;
}

bool covey__host_wants_worker(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    int64_t start_at = next_start(owner);
    covey__owner_unlock(owner);
    return covey__passed(start_at);
}

/* Gives the slot of a worker whose exit the host has not been told of, if there is one. */
static bool announce_exit(struct covey__owner *owner, int *index)
{
    struct host *host = owner->launcher_state;
    for (int i = 0; i < owner->base.workers; i++) {
        if (host->processes[i].stage == ENDED) {
            host->processes[i].stage = ANNOUNCED;
            *index = i;
            return true;
        }
    }
    return false;
}

int covey__host_wait(struct covey__backend *backend, int *index)
{
    struct covey__owner *owner = covey__owner_of(backend);
    const struct host *host = owner->launcher_state;
    for (;;) {
        struct covey__wait wait = covey__event_wait(&owner->slots_changed, COVEY_FOREVER);
        covey__lock(&owner->lock);
        bool exited = announce_exit(owner, index);
        bool finished = host->finished;
        wait.deadline = next_start(owner);
        covey__owner_unlock(owner);
        if (exited)
            return COVEY__HOST_EXITED;
        if (finished)
            return COVEY__HOST_FINISHED;
        if (covey__passed(wait.deadline))
            return COVEY__HOST_START;
        covey__wait_asleep(&wait);
    }
}

/* It waits for the clean-up, so that the slot is free, or the pool broken, when it returns. */
bool covey__host_reaped(struct covey__backend *backend, int index, struct covey__exit *exit)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct host *host = owner->launcher_state;
    struct covey__worker_slot *slot = &owner->worker_slots[index];
    covey__lock(&owner->lock);
    host->processes[index].stage = REAPED;
    if (!is_known(host->processes[index].exit))
        host->processes[index].exit = *exit;
    *exit = host->processes[index].exit;
    while (slot->worker.state == COVEY__EXITED) {
        struct covey__wait wait = covey__event_wait(&owner->slots_changed, COVEY_FOREVER);
        owner->launcher_due = true;
        covey__unlock(&owner->lock);
        covey__owner_wake_supervisor(owner);
        covey__wait_asleep(&wait);
        covey__lock(&owner->lock);
    }
    bool died_idle = slot->worker.died_idle;
    if (slot->worker.state == COVEY__CLEANED_UP)
        covey__slot_clear(owner, slot);
    covey__unlock(&owner->lock);
    return died_idle;
}

static struct covey__worker_slot *slot_running(struct covey__owner *owner, struct covey__job *job)
{
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (slot->worker.state == COVEY__OCCUPIED && covey__running_job(owner, slot) == job)
            return slot;
    }
    return NULL;
}

size_t covey__host_stack(struct covey__backend *backend, struct covey__job *job,
                         char text[COVEY__STACK_TEXT_SIZE])
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct host *host = owner->launcher_state;
    covey__lock(&host->stack_lock);
    covey__lock(&owner->lock);
    struct covey__worker_slot *slot = slot_running(owner, job);
    size_t length = 0;
    if (slot) {
        covey__futex *answers = &slot->channel->stack.answers;
        uint32_t before = atomic_load(answers);
        covey__proc_signal(&host->processes[slot->index].proc, COVEY__STACK_SIGNAL);
        covey__unlock(&owner->lock);
        int64_t deadline = covey__deadline(STACK_NS);
        while (atomic_load(answers) == before && !covey__passed(deadline))
            covey__futex_wait(answers, before, deadline, COVEY__SHARED);
        covey__lock(&owner->lock);
        if (atomic_load(answers) != before && slot_running(owner, job) == slot)
            length = covey__slot_copy_stack(slot, text);
    }
    covey__unlock(&owner->lock);
    covey__unlock(&host->stack_lock);
    return length;
}
