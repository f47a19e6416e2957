/* The process back end as the pool sees it: its operations, and making and freeing it. */
#include "backend/process/owner/backend.h"

#include "backend/process/owner/collect.h"
#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/pool_size.h"
#include "backend/process/owner/recovery.h"
#include "backend/process/owner/releases.h"
#include "backend/process/owner/start_policy.h"
#include "backend/process/owner/streams.h"
#include "backend/process/owner/wait.h"
#include "backend/process/owner/worker_slot.h"
#include "base/inlining.h"
#include "linux/cpus.h"
#include "linux/descriptor.h"
#include "linux/poller.h"
#include "linux/process/private_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A submitter collects this often, so that the board has room and results do not pile up. */
#define SUBMITS_PER_COLLECTION 256

static int store(struct covey__backend *backend, struct covey__blob *blob)
{
    return covey__arena_store(&covey__owner_of(backend)->arena, blob);
}

static void discard(struct covey__backend *backend, struct covey__blob *blob)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__arena_discard(&owner->arena, blob);
    if (atomic_load(&owner->supervisor.dormant) &&
        atomic_exchange(&owner->supervisor.dormant, false))
        covey__owner_wake_supervisor(owner);
}

/* Its key is the id of the block that describes it. */
static int name_function(struct covey__functions *functions, struct covey__function *function)
{
    struct covey__owner *owner = COVEY__CONTAINER(functions, struct covey__owner, functions);
    return covey__arena_keep(&owner->arena, function->symbol, covey__symbol_size(function->symbol),
                             &function->key);
}

static int prepare(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__owner *owner = covey__owner_of(backend);
    return covey__function_find(&owner->functions, (covey__code *)job->fn, &job->function);
}

/* For a pool that is shut down before its supervisor has started: nobody would see them end. */
COVEY__OUT_OF_LINE static void abandon_jobs(struct covey__owner *owner)
{
    covey__dispatch_apply_mode(owner);
    if (owner->dispatch.jobs == 0)
        return;
    covey__dispatch_break(owner, "the pool is broken: it was shut down before it had started");
    for (int i = 0; i < owner->base.workers; i++) {
        covey__slot_end_killed_job(owner, &owner->worker_slots[i]);
        owner->worker_slots[i].worker.damaged = true;
    }
    for (int entry = 0; entry < COVEY__BOARD_SIZE; entry++) {
        struct covey__job *job = owner->board_jobs[entry];
        if (job) {
            job->future.attempts++;
            covey__dispatch_take(owner, job);
            covey__dispatch_end(owner, job, COVEY_EBROKEN);
        }
    }
}

/* Whether a first job needs the supervisor. One may be admitted just before a shutdown begins. */
static bool is_awaited(struct covey__owner *owner)
{
    return owner->collection.followers > 0 || atomic_load(&owner->base.mode) != COVEY__OPEN;
}

COVEY__FLATTEN static void submit(struct covey__backend *backend, struct covey__job *const *jobs,
                                  size_t count)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    bool was_dormant = atomic_load(&owner->supervisor.dormant) &&
                       atomic_exchange(&owner->supervisor.dormant, false);
    bool had_backlog = covey__first_of_backlog(owner);
    bool was_listened = atomic_load(&owner->listened);
    bool had_jobs = owner->dispatch.jobs > 0;
    size_t to_wake = covey__dispatch_add(owner, jobs, count);
    owner->collection.submits += (unsigned)count;
    if (owner->closed) {
        abandon_jobs(owner);
    } else if ((!had_backlog && covey__first_of_backlog(owner)) ||
               (!was_listened && atomic_load(&owner->listened)) ||
               (!had_jobs && is_awaited(owner))) {
        covey__subscribe_supervisor(owner);
        covey__collect_small(owner);
    } else if (owner->collection.submits >= SUBMITS_PER_COLLECTION) {
        covey__collect_small(owner);
    }
    bool has_demand = covey__start_has_demand(owner);
    bool needs_launcher = has_demand && owner->header->idle_timeout_ns != COVEY_FOREVER;
    owner->launcher_due |= needs_launcher;
    covey__owner_unlock(owner);
    if (to_wake > 0)
        covey__wake_some(&owner->wakeup, to_wake);
    if (was_dormant || needs_launcher)
        covey__owner_wake_supervisor(owner);
    if (has_demand)
        covey__event_signal(&owner->slots_changed);
}

static void shut_down(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    bool supervised = owner->supervisor.has_started;
    if (supervised) {
        covey__dispatch_apply_mode(owner);
    } else {
        owner->closed = true;
        abandon_jobs(owner);
    }
    covey__owner_unlock(owner);
    if (supervised) {
        covey__owner_wake_supervisor(owner);
    } else if (backend->events->drained(backend->pool)) {
        owner->launcher->close(owner);
        backend->events->finished(backend->pool);
    }
}

static bool is_busy(struct covey__owner *owner, const struct covey__worker_slot *slot)
{
    return slot->worker.killed_job || covey__running_job(owner, slot);
}

static void pool_stats(struct covey__backend *backend, covey_pool_report *report)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    for (int i = 0; i < backend->workers; i++)
        covey__dispatch_settle(owner, &owner->worker_slots[i]);
    covey__collect_small(owner);
    for (int i = 0; i < backend->workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        report->running += is_busy(owner, slot);
        if (slot->worker.state == COVEY__RESERVED && covey__slot_pid(slot) != 0)
            covey__slot_count_restart(owner, slot);
    }
    report->restarts = owner->starts.restarts;
    covey__owner_unlock(owner);
}

static void worker_stats(struct covey__backend *backend, int index, covey_worker_report *report)
{
    struct covey__owner *owner = covey__owner_of(backend);
    const struct covey__worker_slot *slot = &owner->worker_slots[index];
    covey__lock(&owner->lock);
    bool lives = slot->worker.state == COVEY__RESERVED || slot->worker.state == COVEY__OCCUPIED;
    pid_t pid = lives ? covey__slot_pid(slot) : 0;
    if (pid != 0) {
        report->pid = report->tid = pid;
        report->busy = is_busy(owner, slot);
        report->tasks = atomic_load(&slot->channel->tasks);
    }
    covey__unlock(&owner->lock);
    if (report->pid != 0) {
        report->cpu_ns = covey__proc_cpu_ns(report->pid);
        report->memory = covey__private_memory(report->pid);
    }
}

static void join(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    if (owner->supervisor.has_started)
        pthread_join(owner->supervisor.thread, NULL);
}

static void destroy(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__owner_close_snapshots(owner);
    if (owner->launcher)
        owner->launcher->destroy(owner);
    covey__slots_close(owner);
    covey__functions_close(&owner->functions);
    covey__arena_close(&owner->arena);
    covey__unmap(owner->board, sizeof *owner->board);
    covey__close(&owner->board_fd);
    covey__close(&owner->supervisor.wake_fd);
    covey__close(&owner->supervisor.poller);
    free(owner);
}

static const struct covey__backend_ops process_ops = {
    .store = store,
    .discard = discard,
    .prepare = prepare,
    .submit = submit,
    .cancel = covey__dispatch_cancel,
    .stop = covey__dispatch_stop,
    .started = covey__dispatch_started,
    .wait = covey__owner_wait,
    .listened = covey__owner_listened,
    .renew_credit = covey__owner_renew_credit,
    .resize = covey__owner_resize,
    .shut_down = shut_down,
    .pool_stats = pool_stats,
    .worker_stats = worker_stats,
    .join = join,
    .destroy = destroy,
};

static int open_files(struct covey__owner *owner)
{
    int status = covey__arena_open(&owner->arena);
    if (status == COVEY_OK)
        status = covey__map_new("covey-board", sizeof *owner->board, sizeof *owner->board,
                                &owner->board_fd, (void **)&owner->board);
    if (status != COVEY_OK)
        return status;
    owner->supervisor.wake_fd = covey__flag_new();
    if (owner->supervisor.wake_fd < 0)
        return owner->supervisor.wake_fd;
    owner->supervisor.poller = covey__poller_new();
    if (owner->supervisor.poller < 0)
        return owner->supervisor.poller;
    status = covey__poller_add(owner->supervisor.poller, owner->supervisor.wake_fd);
    return status == COVEY_OK ? covey__slots_open(owner) : status;
}

int covey__owner_new(struct covey__backend **backend, const struct covey__backend *base,
                     const covey_pool_options *options)
{
    if (options->stack_size != 0)
        return covey__error(COVEY_ENOTSUP, "the option stack_size needs a pool of threads");
    struct covey__owner *owner = covey__new_aligned(1, sizeof *owner);
    if (!owner)
        return covey__system_error(ENOMEM, "make a pool");
    owner->base = *base;
    owner->base.ops = &process_ops;
    owner->base.has_priorities = true;
    owner->base.takes_runs = options->max_tasks_per_worker == 0;
    owner->base.maps_snapshots = true;
    owner->dispatch.last_priority = COVEY_HIGH;
    owner->dispatch.depth = COVEY__BOARD_SIZE;
    owner->functions.name = name_function;
    owner->board_fd = -1;
    owner->supervisor.wake_fd = -1;
    owner->supervisor.poller = -1;
    owner->snapshots.store_fd = -1;
    owner->cpus = covey__usable_cpus();
    owner->starts.spare_slots = base->workers;
    owner->limits.shortest_time_ns = COVEY_FOREVER;
    owner->limits.check_time_at = COVEY_FOREVER;
    owner->limits.check_memory_at = COVEY_FOREVER;
    for (int level = 0; level < COVEY__LEVELS; level++)
        covey__list_init(&owner->dispatch.backlogs[level]);
    snprintf(owner->name, sizeof owner->name, "%s", options->name);
    int status = open_files(owner);
    if (status == COVEY_OK) {
        owner->wakeup = (struct covey__wakeup){&owner->board->wakeup_state, &owner->base.workers,
                                               COVEY__SHARED};
        owner->header = owner->arena.header;
        status = covey__owner_open_snapshots(owner);
    }
    if (status != COVEY_OK) {
        destroy(&owner->base);
        return status;
    }
    struct covey__arena_header *header = owner->header;
    header->size = header->workers = base->workers;
    header->idle_timeout_ns = options->idle_timeout_ns ? options->idle_timeout_ns : COVEY_FOREVER;
    header->owner_pid = getpid();
    header->max_tasks = options->max_tasks_per_worker;
    header->max_memory = options->max_worker_memory;
    snprintf(header->name, sizeof header->name, "%s", options->name);
    *backend = &owner->base;
    return COVEY_OK;
}

void covey__processes_number_from(struct covey__backend *backend, int first)
{
    atomic_store(&covey__owner_of(backend)->header->first_worker, first);
}
