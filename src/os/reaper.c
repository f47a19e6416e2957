/* A process that adopts the orphans among its descendants, and reaps all its children. */
#include "os/reaper.h"

#include "os/descriptor.h"
#include "os/error.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

int covey__reaper_start(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int fd = covey__own_fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    return fd >= 0 ? fd : covey__system_error(errno, "create a signalfd");
}

bool covey__reap(int reaper, pid_t *child, struct covey__exit *exit)
{
    struct signalfd_siginfo signal;
    while (read(reaper, &signal, sizeof signal) > 0)
        continue;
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
