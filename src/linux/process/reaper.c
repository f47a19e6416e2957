/* A process that adopts the orphans among its descendants, and reaps all its children. */
#include "linux/process/reaper.h"

#include "linux/process/sigchld.h"

#include <sys/prctl.h>
#include <sys/wait.h>

int covey__reaper_start(bool *adopts)
{
    *adopts = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    return covey__sigchld_open();
}

bool covey__reap(int reaper, pid_t *child, struct covey__exit *exit)
{
    covey__sigchld_clear(reaper);
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pid == *child) {
            *child = 0;
            *exit = covey__exit_of_status(status);
        }
    }
    return pid == 0;
}
