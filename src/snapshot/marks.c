/* Keeping many snapshots with one lock: see marks.h. */
#include "snapshot/marks.h"

#include "base/address_index.h"
#include "base/list.h"
#include "linux/descriptor.h"
#include "linux/memfd_lookup.h"
#include "linux/sync.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The range of each number is longer than any token. */
#define FIRST_RANGE (UINT64_C(1) << 62)
#define RANGE_LENGTH (UINT64_C(1) << 32)
/* Every token has this bit, and a mark that has been removed lacks it. */
#define PRESENT UINT32_C(1)

struct token {
    unsigned number;
    uint32_t value;
    void *mapping;  /* keeps the lock */
    uint64_t forks; /* the process's count when it was taken */
};

/* This process, in one store. It lasts for as long as it has a mark. */
struct holder {
    struct covey__link link;
    uint64_t inode;
    struct token token;
    struct covey__link marks;
    struct covey__address_index by_page;
};

struct covey__mark {
    struct covey__address_range first_page; /* of the snapshot */
    struct covey__link link;
    struct holder *holder;
    uint64_t table; /* its offset in the store */
    size_t views;
};

static struct {
    covey__mutex lock; /* guards the rest, and every holder and mark; a fork holds it */
    uint64_t forks;
    struct covey__link holders;
} process = {.holders = {&process.holders, &process.holders}};

static pthread_once_t watch_once = PTHREAD_ONCE_INIT;
static bool watches_forks;

static void begin_fork(void)
{
    covey__lock(&process.lock);
    process.forks++;
}

static void end_fork(void)
{
    covey__unlock(&process.lock);
}

static void watch_forks(void)
{
    watches_forks = pthread_atfork(begin_fork, end_fork, end_fork) == 0;
}

static uint64_t range_of(unsigned number)
{
    return FIRST_RANGE + number * RANGE_LENGTH;
}

/* Takes the lowest number that is free, through an open file description of its own. */
static bool take_token(struct token *token, int store_fd, uint64_t inode)
{
    int fd = covey__reopen(store_fd);
    if (fd < 0)
        return false;
    *token = (struct token){.value = (uint32_t)covey__memfd_new_id(inode) | PRESENT,
                            .forks = process.forks};
    bool is_locked = false;
    for (; token->number < COVEY__MOST_HOLDERS; token->number++) {
        is_locked = covey__range_lock(fd, range_of(token->number), token->value, F_WRLCK) == 0;
        if (is_locked || (errno != EAGAIN && errno != EACCES))
            break;
    }
    token->mapping = is_locked ? mmap(NULL, COVEY__PAGE, PROT_NONE, MAP_SHARED, fd, 0) : MAP_FAILED;
    close(fd);
    return token->mapping != MAP_FAILED;
}

static void drop_token(const struct token *token)
{
    munmap(token->mapping, COVEY__PAGE);
}

/* A task may have lowered the limit past which a write raises SIGXFSZ. */
static bool write_entry(int fd, uint64_t table, unsigned number, uint32_t value)
{
    uint64_t offset = table + number * sizeof value;
    return offset + sizeof value <= covey__file_size_limit() &&
           pwrite(fd, &value, sizeof value, (off_t)offset) == sizeof value;
}

/* M2. Returns whether no other process has the holder's token. */
static bool make_token_own(struct holder *holder, int fd)
{
    if (holder->token.forks == process.forks)
        return true;
    struct token own;
    if (!take_token(&own, fd, holder->inode))
        return false;
    for (struct covey__link *link = holder->marks.next; link != &holder->marks; link = link->next) {
        const struct covey__mark *mark = COVEY__CONTAINER(link, struct covey__mark, link);
        if (!write_entry(fd, mark->table, own.number, own.value)) {
            drop_token(&own);
            return false;
        }
    }
    drop_token(&holder->token);
    holder->token = own;
    return true;
}

/* Gives the store's holder, with a token of its own, or NULL. */
static struct holder *get_holder(uint64_t inode, int fd)
{
    for (struct covey__link *link = process.holders.next; link != &process.holders;
         link = link->next) {
        struct holder *holder = COVEY__CONTAINER(link, struct holder, link);
        if (holder->inode == inode)
            return make_token_own(holder, fd) ? holder : NULL;
    }
    struct holder *made = calloc(1, sizeof *made);
    if (!made || !take_token(&made->token, fd, inode)) {
        free(made);
        return NULL;
    }
    made->inode = inode;
    covey__list_init(&made->marks);
    covey__list_insert(&process.holders, &made->link);
    return made;
}

static void free_holder(struct holder *holder)
{
    drop_token(&holder->token);
    covey__list_remove(&holder->link);
    free(holder);
}

static struct covey__mark *get_mark(struct holder *holder,
                                    const struct covey__snapshot_locator *locator, int fd)
{
    uintptr_t page = covey__snapshot_page(locator);
    struct covey__address_range *found = covey__address_index_find(&holder->by_page, page, 0);
    if (found)
        return COVEY__CONTAINER(found, struct covey__mark, first_page);
    struct covey__mark *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (struct covey__mark){
        .first_page.start = page, .holder = holder, .table = covey__snapshot_marks(locator)};
    if (!covey__address_index_add(&holder->by_page, &made->first_page) ||
        !write_entry(fd, made->table, holder->token.number, holder->token.value)) {
        covey__address_index_remove(&holder->by_page, &made->first_page);
        free(made);
        return NULL;
    }
    covey__list_insert(&holder->marks, &made->link);
    return made;
}

struct covey__mark *covey__mark_add(const struct covey__snapshot_locator *locator, int fd)
{
    if (pthread_once(&watch_once, watch_forks) != 0 || !watches_forks)
        return NULL;
    covey__lock(&process.lock);
    struct holder *holder = get_holder(locator->inode, fd);
    struct covey__mark *mark = holder ? get_mark(holder, locator, fd) : NULL;
    if (mark)
        mark->views++;
    else if (holder && covey__list_empty(&holder->marks))
        free_holder(holder);
    covey__unlock(&process.lock);
    return mark;
}

void covey__mark_remove(struct covey__mark *mark, int fd)
{
    struct holder *holder = mark->holder;
    covey__lock(&process.lock);
    if (--mark->views == 0) {
        covey__address_index_remove(&holder->by_page, &mark->first_page);
        covey__list_remove(&mark->link);
        if (covey__list_empty(&holder->marks))
            free_holder(holder);
        else if (holder->token.forks == process.forks)
            write_entry(fd, mark->table, holder->token.number, holder->token.value & ~PRESENT);
        else
            make_token_own(holder, fd);
        free(mark);
    }
    covey__unlock(&process.lock);
}

static bool read_table(const struct covey__snapshot_locator *locator, int fd, uint32_t *table)
{
    return pread(fd, table, COVEY__MARKS_SIZE, (off_t)covey__snapshot_marks(locator)) ==
           COVEY__MARKS_SIZE;
}

/* M3 */
bool covey__is_marked(const struct covey__snapshot_locator *locator, int fd)
{
    int64_t any = covey__range_lock_length(fd, FIRST_RANGE, COVEY__MOST_HOLDERS * RANGE_LENGTH);
    if (any == 0 || (any < 0 && errno == EINVAL)) /* there is no holder, or no such lock at all */
        return false;
    uint32_t table[COVEY__MOST_HOLDERS];
    if (!read_table(locator, fd, table))
        return true;
    for (unsigned number = 0; number < COVEY__MOST_HOLDERS; number++) {
        if (!(table[number] & PRESENT))
            continue;
        int64_t token = covey__range_lock_length(fd, range_of(number), 1);
        if (token < 0 || token == table[number])
            return true;
    }
    uint32_t again[COVEY__MOST_HOLDERS];
    return !read_table(locator, fd, again) || memcmp(table, again, sizeof table) != 0;
}
