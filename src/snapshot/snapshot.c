/* The store, and the life of a snapshot in it: see snapshot.h. */
#include "snapshot/snapshot.h"

#include "base/clock.h"
#include "base/inlining.h"
#include "linux/descriptor.h"
#include "linux/memfd_lookup.h"
#include "linux/pages.h"
#include "linux/sizes.h"
#include "linux/sync.h"
#include "linux/thread.h"
#include "snapshot/bulk.h"
#include "snapshot/marks.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_SPARES 16
#define IDLE_DIVISOR 8

/* Looking at a kept snapshot takes microseconds. Past a few, each adds a pause between looks. */
#define FEW_KEPT 16
#define PAUSE_PER_KEPT_NS 50000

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
    struct covey__address_index released_by_page;
    int64_t collect_at;        /* the earliest time for another look at all of them */
    struct covey__link spares; /* released results that still have their pages, oldest first */
    size_t spare_count;
    bool has_made_result;     /* since the last trim */
    atomic_bool keeps_spares; /* is also read without the lock */
} store;

static struct covey__snapshot *snapshot_at(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__snapshot, link);
}

static struct covey__snapshot_header *header_of(const struct covey__snapshot *snapshot)
{
    return (struct covey__snapshot_header *)snapshot->data - 1;
}

/*
 * A child makes a store of its own. It keeps the descriptor, for the locators that it inherits.
 * Another thread may have been changing the old store, so its memory cannot be freed. It stays
 * reachable, or a leak checker would report it in each worker.
 */
__attribute__((no_sanitize("thread"))) static void forget_store(void)
{
    __attribute__((used, unused)) static struct store inherited;
    if (store.users > 0)
        inherited = store;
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
        covey__list_init(&store.spares);
    }
    store.users++;
    return COVEY_OK;
}

static struct covey__snapshot *remove_spare(struct covey__link *link)
{
    covey__list_remove(link);
    store.spare_count--;
    return snapshot_at(link);
}

static struct covey__snapshot *remove_released(struct covey__snapshot *snapshot)
{
    covey__list_remove(&snapshot->link);
    covey__address_index_remove(&store.released_by_page, &snapshot->first_page);
    return snapshot;
}

/* The kernel frees what still has views when the last of them goes. */
static void remove_user(void)
{
    if (--store.users > 0)
        return;
    for (struct covey__link *next, *link = store.released.next; link != &store.released;
         link = next) {
        next = link->next;
        free(remove_released(snapshot_at(link)));
    }
    store.collect_at = 0;
    for (struct covey__link *next, *link = store.spares.next; link != &store.spares; link = next) {
        next = link->next;
        free(remove_spare(link));
    }
    atomic_store(&store.keeps_spares, false);
    covey__extents_free(&store.extents);
    covey__close(&store.fd);
}

static bool is_locked(const struct covey__snapshot *snapshot)
{
    int64_t length = covey__range_lock_length(store.fd, snapshot->locator.offset, 1);
    return length < 0 ? errno != EINVAL || snapshot->is_written : length > 0;
}

/*
 * A lock can become a mark meanwhile. And a shared view, which a mark keeps in place, can be passed
 * to a process that takes a lock.
 */
static bool has_view(const struct covey__snapshot *snapshot)
{
    return is_locked(snapshot) || covey__is_marked(&snapshot->locator, store.fd) ||
           is_locked(snapshot);
}

/* Called by a user under the lock, which it lets go while the pages are freed. */
static void discard(struct covey__snapshot *snapshot)
{
    struct covey__extent extent = snapshot->extent;
    int fd = store.fd;
    covey__unlock(&store.lock);
    covey__memfd_discard(fd, extent.start, extent.end - extent.start);
    free(snapshot);
    covey__lock(&store.lock);
    covey__extents_give_back(&store.extents, extent);
}

size_t covey__snapshots_idle_budget(void)
{
    return covey__usable_memory(false) / IDLE_DIVISOR;
}

static bool may_become_spare(const struct covey__snapshot *snapshot)
{
    if (!snapshot->is_result || !store.keeps_spares || store.spare_count == MOST_SPARES)
        return false;
    uint64_t bytes = snapshot->locator.size;
    for (struct covey__link *link = store.spares.next; link != &store.spares; link = link->next)
        bytes += snapshot_at(link)->locator.size;
    return bytes <= covey__snapshots_idle_budget();
}

/* Frees a released snapshot, or keeps it for later. Called as discard() is. */
static void collect(struct covey__snapshot *snapshot)
{
    if (has_view(snapshot)) {
        covey__list_insert(&store.released, &snapshot->link);
        snapshot->first_page.start = covey__snapshot_page(&snapshot->locator);
        /* Without memory for the index, it is still found by a look at all. */
        covey__address_index_add(&store.released_by_page, &snapshot->first_page);
    } else if (may_become_spare(snapshot)) {
        covey__list_insert(&store.spares, &snapshot->link);
        store.spare_count++;
    } else {
        discard(snapshot);
    }
}

static void collect_released(void)
{
    struct covey__link unviewed;
    covey__list_init(&unviewed);
    int64_t kept = 0;
    for (struct covey__link *next, *link = store.released.next; link != &store.released;
         link = next) {
        next = link->next;
        if (has_view(snapshot_at(link)))
            kept++;
        else
            covey__list_insert(&unviewed, &remove_released(snapshot_at(link))->link);
    }
    store.collect_at = covey__deadline((kept - FEW_KEPT) * PAUSE_PER_KEPT_NS);
    for (struct covey__link *next, *link = unviewed.next; link != &unviewed; link = next) {
        next = link->next;
        collect(snapshot_at(link));
    }
}

/* Takes the lock and becomes a user, unless there is no store. */
static bool begin_collection(void)
{
    if (watch_forks() != COVEY_OK)
        return false;
    covey__lock(&store.lock);
    if (store.users == 0) {
        covey__unlock(&store.lock);
        return false;
    }
    store.users++;
    return true;
}

static void end_collection(void)
{
    remove_user();
    covey__unlock(&store.lock);
}

void covey__snapshots_collect(void)
{
    if (!begin_collection())
        return;
    collect_released();
    end_collection();
}

int64_t covey__snapshots_collect_if_due(void)
{
    if (!begin_collection())
        return COVEY_FOREVER;
    int64_t due_at = store.collect_at;
    if (covey__passed(due_at)) {
        collect_released();
        due_at = COVEY_FOREVER;
    }
    end_collection();
    return due_at;
}

void covey__snapshot_collect(const struct covey__snapshot_locator *locator)
{
    if (!begin_collection())
        return;
    struct covey__address_range *found =
        covey__address_index_find(&store.released_by_page, covey__snapshot_page(locator), 0);
    if (found)
        collect(remove_released(COVEY__CONTAINER(found, struct covey__snapshot, first_page)));
    end_collection();
}

bool covey__snapshots_keep_spares(void)
{
    return atomic_load(&store.keeps_spares);
}

void covey__snapshots_trim(bool all)
{
    if (!covey__snapshots_keep_spares() || !begin_collection())
        return;
    atomic_store(&store.keeps_spares, store.has_made_result && !all);
    store.has_made_result = false;
    while (store.spare_count > 0 &&
           (!store.keeps_spares || snapshot_at(store.spares.next)->is_stale))
        discard(remove_spare(store.spares.next));
    for (struct covey__link *link = store.spares.next; link != &store.spares; link = link->next)
        snapshot_at(link)->is_stale = true;
    end_collection();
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

/*
 * Gives the snapshot the extent of the latest spare that is no more than twice as long as it needs.
 * If there is none, the oldest is freed, so that results never take more than at their peak.
 */
static bool take_spare(struct covey__snapshot *snapshot)
{
    store.has_made_result = true;
    atomic_store(&store.keeps_spares, true);
    size_t length = covey__snapshot_length(&snapshot->locator);
    for (struct covey__link *link = store.spares.previous; link != &store.spares;
         link = link->previous) {
        struct covey__snapshot *spare = snapshot_at(link);
        uint64_t room = spare->extent.end - spare->locator.offset;
        if (room >= length && room / 2 <= length) {
            snapshot->extent = spare->extent;
            snapshot->locator.offset = spare->locator.offset;
            free(remove_spare(link));
            return true;
        }
    }
    if (store.spare_count > 0)
        discard(remove_spare(store.spares.next));
    return false;
}

/*
 * Frees the pages that an earlier result has left past the snapshot's data, and clears its marks.
 */
static void discard_excess(const struct covey__snapshot *snapshot)
{
    const struct covey__snapshot_locator *locator = &snapshot->locator;
    uint64_t end =
        locator->offset +
        covey__round_up(sizeof(struct covey__snapshot_header) + locator->size, COVEY__PAGE);
    covey__memfd_discard(locator->fd, end, snapshot->extent.end - end);
    if (covey__snapshot_marks(locator) < end)
        covey__bulk_write(locator->fd, covey__snapshot_marks(locator), NULL, NULL,
                          COVEY__MARKS_SIZE);
}

static int take_extent(struct covey__snapshot *snapshot)
{
    struct covey__snapshot_locator *locator = &snapshot->locator;
    size_t length = covey__snapshot_length(locator);
    size_t alignment = length >= COVEY__HUGE_PAGE ? COVEY__HUGE_PAGE : COVEY__PAGE;
    if (!covey__extents_take(&store.extents, length, alignment, &snapshot->extent))
        return covey__system_error(ENOMEM, "make shared data");
    int status = lengthen(snapshot->extent.end);
    if (status != COVEY_OK)
        covey__extents_give_back(&store.extents, snapshot->extent);
    locator->offset = snapshot->extent.end - length;
    return status;
}

/* Gives the snapshot its extent and its locator. Called as discard() is. */
static int allocate(struct covey__snapshot *snapshot, bool is_for_result)
{
    if (store.snapshots >= COVEY__MOST_SNAPSHOTS)
        return covey__error(COVEY_ETOOBIG, "a process can share at most %d objects at a time",
                            COVEY__MOST_SNAPSHOTS);
    int status = is_for_result && take_spare(snapshot) ? COVEY_OK : take_extent(snapshot);
    if (status != COVEY_OK)
        return status;
    store.snapshots++;
    struct covey__snapshot_locator *locator = &snapshot->locator;
    locator->serial = ++store.serial;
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

static int make(struct covey__snapshot **snapshot, size_t size, bool is_for_result)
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
        if (covey__passed(store.collect_at))
            collect_released();
        status = allocate(made, is_for_result);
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

int covey__snapshot_new(struct covey__snapshot **snapshot, size_t size)
{
    return make(snapshot, size, false);
}

int covey__snapshot_new_for_result(struct covey__snapshot **snapshot, size_t size)
{
    int status = make(snapshot, size, true);
    if (status == COVEY_OK)
        discard_excess(*snapshot);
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

const struct covey__snapshot_locator *
covey__snapshot_locator(const struct covey__snapshot *snapshot)
{
    return &snapshot->locator;
}

struct covey__snapshot *covey__snapshot_ref(struct covey__snapshot *snapshot)
{
    atomic_fetch_add(&snapshot->references, 1);
    return snapshot;
}

void covey__snapshot_hold_snapshots(struct covey__snapshot *snapshot,
                                    struct covey__snapshot_list *list)
{
    snapshot->uses = list;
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
