/*
 * The monitor: a fork of the host that is the parent of one process.
 *
 * The host may ignore SIGCHLD or reap with waitpid(-1), so it cannot be relied on to learn how a
 * child ended, and once it is killed it can clean nothing up. The monitor does both. It adopts the
 * process's orphans, holds it to its time limit, and is the only one to signal it, so a reused pid
 * is never hit. It talks to the host in packets over the socket `control`. Each of the host's is an
 * int, a signal to pass on; to have the process killed the host shuts its side down, which needs no
 * room there.
 */
#ifndef COVEY_IPC_MONITOR_H
#define COVEY_IPC_MONITOR_H

#include "linux/proc.h"
#include "linux/process/child.h"
#include "linux/process/descendants.h"
#include "linux/process/exec.h"

#include <covey/ipc.h>

/* How long a program's descendants may keep its output open after it has exited. */
#define COVEY__LATE_OUTPUT_SECONDS 5

/* What to run: `program`, or else `fn`. */
struct covey__process_spec {
    const struct covey__program *program;
    covey_process_fn *fn;
    void *context;
    struct covey__fds kept;
    int64_t time_limit_ns;
};

/* What a monitor starts with. */
struct covey__monitor_args {
    struct covey__process_spec spec;
    struct covey__proc owner;
    uint64_t mark;
    int control;
    int stdio[3];    /* the process's 0, 1 and 2, or -1 for the host's */
    int captured[2]; /* the ends from which the host reads 1 and 2, or -1 */
};

/* The monitor's first packet. After a failure it is the last. */
struct covey__start_notice {
    int pid; /* or a status */
    char failure[512];
};

/* Its second, sent when the process and its descendants are gone. */
struct covey__end_notice {
    struct covey__exit exit;
    int64_t run_ns;
    int64_t cpu_ns;
    uint64_t peak_resident;
    struct covey__descendants killed;
    int32_t overtime;
    int32_t output_cut; /* a descendant was killed with the output open */
};

/* Call it in a fresh child of covey__fork(). */
_Noreturn void covey__monitor_main(const struct covey__monitor_args *args);

#endif
