/* Starting a fresh run of this program. */
#include "linux/process/self_exec.h"

#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/process/library_path.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

bool covey__is_privileged(void)
{
    return getauxval(AT_SECURE) != 0;
}

/*
 * The kernel has loaded no interpreter, and yet there is one: dladdr() fails in a static program.
 */
bool covey__started_through_loader(void)
{
    Dl_info info;
    return getauxval(AT_BASE) == 0 && dladdr((const void *)getauxval(AT_PHDR), &info) != 0;
}

/* What the fresh run does to each of the host's descriptors before the exec. */
struct plan {
    posix_spawn_file_actions_t actions;
    char *setting;
    struct covey__fds own;
    struct covey__fds kept;
    int socket;
    int program;
    int placeholder;
    int error;
};

static bool stays_open(const struct plan *plan, int fd)
{
    return fd == plan->socket || covey__fds_have(plan->own, fd) || covey__fds_have(plan->kept, fd);
}

static void plan_placeholder(int fd, void *context)
{
    struct plan *plan = context;
    if (fd <= STDERR_FILENO || fd == plan->program || fd == plan->placeholder ||
        stays_open(plan, fd) || plan->error != 0)
        return;
    int error = posix_spawn_file_actions_adddup2(&plan->actions, plan->placeholder, fd);
    /* EBADF is for one above a lowered limit, whose number is never given out again. */
    if (error != EBADF)
        plan->error = error;
}

/*
 * Duplicating one onto itself clears close-on-exec only from glibc 2.29, so each goes there and
 * back through the placeholder's number, which is no longer needed.
 */
static void plan_keeping(struct plan *plan, struct covey__fds list)
{
    for (size_t i = 0; i < list.count && plan->error == 0; i++) {
        if (list.fds[i] <= STDERR_FILENO)
            continue;
        plan->error =
            posix_spawn_file_actions_adddup2(&plan->actions, list.fds[i], plan->placeholder);
        if (plan->error == 0)
            plan->error =
                posix_spawn_file_actions_adddup2(&plan->actions, plan->placeholder, list.fds[i]);
    }
}

static int plan_fds(struct plan *plan)
{
    int status = covey__each_fd(plan_placeholder, plan);
    plan_keeping(plan, (struct covey__fds){&plan->socket, 1});
    plan_keeping(plan, plan->own);
    plan_keeping(plan, plan->kept);
    if (plan->error == 0)
        plan->error = posix_spawn_file_actions_addclose(&plan->actions, plan->placeholder);
    return status;
}

/* The environment with two more settings, of which `library_path` replaces the one in it. */
static char **environment_with(char *setting, char *library_path)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **copy = library_path ? calloc(count + 3, sizeof *copy) : NULL;
    if (!copy)
        return NULL;
    char **next = copy;
    *next++ = setting;
    *next++ = library_path;
    for (size_t i = 0; i < count; i++) {
        if (strncmp(environ[i], library_path, strlen(COVEY__LIBRARY_PATH "=")) != 0)
            *next++ = environ[i];
    }
    return copy;
}

static int spawn_planned(const struct plan *plan, pid_t *pid)
{
    /* By descriptor, since under valgrind only opening /proc/self/exe leads to the program. */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", plan->program);
    char *arguments[] = {program_invocation_name, NULL};
    char *library_path = covey__library_path_setting();
    char **environment = environment_with(plan->setting, library_path);
    posix_spawnattr_t attributes;
    int error = environment ? posix_spawnattr_init(&attributes) : ENOMEM;
    if (error == 0) {
        sigset_t all;
        sigfillset(&all);
        posix_spawnattr_setsigmask(&attributes, &all);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
        error = posix_spawn(pid, path, &plan->actions, &attributes, arguments, environment);
        posix_spawnattr_destroy(&attributes);
    }
    free(environment);
    free(library_path);
    return error;
}

static int spawn_fresh(struct plan *plan)
{
    pid_t pid = 0;
    int status = COVEY_OK;
    plan->error = posix_spawn_file_actions_init(&plan->actions);
    if (plan->error == 0) {
        status = plan_fds(plan);
        if (status == COVEY_OK && plan->error == 0)
            plan->error = spawn_planned(plan, &pid);
        posix_spawn_file_actions_destroy(&plan->actions);
    }
    if (plan->error != 0)
        return covey__system_error(plan->error, "start a fresh run of the program");
    return status == COVEY_OK ? pid : status;
}

int covey__self_exec(char *setting, int socket, struct covey__fds own, struct covey__fds kept)
{
    struct plan plan = {.setting = setting, .own = own, .kept = kept, .socket = socket};
    plan.placeholder = covey__placeholder_new();
    if (plan.placeholder < 0)
        return plan.placeholder;
    plan.program = covey__own_fd(open("/proc/self/exe", O_PATH | O_CLOEXEC));
    int pid = plan.program >= 0 ? spawn_fresh(&plan)
                                : covey__system_error(errno, "open the program's own file");
    covey__close(&plan.program);
    covey__close(&plan.placeholder);
    return pid;
}
