/* A shared memory file that grows, and that other processes can find. */
#include "ipc/shared_file.h"

#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/memfd_lookup.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAP_FLAGS (COVEY__WRITABLE | COVEY__INHERITED)
#define INODE 0 /* its index in a locator's opaque words */

/* Whether a descriptor could be the file. Nothing else is ever opened, read or closed. */
static bool has_inode(int fd, const covey_locator *locator)
{
    return covey__memfd_has_inode(fd, locator->opaque[INODE]);
}

static int gone(const covey_locator *locator)
{
    return covey__error(COVEY_ENOTFOUND, "process %d no longer has that queue or dict open",
                        (int)locator->pid);
}

/* A new descriptor for the file, or a status. */
static int find(const covey_locator *locator)
{
    if (!has_inode(locator->fd, locator)) {
        int fd = covey__memfd_open_from(locator->pid, locator->fd, locator->opaque[INODE]);
        return fd == COVEY_ENOTFOUND ? gone(locator) : fd;
    }
    int fd = fcntl(locator->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return fd >= 0 ? fd : covey__system_error(errno, "open shared memory");
}

/* The file's descriptor, or a status if the program has closed it, as a daemon might. */
static int descriptor(const struct covey__shared_file *file)
{
    if (has_inode(file->origin.fd, &file->origin))
        return file->origin.fd;
    return covey__error(COVEY_EINVAL, "descriptor %d, which holds a queue or dict, has been closed",
                        (int)file->origin.fd);
}

/* Takes over a descriptor, or passes on the status that was given instead. */
static int attach(struct covey__shared_file *file, int fd)
{
    if (fd < 0)
        return fd;
    struct stat info;
    int status = fstat(fd, &info) == 0 ? covey__map(&file->header, fd, 0, COVEY__PAGE, MAP_FLAGS)
                                       : covey__system_error(errno, "examine shared memory");
    if (status != COVEY_OK) {
        covey__close(&fd);
        return status;
    }
    file->origin = (covey_locator){.fd = fd, .opaque[INODE] = info.st_ino};
    return COVEY_OK;
}

int covey__shared_file_new(struct covey__shared_file *file, const char *kind, uint64_t size)
{
    char name[64];
    snprintf(name, sizeof name, COVEY__HERITABLE "%s", kind);
    int status = attach(file, covey__memfd_new(name, size));
    if (status == COVEY_OK)
        status = covey__memfd_commit(file->origin.fd, 0, size);
    if (status != COVEY_OK)
        return status;
    struct covey__label *label = file->header;
    snprintf(label->kind, sizeof label->kind, "%s", kind);
    label->id = covey__memfd_new_id(file->origin.opaque[INODE]);
    file->origin.id = label->id;
    return COVEY_OK;
}

int covey__shared_file_open(struct covey__shared_file *file, const char *kind,
                            const covey_locator *locator)
{
    if (!locator)
        return covey__error(COVEY_EINVAL, "the locator is NULL");
    int status = attach(file, find(locator));
    if (status != COVEY_OK)
        return status;
    const struct covey__label *label = file->header;
    if (label->id != locator->id)
        return gone(locator);
    if (strncmp(label->kind, kind, sizeof label->kind) != 0)
        return covey__error(COVEY_EINVAL, "the locator is that of a %.*s, not of a %s",
                            (int)sizeof label->kind, label->kind, kind);
    file->origin.id = label->id;
    return COVEY_OK;
}

int covey__shared_file_locate(struct covey__shared_file *file, covey_locator *locator)
{
    int fd = descriptor(file);
    if (fd < 0)
        return fd;
    if (locator)
        *locator = (covey_locator){getpid(), fd, file->origin.id,
                                   .opaque[INODE] = file->origin.opaque[INODE]};
    return COVEY_OK;
}

void covey__shared_file_close(struct covey__shared_file *file)
{
    if (!file->header)
        return;
    if (has_inode(file->origin.fd, &file->origin))
        close(file->origin.fd);
    covey__unmap(file->header, COVEY__PAGE);
}

/* Returns the descriptor or a status. */
static int lengthen(struct covey__shared_file *file, uint64_t size)
{
    int fd = descriptor(file);
    if (fd < 0 || covey__memfd_size(fd) >= size)
        return fd;
    int status = covey__memfd_grow(fd, size);
    return status == COVEY_OK ? fd : status;
}

int covey__shared_file_grow(struct covey__shared_file *file, uint64_t size)
{
    int fd = lengthen(file, size);
    return fd < 0 ? fd : COVEY_OK;
}

int covey__shared_file_allocate(struct covey__shared_file *file, uint64_t start, uint64_t end)
{
    int fd = lengthen(file, end);
    return fd < 0 ? fd : covey__memfd_commit(fd, start, end - start);
}

void covey__shared_file_discard(struct covey__shared_file *file, uint64_t start, uint64_t end)
{
    start = (start + COVEY__PAGE - 1) / COVEY__PAGE * COVEY__PAGE;
    end -= end % COVEY__PAGE;
    int fd = start < end ? descriptor(file) : -1;
    if (fd >= 0)
        covey__memfd_discard(fd, start, end - start);
}

int covey__file_view_widen(struct covey__file_view *view, struct covey__shared_file *file,
                           uint64_t size)
{
    if (size > SIZE_MAX / 4)
        return covey__system_error(ENOMEM, "map shared memory");
    /* It reaches past the end of the file, so that it seldom has to move. */
    size_t wide = covey__round_up(2 * (size_t)size, 16 * COVEY__PAGE);
    void *base;
    int fd = descriptor(file);
    int status = fd < 0 ? fd : covey__map(&base, fd, 0, wide, MAP_FLAGS);
    if (status != COVEY_OK)
        return status;
    /* In this order, a fork by another thread copies a usable view at any moment. */
    struct covey__file_view old = *view;
    view->base = base;
    atomic_signal_fence(memory_order_seq_cst);
    view->size = wide;
    covey__unmap(old.base, old.size);
    return COVEY_OK;
}
