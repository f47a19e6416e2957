/* Large results as snapshots: see result.h. */
#include "snapshot/result.h"

#include "base/address_index.h"
#include "linux/memfd_lookup.h"
#include "linux/pages.h"
#include "linux/sync.h"
#include "linux/thread.h"
#include "snapshot/view.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Constant while it is open. */
struct covey__result_view {
    struct covey__address_range range;
    struct covey__snapshot *snapshot;
    struct covey__snapshot_view *view;
    bool is_indexed; /* in the process that made the snapshot */
};

static struct open_views {
    covey__mutex lock; /* guards the index */
    struct covey__address_index index;
} open_views;

static atomic_bool lacks_huge_pages;

bool covey__result_is_worth_mapping(size_t size)
{
    return size >= COVEY__LEAST_MAPPED_RESULT &&
           (size / 4 >= COVEY__LEAST_MAPPED_RESULT || !atomic_load(&lacks_huge_pages));
}

static size_t written_length(size_t size)
{
    return covey__round_up(sizeof(struct covey__snapshot_header) + size, COVEY__PAGE);
}

/*
 * Huge pages are not timed and given up as in bulk.c: with every core busy, a wait for the CPU
 * would pass for a slow page, and small pages take four times as long.
 */
static bool allocate(char *start, size_t length, int fd, uint64_t offset)
{
    size_t done = length / COVEY__HUGE_PAGE * COVEY__HUGE_PAGE;
    bool is_huge = covey__pages_make_huge(start, done, fd, offset);
    atomic_store(&lacks_huge_pages, !is_huge && errno == EINVAL);
    if (!is_huge)
        done = 0;
    if (covey__memfd_commit(fd, offset + done, length - done) != COVEY_OK)
        return false;
    covey__pages_map_ahead(start + done, length - done);
    return true;
}

void *covey__result_begin_writing(const struct covey__snapshot_locator *locator, int fd)
{
    size_t length = written_length((size_t)locator->size);
    void *start;
    /* A task may have closed the store, or lowered the limit past which a write is SIGXFSZ. */
    if (!covey__memfd_has_inode(fd, locator->inode) || !covey__snapshot_is_live(locator) ||
        locator->offset + length > covey__file_size_limit() ||
        covey__pages_map(&start, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, locator->offset) !=
            COVEY_OK)
        return NULL;
    covey__pages_keep_from_forks(start, length);
    if (allocate(start, length, fd, locator->offset))
        return (struct covey__snapshot_header *)start + 1;
    munmap(start, length);
    return NULL;
}

void covey__result_end_writing(void *data, size_t size)
{
    munmap((struct covey__snapshot_header *)data - 1, written_length(size));
}

/* The parent may release its snapshots at any time, so a child's calls must not name them. */
__attribute__((no_sanitize("thread"))) static void forget_views(void)
{
    open_views = (struct open_views){0};
}

/* It is registered before the lock is first taken. Threads that race here register it twice. */
static bool watch_forks(void)
{
    static atomic_bool watching;
    if (!atomic_load(&watching) && pthread_atfork(NULL, NULL, forget_views) == 0)
        atomic_store(&watching, true);
    return atomic_load(&watching);
}

void *covey__result_view_open(struct covey__result_view **view, struct covey__snapshot *snapshot)
{
    struct covey__result_view *made = calloc(1, sizeof *made);
    if (!made ||
        covey__view_open(&made->view, &snapshot->locator, COVEY__VIEW_PRIVATE) != COVEY_OK) {
        free(made);
        return NULL;
    }
    if (made->view->is_copy) { /* beside the snapshot, it would hold the memory twice */
        covey__view_close(made->view);
        free(made);
        return NULL;
    }
    snapshot->is_result = true;
    made->snapshot = covey__snapshot_ref(snapshot);
    made->range =
        (struct covey__address_range){(uintptr_t)made->view->data, (size_t)snapshot->locator.size};
    if (watch_forks()) {
        covey__lock(&open_views.lock);
        made->is_indexed = covey__address_index_add(&open_views.index, &made->range);
        covey__unlock(&open_views.lock);
    }
    *view = made;
    return made->view->data;
}

void covey__result_view_close(struct covey__result_view *view)
{
    if (view->is_indexed && view->snapshot->fork_depth == covey__fork_depth) {
        covey__lock(&open_views.lock);
        covey__address_index_remove(&open_views.index, &view->range);
        covey__unlock(&open_views.lock);
    }
    covey__view_close(view->view);
    covey__snapshot_release(view->snapshot);
    free(view);
}

struct covey__snapshot *covey__result_find(const void *data, size_t size, size_t *offset)
{
    if (size < COVEY__LEAST_MAPPED_RESULT / 4 || (uintptr_t)data % alignof(max_align_t) != 0 ||
        !watch_forks())
        return NULL;
    struct covey__snapshot *snapshot = NULL;
    covey__lock(&open_views.lock);
    struct covey__address_range *range =
        covey__address_index_find(&open_views.index, (uintptr_t)data, size);
    if (range && size >= range->size / 4) {
        snapshot = covey__snapshot_ref(
            COVEY__CONTAINER(range, struct covey__result_view, range)->snapshot);
        *offset = (uintptr_t)data - range->start;
    }
    covey__unlock(&open_views.lock);
    if (!snapshot || !covey__pages_are_dirty(data, size))
        return snapshot;
    covey__snapshot_release(snapshot);
    return NULL;
}
