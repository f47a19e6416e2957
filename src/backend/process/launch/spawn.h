/* Starting the fork server, as a fork or as a fresh run of the program. */
#ifndef COVEY_BACKEND_PROCESS_LAUNCH_SPAWN_H
#define COVEY_BACKEND_PROCESS_LAUNCH_SPAWN_H

#include "linux/process/child.h"

/* Turns a pool's `start` option into whether to exec, or refuses it. */
int covey__spawn_choose(int start, bool *exec);

/* Gives the server's pid, or a status. The server gets `socket`, the pool's `own` and `kept`. */
int covey__spawn_server(bool exec, int socket, struct covey__fds own, struct covey__fds kept);

#endif
