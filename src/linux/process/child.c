/* Forking, and what the child does to drop the state of its host: see child.h. */
#include "linux/process/child.h"

#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/memory.h"
#include "linux/tools.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

bool covey__fds_have(struct covey__fds list, int fd)
{
    for (size_t i = 0; i < list.count; i++) {
        if (list.fds[i] == fd)
            return true;
    }
    return false;
}

int covey__check_fds(struct covey__fds list)
{
    if (list.count > 0 && !list.fds)
        return covey__error(COVEY_EINVAL, "the list of %zu descriptors is NULL", list.count);
    if (list.count > (size_t)sysconf(_SC_OPEN_MAX))
        return covey__error(COVEY_ETOOBIG, "%zu descriptors are more than can be open", list.count);
    for (size_t i = 0; i < list.count; i++) {
        if (fcntl(list.fds[i], F_GETFD) < 0)
            return covey__error(COVEY_EINVAL, "descriptor %d is not open", list.fds[i]);
    }
    return COVEY_OK;
}

int covey__fork(void)
{
    sigset_t all;
    sigset_t before;
    covey__tools_before_fork();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    int error = errno;
    if (pid != 0)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid >= 0 ? pid : covey__system_error(error, "start a process");
}

void covey__child_reset_signals(bool keep_ignored)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        bool may_stay = keep_ignored ? number != SIGCHLD : number == SIGHUP;
        if (sigaction(number, NULL, &action) == 0 && !(may_stay && action.sa_handler == SIG_IGN))
            sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    }
    covey__tools_restore_handlers();
}

void covey__child_unblock_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

void covey__child_die_with(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
}

int covey__placeholder_new(void)
{
    int fd = covey__own_fd(open("/dev/null", O_PATH | O_CLOEXEC));
    return fd >= 0 ? fd : covey__system_error(errno, "open /dev/null");
}

struct shedding {
    struct covey__fds kept;
    struct covey__fds own;
    int placeholder;
};

static void shed_fd(int fd, void *context)
{
    const struct shedding *shedding = context;
    if (fd <= STDERR_FILENO || fd == shedding->placeholder || covey__fds_have(shedding->kept, fd) ||
        covey__fds_have(shedding->own, fd) || covey__memfd_is_heritable(fd))
        return;
    if (dup3(shedding->placeholder, fd, O_CLOEXEC) < 0)
        close(fd); /* it lies above a lowered limit, so its number is never given out again */
}

/* No call lists a process's streams, so they are all flushed while their files are out of reach. */
static int flush_into_nothing(struct covey__fds kept)
{
    struct aside {
        int copy;
        int flags;
    } *aside = calloc(kept.count + 1, sizeof *aside);
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    size_t hidden = 0;
    for (; aside && null >= 0 && hidden < kept.count; hidden++) {
        int fd = kept.fds[hidden];
        aside[hidden].flags = fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
        aside[hidden].copy = dup(fd);
        if (aside[hidden].copy < 0)
            break;
        dup2(null, fd);
    }
    int status = COVEY_OK;
    if (aside && null >= 0 && hidden == kept.count)
        fflush(NULL);
    else
        status = covey__system_error(errno, "drop the host's buffered output");
    while (hidden-- > 0) {
        dup3(aside[hidden].copy, kept.fds[hidden], aside[hidden].flags);
        close(aside[hidden].copy);
    }
    covey__close(&null);
    free(aside);
    return status;
}

int covey__child_shed_files(struct covey__fds kept, struct covey__fds own)
{
    struct shedding shedding = {kept, own, covey__placeholder_new()};
    if (shedding.placeholder < 0)
        return shedding.placeholder;
    int status = covey__each_fd(shed_fd, &shedding);
    covey__close(&shedding.placeholder);
    __fpurge(stdin);
    __fpurge(stdout);
    __fpurge(stderr);
    return status == COVEY_OK ? flush_into_nothing(kept) : status;
}

void covey__child_exit(int code)
{
    fflush(NULL);
    covey__tools_finish();
    _exit(code);
}

#ifdef __GLIBC__
static void exit_first(int code, void *context)
{
    (void)context;
    covey__child_exit(code);
}

static bool add_exit_handler(bool forked)
{
    (void)forked;
    return on_exit(exit_first, NULL) == 0;
}
#else
static void exit_first(void)
{
    covey__child_exit(UCHAR_MAX);
}

/*
 * musl tells a handler no exit code. A fresh run has only its own handlers, so it keeps its code.
 */
static bool add_exit_handler(bool forked)
{
    return !forked || atexit(exit_first) == 0;
}
#endif

/* Handlers run latest first, so those that a task adds still run. */
int covey__child_drop_exit_handlers(bool forked)
{
    return add_exit_handler(forked) ? COVEY_OK : covey__system_error(ENOMEM, "add an exit handler");
}
