/* A descriptor that is readable once a child has ended, for a process that blocks SIGCHLD. */
#include "linux/process/sigchld.h"

#include "base/error.h"
#include "linux/descriptor.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

int covey__sigchld_open(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int fd = covey__own_fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    return fd >= 0 ? fd : covey__system_error(errno, "create a signalfd");
}

void covey__sigchld_clear(int fd)
{
    struct signalfd_siginfo info;
    while (read(fd, &info, sizeof info) > 0)
        continue;
}
