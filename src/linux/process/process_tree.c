/* Ending a process together with the programs that it started. */
#include "linux/process/process_tree.h"

#include "base/clock.h"
#include "linux/descriptor.h"
#include "linux/memory.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Linux's largest pid_max. */
#define PIDS (1u << 22)
/* Only a tree that something else keeps resuming is still growing after so many passes. */
#define MOST_PASSES 64

/*
 * One search for some trees. Its memory is mapped, not allocated: the caller may be a thread of a
 * worker whose task has corrupted the heap or holds its lock.
 */
struct search {
    const struct covey__process_tree *trees;
    size_t count;
    pid_t self;
    int stop; /* SIGSTOP, or 0 where that is not safe */
    bool found_more;
    unsigned char *found; /* a bit for each pid */
    pid_t lowest;         /* of those found, but for the heads */
    pid_t highest;
};

uint64_t covey__process_tree_new_mark(void)
{
    static atomic_uint counter;
    /* Bit 62 keeps it clear of both real limits and RLIM_INFINITY. */
    uint64_t serial = (uint64_t)covey__now() / 1024 + atomic_fetch_add(&counter, 1);
    return UINT64_C(1) << 62 | (serial & ((UINT64_C(1) << 39) - 1)) << 22 | (uint64_t)getpid();
}

/* A mark needs 64 bits, which the plain names have with _FILE_OFFSET_BITS=64 and in musl. */
_Static_assert(sizeof(rlim_t) == sizeof(uint64_t), "a limit cannot hold a mark");

static bool is_mark(uint64_t value)
{
    return value >> 62 == 1;
}

/* The limit that holds the mark. gVisor lets nobody set the first, and Linux ignores both. */
static bool read_marked_limit(pid_t pid, struct rlimit *limit)
{
    if (prlimit(pid, RLIMIT_LOCKS, NULL, limit) != 0)
        return false;
    struct rlimit other;
    if (!is_mark(limit->rlim_cur) && prlimit(pid, RLIMIT_RSS, NULL, &other) == 0 &&
        is_mark(other.rlim_cur))
        *limit = other;
    return true;
}

void covey__process_tree_mark(uint64_t mark)
{
    struct rlimit limit;
    if (prlimit(0, RLIMIT_LOCKS, NULL, &limit) != 0 || limit.rlim_max < mark)
        return;
    if (prlimit(0, RLIMIT_LOCKS, &(struct rlimit){mark, limit.rlim_max}, NULL) != 0 &&
        prlimit(0, RLIMIT_RSS, NULL, &limit) == 0)
        prlimit(0, RLIMIT_RSS, &(struct rlimit){mark, limit.rlim_max}, NULL);
}

bool covey__process_may_have_mark(pid_t pid, uint64_t mark)
{
    struct rlimit limit;
    if (!read_marked_limit(pid, &limit))
        return errno != ESRCH;
    return limit.rlim_cur == mark || limit.rlim_max < mark;
}

static bool is_found(const struct search *search, pid_t pid)
{
    return search->found && pid > 0 && (unsigned)pid < PIDS &&
           search->found[pid / 8] & 1U << pid % 8;
}

static void mark_found(struct search *search, pid_t pid)
{
    search->found[pid / 8] |= (unsigned char)(1U << pid % 8);
}

/*
 * The start time that /proc shows for a process born at a monotonic time. In this order, a delay
 * between the two clocks makes it earlier; a later one would hide a member of the tree.
 */
static uint64_t tick_at(int64_t moment)
{
    struct timespec boot;
    clock_gettime(CLOCK_BOOTTIME, &boot);
    int64_t now = covey__now();
    int64_t ago = moment <= 0 ? now : now - covey__sooner(moment, now);
    int64_t then = covey__nanoseconds(boot) - COVEY_MS(1);
    return then <= ago
               ? 0
               : (uint64_t)(then - ago) / (uint64_t)(COVEY_SECONDS(1) / sysconf(_SC_CLK_TCK));
}

static bool belongs(const struct search *search, pid_t pid)
{
    struct covey__proc_stat stat;
    if (!covey__proc_stat(pid, &stat) || (stat.state == 'Z' && stat.threads <= 1))
        return false;
    if (is_found(search, stat.parent))
        return true;
    struct rlimit limit;
    if (!read_marked_limit(pid, &limit))
        return false;
    for (size_t i = 0; i < search->count; i++) {
        if (limit.rlim_cur == search->trees[i].mark)
            return stat.born >= tick_at(search->trees[i].since);
    }
    return false;
}

static void stop_if_member(int pid, void *context)
{
    struct search *search = context;
    if (pid <= 1 || (unsigned)pid >= PIDS || pid == search->self || is_found(search, pid) ||
        !belongs(search, pid))
        return;
    /* Asked again while held, so that a pid reused since the first look is left alone. */
    struct covey__proc proc = covey__proc_open(pid);
    if (belongs(search, pid)) {
        covey__proc_signal(&proc, search->stop);
        mark_found(search, pid);
        search->found_more = true;
        search->lowest = pid < search->lowest ? pid : search->lowest;
        search->highest = pid > search->highest ? pid : search->highest;
    }
    covey__proc_close(&proc);
}

/*
 * A stopped process cannot end by itself, and its parent, stopped too, cannot reap it. This needs
 * no descriptor, so nothing that was found can be left stopped.
 */
static void signal_found(const struct search *search, int signal)
{
    for (pid_t pid = search->lowest; pid <= search->highest; pid++) {
        if (is_found(search, pid))
            kill(pid, signal);
    }
}

static void signal_heads(const struct search *search, int signal)
{
    for (size_t i = 0; i < search->count; i++) {
        if (search->trees[i].head.pid != search->self)
            covey__proc_signal(&search->trees[i].head, signal);
    }
}

/*
 * When a process ends while another of its group is stopped, gVisor sends SIGHUP to the whole group
 * if no shell controls that. It alone refuses to set this limit to the value that it has.
 */
static bool is_gvisor(void)
{
    struct rlimit limit;
    return prlimit(0, RLIMIT_LOCKS, NULL, &limit) == 0 &&
           prlimit(0, RLIMIT_LOCKS, &limit, NULL) != 0;
}

/* Stops the heads, and finds and stops the other members. Without memory it finds none. */
static struct search stop_trees(const struct covey__process_tree *trees, size_t count)
{
    struct search search = {.trees = trees, .count = count, .self = getpid(), .lowest = PIDS};
    search.stop = is_gvisor() ? 0 : SIGSTOP;
    signal_heads(&search, search.stop);
    void *bits = mmap(NULL, PIDS / 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bits == MAP_FAILED)
        return search;
    search.found = bits;
    for (size_t i = 0; i < count; i++) {
        if (covey__proc_alive(&trees[i].head))
            mark_found(&search, trees[i].head.pid);
    }
    int passes = 0;
    do {
        search.found_more = false;
        covey__each_number("/proc", stop_if_member, &search);
    } while (search.found_more && ++passes < MOST_PASSES);
    for (size_t i = 0; i < count; i++) {
        pid_t head = trees[i].head.pid;
        search.found[head / 8] &= (unsigned char)~(1U << head % 8);
    }
    return search;
}

/* The heads go last, so that whoever sees one dead finds that its tree has had the signal. */
static void signal_trees(const struct search *search, int signal)
{
    signal_found(search, signal);
    signal_heads(search, signal);
}

void covey__process_trees_kill(const struct covey__process_tree *trees, size_t count)
{
    if (count == 0)
        return;
    /* What could not be stopped may have forked before the kill, so a second search follows. */
    for (int searches = is_gvisor() ? 2 : 1; searches > 0; searches--) {
        struct search search = stop_trees(trees, count);
        signal_trees(&search, SIGKILL);
        covey__unmap(search.found, PIDS / 8);
    }
}

void covey__process_tree_kill(const struct covey__proc *head, uint64_t mark, int64_t since)
{
    covey__process_trees_kill(&(struct covey__process_tree){*head, mark, since}, 1);
}

void covey__process_trees_terminate(const struct covey__process_tree *trees, size_t count)
{
    if (count == 0)
        return;
    struct search search = stop_trees(trees, count);
    signal_trees(&search, SIGTERM);
    signal_trees(&search, SIGCONT);
    covey__unmap(search.found, PIDS / 8);
}

static void note_if_member(int pid, void *context)
{
    struct search *search = context;
    search->found_more = search->found_more || (pid != search->self && belongs(search, pid));
}

bool covey__process_tree_has_orphans(const struct covey__process_tree *tree)
{
    struct search search = {.trees = tree, .count = 1, .self = getpid()};
    covey__each_number("/proc", note_if_member, &search);
    return search.found_more;
}
