/* The store, and the life of a snapshot in it: see snapshot.h. */
#include "snapshot/snapshot.h"

#include "base/inlining.h"
#include "linux/descriptor.h"
#include "linux/memfd_lookup.h"
#include "linux/pages.h"
#include "linux/sizes.h"
#include "linux/sync.h"
#include "linux/thread.h"
#include "snapshot/bulk.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* `lock` guards the rest. The store is open, and `fd` constant, while it has users. */
static struct store {
    covey__mutex lock;
    size_t users; /* readers, snapshots that have not been released, and collections under way */
    size_t snapshots;
    int fd;
    uint64_t inode;
    uint64_t serial;
    struct covey__extents extents;
    struct covey__link readers;
    struct covey__link released; /* snapshots that had a view when last looked at */
} store;

static struct covey__snapshot *snapshot_at(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__snapshot, link);
}

static struct covey__snapshot_header *header_of(const struct covey__snapshot *snapshot)
{
    return (struct covey__snapshot_header *)snapshot->data - 1;
}

/* A child makes a store of its own. It keeps the descriptor, for the locators that it inherits. */
__attribute__((no_sanitize("thread"))) static void forget_store(void)
{
    store = (struct store){0};
}

/* It is registered before the lock is first taken. Threads that race here register it twice. */
static int watch_forks(void)
{
    static atomic_bool watching;
    int error = atomic_load(&watching) ? 0 : pthread_atfork(NULL, NULL, forget_store);
    if (error != 0)
        return covey__system_error(error, "register a fork handler");
    atomic_store(&watching, true);
    return covey__count_forks();
}

/* Called under the lock, as is the next. The first page takes any stray write(). */
static int add_user(void)
{
    if (store.users == 0) {
        int fd = covey__memfd_new("covey-snapshots", COVEY__PAGE);
        if (fd < 0)
            return fd;
        struct stat status;
        if (fstat(fd, &status) != 0) {
            int failure = covey__system_error(errno, "examine shared memory");
            covey__close(&fd);
            return failure;
        }
        store.fd = fd;
        store.inode = status.st_ino;
        store.serial = covey__memfd_new_id(store.inode) / 2;
        store.extents = (struct covey__extents){.end = COVEY__PAGE};
        covey__list_init(&store.readers);
        covey__list_init(&store.released);
    }
    store.users++;
    return COVEY_OK;
}

/* The kernel frees what still has views when the last of them goes. */
static void remove_user(void)
{
    if (--store.users > 0)
        return;
    for (struct covey__link *next, *link = store.released.next; link != &store.released;
         link = next) {
        next = link->next;
        free(snapshot_at(link));
    }
    covey__extents_free(&store.extents);
    covey__close(&store.fd);
}

static bool has_view(const struct covey__snapshot *snapshot)
{
    int answer = covey__byte_is_locked(store.fd, snapshot->locator.offset);
    return answer < 0 ? errno != EINVAL || snapshot->is_written : answer;
}

/*
 * Frees a released snapshot, or keeps it for later. Called by a user under the lock, which it lets
 * go while the pages are freed.
 */
static void collect(struct covey__snapshot *snapshot)
{
    if (has_view(snapshot)) {
        covey__list_insert(&store.released, &snapshot->link);
        return;
    }
    struct covey__extent extent = snapshot->extent;
    int fd = store.fd;
    covey__unlock(&store.lock);
    covey__memfd_discard(fd, extent.start, extent.end - extent.start);
    free(snapshot);
    covey__lock(&store.lock);
    covey__extents_give_back(&store.extents, extent);
}

static void collect_released(void)
{
    struct covey__link unviewed;
    covey__list_init(&unviewed);
    for (struct covey__link *next, *link = store.released.next; link != &store.released;
         link = next) {
        next = link->next;
        if (!has_view(snapshot_at(link))) {
            covey__list_remove(link);
            covey__list_insert(&unviewed, link);
        }
    }
    for (struct covey__link *next, *link = unviewed.next; link != &unviewed; link = next) {
        next = link->next;
        collect(snapshot_at(link));
    }
}

void covey__snapshots_collect(void)
{
    if (watch_forks() != COVEY_OK)
        return;
    covey__lock(&store.lock);
    if (store.users > 0) {
        store.users++;
        collect_released();
        remove_user();
    }
    covey__unlock(&store.lock);
}

int covey__snapshots_add_reader(struct covey__snapshot_reader *reader)
{
    int status = watch_forks();
    if (status != COVEY_OK)
        return status;
    covey__lock(&store.lock);
    status = add_user();
    if (status == COVEY_OK) {
        covey__list_insert(&store.readers, &reader->link);
        status = store.fd;
    }
    covey__unlock(&store.lock);
    return status;
}

void covey__snapshots_remove_reader(struct covey__snapshot_reader *reader)
{
    covey__lock(&store.lock);
    covey__list_remove(&reader->link);
    collect_released();
    remove_user();
    covey__unlock(&store.lock);
}

/* A write past RLIMIT_FSIZE raises SIGXFSZ even where the file is already that long. */
static int lengthen(uint64_t end)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur)
        return covey__system_error(EFBIG, "grow shared memory");
    return covey__memfd_grow(store.fd, end);
}

/* Gives the snapshot its extent and its locator. Called by a user under the lock. */
static int allocate(struct covey__snapshot *snapshot)
{
    if (store.snapshots == COVEY__MOST_SNAPSHOTS)
        return covey__error(COVEY_ETOOBIG, "a process can share at most %d objects at a time",
                            COVEY__MOST_SNAPSHOTS);
    struct covey__snapshot_locator *locator = &snapshot->locator;
    size_t length = covey__snapshot_length(locator);
    size_t alignment = length >= COVEY__HUGE_PAGE ? COVEY__HUGE_PAGE : COVEY__PAGE;
    if (!covey__extents_take(&store.extents, length, alignment, &snapshot->extent))
        return covey__system_error(ENOMEM, "make shared data");
    int status = lengthen(snapshot->extent.end);
    if (status != COVEY_OK) {
        covey__extents_give_back(&store.extents, snapshot->extent);
        return status;
    }
    store.snapshots++;
    locator->serial = ++store.serial;
    locator->offset = snapshot->extent.end - length;
    locator->inode = store.inode;
    locator->pid = getpid();
    locator->fd = store.fd;
    return COVEY_OK;
}

static int map(struct covey__snapshot *snapshot)
{
    const struct covey__snapshot_locator *locator = &snapshot->locator;
    size_t length = covey__snapshot_length(locator);
    void *start;
    int status = covey__pages_map(&start, length, PROT_READ | PROT_WRITE, MAP_SHARED, locator->fd,
                                  locator->offset);
    if (status != COVEY_OK)
        return status;
    covey__pages_keep_from_forks(start, length);
    const uint64_t header[] = {locator->serial, true};
    status = covey__bulk_write(locator->fd, locator->offset, NULL, header, sizeof header);
    if (status == COVEY_OK)
        snapshot->data = (struct covey__snapshot_header *)start + 1;
    else
        munmap(start, length);
    return status;
}

int covey__snapshot_new(struct covey__snapshot **snapshot, size_t size)
{
    *snapshot = NULL;
    int status = covey__check_size(size, "shared data");
    if (status == COVEY_OK)
        status = watch_forks();
    if (status != COVEY_OK)
        return status;
    struct covey__snapshot *made = malloc(sizeof *made);
    if (!made)
        return covey__system_error(ENOMEM, "make shared data");
    *made = (struct covey__snapshot){
        .locator.size = size, .references = 1, .fork_depth = covey__fork_depth};

    covey__lock(&store.lock);
    status = add_user();
    if (status == COVEY_OK) {
        collect_released();
        status = allocate(made);
        if (status != COVEY_OK)
            remove_user();
    }
    covey__unlock(&store.lock);
    if (status != COVEY_OK) {
        free(made);
        return status;
    }
    status = map(made);
    if (status == COVEY_OK)
        *snapshot = made;
    else
        covey__snapshot_release(made);
    return status;
}

int covey__snapshot_write(struct covey__snapshot *snapshot, size_t offset, const void *data,
                          size_t size)
{
    const struct covey__snapshot_locator *locator = &snapshot->locator;
    return covey__bulk_write(locator->fd,
                             locator->offset + sizeof(struct covey__snapshot_header) + offset,
                             (char *)snapshot->data + offset, data, size);
}

int covey__snapshot_of(struct covey__snapshot **snapshot, const void *data, size_t size)
{
    int status = covey__snapshot_new(snapshot, size);
    if (status == COVEY_OK)
        status = covey__snapshot_write(*snapshot, 0, data, size);
    if (status != COVEY_OK) {
        covey__snapshot_release(*snapshot);
        *snapshot = NULL;
    }
    return status;
}

COVEY__OUT_OF_LINE void covey__snapshot_list_free(struct covey__snapshot_list *list)
{
    for (size_t i = 0; list && i < list->count; i++)
        covey__snapshot_release(list->items[i].snapshot);
    free(list);
}

COVEY__OUT_OF_LINE void covey__snapshot_release(struct covey__snapshot *snapshot)
{
    if (!snapshot || snapshot->fork_depth != covey__fork_depth ||
        !covey__unreference(&snapshot->references))
        return;
    covey__snapshot_list_free(snapshot->uses);
    if (snapshot->data) {
        atomic_store(&header_of(snapshot)->live, false);
        munmap(header_of(snapshot), covey__snapshot_length(&snapshot->locator));
    }
    covey__lock(&store.lock);
    store.snapshots--;
    collect(snapshot);
    for (struct covey__link *link = store.readers.next; link != &store.readers; link = link->next) {
        struct covey__snapshot_reader *reader =
            COVEY__CONTAINER(link, struct covey__snapshot_reader, link);
        reader->released(reader);
    }
    remove_user();
    covey__unlock(&store.lock);
}
