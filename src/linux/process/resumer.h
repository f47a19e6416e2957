/*
 * Has the kernel resume processes if the caller dies while it has them stopped.
 *
 * A worker ends itself when its owner dies, which it cannot do while it is stopped. Each end of a
 * pipe is set to send SIGCONT when the other closes, as one does first when their process dies. The
 * parent-death signal would not serve, since the parent may be a fork server that outlives the
 * owner.
 */
#ifndef COVEY_LINUX_PROCESS_RESUMER_H
#define COVEY_LINUX_PROCESS_RESUMER_H

#include <sys/types.h>

struct covey__resumer {
    int ends[2];
};

/* For one process or, with 0, the caller's group. Without free descriptors it has no effect. */
struct covey__resumer covey__resumer_arm(pid_t pid);

/* Sends no signal. */
void covey__resumer_disarm(struct covey__resumer *resumer);

#endif
