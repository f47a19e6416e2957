/* Shared memory files: anonymous, so that nothing is left behind whoever is killed. */
#include "linux/memory.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/inlining.h"
#include "linux/cgroup.h"
#include "linux/descriptor.h"
#include "linux/sync.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* fallocate() starts again after a signal, so a large range goes in steps that always finish. */
#define COMMIT_STEP ((uint64_t)1 << 20)

void *covey__new_aligned(size_t count, size_t size)
{
    void *memory = aligned_alloc(COVEY__LINE, count * size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void *covey__new_sparse(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory != MAP_FAILED ? memory : NULL;
}

/* A limit can be changed at any time, but finding it reads several files. Threads may race here. */
static uint64_t recent_cgroup_limit(void)
{
    static _Atomic uint64_t limit;
    static _Atomic int64_t stale_at;
    if (covey__passed(atomic_load(&stale_at))) {
        atomic_store(&limit, covey__cgroup_memory(COVEY__OWN_CGROUP_FILES));
        atomic_store(&stale_at, covey__deadline(COVEY_SECONDS(1)));
    }
    return atomic_load(&limit);
}

COVEY__OUT_OF_LINE size_t covey__usable_memory(bool with_swap)
{
    uint64_t bytes = recent_cgroup_limit();
    struct sysinfo info;
    if (sysinfo(&info) == 0) {
        uint64_t ram = (uint64_t)info.totalram * info.mem_unit;
        uint64_t swap = with_swap ? (uint64_t)info.totalswap * info.mem_unit : 0;
        bytes = (bytes < ram ? bytes : ram) + swap;
    }
    return bytes < SIZE_MAX / 4 ? (size_t)bytes : SIZE_MAX / 4;
}

int covey__memfd_new(const char *name, uint64_t size)
{
    int fd = covey__own_fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0)
        return covey__system_error(errno, "create shared memory");
    int status = fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0
                     ? covey__memfd_grow(fd, size)
                     : covey__system_error(errno, "seal shared memory");
    if (status != COVEY_OK) {
        covey__close(&fd);
        return status;
    }
    return fd;
}

bool covey__memfd_is_named(int fd, const char *start)
{
    char path[64];
    char wanted[64];
    char name[sizeof wanted] = "";
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    snprintf(wanted, sizeof wanted, "/memfd:%s", start);
    return readlink(path, name, strlen(wanted)) > 0 && strcmp(name, wanted) == 0;
}

bool covey__memfd_is_heritable(int fd)
{
    return fcntl(fd, F_GET_SEALS) >= 0 && covey__memfd_is_named(fd, COVEY__HERITABLE);
}

uint64_t covey__memfd_size(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t covey__file_size_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

uint64_t covey__address_space_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

int covey__memfd_grow(int fd, uint64_t size)
{
    int error = 0;
    if (size > covey__file_size_limit())
        error = EFBIG;
    else if (ftruncate(fd, (off_t)size) != 0)
        error = errno;
    /* The seal refuses a length below the present one, which is then long enough. */
    if (error == 0 || covey__memfd_size(fd) >= size)
        return COVEY_OK;
    return covey__system_error(error, "grow shared memory");
}

int covey__memfd_commit(int fd, uint64_t offset, uint64_t size)
{
    /*
     * gVisor sends SIGXFSZ for a range that ends right at the limit. This one has the same pages.
     */
    if (size > 1 && (offset + size) % COVEY__PAGE == 0)
        size--;
    for (uint64_t done = 0; done < size;) {
        uint64_t step = size - done < COMMIT_STEP ? size - done : COMMIT_STEP;
        if (fallocate(fd, 0, (off_t)(offset + done), (off_t)step) == 0) {
            done += step;
        } else if (errno != EINTR) {
            int error = errno == ENOSPC ? ENOMEM : errno;
            return covey__system_error(error, "allocate shared memory");
        }
    }
    return COVEY_OK;
}

void covey__memfd_discard(int fd, uint64_t offset, uint64_t size)
{
    if (size > 0)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

int covey__map(void **address, int fd, uint64_t offset, size_t size, int flags)
{
    int protection = flags & COVEY__WRITABLE ? PROT_READ | PROT_WRITE : PROT_READ;
    void *mapped = mmap(NULL, size, protection, MAP_SHARED, fd, (off_t)offset);
    if (mapped == MAP_FAILED)
        return covey__system_error(errno, "map shared memory");
    if (!(flags & COVEY__INHERITED))
        madvise(mapped, size, MADV_DONTFORK);
    *address = mapped;
    return COVEY_OK;
}

int covey__map_new(const char *name, size_t size, size_t touched, int *fd, void **address)
{
    *fd = covey__memfd_new(name, covey__round_up(size, COVEY__PAGE));
    int status = *fd < 0 ? *fd : covey__memfd_commit(*fd, 0, touched);
    return status == COVEY_OK ? covey__map(address, *fd, 0, size, COVEY__WRITABLE) : status;
}

void covey__unmap(void *address, size_t size)
{
    if (address)
        munmap(address, size);
}
