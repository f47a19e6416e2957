/* Running an external program as a child that starts without its parent's memory. */
#include "linux/process/exec.h"

#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/memory.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void advise(uintptr_t start, uintptr_t end, int advice)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    start -= start % page;
    madvise((void *)start, covey__round_up(end - start, page), advice);
}

static void advise_all(int advice)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, maps) > 0;) {
        char *at;
        uintptr_t start = (uintptr_t)strtoull(line, &at, 16);
        uintptr_t end = (uintptr_t)strtoull(at + 1, &at, 16);
        if (strncmp(at, " rw", strlen(" rw")) == 0)
            advise(start, end, advice);
    }
    free(line);
    fclose(maps);
}

/*
 * Linux counts what a process held before its exec towards its peak memory, so every program would
 * seem as large as the host. After this, a child starts with the program's block and the top of the
 * stack, and finds all other anonymous memory zeroed.
 */
static void wipe_memory_on_fork(const struct covey__program *program)
{
    advise_all(MADV_WIPEONFORK);
    uintptr_t stack = (uintptr_t)__builtin_frame_address(0);
    advise(stack - COVEY__PAGE, stack + COVEY__PAGE, MADV_KEEPONFORK);
    advise((uintptr_t)program, (uintptr_t)program + program->size, MADV_KEEPONFORK);
}

/*
 * Forks a child that writes 0 to `report` once it runs, and then the errno of a failed exec. With
 * its memory gone it can use no C library and no sanitizer, only syscall(), which the fork itself
 * has already had linked.
 */
__attribute__((noinline, no_sanitize("address", "thread", "undefined"))) static pid_t
fork_and_exec(const struct covey__program *program, const int report[2])
{
    const int *volatile latest = &errno;
#ifdef __s390__
    long pid = syscall(SYS_clone, 0L, (long)SIGCHLD, 0L, 0L, 0L);
#else
    long pid = syscall(SYS_clone, (long)SIGCHLD, 0L, 0L, 0L, 0L);
#endif
    if (pid != 0)
        return (pid_t)pid;
    const uint64_t no_signals[2] = {0, 0};
    syscall(SYS_prctl, (long)PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L);
    syscall(SYS_close, (long)report[0]);
    int error = 0;
    if (syscall(SYS_write, (long)report[1], &error, sizeof error) < 0)
        syscall(SYS_exit_group, 127L); /* the parent died too early to take it along */
    syscall(SYS_rt_sigprocmask, (long)SIG_SETMASK, no_signals, 0L, (long)(NSIG / 8));
    error = ENOENT;
    for (char **path = program->paths; *path && (error == ENOENT || error == EACCES); path++) {
        syscall(SYS_execve, *path, program->argv, program->env);
        if (*latest != ENOENT && *latest != ENOTDIR)
            error = *latest;
    }
    syscall(SYS_write, (long)report[1], &error, sizeof error);
    return (pid_t)syscall(SYS_exit_group, 127L);
}

static int cannot(const char *verb, const char *name, int error)
{
    char buffer[128];
    int status = error == ENOENT ? COVEY_ENOTFOUND : error == E2BIG ? COVEY_ETOOBIG : COVEY_ESYSTEM;
    return covey__error(status, "cannot %s \"%.300s\": %s", verb, name,
                        covey__errno_text(error, buffer, sizeof buffer));
}

/* Returns the pid or a status; or 0 if the child died before it could try the exec. */
static int try_spawn(const struct covey__program *program)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return covey__system_error(errno, "make a pipe");
    pid_t pid = fork_and_exec(program, report);
    int outcome = pid > 0 ? pid : covey__system_error(errno, "start a process");
    covey__close(&report[1]);
    int error;
    if (pid > 0 && read(report[0], &error, sizeof error) != sizeof error)
        outcome = 0;
    else if (pid > 0 && read(report[0], &error, sizeof error) == sizeof error)
        outcome = cannot("run", program->argv[0], error);
    if (pid > 0 && outcome <= 0)
        waitpid(pid, NULL, 0);
    covey__close(&report[0]);
    return outcome;
}

int covey__program_spawn(const struct covey__program *program)
{
    if (program->folder && chdir(program->folder) != 0)
        return cannot("enter the folder", program->folder, errno);
    wipe_memory_on_fork(program);
    /* Under a tool that lives in the process, as valgrind does, a child without its memory dies at
     * once. It must dump no core, and the next one gets everything. */
    long dumpable = prctl(PR_GET_DUMPABLE);
    prctl(PR_SET_DUMPABLE, 0L);
    int pid = try_spawn(program);
    if (pid == 0) {
        advise_all(MADV_KEEPONFORK);
        pid = try_spawn(program);
    }
    /* Where /proc is mounted with hidepid, not even its parent sees an undumpable process. */
    prctl(PR_SET_DUMPABLE, dumpable);
    return pid != 0 ? pid : covey__error(COVEY_ESYSTEM, "the process was killed as it started");
}
