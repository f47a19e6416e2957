/* Finding a memory file again: by a number that may have been reused, or in another process. */
#include "linux/memfd_lookup.h"

#include "base/clock.h"
#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>

bool covey__memfd_has_inode(int fd, uint64_t inode)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_ino != inode ||
        (uint64_t)status.st_size < COVEY__PAGE)
        return false;
    /* gVisor counts one link, so there it takes a look at the name. */
    return status.st_nlink == 0 || covey__memfd_is_named(fd, "covey-");
}

/* The link is pinned and checked first: its number may by now stand for a device or a pipe. */
int covey__memfd_open_from(pid_t pid, int fd, uint64_t inode)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)pid, fd);
    int pinned = open(path, O_PATH | O_CLOEXEC);
    if (pinned < 0 && errno != ENOENT && errno != ESRCH)
        return covey__system_error(errno, "reach another process's queue or dict through /proc");
    int opened = COVEY_ENOTFOUND;
    if (pinned >= 0 && covey__memfd_has_inode(pinned, inode)) {
        snprintf(path, sizeof path, "/proc/thread-self/fd/%d", pinned);
        opened = covey__own_fd(open(path, O_RDWR | O_CLOEXEC));
        if (opened < 0)
            opened = covey__system_error(errno, "open shared memory");
    }
    covey__close(&pinned);
    return opened;
}

uint64_t covey__memfd_new_id(uint64_t inode)
{
    uint64_t id;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != sizeof id)
        id = (uint64_t)covey__now() ^ inode << 32;
    return id;
}
