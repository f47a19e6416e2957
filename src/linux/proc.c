/* Other processes: watching, signalling and measuring one without mistaking a reused pid for it. */
#include "linux/proc.h"

#include "base/clock.h"
#include "linux/descriptor.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Headers older than Linux 5.3 lack these, which x86, ARM, POWER and RISC-V number alike. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif

/* P_PIDFD, which C libraries older than the kernel's support for it do not name. */
#define BY_PIDFD ((idtype_t)3)

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_MINOR_FAULTS = 10,
    STAT_MAJOR_FAULTS = 12,
    STAT_REAPED_USER = 16,
    STAT_REAPED_SYSTEM = 17,
    STAT_THREADS = 20,
    STAT_BORN = 22
};

static bool read_proc_file(pid_t pid, const char *name, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    return covey__read_text(path, text, size);
}

bool covey__proc_stat(pid_t pid, struct covey__proc_stat *stat)
{
    char text[1024];
    if (!read_proc_file(pid, "stat", text, sizeof text))
        return false;
    /* The name before this bracket may hold any character. */
    char *at = strrchr(text, ')');
    if (!at || strlen(at) < 4) {
        errno = ESRCH;
        return false;
    }
    *stat = (struct covey__proc_stat){.state = at[2]};
    at += 3;
    for (int field = STAT_PARENT; field <= STAT_BORN; field++) {
        long long value = strtoll(at, &at, 10);
        if (field == STAT_PARENT)
            stat->parent = (pid_t)value;
        else if (field == STAT_MINOR_FAULTS || field == STAT_MAJOR_FAULTS)
            stat->faults += (uint64_t)value;
        else if (field == STAT_REAPED_USER || field == STAT_REAPED_SYSTEM)
            stat->reaped_ticks += (uint64_t)value;
        else if (field == STAT_THREADS)
            stat->threads = (int)value;
        else if (field == STAT_BORN)
            stat->born = (uint64_t)value;
    }
    return true;
}

/*
 * For when /proc cannot tell: the process is gone, or hidepid hides it, or no descriptor is free.
 */
static bool seems_alive(const struct covey__proc *proc)
{
    siginfo_t info = {0};
    if (waitid(P_PID, (id_t)proc->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0)
        return info.si_pid == 0;
    return kill(proc->pid, 0) == 0 || errno != ESRCH;
}

struct covey__proc covey__proc_open(pid_t pid)
{
    if (pid <= 0)
        return COVEY__NO_PROC;
    int fd = covey__own_fd((int)syscall(SYS_pidfd_open, pid, 0));
    return fd >= 0 ? (struct covey__proc){.pid = pid, .fd = fd} : covey__proc_identify(pid);
}

struct covey__proc covey__proc_identify(pid_t pid)
{
    struct covey__proc proc = {.pid = pid, .fd = -1};
    struct covey__proc_stat stat;
    if (covey__proc_stat(pid, &stat))
        proc.born = stat.born;
    else if (kill(pid, 0) != 0 && errno == ESRCH)
        return COVEY__NO_PROC;
    return proc;
}

void covey__proc_close(struct covey__proc *proc)
{
    covey__close(&proc->fd);
    *proc = COVEY__NO_PROC;
}

bool covey__proc_alive(const struct covey__proc *proc)
{
    if (proc->pid <= 0)
        return false;
    if (proc->fd >= 0) {
        struct pollfd watch = {.fd = proc->fd, .events = POLLIN};
        int ready;
        do
            ready = poll(&watch, 1, 0);
        while (ready < 0 && errno == EINTR);
        return ready <= 0;
    }
    struct covey__proc_stat stat;
    if (!covey__proc_stat(proc->pid, &stat))
        return seems_alive(proc);
    /* A process whose first thread has left shows as a zombie while the others run. */
    bool ended = (stat.state == 'Z' || stat.state == 'X') && stat.threads <= 1;
    return !ended && (proc->born == 0 || stat.born == proc->born);
}

void covey__proc_signal(const struct covey__proc *proc, int signal)
{
    if (proc->fd >= 0 && syscall(SYS_pidfd_send_signal, proc->fd, signal, NULL, 0) == 0)
        return;
    if (covey__proc_alive(proc))
        kill(proc->pid, signal);
}

bool covey__proc_await(const struct covey__proc *proc, int64_t deadline)
{
    /* Without a pidfd it asks often at first, since most waits are for one that is dying. */
    int64_t pause = COVEY_MS(1);
    while (covey__proc_alive(proc)) {
        if (covey__passed(deadline))
            return false;
        int64_t until = proc->fd >= 0 ? deadline : covey__sooner(deadline, covey__now() + pause);
        struct pollfd watch = {.fd = proc->fd, .events = POLLIN};
        poll(&watch, 1, covey__remaining_ms(until));
        pause = covey__sooner(2 * pause, COVEY__PROC_POLL_NS);
    }
    return true;
}

struct covey__exit covey__proc_exit(const struct covey__proc *proc, bool reap)
{
    siginfo_t info = {0};
    int flags = WEXITED | WNOHANG | (reap ? 0 : WNOWAIT);
    bool by_pid = proc->fd < 0 || (waitid(BY_PIDFD, (id_t)proc->fd, &info, flags) != 0 &&
                                   errno != ECHILD); /* Linux 5.3 cannot wait for a pidfd */
    if (by_pid && proc->pid > 0)
        waitid(P_PID, (id_t)proc->pid, &info, flags);
    if (info.si_pid == 0)
        return COVEY__UNKNOWN_EXIT;
    if (info.si_code == CLD_EXITED)
        return (struct covey__exit){.code = info.si_status};
    return (struct covey__exit){.signal = info.si_status, .code = -1};
}

struct covey__exit covey__exit_of_status(int wait_status)
{
    if (WIFEXITED(wait_status))
        return (struct covey__exit){.code = WEXITSTATUS(wait_status)};
    return (struct covey__exit){.signal = WTERMSIG(wait_status), .code = -1};
}

static const char *signal_name(int signal)
{
#define NAMED(name) [name] = #name
    static const char *const names[] = {
        NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
        NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
        NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
        NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGPROF), NAMED(SIGSYS),  NAMED(SIGVTALRM),
    };
#undef NAMED
    return (size_t)signal < sizeof names / sizeof *names ? names[signal] : NULL;
}

void covey__describe_exit(struct covey__exit exit, char *text, size_t size)
{
    const char *name = signal_name(exit.signal);
    if (name)
        snprintf(text, size, "was killed by %s (signal %d)", name, exit.signal);
    else if (exit.signal != 0)
        snprintf(text, size, "was killed by signal %d", exit.signal);
    else if (exit.code >= 0)
        snprintf(text, size, "exited with code %d", exit.code);
    else
        snprintf(text, size, "died");
}

int64_t covey__proc_cpu_ns(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return 0;
    return covey__nanoseconds(used);
}

int covey__proc_sentinel(pid_t pid)
{
    return covey__proc_open(pid).fd;
}
