/* Forking, and what the child does to drop the state of its host. ../fork.md explains why. */
#ifndef COVEY_LINUX_PROCESS_CHILD_H
#define COVEY_LINUX_PROCESS_CHILD_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Descriptors by number. */
struct covey__fds {
    const int *fds;
    size_t count;
};

bool covey__fds_have(struct covey__fds list, int fd);

/* Refuses a caller's list if it is NULL or names a descriptor that is not open. */
int covey__check_fds(struct covey__fds list);

/*
 * Forks so that no handler of the host's can run in the child, which starts with every signal
 * blocked. Returns the pid, 0 in the child, or a status.
 */
int covey__fork(void);

/*
 * Gives each signal its default action, or a sanitizer's. SIGHUP stays ignored if it was, as under
 * nohup. With `keep_ignored`, so do all others but SIGCHLD.
 */
void covey__child_reset_signals(bool keep_ignored);

void covey__child_unblock_signals(void);

/*
 * Has the kernel kill the caller when `parent`, which has one thread, dies; or exits if it has. A
 * change of user or group undoes this.
 */
void covey__child_die_with(pid_t parent);

/* Opens a descriptor on which reading and writing give EBADF. Returns it or a status. */
int covey__placeholder_new(void);

/*
 * Puts a placeholder on each descriptor but 0, 1, 2, the user's `kept`, the library's `own` and the
 * heritable memory files, so that a stale number never comes to mean another file. Drops what the
 * host had buffered in stdio.
 */
int covey__child_shed_files(struct covey__fds kept, struct covey__fds own);

/*
 * Makes exit() flush stdio and end the process before it reaches the host's exit handlers. `forked`
 * is false in a fresh run of the program.
 */
int covey__child_drop_exit_handlers(bool forked);

/* Flushes stdio, lets gcov and LeakSanitizer report, and ends the process. */
_Noreturn void covey__child_exit(int code);

#endif
