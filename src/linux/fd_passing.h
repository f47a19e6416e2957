/* A message and a descriptor over a Unix socket. Neither call blocks. */
#ifndef COVEY_LINUX_FD_PASSING_H
#define COVEY_LINUX_FD_PASSING_H

#include <stdbool.h>
#include <sys/types.h>

/* Returns whether it was sent. */
bool covey__send_with_fd(int socket, void *message, size_t size, int fd);

/* As recv(). `*fd` is -1 if none came, or if this process has no room for another. */
ssize_t covey__receive_with_fd(int socket, void *message, size_t size, int *fd);

#endif
