/* Other processes: watching, signalling and measuring one without mistaking a reused pid for it. */
#ifndef COVEY_LINUX_PROC_H
#define COVEY_LINUX_PROC_H

#include "embed/system.h"

#include <covey.h>

#include <stdbool.h>
#include <sys/types.h>

/* How often to ask after a process that has no pidfd. */
#define COVEY__PROC_POLL_NS COVEY_MS(100)

/* A hold on one process. Where pidfd_open() is refused, `fd` is -1 and `born` identifies it. */
struct covey__proc {
    pid_t pid;
    int fd; /* readable once the process has ended */
    uint64_t born;
};

#define COVEY__NO_PROC ((struct covey__proc){.fd = -1})

/* What /proc/PID/stat says. */
struct covey__proc_stat {
    char state;
    pid_t parent;
    int threads;
    uint64_t born;         /* in clock ticks since boot */
    uint64_t reaped_ticks; /* the CPU time of the children that it has reaped */
    uint64_t faults;       /* page faults so far */
};

#define COVEY__UNKNOWN_EXIT ((struct covey__exit){.code = -1})

/* Returns false, with errno set, if there is no such process or /proc cannot be read. */
bool covey__proc_stat(pid_t pid, struct covey__proc_stat *stat);

/* Takes hold of a process. It cannot fail: one that is already gone is simply not alive. */
struct covey__proc covey__proc_open(pid_t pid);
void covey__proc_close(struct covey__proc *proc);

/* The same for a positive `pid`, without spending a descriptor. */
struct covey__proc covey__proc_identify(pid_t pid);

bool covey__proc_alive(const struct covey__proc *proc);
void covey__proc_signal(const struct covey__proc *proc, int signal);

/* Blocks until the process has ended or the deadline passes. Returns whether it has ended. */
bool covey__proc_await(const struct covey__proc *proc, int64_t deadline);

/* How a child that has ended did so; unknown if it is no child or was reaped by the host. */
struct covey__exit covey__proc_exit(const struct covey__proc *proc, bool reap);

struct covey__exit covey__exit_of_status(int wait_status);

/* A process's CPU time, or 0 if that cannot be read. */
int64_t covey__proc_cpu_ns(pid_t pid);

#endif
