/* A descriptor that is readable once a child has ended, for a process that blocks SIGCHLD. */
#ifndef COVEY_LINUX_PROCESS_SIGCHLD_H
#define COVEY_LINUX_PROCESS_SIGCHLD_H

/* Returns the descriptor, or a status. */
int covey__sigchld_open(void);

/* Call it before reaping, so that no later exit is missed. */
void covey__sigchld_clear(int fd);

#endif
