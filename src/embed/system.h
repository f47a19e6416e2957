/* The few services of the system that the engine has, and that a host would have to write again. */
#ifndef COVEY_EMBED_SYSTEM_H
#define COVEY_EMBED_SYSTEM_H

#include <covey.h>

#include <stdbool.h>
#include <sys/types.h>

/* The smaller of the CPU affinity and the cgroup quota. At least 1. */
int covey__usable_cpus(void);

/* How many forks lie behind this process. Written only in a child, before it can have threads. */
extern uint16_t covey__fork_depth;

/*
 * Makes a zeroed file of `size` bytes that closes on exec and can never shrink, so that no peer
 * can turn a mapping of it into SIGBUS. Returns its descriptor or a status.
 */
int covey__memfd_new(const char *name, uint64_t size);

/* A descriptor that is readable once the process has ended; -1 where the system has none. */
int covey__proc_sentinel(pid_t pid);

/* How a process ended. */
struct covey__exit {
    int signal; /* or 0 */
    int code;   /* or -1; both are unset if the status was lost */
};

/* Writes "was killed by SIGSEGV (signal 11)", "exited with code 3" or "died". */
void covey__describe_exit(struct covey__exit exit, char *text, size_t size);

#endif
