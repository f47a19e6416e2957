/* Sleeping until one of a changing set of descriptors is readable. */
#include "linux/poller.h"

#include "base/clock.h"
#include "base/error.h"
#include "linux/descriptor.h"

#include <sys/epoll.h>

int covey__poller_new(void)
{
    int fd = covey__own_fd(epoll_create1(EPOLL_CLOEXEC));
    return fd >= 0 ? fd : covey__system_error(errno, "create an epoll instance");
}

int covey__poller_add(int poller, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) != 0)
        return covey__system_error(errno, "watch a descriptor");
    return COVEY_OK;
}

void covey__poller_remove(int poller, int fd)
{
    if (fd >= 0)
        epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL);
}

int covey__poller_wait(int poller, int64_t deadline, int ready[COVEY__POLLER_BATCH])
{
    struct epoll_event events[COVEY__POLLER_BATCH];
    int count = epoll_wait(poller, events, COVEY__POLLER_BATCH, covey__remaining_ms(deadline));
    for (int i = 0; i < count; i++)
        ready[i] = events[i].data.fd;
    return count > 0 ? count : 0;
}
