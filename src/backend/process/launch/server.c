/* The fork server's own process. */
#include "backend/process/launch/server.h"

#include "backend/process/worker/serve.h"
#include "backend/process/worker/worker.h"
#include "base/clock.h"
#include "base/kill_point.h"
#include "linux/descriptor.h"
#include "linux/fd_passing.h"
#include "linux/process/child.h"
#include "linux/process/library_path.h"
#include "linux/process/self_exec.h"
#include "linux/process/sigchld.h"

#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct child {
    pid_t pid; /* 0 for none. It is not reaped while it is here, so it cannot be reused. */
    uint64_t mark;
    bool kill_requested;
    bool killed;
    bool in_grace;
    bool has_exited; /* and the owner has yet to be told */
    struct covey__exit exit;
};

struct server {
    int socket;
    int signals;
    struct covey__proc owner;
    pid_t pid;
    int workers;
    int *fds; /* those of a worker's params, with every channel's, and then the socket */
    struct child *children;
    struct covey__process_tree *trees; /* room to list them all */
};

static atomic_bool main_was_called;

bool covey__server_can_exec(void)
{
    return atomic_load(&main_was_called) && !covey__started_through_loader();
}

static void send_report(const struct server *server, struct covey__server_report report)
{
    if (report.kind == COVEY__REPORT_REFUSED)
        snprintf(report.message, sizeof report.message, "%s", covey_last_error());
    /* If the owner has gone, the next poll shows it. Nothing else may lose a message. */
    while (send(server->socket, &report, sizeof report, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 &&
           errno != EPIPE && errno != ECONNRESET && getppid() == server->owner.pid)
        covey__sleep(COVEY_MS(1));
}

static struct covey__process_tree tree_of(const struct server *server, int index)
{
    const struct child *child = &server->children[index];
    return covey__worker_tree((struct covey__proc){.pid = child->pid, .fd = -1}, child->mark,
                              server->fds[COVEY__CHANNEL_FD + index]);
}

static _Noreturn void become_worker(struct server *server, int index)
{
    COVEY__KILL_POINT("worker: forked");
    covey__child_die_with(server->pid);
    struct covey__worker_params params = {
        .index = index, .owner = server->owner.pid, .mark = server->children[index].mark};
    memcpy(params.fds, server->fds, sizeof params.fds);
    params.fds[COVEY__CHANNEL_FD] = server->fds[COVEY__CHANNEL_FD + index];
    for (int i = 0; i < server->workers; i++) {
        if (i != index)
            close(server->fds[COVEY__CHANNEL_FD + i]);
    }
    close(server->socket);
    close(server->signals);
    covey__proc_close(&server->owner);
    /* Ctrl-C reaches the whole process group, and the host decides: see linux/signals.md. */
    signal(SIGINT, SIG_IGN);
    covey__child_unblock_signals();
    covey__worker_main(&params, server->pid);
}

/* A slot that a resize has added brings its channel with each request. */
static int take_channel(struct server *server, int index, int fd)
{
    int *channels = &server->fds[COVEY__CHANNEL_FD];
    while (server->workers <= index)
        channels[server->workers++] = -1;
    if (fd >= 0) {
        covey__close(&channels[index]);
        channels[index] = fd;
    }
    return channels[index] >= 0 ? COVEY_OK : covey__system_error(EMFILE, "take a worker's channel");
}

static void start_worker(struct server *server, struct covey__server_request request, int fd)
{
    server->children[request.index] = (struct child){.mark = request.mark};
    int status = take_channel(server, request.index, fd);
    int pid = status == COVEY_OK ? covey__fork() : status;
    if (pid == 0)
        become_worker(server, request.index);
    COVEY__KILL_POINT("server: forked a worker");
    if (pid > 0)
        server->children[request.index].pid = pid;
    send_report(server, (struct covey__server_report){.kind = pid > 0 ? COVEY__REPORT_STARTED
                                                                      : COVEY__REPORT_REFUSED,
                                                      .index = request.index,
                                                      .pid = pid,
                                                      .status = pid});
}

static void send_kills(struct server *server)
{
    size_t count = 0;
    for (int i = 0; i < server->workers; i++) {
        struct child *child = &server->children[i];
        if ((child->pid > 0 || child->has_exited) && child->kill_requested && !child->killed) {
            COVEY__KILL_POINT("server: about to kill");
            child->killed = true;
            server->trees[count++] = tree_of(server, i);
        }
    }
    covey__workers_kill(server->trees, count);
}

static void reap(struct server *server)
{
    covey__sigchld_clear(server->signals);
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (int i = 0; i < server->workers; i++) {
            struct child *child = &server->children[i];
            if (child->pid != pid)
                continue;
            COVEY__KILL_POINT("server: reaped a worker");
            child->pid = 0;
            child->has_exited = true;
            child->exit = covey__exit_of_status(status);
        }
    }
}

/*
 * What a task had started is gone before the owner hears of its worker's exit. Returns whether any
 * such programs are still in their grace.
 */
static bool report_exits(struct server *server)
{
    bool waiting = false;
    for (int i = 0; i < server->workers; i++) {
        struct child *child = &server->children[i];
        if (!child->has_exited)
            continue;
        struct covey__process_tree orphans = tree_of(server, i);
        if (!child->killed && child->in_grace && covey__process_tree_has_orphans(&orphans)) {
            waiting = true;
            continue;
        }
        if (!child->killed)
            covey__workers_kill(&orphans, 1);
        child->has_exited = false;
        send_report(server, (struct covey__server_report){
                                .kind = COVEY__REPORT_EXITED, .index = i, .exit = child->exit});
    }
    return waiting;
}

static void signal_worker(struct server *server, struct covey__server_request request)
{
    struct child *child = &server->children[request.index];
    if (request.kind == COVEY__REQUEST_KILL) {
        child->kill_requested = true;
    } else if (request.kind == COVEY__REQUEST_STACK && child->pid > 0) {
        kill(child->pid, COVEY__STACK_SIGNAL);
    } else if (request.kind == COVEY__REQUEST_TERMINATE && (child->pid > 0 || child->has_exited)) {
        child->in_grace = true;
        struct covey__process_tree tree = tree_of(server, request.index);
        covey__process_trees_terminate(&tree, 1);
    }
}

/* Returns false when it is time to go. */
static bool handle_requests(struct server *server)
{
    struct covey__server_request request;
    ssize_t size;
    int fd;
    while ((size = covey__receive_with_fd(server->socket, &request, sizeof request, &fd)) ==
           sizeof request) {
        if (request.kind == COVEY__REQUEST_QUIT)
            return false;
        if (request.kind == COVEY__REQUEST_START)
            start_worker(server, request, fd);
        else if (server->children[request.index].mark == request.mark)
            signal_worker(server, request);
    }
    bool connected = size < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOMEM);
    send_kills(server);
    return connected;
}

/* The socket alone would not show the owner's death: any later fork of it holds the other end. */
static _Noreturn void serve(struct server *server)
{
    struct pollfd watched[] = {{.fd = server->socket, .events = POLLIN},
                               {.fd = server->signals, .events = POLLIN},
                               {.fd = server->owner.fd, .events = POLLIN}};
    while (getppid() == server->owner.pid && handle_requests(server)) {
        reap(server);
        int64_t pause = report_exits(server)    ? COVEY__ORPHAN_POLL_NS
                        : server->owner.fd >= 0 ? COVEY_FOREVER
                                                : COVEY__PROC_POLL_NS;
        poll(watched, 3, covey__remaining_ms(covey__deadline(pause)));
    }
    for (int i = 0; i < server->workers; i++)
        server->children[i].kill_requested = true;
    send_kills(server);
    for (int i = 0; i < server->workers; i++) {
        if (server->children[i].pid > 0)
            waitpid(server->children[i].pid, NULL, 0);
    }
    _exit(EXIT_SUCCESS);
}

static struct covey__fds fds_in(const struct covey__block *block)
{
    return (struct covey__fds){(const void *)block->data, (size_t)block->size / sizeof(int)};
}

/* They had to stay open across the exec, and must not across a task's. */
static void close_on_exec(int fd, void *context)
{
    if (fd > STDERR_FILENO && !covey__fds_have(*(const struct covey__fds *)context, fd))
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

static int take_files(struct server *server, struct covey__arena_view *view, bool forked)
{
    const struct covey__block *pool_fds = NULL;
    const struct covey__block *keep_fds = NULL;
    int status = covey__arena_view_block(view, view->header->pool_fds, &pool_fds);
    if (status == COVEY_OK)
        status = covey__arena_view_block(view, view->header->keep_fds, &keep_fds);
    if (status != COVEY_OK)
        return status;
    struct covey__fds own = fds_in(pool_fds);
    struct covey__fds kept = fds_in(keep_fds);
    server->fds =
        covey__new_sparse((COVEY__WORKER_FDS + COVEY__MOST_WORKERS) * sizeof *server->fds);
    server->children = covey__new_sparse(COVEY__MOST_WORKERS * sizeof *server->children);
    server->trees = covey__new_sparse(COVEY__MOST_WORKERS * sizeof *server->trees);
    if (!server->fds || !server->children || !server->trees)
        return covey__system_error(ENOMEM, "start the fork server");
    memcpy(server->fds, own.fds, own.count * sizeof *own.fds);
    server->fds[own.count] = server->socket;
    if (forked)
        return covey__child_shed_files(kept, (struct covey__fds){server->fds, own.count + 1});
    return covey__each_fd(close_on_exec, &kept);
}

/* A fresh run takes over what a fork would have inherited. */
static int take_settings(struct covey__arena_view *view)
{
    const struct covey__block *locale = NULL;
    const struct covey__block *path = NULL;
    int status = covey__arena_view_block(view, view->header->locale, &locale);
    if (status == COVEY_OK)
        status = covey__arena_view_block(view, view->header->library_path, &path);
    if (status != COVEY_OK)
        return status;
    if (!setlocale(LC_ALL, (const char *)locale->data))
        return covey__error(COVEY_ESYSTEM, "workers cannot load the program's locale, %s",
                            (const char *)locale->data);
    int result = path->size > 0 ? setenv(COVEY__LIBRARY_PATH, (const char *)path->data, 1)
                                : unsetenv(COVEY__LIBRARY_PATH);
    return result == 0 ? COVEY_OK : covey__system_error(errno, "start the fork server");
}

static int set_up(struct server *server, int arena_fd, bool forked)
{
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    covey__child_reset_signals(true);
    covey__backtrace_prepare();

    static struct covey__arena_view view;
    view = (struct covey__arena_view){0};
    int status = covey__arena_view_open(&view, arena_fd);
    if (status != COVEY_OK)
        return status;
    server->workers = view.header->workers;
    pid_t owner = view.header->owner_pid;
    covey__thread_name(pthread_self(), view.header->name, "server");
    status = take_files(server, &view, forked);
    if (status == COVEY_OK && !forked)
        status = take_settings(&view);
    covey__arena_view_close(&view);
    if (status == COVEY_OK)
        status = covey__child_drop_exit_handlers(forked);
    if (status != COVEY_OK)
        return status;

    server->owner = covey__proc_open(owner);
    server->owner.pid = owner;
    server->signals = covey__sigchld_open();
    return server->signals >= 0 ? COVEY_OK : server->signals;
}

void covey__server_main(int socket, int arena_fd, bool forked)
{
    struct server server = {.socket = socket, .pid = getpid(), .owner = COVEY__NO_PROC};
    int status = set_up(&server, arena_fd, forked);
    if (status == COVEY_OK)
        serve(&server);
    send_report(&server, (struct covey__server_report){
                             .kind = COVEY__REPORT_REFUSED, .index = -1, .status = status});
    _exit(EXIT_FAILURE);
}

/* A set-user-id program must not serve whoever sets its environment, so it only ever forks. */
void covey_main(void)
{
    if (covey__is_privileged())
        return;
    if (!atomic_exchange(&main_was_called, true))
        covey__library_path_remember();
    char *fds = getenv(COVEY__SERVER_VARIABLE);
    if (!fds)
        return;
    int socket = (int)strtol(fds, &fds, 10);
    int arena_fd = (int)strtol(fds, NULL, 10);
    unsetenv(COVEY__SERVER_VARIABLE);
    covey__server_main(socket, arena_fd, false);
}
