/* Mapping a snapshot, and keeping views between tasks. */
#include "snapshot/view.h"

#include "linux/descriptor.h"
#include "linux/memfd_lookup.h"
#include "linux/pages.h"
#include "linux/sync.h"
#include "linux/thread.h"
#include "snapshot/marks.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_RECYCLED 1024
/* While a process has no more views than this, a lock for each is cheaper than a mark. */
#define FEW_VIEWS 16

static atomic_size_t open_views;

/* A worker's state. All but the list is set before any task runs, and a fork uses only `fd`. */
static struct {
    int fd;
    void (*unmapped)(void *context);
    void *context;
    uint16_t fork_depth;
    covey__mutex lock;           /* guards the rest */
    struct covey__link recycled; /* the latest last */
    size_t count;
} worker = {.fd = -1};

void covey__views_attach(int fd, void (*unmapped)(void *context), void *context)
{
    worker.fd = fd;
    worker.unmapped = unmapped;
    worker.context = context;
    worker.fork_depth = covey__fork_depth;
    worker.lock = (covey__mutex){0};
    worker.count = 0;
    covey__list_init(&worker.recycled);
}

static bool is_worker(void)
{
    return worker.unmapped && worker.fork_depth == covey__fork_depth;
}

static struct covey__snapshot_view *view_at(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__snapshot_view, link);
}

static void *start_of(const struct covey__snapshot_view *view)
{
    return (struct covey__snapshot_header *)view->data - 1;
}

static size_t length_of(const struct covey__snapshot_view *view)
{
    return covey__snapshot_length(&view->locator);
}

/* The descriptor by which this process has the snapshot's store, or -1. */
static int find_store(const struct covey__snapshot_locator *locator)
{
    if (covey__memfd_has_inode(worker.fd, locator->inode))
        return worker.fd;
    return covey__memfd_has_inode(locator->fd, locator->inode) ? locator->fd : -1;
}

/* Opens the store anew. A worker of a pool within a pool may have to ask the outer owner. */
static int reopen_store(const struct covey__snapshot_locator *locator, int own)
{
    if (own < 0)
        return covey__memfd_open_from(locator->pid, locator->fd, locator->inode);
    int fd = covey__reopen(own);
    return fd >= 0 ? fd : covey__system_error(errno, "open shared memory through /proc");
}

static bool is_present(const struct covey__snapshot_locator *locator, int fd, bool must_be_live)
{
    uint64_t header[2];
    return pread(fd, header, sizeof header, (off_t)locator->offset) == sizeof header &&
           header[0] == locator->serial && (header[1] || !must_be_live);
}

bool covey__snapshot_is_live(const struct covey__snapshot_locator *locator)
{
    int own = find_store(locator);
    if (own >= 0)
        return is_present(locator, own, true);
    int fd = reopen_store(locator, own);
    bool live = fd >= 0 && is_present(locator, fd, true);
    covey__close(&fd);
    return live;
}

static int map_locked(struct covey__snapshot_view *view, int fd, void **start)
{
    const struct covey__snapshot_locator *locator = &view->locator;
    bool is_locked = covey__range_lock(fd, locator->offset, 1, F_RDLCK) == 0;
    if (!is_locked && (errno != EINVAL || view->access != COVEY__VIEW_SHARED))
        return covey__system_error(errno, "lock shared memory");
    bool is_live = is_present(locator, fd, true);
    /* Whoever sent a shared view has one too, which keeps even a released snapshot in place. */
    if (!is_live && (view->access != COVEY__VIEW_SHARED || !is_present(locator, fd, false)))
        return COVEY_ENOTFOUND;
    int protection = view->access == COVEY__VIEW_READ ? PROT_READ : PROT_READ | PROT_WRITE;
    int flags = view->access == COVEY__VIEW_PRIVATE ? MAP_PRIVATE : MAP_SHARED;
    int status = covey__pages_map(start, length_of(view), protection, flags, fd, locator->offset);
    if (status == COVEY_OK && is_locked && is_live && atomic_load(&open_views) >= FEW_VIEWS &&
        (view->mark = covey__mark_add(locator, fd)))
        covey__range_lock(fd, locator->offset, 1, F_UNLCK);
    return status;
}

/* A task that has used up its descriptors, or has no /proc, still gets its arguments. */
static int copy(struct covey__snapshot_view *view, int fd, void **start)
{
    size_t length = length_of(view);
    int status =
        covey__pages_map(start, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (status != COVEY_OK)
        return status;
    view->is_copy = true;
    for (size_t done = 0; done < length && status == COVEY_OK;) {
        ssize_t count =
            pread(fd, (char *)*start + done, length - done, (off_t)(view->locator.offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            status = covey__system_error(count == 0 ? EIO : errno, "read shared memory");
    }
    if (status == COVEY_OK && !is_present(&view->locator, fd, true))
        status = COVEY_ENOTFOUND;
    if (status != COVEY_OK)
        munmap(*start, length);
    return status;
}

static int map(struct covey__snapshot_view *view)
{
    void *start = NULL;
    int own = find_store(&view->locator);
    int fd = reopen_store(&view->locator, own);
    int status = fd < 0 ? fd : map_locked(view, fd, &start);
    if (fd >= 0)
        close(fd);
    if (status == COVEY_ESYSTEM && own >= 0 && view->access != COVEY__VIEW_SHARED)
        status = copy(view, own, &start);
    if (status == COVEY_ENOTFOUND)
        return covey__error(status, "the shared data has been freed by process %d, which made it",
                            view->locator.pid);
    if (status == COVEY_OK)
        view->data = (struct covey__snapshot_header *)start + 1;
    return status;
}

static struct covey__snapshot_view *take_recycled(uint64_t serial, enum covey__access access)
{
    struct covey__snapshot_view *found = NULL;
    covey__lock(&worker.lock);
    for (struct covey__link *link = worker.recycled.previous; link != &worker.recycled && !found;
         link = link->previous) {
        if (view_at(link)->locator.serial == serial && view_at(link)->access == access)
            found = view_at(link);
    }
    if (found) {
        covey__list_remove(&found->link);
        worker.count--;
    }
    covey__unlock(&worker.lock);
    return found;
}

int covey__view_open(struct covey__snapshot_view **view,
                     const struct covey__snapshot_locator *locator, enum covey__access access)
{
    struct covey__snapshot_view *made = is_worker() ? take_recycled(locator->serial, access) : NULL;
    if (!made) {
        made = malloc(sizeof *made);
        if (!made)
            return covey__system_error(ENOMEM, "map shared memory");
        *made = (struct covey__snapshot_view){
            .locator = *locator, .access = access, .fork_depth = covey__fork_depth};
        int status = map(made);
        if (status != COVEY_OK) {
            free(made);
            return status;
        }
        atomic_fetch_add(&open_views, 1);
    }
    if (access == COVEY__VIEW_PRIVATE)
        made->faults_when_clean = covey__page_faults();
    *view = made;
    return COVEY_OK;
}

static void remove_mark(const struct covey__snapshot_view *view)
{
    int own = find_store(&view->locator);
    int other = own < 0 ? reopen_store(&view->locator, own) : -1;
    covey__mark_remove(view->mark, own < 0 ? other : own);
    covey__close(&other);
}

void covey__view_close(struct covey__snapshot_view *view)
{
    if (!view)
        return;
    munmap(start_of(view), length_of(view));
    atomic_fetch_sub(&open_views, 1);
    if (view->mark)
        remove_mark(view);
    if (!covey__snapshot_is_live(&view->locator)) {
        if (view->locator.pid == getpid())
            covey__snapshot_collect(&view->locator);
        else if (is_worker())
            worker.unmapped(worker.context);
    }
    free(view);
}

/* The first write to a page is a fault, so with no fault there is no need to look at the pages. */
bool covey__view_is_dirty(struct covey__snapshot_view *view)
{
    if (view->access != COVEY__VIEW_PRIVATE)
        return false;
    uint64_t faults = covey__page_faults();
    if ((faults == 0 || faults != view->faults_when_clean) &&
        covey__pages_are_dirty(start_of(view), length_of(view)))
        return true;
    view->faults_when_clean = faults;
    return false;
}

/* A view that is no copy, and has no page of its own, shows the header as it is. */
static bool shows_live(const struct covey__snapshot_view *view)
{
    return atomic_load(&((const struct covey__snapshot_header *)start_of(view))->live);
}

/* Lists the view unless its snapshot is released. Under the lock, no sweep can come in between. */
static struct covey__snapshot_view *keep_or_displace(struct covey__snapshot_view *view)
{
    covey__lock(&worker.lock);
    if (shows_live(view)) {
        covey__list_insert(&worker.recycled, &view->link);
        view = worker.count == MOST_RECYCLED ? view_at(worker.recycled.next) : NULL;
        if (view)
            covey__list_remove(&view->link);
        else
            worker.count++;
    }
    covey__unlock(&worker.lock);
    return view;
}

void covey__view_recycle(struct covey__snapshot_view *view)
{
    if (view && is_worker() && view->fork_depth == covey__fork_depth && !view->is_copy &&
        (!covey__view_is_dirty(view) || covey__pages_revert(start_of(view), length_of(view))))
        view = keep_or_displace(view);
    covey__view_close(view);
}

void covey__views_sweep(void)
{
    if (!is_worker())
        return;
    covey__lock(&worker.lock);
    for (struct covey__link *next, *link = worker.recycled.next; link != &worker.recycled;
         link = next) {
        next = link->next;
        if (!shows_live(view_at(link))) {
            covey__list_remove(link);
            worker.count--;
            covey__view_close(view_at(link));
        }
    }
    covey__unlock(&worker.lock);
}

void *covey__view_data(const struct covey__snapshot_view *view)
{
    return view->data;
}

const struct covey__snapshot_locator *covey__view_locator(const struct covey__snapshot_view *view)
{
    return &view->locator;
}

size_t covey__view_count(void)
{
    return atomic_load(&open_views);
}
