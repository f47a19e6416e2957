/* Hosts on which /proc misleads: it hides processes, or names the loader as the program. */
#include "faults/common.h"

#include <covey/ipc.h>

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* The sanitizers need more of /proc than these leave. */
#ifndef SANITIZED
#define NOBODY 65534
#define REFUSED 77

static int sleep_awhile(UNUSED void *context)
{
    sleep_ns(COVEY_MS(250));
    return 0;
}

static TASK(hide_and_sleep)
{
    prctl(PR_SET_DUMPABLE, 0);
    return sleep_awhile(NULL);
}

/* Without a pidfd covey asks after a process every 100 ms, so each of these is asked after. */
static void work_behind_hidepid(bool dumpable)
{
    require(setgid(NOBODY) == 0 && setuid(NOBODY) == 0 && prctl(PR_SET_DUMPABLE, dumpable) == 0);
    covey_pool *pool = require_pool(1);
    covey_future *futures[3];
    covey_command command = COVEY_COMMAND_INIT;
    command.argv = (const char *const[]){"sleep", "0.25", NULL};
    require(covey_command_start(&command, &futures[0]) == COVEY_OK);
    require(covey_process_start(sleep_awhile, NULL, NULL, &futures[1]) == COVEY_OK);
    require(covey_submit(pool, hide_and_sleep, NULL, 0, &futures[2]) == COVEY_OK);
    for (size_t i = 0; i < COUNT(futures); i++) {
        require(covey_future_result(futures[i], PATIENCE, NULL, NULL) == COVEY_OK);
        covey_future_free(futures[i]);
    }
    require(status_of(pool, task_raise, SIGSEGV) == COVEY_ECRASHED);
    covey_pool_free(pool);
}

static int exit_code_of(pid_t child)
{
    int status;
    require(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

/* With namespaces of its own for mounts and pids, so that no other process sees the option. */
static int run_behind_hidepid(bool dumpable)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWPID) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        return REFUSED;
    pid_t first = fork();
    if (first != 0)
        return exit_code_of(first);
    if (mount("proc", "/proc", "proc", 0, "hidepid=2") != 0)
        return REFUSED;
    pid_t host = fork();
    if (host != 0)
        return exit_code_of(host);
    work_behind_hidepid(dumpable);
    return 0;
}

POOL_TEST(a_process_that_hidepid_hides_is_not_taken_for_dead, FORKS)
{
    for (int dumpable = 0; dumpable <= 1; dumpable++) {
        pid_t child = fork();
        if (child == 0)
            _exit(run_behind_hidepid(dumpable));
        int code = exit_code_of(child);
        if (code == REFUSED)
            skip();
        assert_int_equal(code, 0);
    }
}

TEST(a_program_started_through_the_loader_forks_its_workers)
{
    if (getauxval(AT_BASE) != 0) {
        Dl_info loader;
        char program[4096] = "";
        require(dladdr((void *)getauxval(AT_BASE), &loader));
        require(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
        pid_t child = fork();
        if (child == 0)
            _exit(execl(loader.dli_fname, loader.dli_fname, program, __func__, NULL));
        assert_int_equal(exit_code_of(child), 0);
        return;
    }
    covey_pool *pool;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    assert_ok(covey_pool_new(&pool, &options));
    assert_int_not_equal(take_number(submit(pool, task_pid, NULL, 0)), getpid());
    covey_pool_free(pool);
    options.start = COVEY_START_EXEC;
    assert_refused(covey_pool_new(&pool, &options), COVEY_EINVAL, "through ld.so");
}
#endif
