/* Has the kernel resume processes if the caller dies while it has them stopped. */
#include "linux/process/resumer.h"

#include "linux/descriptor.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

struct covey__resumer covey__resumer_arm(pid_t pid)
{
    struct covey__resumer resumer;
    if (pipe2(resumer.ends, O_CLOEXEC) != 0)
        return (struct covey__resumer){{-1, -1}};
    struct f_owner_ex target = {pid != 0 ? F_OWNER_PID : F_OWNER_PGRP, pid != 0 ? pid : getpgrp()};
    for (int i = 0; i < 2; i++)
        resumer.ends[i] = covey__own_fd(resumer.ends[i]);
    for (int i = 0; i < 2; i++) {
        int end = resumer.ends[i];
        if (fcntl(end, F_SETSIG, SIGCONT) == 0 && fcntl(end, F_SETOWN_EX, &target) == 0)
            fcntl(end, F_SETFL, O_ASYNC);
    }
    return resumer;
}

void covey__resumer_disarm(struct covey__resumer *resumer)
{
    for (int i = 0; i < 2 && resumer->ends[i] >= 0; i++)
        fcntl(resumer->ends[i], F_SETFL, 0);
    covey__close(&resumer->ends[0]);
    covey__close(&resumer->ends[1]);
}
