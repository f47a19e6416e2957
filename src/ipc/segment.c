/* A shared memory file that grows, and that other processes can find. */
#include "ipc/segment.h"

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/error.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAP_FLAGS (COVEY__WRITABLE | COVEY__INHERITED)
#define INODE 0 /* its place in a locator's opaque words */

/* Whether a descriptor could be the segment. Nothing else is ever opened, read or closed. */
static bool has_inode(int fd, const covey_locator *locator)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 0 &&
           status.st_ino == locator->opaque[INODE] && (uint64_t)status.st_size >= COVEY__PAGE;
}

static int gone(const covey_locator *locator)
{
    return covey__error(COVEY_ENOTFOUND, "process %d no longer has that queue or dict open",
                        (int)locator->pid);
}

/* The link is pinned and checked first: its number may by now stand for a device or a pipe. */
static int open_through_proc(const covey_locator *locator)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)locator->pid, (int)locator->fd);
    int pinned = open(path, O_PATH | O_CLOEXEC);
    if (pinned < 0 && errno != ENOENT && errno != ESRCH)
        return covey__system_error(errno, "reach another process's queue or dict through /proc");
    int fd;
    if (pinned >= 0 && has_inode(pinned, locator)) {
        snprintf(path, sizeof path, "/proc/thread-self/fd/%d", pinned);
        fd = covey__own_fd(open(path, O_RDWR | O_CLOEXEC));
        if (fd < 0)
            fd = covey__system_error(errno, "open shared memory");
    } else {
        fd = gone(locator);
    }
    covey__close(&pinned);
    return fd;
}

/* A new descriptor for the segment, or a status. */
static int find(const covey_locator *locator)
{
    if (!has_inode(locator->fd, locator))
        return open_through_proc(locator);
    int fd = fcntl(locator->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return fd >= 0 ? fd : covey__system_error(errno, "open shared memory");
}

/* The segment's descriptor, or a status if the program has closed it, as a daemon might. */
static int descriptor(const struct covey__segment *segment)
{
    if (has_inode(segment->origin.fd, &segment->origin))
        return segment->origin.fd;
    return covey__error(COVEY_EINVAL, "descriptor %d, which holds a queue or dict, has been closed",
                        (int)segment->origin.fd);
}

/* Takes over a descriptor, or passes on the status that stands in its place. */
static int attach(struct covey__segment *segment, int fd)
{
    if (fd < 0)
        return fd;
    struct stat file;
    int status = fstat(fd, &file) == 0 ? covey__map(&segment->header, fd, 0, COVEY__PAGE, MAP_FLAGS)
                                       : covey__system_error(errno, "examine shared memory");
    if (status != COVEY_OK) {
        covey__close(&fd);
        return status;
    }
    segment->origin = (covey_locator){.fd = fd, .opaque[INODE] = file.st_ino};
    return COVEY_OK;
}

int covey__segment_new(struct covey__segment *segment, const char *kind, uint64_t size)
{
    char name[64];
    snprintf(name, sizeof name, COVEY__HERITABLE "%s", kind);
    int status = attach(segment, covey__memfd_new(name, size));
    if (status != COVEY_OK)
        return status;
    struct covey__label *label = segment->header;
    snprintf(label->kind, sizeof label->kind, "%s", kind);
    if (getrandom(&label->id, sizeof label->id, GRND_NONBLOCK) != sizeof label->id)
        label->id = (uint64_t)covey__now() ^ segment->origin.opaque[INODE] << 32;
    segment->origin.id = label->id;
    return COVEY_OK;
}

int covey__segment_open(struct covey__segment *segment, const char *kind,
                        const covey_locator *locator)
{
    if (!locator)
        return covey__error(COVEY_EINVAL, "the locator is NULL");
    int status = attach(segment, find(locator));
    if (status != COVEY_OK)
        return status;
    const struct covey__label *label = segment->header;
    if (label->id != locator->id)
        return gone(locator);
    if (strncmp(label->kind, kind, sizeof label->kind) != 0)
        return covey__error(COVEY_EINVAL, "the locator is that of a %.*s, not of a %s",
                            (int)sizeof label->kind, label->kind, kind);
    segment->origin.id = label->id;
    return COVEY_OK;
}

int covey__segment_locate(struct covey__segment *segment, covey_locator *locator)
{
    int fd = descriptor(segment);
    if (fd < 0)
        return fd;
    if (locator)
        *locator = (covey_locator){getpid(), fd, segment->origin.id,
                                   .opaque[INODE] = segment->origin.opaque[INODE]};
    return COVEY_OK;
}

void covey__segment_close(struct covey__segment *segment)
{
    if (!segment->header)
        return;
    if (has_inode(segment->origin.fd, &segment->origin))
        close(segment->origin.fd);
    covey__unmap(segment->header, COVEY__PAGE);
}

/* Returns the descriptor or a status. */
static int lengthen(struct covey__segment *segment, uint64_t size)
{
    int fd = descriptor(segment);
    if (fd < 0 || covey__memfd_size(fd) >= size)
        return fd;
    int status = covey__memfd_grow(fd, size);
    return status == COVEY_OK ? fd : status;
}

int covey__segment_grow(struct covey__segment *segment, uint64_t size)
{
    int fd = lengthen(segment, size);
    return fd < 0 ? fd : COVEY_OK;
}

int covey__segment_provide(struct covey__segment *segment, uint64_t start, uint64_t end)
{
    int fd = lengthen(segment, end);
    return fd < 0 ? fd : covey__memfd_commit(fd, start, end - start);
}

void covey__segment_discard(struct covey__segment *segment, uint64_t start, uint64_t end)
{
    start = (start + COVEY__PAGE - 1) / COVEY__PAGE * COVEY__PAGE;
    end -= end % COVEY__PAGE;
    int fd = start < end ? descriptor(segment) : -1;
    if (fd >= 0)
        covey__memfd_discard(fd, start, end - start);
}

int covey__view_widen(struct covey__view *view, struct covey__segment *segment, uint64_t size)
{
    if (size > SIZE_MAX / 4)
        return covey__system_error(ENOMEM, "map shared memory");
    /* It reaches past the end of the file, so that it seldom has to move. */
    size_t wide = covey__round_up(2 * (size_t)size, 16 * COVEY__PAGE);
    void *base;
    int fd = descriptor(segment);
    int status = fd < 0 ? fd : covey__map(&base, fd, 0, wide, MAP_FLAGS);
    if (status != COVEY_OK)
        return status;
    /* In this order, a fork by another thread copies a usable view at any moment. */
    struct covey__view old = *view;
    view->base = base;
    atomic_signal_fence(memory_order_seq_cst);
    view->size = wide;
    covey__unmap(old.base, old.size);
    return COVEY_OK;
}
