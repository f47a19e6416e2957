/* The owner's side of the fork server: having workers started and killed, and hearing of them. */
#include "backend/process/process.h"

#include "backend/process/launch/server.h"
#include "backend/process/launch/spawn.h"
#include "backend/process/owner/backend.h"
#include "backend/process/owner/dispatch.h"
#include "backend/process/owner/recovery.h"
#include "backend/process/owner/start_policy.h"
#include "backend/process/owner/supervisor.h"
#include "backend/process/owner/worker_slot.h"
#include "base/clock.h"
#include "linux/descriptor.h"
#include "linux/fd_passing.h"
#include "linux/poller.h"
#include "linux/process/library_path.h"

#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* How long a fresh run may take to reach covey_main(), and the server to answer at start-up. */
#define START_UP_NS COVEY_SECONDS(60)
/* How long the server may take to leave before it is killed. */
#define LEAVING_NS COVEY_SECONDS(5)
/* The pause before sending again on a full socket. */
#define RESEND_NS COVEY_MS(50)

/* Used by the thread that makes the pool, and then by the supervisor alone. */
struct launch {
    int socket;
    int first_slots; /* the server has inherited the channels of so many */
    struct covey__proc server;
    int refusal; /* the status of the latest start that failed */
    char why[sizeof((struct covey__server_report *)NULL)->message];
};

static bool send_request(const struct launch *launch, struct covey__server_request request)
{
    return send(launch->socket, &request, sizeof request, MSG_NOSIGNAL | MSG_DONTWAIT) ==
           sizeof request;
}

static bool request_start(const struct launch *launch, const struct covey__worker_slot *slot)
{
    struct covey__server_request request = {COVEY__REQUEST_START, slot->index, slot->worker.mark};
    return slot->index < launch->first_slots
               ? send_request(launch, request)
               : covey__send_with_fd(launch->socket, &request, sizeof request, slot->channel_fd);
}

/* Called with the lock held. Returns when to try again. */
static int64_t send_slot_requests(struct covey__owner *owner, struct covey__worker_slot *slot,
                                  int64_t now)
{
    const struct launch *launch = owner->launcher_state;
    struct covey__worker_process *worker = &slot->worker;
    int64_t wanted_at = covey__start_wanted_at(owner, slot);
    if (wanted_at <= now) {
        covey__slot_reserve(owner, slot);
        if (request_start(launch, slot))
            return COVEY_FOREVER;
        *worker = (struct covey__worker_process){0};
        covey__slots_count_spare(owner);
        return now + RESEND_NS;
    }
    if (worker->step != COVEY__NO_STEP && worker->step != worker->step_sent) {
        struct covey__server_request request = {
            worker->step == COVEY__IN_GRACE ? COVEY__REQUEST_TERMINATE : COVEY__REQUEST_STACK,
            slot->index, worker->mark};
        if (!send_request(launch, request))
            return now + RESEND_NS;
        worker->step_sent = worker->step;
    }
    if (worker->kill_requested && !worker->kill_sent) {
        worker->kill_sent = send_request(
            launch, (struct covey__server_request){COVEY__REQUEST_KILL, slot->index, worker->mark});
        return worker->kill_sent ? COVEY_FOREVER : now + RESEND_NS;
    }
    return wanted_at;
}

static void handle_refusal(struct covey__owner *owner, const struct covey__server_report *report)
{
    struct launch *launch = owner->launcher_state;
    launch->refusal = report->status;
    snprintf(launch->why, sizeof launch->why, "%s", report->message);
    if (report->index >= 0)
        covey__start_failed(owner, &owner->worker_slots[report->index], launch->why);
}

/* Returns false if the server has hung up. */
static bool read_reports(struct covey__owner *owner)
{
    struct launch *launch = owner->launcher_state;
    struct covey__server_report report;
    ssize_t size;
    int resets = 0;
    while ((size = recv(launch->socket, &report, sizeof report, MSG_DONTWAIT)) == sizeof report ||
           (size < 0 && errno == ECONNRESET)) {
        if (size < 0 && ++resets == 2)
            return false; /* under gVisor, a reset comes instead of the end of file */
        if (size < 0)
            continue; /* it left requests unread; what it said before is still to come */
        covey__lock(&owner->lock);
        if (report.kind == COVEY__REPORT_REFUSED) {
            handle_refusal(owner, &report);
        } else if (report.kind == COVEY__REPORT_STARTED) {
            covey__slot_occupy(owner, &owner->worker_slots[report.index], report.pid);
        } else {
            covey__slot_clean_up_unlocking(owner, &owner->worker_slots[report.index], report.exit);
            covey__slot_clear(owner, &owner->worker_slots[report.index]);
        }
        covey__owner_unlock(owner);
    }
    return size != 0;
}

/* Ends and reaps the server, which takes any workers with it. */
static struct covey__exit end_server(struct covey__owner *owner, int64_t timeout)
{
    struct launch *launch = owner->launcher_state;
    covey__poller_remove(owner->supervisor.poller, launch->socket);
    covey__poller_remove(owner->supervisor.poller, launch->server.fd);
    send_request(launch, (struct covey__server_request){.kind = COVEY__REQUEST_QUIT});
    covey__close(&launch->socket);
    if (!covey__proc_await(&launch->server, covey__deadline(timeout))) {
        covey__proc_signal(&launch->server, SIGKILL);
        covey__proc_await(&launch->server, covey__deadline(LEAVING_NS));
    }
    struct covey__exit exit = covey__proc_exit(&launch->server, true);
    covey__proc_close(&launch->server);
    return exit;
}

/*
 * The server cannot be replaced: a fork of the owner as it is now, from this thread, would
 * not be safe. The kernel kills the workers with their parent, and their marks find their programs.
 */
static void handle_server_death(struct covey__owner *owner)
{
    char cause[64];
    char message[128];
    covey__describe_exit(end_server(owner, LEAVING_NS), cause, sizeof cause);
    snprintf(message, sizeof message, "the pool is broken: its fork server %s", cause);
    covey__lock(&owner->lock);
    covey__dispatch_break(owner, message);
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (!covey__slot_has_worker(slot))
            continue;
        uint64_t mark = slot->worker.mark;
        int64_t since = atomic_load(&slot->channel->busy_since);
        covey__owner_unlock(owner);
        if (since != 0)
            covey__process_tree_kill(&COVEY__NO_PROC, mark, since);
        covey__lock(&owner->lock);
        covey__slot_clean_up_unlocking(owner, slot, (struct covey__exit){SIGKILL, -1});
        covey__slot_clear(owner, slot);
    }
    covey__owner_unlock(owner);
}

/* The socket alone would not show the server's death if a fork of the host holds its end. */
static bool poll_server(struct covey__owner *owner)
{
    const struct launch *launch = owner->launcher_state;
    bool alive = covey__proc_alive(&launch->server);
    return read_reports(owner) && alive;
}

static int64_t send_requests(struct covey__owner *owner)
{
    int64_t now = covey__now();
    int64_t next = COVEY_FOREVER;
    covey__lock(&owner->lock);
    for (int i = 0; i < owner->base.workers; i++)
        next = covey__sooner(next, send_slot_requests(owner, &owner->worker_slots[i], now));
    covey__unlock(&owner->lock);
    return next;
}

static int64_t update(struct covey__owner *owner, bool readable)
{
    const struct launch *launch = owner->launcher_state;
    if (launch->socket >= 0 && readable && !poll_server(owner))
        handle_server_death(owner);
    return launch->socket >= 0 ? send_requests(owner) : COVEY_FOREVER;
}

static void close_launch(struct covey__owner *owner)
{
    end_server(owner, LEAVING_NS);
}

static void destroy_launch(struct covey__owner *owner)
{
    free(owner->launcher_state);
}

static const struct covey__launcher fork_server = {update, close_launch, destroy_launch};

static int store_function(struct covey__owner *owner, covey__code *code, uint64_t *block_id)
{
    struct covey__function *function;
    int status = covey__function_find(&owner->functions, code, &function);
    *block_id = function ? function->key : 0;
    return status;
}

static int store_string(struct covey__arena *arena, const char *text, uint64_t *block_id)
{
    return covey__arena_keep(arena, text, text ? strlen(text) + 1 : 0, block_id);
}

/* Puts in the arena all that the server and the workers need to start. */
static int store_settings(struct covey__owner *owner, const covey_pool_options *options,
                          struct covey__fds own)
{
    struct covey__arena_header *header = owner->header;
    struct covey__arena *arena = &owner->arena;
    int status = store_function(owner, (covey__code *)options->init, &header->init);
    if (status == COVEY_OK)
        status = store_function(owner, (covey__code *)options->fini, &header->fini);
    if (status == COVEY_OK)
        status =
            covey__arena_keep(arena, options->init_arg, options->init_arg_size, &header->init_arg);
    if (status == COVEY_OK)
        status = covey__arena_keep(arena, options->keep_fds, options->keep_fd_count * sizeof(int),
                                   &header->keep_fds);
    if (status == COVEY_OK)
        status = covey__arena_keep(arena, own.fds, own.count * sizeof(int), &header->pool_fds);
    if (status == COVEY_OK)
        status = store_string(arena, setlocale(LC_ALL, NULL), &header->locale);
    if (status == COVEY_OK)
        status = store_string(arena, getenv(COVEY__LIBRARY_PATH), &header->library_path);
    return status;
}

static int connect_server(struct covey__owner *owner, bool exec, struct covey__fds own,
                          struct covey__fds kept)
{
    struct launch *launch = owner->launcher_state;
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
    int status = covey__poller_add(owner->supervisor.poller, launch->socket);
    if (status == COVEY_OK && launch->server.fd >= 0)
        status = covey__poller_add(owner->supervisor.poller, launch->server.fd);
    return status;
}

static int start_server(struct covey__owner *owner, const covey_pool_options *options, bool exec)
{
    size_t count = COVEY__CHANNEL_FD + (size_t)owner->base.workers;
    int *fds = calloc(count, sizeof *fds);
    if (!fds)
        return covey__system_error(ENOMEM, "make a pool");
    fds[COVEY__ARENA_FD] = owner->arena.fd;
    fds[COVEY__BOARD_FD] = owner->board_fd;
    fds[COVEY__SUPERVISOR_FD] = owner->supervisor.wake_fd;
    fds[COVEY__STORE_FD] = owner->snapshots.store_fd;
    for (int i = 0; i < owner->base.workers; i++)
        fds[COVEY__CHANNEL_FD + i] = owner->worker_slots[i].channel_fd;
    struct covey__fds own = {fds, count};
    int status = store_settings(owner, options, own);
    if (status == COVEY_OK)
        status = connect_server(owner, exec, own,
                                (struct covey__fds){options->keep_fds, options->keep_fd_count});
    free(fds);
    return status;
}

static bool all_have_started(struct covey__owner *owner)
{
    for (int i = 0; i < owner->base.workers; i++) {
        const struct covey__worker_slot *slot = &owner->worker_slots[i];
        if (!slot->has_been_used && atomic_load(&owner->base.mode) == COVEY__OPEN)
            return false;
    }
    return true;
}

/* Does the supervisor's work until every slot has had a worker, so that failures are a status. */
static int await_workers(struct covey__owner *owner)
{
    const struct launch *launch = owner->launcher_state;
    int64_t deadline = covey__deadline(START_UP_NS);
    while (!all_have_started(owner)) {
        int64_t until = covey__sooner(send_requests(owner), covey__deadline(COVEY__PROC_POLL_NS));
        struct pollfd watched = {.fd = launch->socket, .events = POLLIN};
        if (poll(&watched, 1, covey__remaining_ms(until)) > 0)
            deadline = covey__deadline(START_UP_NS);
        bool alive = poll_server(owner);
        if (launch->refusal != COVEY_OK)
            return covey__error(launch->refusal, "%s", launch->why);
        if (!alive || covey__passed(deadline)) {
            char cause[64];
            covey__describe_exit(end_server(owner, alive ? 0 : LEAVING_NS), cause, sizeof cause);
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
        status = covey__owner_new(backend, base, options);
    if (status != COVEY_OK)
        return status;
    struct covey__owner *owner = covey__owner_of(*backend);
    struct launch *launch = malloc(sizeof *launch);
    if (launch) {
        *launch =
            (struct launch){.socket = -1, .first_slots = base->workers, .server = COVEY__NO_PROC};
        owner->launcher = &fork_server;
        owner->launcher_state = launch;
        for (int i = 0; i < base->workers; i++)
            covey__slot_keep_filled(owner, &owner->worker_slots[i]);
        status = start_server(owner, options, exec);
    } else {
        status = covey__system_error(ENOMEM, "make a pool");
    }
    if (status == COVEY_OK)
        status = await_workers(owner);
    if (status == COVEY_OK)
        status = covey__supervisor_start(owner);
    if (status != COVEY_OK) {
        if (launch)
            close_launch(owner);
        owner->base.ops->destroy(*backend);
        *backend = NULL;
    }
    return status;
}
