/* Writing and comparing many megabytes: see bulk.h. */
#include "snapshot/bulk.h"

#include "base/clock.h"
#include "linux/cpus.h"
#include "linux/memory.h"
#include "linux/pages.h"
#include "linux/thread.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define PART COVEY__HUGE_PAGE
#define LEAST_FOR_TWO_THREADS (8 * PART)

/*
 * A huge page is filled twice as fast as small ones, and mapped and freed ten times as fast. But
 * where the kernel must compact memory for it, or a hypervisor has taken the free ones back, it is
 * three times as slow. So they are given up once several have taken as long as small pages would.
 */
#define SLOW_HUGE_PAGE_NS COVEY_MS(1)
#define MOST_SLOW_HUGE_PAGES 3

/* Two threads share it. Only the atomics change. */
struct work {
    int (*do_part)(struct work *work, size_t start, size_t size, bool is_helper);
    size_t size;
    const char *data;
    char *mapped;
    int fd;
    uint64_t offset;

    atomic_size_t next;
    atomic_int failure; /* the first from `do_part`, which ends the work */
    atomic_int slow_huge_pages;
};

static void take_parts(struct work *work, bool is_helper)
{
    for (size_t start;
         !work->failure && (start = atomic_fetch_add(&work->next, PART)) < work->size;) {
        size_t size = work->size - start < PART ? work->size - start : PART;
        int failure = work->do_part(work, start, size, is_helper);
        if (failure != 0)
            work->failure = failure;
    }
}

static void *help(void *work)
{
    take_parts(work, true);
    return NULL;
}

static int run(struct work *work)
{
    pthread_t helper;
    bool has_helper = work->size >= LEAST_FOR_TWO_THREADS && covey__usable_cpus() > 1 &&
                      covey__thread_start(&helper, help, work, 0) == COVEY_OK;
    take_parts(work, false);
    if (has_helper)
        pthread_join(helper, NULL);
    return work->failure;
}

/* Gives 0 or an errno value, as does the last below. */
static int write_all(int fd, uint64_t offset, const char *data, size_t size)
{
    static char zeros[COVEY__PAGE]; /* not const, so that it takes no room in the library */
    for (size_t done = 0; done < size;) {
        size_t step = data || size - done < sizeof zeros ? size - done : sizeof zeros;
        ssize_t written = pwrite(fd, data ? data + done : zeros, step, (off_t)(offset + done));
        if (written > 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return errno == ENOSPC ? ENOMEM : errno;
    }
    return 0;
}

static bool try_huge_page(struct work *work, size_t start)
{
    if (work->slow_huge_pages >= MOST_SLOW_HUGE_PAGES)
        return false;
    int64_t slow_at = covey__deadline(SLOW_HUGE_PAGE_NS);
    bool is_huge =
        covey__pages_make_huge(work->mapped + start, PART, work->fd, work->offset + start);
    if (!is_huge || covey__passed(slow_at))
        work->slow_huge_pages++;
    else if (start / PART % 4 == 0 && work->slow_huge_pages > 0)
        work->slow_huge_pages--;
    return is_huge;
}

/* pwrite() is the fastest way to fill small pages, but takes the file's lock. */
static int write_part(struct work *work, size_t start, size_t size, bool is_helper)
{
    const char *data = work->data ? work->data + start : NULL;
    char *destination = work->mapped + start;
    bool has_pages = size == PART && (try_huge_page(work, start) ||
                                      (is_helper && covey__pages_populate(destination, size)));
    if (!has_pages)
        return write_all(work->fd, work->offset + start, data, size);
    if (data)
        memcpy(destination, data, size);
    else
        memset(destination, 0, size);
    return 0;
}

int covey__bulk_write(int fd, uint64_t offset, void *mapped, const void *data, size_t size)
{
    size_t unaligned = (size_t)(-offset % PART);
    size_t head = mapped && unaligned < size ? unaligned : size;
    int error = write_all(fd, offset, data, head);
    if (error == 0 && head < size)
        error = run(&(struct work){.do_part = write_part,
                                   .size = size - head,
                                   .data = data ? (const char *)data + head : NULL,
                                   .mapped = (char *)mapped + head,
                                   .fd = fd,
                                   .offset = offset + head});
    return error == 0 ? COVEY_OK : covey__system_error(error, "allocate shared memory");
}

static int compare_part(struct work *work, size_t start, size_t size, bool is_helper)
{
    (void)is_helper;
    return memcmp(work->data + start, work->mapped + start, size);
}

bool covey__bulk_equal(const void *one, const void *other, size_t size)
{
    struct work work = {
        .do_part = compare_part, .size = size, .data = one, .mapped = (char *)other};
    return run(&work) == 0;
}
