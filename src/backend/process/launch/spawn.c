/* Starting the fork server, as a fork or as a fresh run of the program. */
#include "backend/process/launch/spawn.h"

#include "backend/process/launch/server.h"
#include "linux/process/self_exec.h"

#include <stdio.h>
#include <stdlib.h>

int covey__spawn_choose(int start, bool *exec)
{
    if (!covey__is_privileged() && getenv(COVEY__SERVER_VARIABLE))
        return covey__error(COVEY_EINVAL, "this run of the program was started to serve a pool, "
                                          "but makes one instead: call covey_main() first");
    if (start == COVEY_START_EXEC && !covey__server_can_exec())
        return covey__error(
            COVEY_EINVAL,
            "COVEY_START_EXEC needs a main() that starts with "
            "covey_main(), in a program that is neither set-user-id nor started through ld.so");
    *exec = start != COVEY_START_FORK && covey__server_can_exec();
    return COVEY_OK;
}

int covey__spawn_server(bool exec, int socket, struct covey__fds own, struct covey__fds kept)
{
    if (!exec) {
        covey__backtrace_prepare(); /* in a fork, the loader's locks may be held for good */
        int pid = covey__fork();
        if (pid == 0)
            covey__server_main(socket, own.fds[COVEY__ARENA_FD], true);
        return pid;
    }
    char setting[64];
    snprintf(setting, sizeof setting, COVEY__SERVER_VARIABLE "=%d %d", socket,
             own.fds[COVEY__ARENA_FD]);
    return covey__self_exec(setting, socket, own, kept);
}
