/* The monitor: a fork of the host that is the parent of one process. */
#include "ipc/monitor.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/kill_point.h"
#include "linux/descriptor.h"
#include "linux/process/process_tree.h"
#include "linux/process/reaper.h"
#include "linux/thread.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* A descendant that outlasts SIGKILL for this long is another user's, or stuck in the kernel. */
#define LONGEST_DYING_NS COVEY_SECONDS(5)
#define KILL_AGAIN_MS 100
#define CHECK_OUTPUT_MS 20

/* Every signal stays blocked in a monitor, so that Ctrl-C reaches only the host and the process. */
struct monitor {
    const struct covey__monitor_args *args;
    int reaper;  /* readable after a SIGCHLD */
    pid_t child; /* 0 once it has been reaped */
    bool adopts; /* if not, descendants may be left when no child is */
    int64_t started;
    int64_t deadline;
    struct covey__file_id output[2]; /* the files that the process got as 1 and 2 */
    struct covey__end_notice end;
};

static int prepare(struct monitor *monitor)
{
    const struct covey__monitor_args *args = monitor->args;
    const int own[] = {args->control,  args->owner.fd,    args->stdio[0],   args->stdio[1],
                       args->stdio[2], args->captured[0], args->captured[1]};
    covey__child_reset_signals(!args->spec.program);
    covey__process_tree_mark(args->mark);
    int status = covey__child_shed_files(args->spec.kept,
                                         (struct covey__fds){own, sizeof own / sizeof *own});
    if (status != COVEY_OK)
        return status;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (args->stdio[fd] >= 0) {
            dup2(args->stdio[fd], fd);
            close(args->stdio[fd]);
        }
    }
    for (int i = 0; i < 2; i++)
        monitor->output[i] = covey__output_file(STDOUT_FILENO + i);
    monitor->reaper = covey__reaper_start(&monitor->adopts);
    if (monitor->reaper < 0)
        return monitor->reaper;
    return args->spec.program ? COVEY_OK : covey__child_drop_exit_handlers(true);
}

/* Returns the pid or a status. */
static int start_function(struct monitor *monitor)
{
    struct covey__monitor_args args = *monitor->args;
    pid_t parent = getpid();
    int pid = covey__fork();
    if (pid != 0)
        return pid;
    covey__child_die_with(parent);
    covey__close(&monitor->reaper);
    covey__close(&args.control);
    covey__proc_close(&args.owner);
    covey__child_unblock_signals();
    int code = args.spec.fn(args.spec.context);
    covey__child_exit(code >= 0 && code <= UCHAR_MAX ? code : UCHAR_MAX);
}

/* A peer must see the end of a pipe as soon as the process closes it. */
static void close_child_files(struct covey__fds kept)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    for (size_t i = 0; i < kept.count; i++)
        close(kept.fds[i]);
}

/* Reaps whoever has ended. Returns whether any child is left. */
static bool reap(struct monitor *monitor)
{
    return covey__reap(monitor->reaper, &monitor->child, &monitor->end.exit);
}

/* Passes the host's signals on. Returns false if the host has shut its side down. */
static bool forward_signals(const struct monitor *monitor)
{
    for (int number;;) {
        ssize_t length = recv(monitor->args->control, &number, sizeof number, MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN)
            return true;
        if (length != sizeof number)
            return false;
        if (monitor->child > 0)
            kill(monitor->child, number);
    }
}

/* Returns false if the host wants the process killed, or is gone, or the time is up. */
static bool may_go_on(struct monitor *monitor)
{
    if (!forward_signals(monitor) || !covey__proc_alive(&monitor->args->owner))
        return false;
    monitor->end.overtime = covey__passed(monitor->deadline);
    return !monitor->end.overtime;
}

/* Sleeps until a child ends, the host sends or dies, the time is up, or `until`. */
static void await_event(const struct monitor *monitor, int64_t until)
{
    const struct covey__monitor_args *args = monitor->args;
    struct pollfd watched[] = {
        {monitor->reaper, POLLIN, 0}, {args->control, POLLIN, 0}, {args->owner.fd, POLLIN, 0}};
    if (args->owner.fd < 0)
        until = covey__sooner(until, covey__now() + COVEY__PROC_POLL_NS);
    poll(watched, 3, covey__remaining_ms(covey__sooner(monitor->deadline, until)));
}

/* A pipe of our own tells whether it has a writer. The host's files have the host as one. */
static bool output_is_open(const struct monitor *monitor)
{
    const int *captured = monitor->args->captured;
    if (captured[0] < 0)
        return covey__descendant_writes_to(monitor->output);
    struct pollfd ends[] = {{captured[0], POLLIN, 0}, {captured[1], POLLIN, 0}};
    poll(ends, 2, 0);
    return (ends[0].revents & ends[1].revents & POLLHUP) == 0;
}

/* A program may exit before its helpers have written all, as after a shell's `> >(gzip)`. */
static void await_late_output(struct monitor *monitor)
{
    int64_t deadline = covey__deadline(COVEY_SECONDS(COVEY__LATE_OUTPUT_SECONDS));
    while ((reap(monitor) || !monitor->adopts) && output_is_open(monitor)) {
        if (!may_go_on(monitor) || covey__passed(deadline)) {
            monitor->end.output_cut = true;
            return;
        }
        await_event(monitor, covey__deadline(COVEY_MS(CHECK_OUTPUT_MS)));
    }
}

/* Returns when the process has ended, or must. */
static void await_end(struct monitor *monitor)
{
    while (reap(monitor) && monitor->child > 0 && may_go_on(monitor))
        await_event(monitor, COVEY_FOREVER);
    if (monitor->args->spec.program && monitor->end.exit.code >= 0)
        await_late_output(monitor);
}

static void kill_descendants(const struct monitor *monitor)
{
    covey__process_tree_kill(&(struct covey__proc){.pid = getpid(), .fd = -1}, monitor->args->mark,
                             monitor->started);
    if (monitor->child > 0)
        kill(monitor->child, SIGKILL); /* in case it is hidden from us */
}

static void end_descendants(struct monitor *monitor)
{
    if (!reap(monitor) && monitor->adopts)
        return;
    monitor->end.killed = covey__living_descendants(monitor->child);
    kill_descendants(monitor);
    int64_t deadline = covey__now() + LONGEST_DYING_NS;
    while (reap(monitor) && !covey__passed(deadline)) {
        if (poll(&(struct pollfd){monitor->reaper, POLLIN, 0}, 1, KILL_AGAIN_MS) == 0)
            kill_descendants(monitor);
    }
}

static int64_t nanoseconds(struct timeval time)
{
    return COVEY_SECONDS((int64_t)time.tv_sec) + (int64_t)time.tv_usec * 1000;
}

static void report_end(struct monitor *monitor)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    monitor->end.cpu_ns = nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime);
    monitor->end.peak_resident = (uint64_t)usage.ru_maxrss * 1024;
    send(monitor->args->control, &monitor->end, sizeof monitor->end, MSG_NOSIGNAL);
}

void covey__monitor_main(const struct covey__monitor_args *args)
{
    struct monitor monitor = {.args = args, .end.exit = COVEY__UNKNOWN_EXIT};
    struct covey__start_notice start = {.pid = prepare(&monitor)};
    const struct covey__program *program = args->spec.program;
    int64_t limit = args->spec.time_limit_ns;
    monitor.started = covey__now();
    monitor.deadline = limit > 0 ? covey__after(monitor.started, limit) : COVEY_FOREVER;
    if (start.pid == COVEY_OK)
        start.pid = program ? covey__program_spawn(program) : start_function(&monitor);
    if (start.pid < 0)
        snprintf(start.failure, sizeof start.failure, "%s", covey_last_error());
    covey__thread_name(pthread_self(), "covey", "monitor");
    close_child_files(args->spec.kept);
    COVEY__KILL_POINT("monitor.started");
    send(args->control, &start, sizeof start, MSG_NOSIGNAL);
    if (start.pid > 0) {
        monitor.child = start.pid;
        await_end(&monitor);
        monitor.end.run_ns = covey__now() - monitor.started;
        COVEY__KILL_POINT("monitor.ending");
        end_descendants(&monitor);
        report_end(&monitor);
    }
    _exit(0);
}
