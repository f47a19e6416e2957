/* A message and a descriptor over a Unix socket. */
#include "linux/fd_passing.h"

#include "linux/descriptor.h"

#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static struct msghdr header_for(struct iovec *part, union control *control)
{
    memset(control, 0, sizeof *control);
    return (struct msghdr){.msg_iov = part,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof *control};
}

bool covey__send_with_fd(int socket, void *message, size_t size, int fd)
{
    struct iovec part = {message, size};
    union control control;
    struct msghdr header = header_for(&part, &control);
    control.header.cmsg_len = CMSG_LEN(sizeof fd);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)size;
}

ssize_t covey__receive_with_fd(int socket, void *message, size_t size, int *fd)
{
    struct iovec part = {message, size};
    union control control;
    struct msghdr header = header_for(&part, &control);
    ssize_t received = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    *fd = -1;
    if (received > 0 && header.msg_controllen > 0 && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof *fd)) {
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
        *fd = covey__own_fd(*fd);
    }
    return received;
}
