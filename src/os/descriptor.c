/* Descriptors: owning them, wake-up counters, small files, and listing the open ones. */
#include "os/descriptor.h"

#include "os/error.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

int covey__own_fd(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    covey__close(&fd);
    return moved;
}

void covey__close(int *fd)
{
    int error = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = error;
}

int covey__flag_new(void)
{
    int fd = covey__own_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return fd >= 0 ? fd : covey__system_error(errno, "create an eventfd");
}

void covey__flag_raise(int fd)
{
    eventfd_write(fd, 1);
}

void covey__flag_clear(int fd)
{
    eventfd_t count;
    eventfd_read(fd, &count);
}

bool covey__read_text(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = TEMP_FAILURE_RETRY(read(fd, text, size - 1));
    covey__close(&fd);
    text[length > 0 ? length : 0] = '\0';
    return length >= 0;
}

static int each_entry(const char *folder, bool skip_own, void (*visit)(int, void *), void *context)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return covey__system_error(errno, "open a folder of /proc");
    alignas(struct dirent64) char buffer[4096];
    ssize_t length;
    while ((length = getdents64(fd, buffer, sizeof buffer)) > 0) {
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(buffer + at);
            char *end;
            long number = strtol(entry->d_name, &end, 10);
            if (end != entry->d_name && *end == '\0' && !(skip_own && number == fd))
                visit((int)number, context);
            at += entry->d_reclen;
        }
    }
    covey__close(&fd);
    return length == 0 ? COVEY_OK : covey__system_error(errno, "read a folder of /proc");
}

int covey__each_number(const char *folder, void (*visit)(int number, void *context), void *context)
{
    return each_entry(folder, false, visit, context);
}

int covey__each_fd(void (*visit)(int fd, void *context), void *context)
{
    return each_entry("/proc/thread-self/fd", true, visit, context);
}
