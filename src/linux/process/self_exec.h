/* Starting a fresh run of this program. */
#ifndef COVEY_LINUX_PROCESS_SELF_EXEC_H
#define COVEY_LINUX_PROCESS_SELF_EXEC_H

#include "linux/process/child.h"

/* Whether the program has more rights than whoever set its environment, as under set-user-id. */
bool covey__is_privileged(void);

/* Whether it was started as in `ld.so PROGRAM`, so that a fresh run would be one of the loader. */
bool covey__started_through_loader(void);

/*
 * Starts it with every signal blocked and `setting`, as in "NAME=value", added to the environment.
 * Its LD_LIBRARY_PATH is that of linux/process/library_path.h.
 * Each descriptor but 0, 1, 2, `socket`, `own` and `kept` is a placeholder there. Returns the pid
 * or a status.
 */
int covey__self_exec(char *setting, int socket, struct covey__fds own, struct covey__fds kept);

#endif
