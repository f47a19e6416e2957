/* Runs the cases on the local back ends, and on one more whose kernel refuses pidfd_open(). */
#include "faults/common.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As a container does it. It lasts for the calling thread and for all that this starts. */
static void refuse_pidfds(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT(steps), steps};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static int pool_new_without_pidfds(covey_pool **pool, const covey_pool_options *options)
{
    static _Thread_local bool refused;
    if (!refused)
        refuse_pidfds();
    refused = true;
    require(syscall(SYS_pidfd_open, getpid(), 0) < 0);
    return local_backends[0].pool_new(pool, options);
}

bool lacks_pidfds(void)
{
    return backend && backend->pool_new == pool_new_without_pidfds;
}

int main(int argc, char **argv)
{
    covey_main();
    struct backend backends[COUNT(local_backends) + 1];
    memcpy(backends, local_backends, sizeof local_backends);
    backends[COUNT(local_backends)] =
        (struct backend){"no_pidfd", LOCAL | ISOLATES | FORKS, pool_new_without_pidfds};
    return run_cases(argc, argv, backends, COUNT(backends));
}
