/* Descriptors: owning them, wake-up counters, small files, and listing the open ones. */
#include "linux/descriptor.h"

#include "base/error.h"

#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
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
    ssize_t length;
    do
        length = read(fd, text, size - 1);
    while (length < 0 && errno == EINTR);
    covey__close(&fd);
    text[length > 0 ? length : 0] = '\0';
    return length >= 0;
}

/* As the system call lays it out. glibc has a function for that call from 2.30. */
struct folder_entry {
    uint64_t inode;
    int64_t next;
    unsigned short length;
    unsigned char type;
    char name[];
};

static int each_entry(const char *folder, bool skip_own, void (*visit)(int, void *), void *context)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return covey__system_error(errno, "open a folder of /proc");
    alignas(struct folder_entry) char buffer[4096];
    ssize_t length;
    while ((length = syscall(SYS_getdents64, fd, buffer, sizeof buffer)) > 0) {
        for (ssize_t at = 0; at < length;) {
            const struct folder_entry *entry = (const struct folder_entry *)(buffer + at);
            char *end;
            long number = strtol(entry->name, &end, 10);
            if (end != entry->name && *end == '\0' && !(skip_own && number == fd))
                visit((int)number, context);
            at += entry->length;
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

int covey__reopen(int fd)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    return covey__own_fd(open(path, O_RDWR | O_CLOEXEC));
}

int covey__range_lock(int fd, uint64_t offset, uint64_t length, short type)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)offset, .l_len = (off_t)length};
    return fcntl(fd, F_OFD_SETLK, &lock);
}

int64_t covey__range_lock_length(int fd, uint64_t offset, uint64_t length)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)offset, .l_len = (off_t)length};
    if (fcntl(fd, F_OFD_GETLK, &lock) != 0)
        return -1;
    if (lock.l_type == F_UNLCK)
        return 0;
    return lock.l_len > 0 ? lock.l_len : INT64_MAX;
}
