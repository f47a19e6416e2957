/* The keeper: a fork of the host that is the parent of one process. */
#include "ipc/keeper.h"

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/error.h"
#include "os/kill_point.h"
#include "os/process_tree.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A descendant that outlasts SIGKILL for this long is another user's, or stuck in the kernel. */
#define LONGEST_DYING_NS COVEY_SECONDS(5)
#define HUNT_AGAIN_MS 100

/* Every signal stays blocked in a keeper, so that Ctrl-C reaches only the host and the process. */
struct keeper {
    const struct covey__charge *charge;
    int deaths;  /* readable after a SIGCHLD */
    pid_t child; /* 0 once it has been reaped */
    int64_t started;
    struct covey__death death;
};

static int prepare(struct keeper *keeper)
{
    const struct covey__charge *charge = keeper->charge;
    const int own[] = {charge->line, charge->owner.fd, charge->stdio[0], charge->stdio[1],
                       charge->stdio[2]};
    covey__child_reset_signals();
    covey__process_tree_mark(charge->mark);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int status = covey__child_shed_files(charge->body.kept,
                                         (struct covey__fds){own, sizeof own / sizeof *own});
    if (status != COVEY_OK)
        return status;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (charge->stdio[fd] >= 0) {
            dup2(charge->stdio[fd], fd);
            close(charge->stdio[fd]);
        }
    }
    sigset_t deaths;
    sigemptyset(&deaths);
    sigaddset(&deaths, SIGCHLD);
    keeper->deaths = covey__own_fd(signalfd(-1, &deaths, SFD_CLOEXEC | SFD_NONBLOCK));
    if (keeper->deaths < 0)
        return covey__system_error(errno, "create a signalfd");
    return charge->body.program ? COVEY_OK : covey__child_drop_exit_handlers();
}

/* Returns the pid or a status. */
static int start_function(struct keeper *keeper)
{
    struct covey__charge charge = *keeper->charge;
    pid_t parent = getpid();
    int pid = covey__fork();
    if (pid != 0)
        return pid;
    covey__child_die_with(parent);
    covey__close(&keeper->deaths);
    covey__close(&charge.line);
    covey__proc_close(&charge.owner);
    covey__child_unblock_signals();
    int code = charge.body.fn(charge.body.context);
    covey__child_exit(code >= 0 && code <= UCHAR_MAX ? code : UCHAR_MAX);
}

/* A peer must see the end of a pipe as soon as the process closes it. */
static void let_go_of_files(struct covey__fds kept)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    for (size_t i = 0; i < kept.count; i++)
        close(kept.fds[i]);
}

/* Reaps whoever has ended. Returns whether any child is left. */
static bool reap(struct keeper *keeper)
{
    struct signalfd_siginfo signal;
    while (read(keeper->deaths, &signal, sizeof signal) > 0)
        continue;
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pid == keeper->child) {
            keeper->child = 0;
            keeper->death.exit = covey__exit_of_status(status);
        }
    }
    return pid == 0;
}

/* Passes the host's signals on. Returns false if the host has hung up. */
static bool obey(const struct keeper *keeper)
{
    for (int order;;) {
        ssize_t length = recv(keeper->charge->line, &order, sizeof order, MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN)
            return true;
        if (length != sizeof order)
            return false;
        kill(keeper->child, order);
    }
}

/* Returns when the process has ended, or must. */
static void attend(struct keeper *keeper)
{
    const struct covey__charge *charge = keeper->charge;
    int64_t limit = charge->body.time_limit_ns;
    int64_t deadline = limit > 0 ? covey__after(keeper->started, limit) : COVEY_FOREVER;
    while (reap(keeper) && keeper->child > 0 && obey(keeper) && covey__proc_alive(&charge->owner)) {
        if (covey__passed(deadline)) {
            keeper->death.overtime = true;
            return;
        }
        struct pollfd watched[] = {
            {keeper->deaths, POLLIN, 0}, {charge->line, POLLIN, 0}, {charge->owner.fd, POLLIN, 0}};
        int64_t ask = charge->owner.fd >= 0 ? COVEY_FOREVER : covey__now() + COVEY__PROC_POLL_NS;
        poll(watched, 3, covey__remaining_ms(covey__sooner(deadline, ask)));
    }
}

static void end_descendants(struct keeper *keeper)
{
    int64_t deadline = covey__now() + LONGEST_DYING_NS;
    for (bool quiet = true; reap(keeper) && !covey__passed(deadline);) {
        if (quiet) {
            covey__process_tree_kill(&(struct covey__proc){.pid = getpid(), .fd = -1},
                                     keeper->charge->mark, keeper->started);
            if (keeper->child > 0)
                kill(keeper->child, SIGKILL); /* in case /proc hides it */
        }
        quiet = poll(&(struct pollfd){keeper->deaths, POLLIN, 0}, 1, HUNT_AGAIN_MS) == 0;
    }
}

static int64_t nanoseconds(struct timeval time)
{
    return COVEY_SECONDS((int64_t)time.tv_sec) + (int64_t)time.tv_usec * 1000;
}

static void report_death(struct keeper *keeper)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    keeper->death.cpu_ns = nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime);
    keeper->death.peak_resident = (uint64_t)usage.ru_maxrss * 1024;
    send(keeper->charge->line, &keeper->death, sizeof keeper->death, MSG_NOSIGNAL);
}

void covey__keeper_main(const struct covey__charge *charge)
{
    struct keeper keeper = {.charge = charge, .death.exit = COVEY__UNKNOWN_EXIT};
    struct covey__birth birth = {.pid = prepare(&keeper)};
    const struct covey__program *program = charge->body.program;
    keeper.started = covey__now();
    if (birth.pid == COVEY_OK)
        birth.pid = program ? covey__program_spawn(program) : start_function(&keeper);
    if (birth.pid < 0)
        snprintf(birth.failure, sizeof birth.failure, "%s", covey_last_error());
    prctl(PR_SET_NAME, "covey-keeper");
    let_go_of_files(charge->body.kept);
    COVEY__KILL_POINT("keeper.started");
    send(charge->line, &birth, sizeof birth, MSG_NOSIGNAL);
    if (birth.pid > 0) {
        keeper.child = birth.pid;
        attend(&keeper);
        keeper.death.run_ns = covey__now() - keeper.started;
        COVEY__KILL_POINT("keeper.ending");
        end_descendants(&keeper);
        report_death(&keeper);
    }
    _exit(0);
}
