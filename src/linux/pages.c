/* What Linux can do with, and tell about, the pages of a mapped memory file. */
#include "linux/pages.h"

#include "base/error.h"
#include "linux/descriptor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22 /* these two are from Linux 5.14 */
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1; an older one refuses it */
#endif

/* Bits of an entry in /proc/PID/pagemap. */
#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)

#define ENTRIES_PER_READ 1024

/* Reserves `size` bytes of addresses that start on a huge page, or gives NULL. */
static char *reserve_aligned(size_t size)
{
    char *start =
        mmap(NULL, size + COVEY__HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t skipped = -(uintptr_t)start % COVEY__HUGE_PAGE;
    if (skipped > 0)
        munmap(start, skipped);
    munmap(start + skipped + size, COVEY__HUGE_PAGE - skipped);
    return start + skipped;
}

int covey__pages_map(void **address, size_t size, int protection, int flags, int fd,
                     uint64_t offset)
{
    char *reserved = size >= COVEY__HUGE_PAGE ? reserve_aligned(size) : NULL;
    void *mapped =
        mmap(reserved, size, protection, reserved ? flags | MAP_FIXED : flags, fd, (off_t)offset);
    if (mapped != MAP_FAILED) {
        *address = mapped;
        return COVEY_OK;
    }
    int status = covey__system_error(errno, "map shared memory");
    if (reserved)
        munmap(reserved, size);
    return status;
}

/* The kernel collapses only a range that has a page, and does so whatever shmem_enabled says. */
bool covey__pages_make_huge(void *address, size_t size, int fd, uint64_t offset)
{
    for (size_t end = COVEY__HUGE_PAGE; end <= size; end += COVEY__HUGE_PAGE) {
        if (pwrite(fd, "", 1, (off_t)(offset + end - 1)) != 1)
            return false;
    }
    return madvise(address, size, MADV_COLLAPSE) == 0;
}

bool covey__pages_populate(void *address, size_t size)
{
    return madvise(address, size, MADV_POPULATE_WRITE) == 0;
}

/* A fault for reading maps many pages of a memory file at once, and leaves shared ones writable. */
void covey__pages_map_ahead(void *address, size_t size)
{
    madvise(address, size, MADV_POPULATE_READ);
}

void covey__pages_prefer_huge(void *address, size_t size)
{
    madvise(address, size, MADV_HUGEPAGE);
}

void covey__pages_keep_from_forks(void *address, size_t size)
{
    madvise(address, size, MADV_DONTFORK);
}

uint64_t covey__page_faults(void)
{
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) != 0)
        return 0;
    return (uint64_t)usage.ru_minflt + (uint64_t)usage.ru_majflt;
}

static bool is_own_page(uint64_t entry)
{
    return (entry & (PAGE_PRESENT | PAGE_SWAPPED)) && !(entry & PAGE_OF_FILE);
}

static bool read_entries(int fd, size_t first_page, uint64_t *entries, size_t count)
{
    size_t bytes = count * sizeof *entries;
    return pread(fd, entries, bytes, (off_t)(first_page * sizeof *entries)) == (ssize_t)bytes;
}

/*
 * Under an emulator the page map may have other addresses or another page size than the program,
 * and every page would then pass for clean. So it must show a page that has just been written.
 */
static bool shows_writes(int fd, size_t page_size)
{
    uint64_t entry = 0;
    return read_entries(fd, (uintptr_t)&entry / page_size, &entry, 1) && is_own_page(entry);
}

bool covey__pages_are_dirty(const void *address, size_t size)
{
    int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t next = (uintptr_t)address / page;
    size_t end = ((uintptr_t)address + size + page - 1) / page;
    bool dirty = fd < 0 || !shows_writes(fd, page);
    for (size_t count; !dirty && next < end; next += count) {
        uint64_t entries[ENTRIES_PER_READ];
        count = end - next < ENTRIES_PER_READ ? end - next : ENTRIES_PER_READ;
        dirty = !read_entries(fd, next, entries, count);
        for (size_t i = 0; !dirty && i < count; i++)
            dirty = is_own_page(entries[i]);
    }
    covey__close(&fd);
    return dirty;
}

bool covey__pages_revert(void *address, size_t size)
{
    return madvise(address, size, MADV_DONTNEED) == 0;
}
