/* The process back end as the pool sees it: making it, its statistics, and taking it apart. */
#include "process/engine.h"

#include "os/cpus.h"
#include "os/descriptor.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

void covey__engine_alarm(struct covey__engine *engine)
{
    covey__flag_raise(engine->alarm_fd);
}

int covey__engine_watch(struct covey__engine *engine, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    if (epoll_ctl(engine->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0)
        return covey__system_error(errno, "watch a descriptor");
    return COVEY_OK;
}

/* Closing is not enough: epoll goes on watching a file that a forked child still has open. */
void covey__engine_unwatch(struct covey__engine *engine, int fd)
{
    if (fd >= 0)
        epoll_ctl(engine->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

static int store(struct covey__backend *backend, struct covey__blob *blob)
{
    return covey__arena_store(&covey__engine_of(backend)->arena, blob);
}

static void discard(struct covey__backend *backend, struct covey__blob *blob)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__arena_discard(&engine->arena, blob);
    if (atomic_load(&engine->dormant) && atomic_exchange(&engine->dormant, false))
        covey__engine_alarm(engine);
}

static int prepare(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__engine *engine = covey__engine_of(backend);
    return covey__function_add(&engine->functions, &engine->arena, (covey__code *)job->fn);
}

static void shut_down(struct covey__backend *backend)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__lock(&engine->lock);
    covey__dispatch_sweep(engine);
    covey__engine_unlock(engine);
    if (atomic_load(&engine->supervised)) {
        covey__engine_alarm(engine);
    } else {
        engine->launcher->close(engine);
        backend->events->finished(backend->pool);
    }
}

static bool is_busy(struct covey__engine *engine, const struct covey__seat *seat)
{
    uint64_t position = atomic_load(&seat->lane->position);
    return seat->worker.victim || (covey__job_at(engine, position) &&
                                   atomic_load(covey__word_at(engine, position)) ==
                                       covey__word(position, seat->index, COVEY__RUNNING));
}

static void pool_stats(struct covey__backend *backend, covey_pool_report *report)
{
    struct covey__engine *engine = covey__engine_of(backend);
    covey__lock(&engine->lock);
    covey__collect(engine);
    for (int i = 0; i < backend->workers; i++)
        report->running += is_busy(engine, &engine->seats[i]);
    report->restarts = engine->restarts;
    covey__engine_unlock(engine);
}

static void worker_stats(struct covey__backend *backend, int index, covey_worker_report *report)
{
    struct covey__engine *engine = covey__engine_of(backend);
    const struct covey__seat *seat = &engine->seats[index];
    covey__lock(&engine->lock);
    if (seat->worker.state == COVEY__OCCUPIED) {
        report->pid = report->tid = seat->worker.pid;
        report->busy = is_busy(engine, seat);
        report->tasks = atomic_load(&seat->lane->tasks);
    }
    covey__unlock(&engine->lock);
    if (report->pid != 0) {
        report->cpu_ns = covey__proc_cpu_ns(report->pid);
        report->memory = covey__proc_memory(report->pid);
    }
}

static void join(struct covey__backend *backend)
{
    struct covey__engine *engine = covey__engine_of(backend);
    if (atomic_load(&engine->supervised))
        pthread_join(engine->supervisor, NULL);
}

static void destroy(struct covey__backend *backend)
{
    struct covey__engine *engine = covey__engine_of(backend);
    if (engine->launcher)
        engine->launcher->destroy(engine);
    for (int i = 0; engine->seats && i < backend->workers; i++) {
        struct covey__seat *seat = &engine->seats[i];
        covey__unmap(seat->spill.data, seat->spill.size);
        covey__unmap(seat->lane, sizeof *seat->lane);
        covey__close(&seat->lane_fd);
    }
    free(engine->seats);
    covey__functions_close(&engine->functions);
    covey__arena_close(&engine->arena);
    covey__unmap(engine->commons, sizeof *engine->commons);
    covey__close(&engine->commons_fd);
    covey__close(&engine->alarm_fd);
    covey__close(&engine->epoll_fd);
    free(engine);
}

static const struct covey__backend_ops process_ops = {
    .store = store,
    .discard = discard,
    .prepare = prepare,
    .submit = covey__dispatch_submit,
    .cancel = covey__dispatch_cancel,
    .stop = covey__dispatch_stop,
    .started = covey__dispatch_started,
    .wait = covey__collect_wait,
    .listened = covey__collect_listened,
    .shut_down = shut_down,
    .pool_stats = pool_stats,
    .worker_stats = worker_stats,
    .join = join,
    .destroy = destroy,
};

static int open_file(const char *name, size_t size, int *fd, void **address)
{
    *fd = covey__memfd_new(name, covey__round_up(size, COVEY__PAGE));
    return *fd < 0 ? *fd : covey__map(address, *fd, 0, size, COVEY__WRITABLE);
}

/* A lane serves every worker of its seat, so replacing one needs no new descriptor or memory. */
static int open_seats(struct covey__engine *engine)
{
    engine->seats = calloc((size_t)engine->base.workers, sizeof *engine->seats);
    if (!engine->seats)
        return covey__system_error(ENOMEM, "make a pool");
    int status = COVEY_OK;
    for (int i = 0; i < engine->base.workers; i++) {
        struct covey__seat *seat = &engine->seats[i];
        seat->index = i;
        seat->lane_fd = -1;
        if (status == COVEY_OK)
            status =
                open_file("covey-lane", sizeof *seat->lane, &seat->lane_fd, (void **)&seat->lane);
    }
    return status;
}

static int open_files(struct covey__engine *engine)
{
    int status = covey__arena_open(&engine->arena);
    if (status == COVEY_OK)
        status = open_file("covey-commons", sizeof *engine->commons, &engine->commons_fd,
                           (void **)&engine->commons);
    if (status != COVEY_OK)
        return status;
    engine->alarm_fd = covey__flag_new();
    if (engine->alarm_fd < 0)
        return engine->alarm_fd;
    engine->epoll_fd = covey__own_fd(epoll_create1(EPOLL_CLOEXEC));
    if (engine->epoll_fd < 0)
        return covey__system_error(errno, "create an epoll instance");
    status = covey__engine_watch(engine, engine->alarm_fd);
    return status == COVEY_OK ? open_seats(engine) : status;
}

int covey__engine_new(struct covey__backend **backend, const struct covey__backend *base,
                      const covey_pool_options *options)
{
    if (options->stack_size != 0)
        return covey__error(COVEY_ENOTSUP, "the option stack_size needs a pool of threads");
    struct covey__engine *engine = covey__new_aligned(1, sizeof *engine);
    if (!engine)
        return covey__system_error(ENOMEM, "make a pool");
    engine->base = *base;
    engine->base.ops = &process_ops;
    engine->commons_fd = -1;
    engine->alarm_fd = -1;
    engine->epoll_fd = -1;
    engine->cpus = covey__usable_cpus();
    engine->shortest_limit = COVEY_FOREVER;
    engine->check_limits_at = COVEY_FOREVER;
    covey__list_init(&engine->backlog);
    snprintf(engine->name, sizeof engine->name, "%s", options->name);
    int status = open_files(engine);
    if (status != COVEY_OK) {
        destroy(&engine->base);
        return status;
    }
    engine->crew = (struct covey__crew){&engine->commons->roster, base->workers, COVEY__SHARED};
    struct covey__notice *notice = engine->notice = engine->arena.notice;
    notice->workers = base->workers;
    notice->owner = getpid();
    notice->max_tasks = options->max_tasks_per_worker;
    notice->max_memory = options->max_worker_memory;
    snprintf(notice->name, sizeof notice->name, "%s", options->name);
    *backend = &engine->base;
    return COVEY_OK;
}
