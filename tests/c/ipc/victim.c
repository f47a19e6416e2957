/* Children that are killed at a chosen kill point, or just after a chosen store. */
#include "victim.h"

#include "base/kill_point.h"
#include "linux/memory.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

static struct doom armed;

/* The points at which victims have died, in shared memory. They are literals of this program. */
static struct graves {
    size_t count;
    const char *points[64];
} * graves;

bool somebody_died_at(const char *point)
{
    for (size_t i = 0; i < graves->count; i++) {
        if (strcmp(graves->points[i], point) == 0)
            return true;
    }
    return false;
}

void covey__kill_point(const char *name)
{
    if (!armed.point || strncmp(name, armed.point, strlen(armed.point)) != 0 || --armed.nth != 0)
        return;
    if (armed.signal == SIGKILL && !somebody_died_at(name))
        graves->points[graves->count++] = name;
    raise(armed.signal);
}

void forget_deaths(void)
{
    graves = shared_new(sizeof *graves);
}

void arm(struct doom doom)
{
    if (!graves)
        forget_deaths();
    armed = doom;
}

pid_t fork_victim(struct doom doom, covey_process_fn *fn, void *context)
{
    arm(AT(NULL, 0));
    pid_t pid = fork();
    require(pid >= 0);
    if (pid > 0)
        return pid;
    arm(doom);
    _exit(fn(context));
}

static bool was_killed(int outcome)
{
    require(outcome == 0 || outcome == -SIGKILL);
    return outcome != 0;
}

bool dies(struct doom doom, covey_process_fn *fn, void *context)
{
    return was_killed(join(fork_victim(doom, fn, context)));
}

bool dies_after_store(covey_locator locator, long nth, covey_process_fn *fn, void *context)
{
    size_t size = (size_t)covey__memfd_size(locator.fd);
    void *file;
    void *seen = malloc(size);
    require(seen && covey__map(&file, locator.fd, 0, size, COVEY__READ_ONLY) == COVEY_OK);
    memcpy(seen, file, size);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid == 0) {
        require(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0 && raise(SIGSTOP) == 0);
        _exit(fn(context));
    }
    int status;
    while (waitpid(pid, &status, 0) == pid && WIFSTOPPED(status)) {
        if (memcmp(seen, file, size) != 0) {
            memcpy(seen, file, size);
            nth--;
        }
        require(nth > 0 ? ptrace(PTRACE_SINGLESTEP, pid, NULL, NULL) == 0
                        : kill(pid, SIGKILL) == 0);
    }
    free(seen);
    covey__unmap(file, size);
    return was_killed(WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
}

static int try_tracing(UNUSED void *context)
{
    return ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0;
}

void need_single_steps(void)
{
    /* On other processors, a step between a linked load and its store makes the pair retry. */
#if defined(SANITIZED) || !defined(__x86_64__)
    skip();
#endif
    if (join(fork_to(try_tracing, NULL)) != 0)
        skip();
}
