/*
 * Linked in for qemu-user, whose large pages are made of the machine's small ones. It then maps a
 * file only up to its present end, so a program faults on what the file gains later. Linux does
 * not, and queues and dicts rely on that. This makes the file as long as the mapping first.
 */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

void *__real_mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset);

void *__wrap_mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    struct stat file;
    struct rlimit limit;
    off_t end = offset + (off_t)size;
    if (getpagesize() > 4096 && flags & MAP_SHARED && fstat(fd, &file) == 0 && file.st_size < end &&
        getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)end <= limit.rlim_cur &&
        ftruncate(fd, end) != 0)
        return MAP_FAILED;
    return __real_mmap64(address, size, protection, flags, fd, offset);
}

/*
 * Nor does it map all of the loader's last page, where the loader puts the first thread's variables
 * if they fit. With this they do not.
 */
__attribute__((used)) static _Thread_local char padding[65536];
