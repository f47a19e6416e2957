/* Ending a process together with the programs that it started. */
#include "os/process_tree.h"

#include "os/clock.h"
#include "os/descriptor.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Linux's largest pid_max. */
#define PIDS (1u << 22)
/* Only a family that something else keeps resuming is still growing after so many passes. */
#define MOST_PASSES 64

/*
 * One hunt for some families. Its memory is mapped, not allocated: the hunter may be a thread of a
 * worker whose task has wrecked the heap or holds its lock.
 */
struct hunt {
    const struct covey__process_tree *families;
    size_t count;
    pid_t self;
    bool found_more;
    unsigned char *caught; /* a bit for each pid */
    pid_t lowest;          /* of those caught, but for the heads */
    pid_t highest;
};

uint64_t covey__process_tree_new_mark(void)
{
    static atomic_uint counter;
    /* Bit 62 keeps it clear of both real limits and RLIM_INFINITY. */
    uint64_t serial = (uint64_t)covey__now() / 1024 + atomic_fetch_add(&counter, 1);
    return UINT64_C(1) << 62 | (serial & ((UINT64_C(1) << 39) - 1)) << 22 | (uint64_t)getpid();
}

void covey__process_tree_mark(uint64_t mark)
{
    struct rlimit64 limit;
    if (prlimit64(0, RLIMIT_LOCKS, NULL, &limit) == 0) {
        limit.rlim_cur = mark;
        prlimit64(0, RLIMIT_LOCKS, &limit, NULL);
    }
}

static bool is_caught(const struct hunt *hunt, pid_t pid)
{
    return pid > 0 && (unsigned)pid < PIDS && hunt->caught[pid / 8] & 1U << pid % 8;
}

static void mark_caught(struct hunt *hunt, pid_t pid)
{
    hunt->caught[pid / 8] |= (unsigned char)(1U << pid % 8);
}

/* The start time that /proc shows for a process born at a monotonic time. */
static uint64_t tick_at(int64_t moment)
{
    struct timespec boot;
    int64_t now = covey__now();
    int64_t ago = moment <= 0 ? now : now - covey__sooner(moment, now);
    clock_gettime(CLOCK_BOOTTIME, &boot);
    int64_t then = covey__nanoseconds(boot) - COVEY_MS(1);
    return then <= ago
               ? 0
               : (uint64_t)(then - ago) / (uint64_t)(COVEY_SECONDS(1) / sysconf(_SC_CLK_TCK));
}

static bool belongs(const struct hunt *hunt, pid_t pid)
{
    struct covey__proc_stat stat;
    if (!covey__proc_stat(pid, &stat) || (stat.state == 'Z' && stat.threads <= 1))
        return false;
    if (is_caught(hunt, stat.parent))
        return true;
    struct rlimit64 limit;
    if (prlimit64(pid, RLIMIT_LOCKS, NULL, &limit) != 0)
        return false;
    for (size_t i = 0; i < hunt->count; i++) {
        if (limit.rlim_cur == hunt->families[i].mark)
            return stat.born >= tick_at(hunt->families[i].since);
    }
    return false;
}

static void catch_if_member(int pid, void *context)
{
    struct hunt *hunt = context;
    if (pid <= 1 || (unsigned)pid >= PIDS || pid == hunt->self || is_caught(hunt, pid) ||
        !belongs(hunt, pid))
        return;
    /* Asked again while held, so that a pid reused since the first look is left alone. */
    struct covey__proc proc = covey__proc_open(pid);
    if (belongs(hunt, pid)) {
        covey__proc_signal(&proc, SIGSTOP);
        mark_caught(hunt, pid);
        hunt->found_more = true;
        hunt->lowest = pid < hunt->lowest ? pid : hunt->lowest;
        hunt->highest = pid > hunt->highest ? pid : hunt->highest;
    }
    covey__proc_close(&proc);
}

/*
 * A stopped process cannot end by itself, and its parent, stopped too, cannot reap it. This needs
 * no descriptor, so nothing that was caught can be left stopped.
 */
static void kill_caught(const struct hunt *hunt)
{
    for (pid_t pid = hunt->lowest; pid <= hunt->highest; pid++) {
        if (is_caught(hunt, pid))
            kill(pid, SIGKILL);
    }
}

static void signal_heads(const struct hunt *hunt, int signal)
{
    for (size_t i = 0; i < hunt->count; i++) {
        if (hunt->families[i].head.pid != hunt->self)
            covey__proc_signal(&hunt->families[i].head, signal);
    }
}

static void kill_members(struct hunt *hunt)
{
    for (size_t i = 0; i < hunt->count; i++) {
        if (covey__proc_alive(&hunt->families[i].head))
            mark_caught(hunt, hunt->families[i].head.pid);
    }
    int passes = 0;
    do {
        hunt->found_more = false;
        covey__each_number("/proc", catch_if_member, hunt);
    } while (hunt->found_more && ++passes < MOST_PASSES);

    /* The heads go last, so that whoever sees one dead finds its family killed. */
    for (size_t i = 0; i < hunt->count; i++) {
        pid_t head = hunt->families[i].head.pid;
        hunt->caught[head / 8] &= (unsigned char)~(1U << head % 8);
    }
    kill_caught(hunt);
}

void covey__process_trees_kill(const struct covey__process_tree *families, size_t count)
{
    if (count == 0)
        return;
    struct hunt hunt = {.families = families, .count = count, .self = getpid(), .lowest = PIDS};
    signal_heads(&hunt, SIGSTOP);
    void *bits = mmap(NULL, PIDS / 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bits != MAP_FAILED) {
        hunt.caught = bits;
        kill_members(&hunt);
        munmap(bits, PIDS / 8);
    }
    signal_heads(&hunt, SIGKILL);
}

void covey__process_tree_kill(const struct covey__proc *head, uint64_t mark, int64_t since)
{
    covey__process_trees_kill(&(struct covey__process_tree){*head, mark, since}, 1);
}
