/* The owner's side of the fork server: having workers started and killed, and hearing of them. */
#include "process/engine.h"

#include "os/clock.h"
#include "os/descriptor.h"
#include "process/server.h"
#include "process/spawn.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

/* How long a fresh run may take to reach covey_main(), and the server to answer at start-up. */
#define START_UP_NS COVEY_SECONDS(60)
/* How long the server may take to leave before it is killed. */
#define LEAVING_NS COVEY_SECONDS(5)
/* The pause before asking again for a worker that could not start, or on a full socket. */
#define RETRY_NS COVEY_MS(50)
/* A pool with work that has been without any worker for so long is broken. */
#define UNSTAFFED_NS COVEY_SECONDS(10)

/* Used by the thread that makes the pool, and then by the supervisor alone. */
struct launch {
    int socket;
    struct covey__proc server;
    int refusal; /* the status of the latest start that failed */
    char why[sizeof((struct covey__news *)NULL)->message];
    int64_t unstaffed_since;
};

static bool order(const struct launch *launch, struct covey__order order)
{
    return send(launch->socket, &order, sizeof order, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof order;
}

/* Called with the lock held. Returns when to try again. */
static int64_t give_orders(struct covey__engine *engine, struct covey__seat *seat, int64_t now)
{
    const struct launch *launch = engine->launcher_state;
    struct covey__tenant *worker = &seat->worker;
    if (covey__seat_is_wanted(engine, seat)) {
        if (now < seat->start_after)
            return seat->start_after;
        covey__seat_reserve(seat);
        if (order(launch, (struct covey__order){COVEY__ORDER_START, seat->index, worker->mark}))
            return COVEY_FOREVER;
        *worker = (struct covey__tenant){0};
        return now + RETRY_NS;
    }
    if (worker->condemned && !worker->kill_sent) {
        worker->kill_sent =
            order(launch, (struct covey__order){COVEY__ORDER_KILL, seat->index, worker->mark});
        return worker->kill_sent ? COVEY_FOREVER : now + RETRY_NS;
    }
    return COVEY_FOREVER;
}

static bool has_any_worker(const struct covey__engine *engine)
{
    for (int i = 0; i < engine->base.workers; i++) {
        if (engine->seats[i].worker.state == COVEY__OCCUPIED)
            return true;
    }
    return false;
}

static void take_refusal(struct covey__engine *engine, const struct covey__news *news)
{
    struct launch *launch = engine->launcher_state;
    int64_t now = covey__now();
    launch->refusal = news->status;
    snprintf(launch->why, sizeof launch->why, "%s", news->message);
    if (news->index < 0)
        return;
    covey__seat_vacate(engine, &engine->seats[news->index]);
    engine->seats[news->index].start_after = now + RETRY_NS;
    if (engine->jobs == 0 || has_any_worker(engine) || launch->unstaffed_since == 0)
        launch->unstaffed_since = now;
    if (now - launch->unstaffed_since > UNSTAFFED_NS) {
        char message[300];
        snprintf(message, sizeof message, "the pool is broken: it has no worker, and %s",
                 launch->why);
        engine->base.events->broken(engine->base.pool, message);
        covey__dispatch_sweep(engine);
    }
}

/* Returns false if the server has hung up. */
static bool read_news(struct covey__engine *engine)
{
    struct launch *launch = engine->launcher_state;
    struct covey__news news;
    ssize_t size;
    while ((size = recv(launch->socket, &news, sizeof news, MSG_DONTWAIT)) == sizeof news ||
           (size < 0 && errno == ECONNRESET)) {
        if (size < 0)
            continue; /* it left orders unread; what it said before is still to come */
        covey__lock(&engine->lock);
        if (news.kind == COVEY__NEWS_REFUSED) {
            take_refusal(engine, &news);
        } else if (news.kind == COVEY__NEWS_STARTED) {
            launch->unstaffed_since = 0;
            covey__seat_occupy(engine, &engine->seats[news.index], news.pid);
        } else {
            covey__seat_bury(engine, &engine->seats[news.index], news.exit);
            covey__seat_vacate(engine, &engine->seats[news.index]);
        }
        covey__engine_unlock(engine);
    }
    return size != 0;
}

/* Ends and reaps the server, which takes any workers with it. */
static struct covey__exit dismiss(struct covey__engine *engine, int64_t patience)
{
    struct launch *launch = engine->launcher_state;
    covey__engine_unwatch(engine, launch->socket);
    covey__engine_unwatch(engine, launch->server.fd);
    order(launch, (struct covey__order){.kind = COVEY__ORDER_QUIT});
    covey__close(&launch->socket);
    if (!covey__proc_await(&launch->server, covey__deadline(patience))) {
        covey__proc_signal(&launch->server, SIGKILL);
        covey__proc_await(&launch->server, covey__deadline(LEAVING_NS));
    }
    struct covey__exit exit = covey__proc_exit(&launch->server, true);
    covey__proc_close(&launch->server);
    return exit;
}

/*
 * No other server can take its place: a fork of the owner as it is now, from this thread, would
 * not be safe. The kernel kills the workers with their parent, and their marks find their families.
 */
static void mourn_server(struct covey__engine *engine)
{
    char cause[64];
    char message[128];
    covey__describe_exit(dismiss(engine, LEAVING_NS), cause, sizeof cause);
    snprintf(message, sizeof message, "the pool is broken: its fork server %s", cause);
    covey__lock(&engine->lock);
    engine->base.events->broken(engine->base.pool, message);
    covey__dispatch_sweep(engine);
    for (int i = 0; i < engine->base.workers; i++) {
        struct covey__seat *seat = &engine->seats[i];
        if (!covey__seat_has_worker(seat))
            continue;
        uint64_t mark = seat->worker.mark;
        int64_t since = atomic_load(&seat->lane->busy_since);
        covey__engine_unlock(engine);
        if (since != 0)
            covey__family_kill(&COVEY__NO_PROC, mark, since);
        covey__lock(&engine->lock);
        covey__seat_bury(engine, seat, (struct covey__exit){SIGKILL, -1});
        covey__seat_vacate(engine, seat);
    }
    covey__engine_unlock(engine);
}

/* The socket alone would not show the server's death if a fork of the host holds its end. */
static bool hear_server(struct covey__engine *engine)
{
    const struct launch *launch = engine->launcher_state;
    bool alive = covey__proc_alive(&launch->server);
    return read_news(engine) && alive;
}

static int64_t give_all_orders(struct covey__engine *engine)
{
    int64_t now = covey__now();
    int64_t next = COVEY_FOREVER;
    covey__lock(&engine->lock);
    for (int i = 0; i < engine->base.workers; i++)
        next = covey__sooner(next, give_orders(engine, &engine->seats[i], now));
    covey__unlock(&engine->lock);
    return next;
}

static int64_t tend(struct covey__engine *engine, bool news)
{
    const struct launch *launch = engine->launcher_state;
    if (launch->socket >= 0 && news && !hear_server(engine))
        mourn_server(engine);
    return launch->socket >= 0 ? give_all_orders(engine) : COVEY_FOREVER;
}

static void close_launch(struct covey__engine *engine)
{
    dismiss(engine, LEAVING_NS);
}

static void destroy_launch(struct covey__engine *engine)
{
    free(engine->launcher_state);
}

static const struct covey__launcher fork_server = {tend, close_launch, destroy_launch};

static int post_function(struct covey__engine *engine, covey__code *code, uint64_t *place)
{
    int status = covey__function_add(&engine->functions, &engine->arena, code);
    *place = covey__function_place(&engine->functions, code);
    return status;
}

/* Puts in the arena all that the server and the workers need to start. */
static int post_settings(struct covey__engine *engine, const covey_pool_options *options,
                         struct covey__fds own)
{
    struct covey__notice *notice = engine->notice;
    struct covey__arena *arena = &engine->arena;
    int status = post_function(engine, (covey__code *)options->init, &notice->init);
    if (status == COVEY_OK)
        status = post_function(engine, (covey__code *)options->fini, &notice->fini);
    if (status == COVEY_OK)
        status =
            covey__arena_keep(arena, options->init_arg, options->init_arg_size, &notice->init_arg);
    if (status == COVEY_OK)
        status = covey__arena_keep(arena, options->keep_fds, options->keep_fd_count * sizeof(int),
                                   &notice->keep_fds);
    if (status == COVEY_OK)
        status = covey__arena_keep(arena, own.fds, own.count * sizeof(int), &notice->pool_fds);
    return status;
}

static int connect_server(struct covey__engine *engine, bool exec, struct covey__fds own,
                          struct covey__fds kept)
{
    struct launch *launch = engine->launcher_state;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return covey__system_error(errno, "create a socket pair");
    launch->socket = covey__own_fd(ends[0]);
    int far_end = covey__own_fd(ends[1]);
    int pid = launch->socket >= 0 && far_end >= 0
                  ? covey__spawn_server(exec, far_end, own, kept)
                  : covey__system_error(errno, "create a socket pair");
    covey__close(&far_end);
    if (pid < 0)
        return pid;
    launch->server = covey__proc_open(pid);
    int status = covey__engine_watch(engine, launch->socket);
    if (status == COVEY_OK && launch->server.fd >= 0)
        status = covey__engine_watch(engine, launch->server.fd);
    return status;
}

static int start_server(struct covey__engine *engine, const covey_pool_options *options, bool exec)
{
    size_t count = COVEY__LANE_FD + (size_t)engine->base.workers;
    int *fds = calloc(count, sizeof *fds);
    if (!fds)
        return covey__system_error(ENOMEM, "make a pool");
    fds[COVEY__ARENA_FD] = engine->arena.fd;
    fds[COVEY__COMMONS_FD] = engine->commons_fd;
    fds[COVEY__ALARM_FD] = engine->alarm_fd;
    for (int i = 0; i < engine->base.workers; i++)
        fds[COVEY__LANE_FD + i] = engine->seats[i].lane_fd;
    struct covey__fds own = {fds, count};
    int status = post_settings(engine, options, own);
    if (status == COVEY_OK)
        status = connect_server(engine, exec, own,
                                (struct covey__fds){options->keep_fds, options->keep_fd_count});
    free(fds);
    return status;
}

static bool is_staffed(struct covey__engine *engine)
{
    for (int i = 0; i < engine->base.workers; i++) {
        const struct covey__seat *seat = &engine->seats[i];
        if (!seat->has_been_used && atomic_load(&engine->base.mode) == COVEY__OPEN)
            return false;
    }
    return true;
}

/* Does the supervisor's work until every seat has had a worker, so that failures are a status. */
static int await_workers(struct covey__engine *engine)
{
    const struct launch *launch = engine->launcher_state;
    int64_t deadline = covey__deadline(START_UP_NS);
    while (!is_staffed(engine)) {
        int64_t until =
            covey__sooner(give_all_orders(engine), covey__deadline(COVEY__PROC_POLL_NS));
        struct pollfd watched = {.fd = launch->socket, .events = POLLIN};
        if (poll(&watched, 1, covey__remaining_ms(until)) > 0)
            deadline = covey__deadline(START_UP_NS);
        bool alive = hear_server(engine);
        if (launch->refusal != COVEY_OK)
            return covey__error(launch->refusal, "%s", launch->why);
        if (!alive || covey__passed(deadline)) {
            char cause[64];
            covey__describe_exit(dismiss(engine, alive ? 0 : LEAVING_NS), cause, sizeof cause);
            return covey__error(COVEY_ESYSTEM,
                                "the fork server %s before it served; if it is a fresh run of the "
                                "program, covey_main() must come first in main()",
                                alive ? "hung" : cause);
        }
    }
    return COVEY_OK;
}

int covey__processes_new(struct covey__backend **backend, const struct covey__backend *base,
                         const covey_pool_options *options, void *context)
{
    (void)context;
    bool exec = false;
    int status = covey__spawn_choose(options->start, &exec);
    if (status == COVEY_OK)
        status = covey__engine_new(backend, base, options);
    if (status != COVEY_OK)
        return status;
    struct covey__engine *engine = covey__engine_of(*backend);
    struct launch *launch = malloc(sizeof *launch);
    if (launch) {
        *launch = (struct launch){.socket = -1, .server = COVEY__NO_PROC};
        engine->launcher = &fork_server;
        engine->launcher_state = launch;
        status = start_server(engine, options, exec);
    } else {
        status = covey__system_error(ENOMEM, "make a pool");
    }
    if (status == COVEY_OK)
        status = await_workers(engine);
    if (status == COVEY_OK)
        status = covey__supervisor_start(engine);
    if (status != COVEY_OK) {
        if (launch)
            close_launch(engine);
        engine->base.ops->destroy(*backend);
        *backend = NULL;
    }
    return status;
}
