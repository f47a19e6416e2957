/* Ending a process together with the programs that it started. */
#include "os/family.h"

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
 * One hunt for a family. Its memory is mapped, not allocated: the hunter may be a thread of a
 * worker whose task has wrecked the heap or holds its lock.
 */
struct hunt {
    uint64_t mark;
    uint64_t since_tick;
    pid_t self;
    pid_t head;
    bool found_more;
    unsigned char *caught; /* a bit for each pid */
};

uint64_t covey__family_new_mark(void)
{
    static atomic_uint counter;
    /* Bit 62 keeps it clear of both real limits and RLIM_INFINITY. */
    uint64_t serial = (uint64_t)covey__now() / 1024 + atomic_fetch_add(&counter, 1);
    return UINT64_C(1) << 62 | (serial & ((UINT64_C(1) << 39) - 1)) << 22 | (uint64_t)getpid();
}

void covey__family_found(uint64_t mark)
{
    struct rlimit64 limit;
    if (prlimit64(0, RLIMIT_LOCKS, NULL, &limit) == 0) {
        limit.rlim_cur = mark;
        prlimit64(0, RLIMIT_LOCKS, &limit, NULL);
    }
}

static bool is_caught(const struct hunt *hunt, pid_t pid)
{
    return pid > 0 && (unsigned)pid < PIDS && hunt->caught[pid / 8] & 1u << pid % 8;
}

static bool belongs(const struct hunt *hunt, pid_t pid)
{
    struct covey__proc_stat stat;
    if (!covey__proc_stat(pid, &stat) || (stat.state == 'Z' && stat.threads <= 1))
        return false;
    if ((hunt->head > 0 && stat.parent == hunt->head) || is_caught(hunt, stat.parent))
        return true;
    struct rlimit64 limit;
    return stat.born >= hunt->since_tick && prlimit64(pid, RLIMIT_LOCKS, NULL, &limit) == 0 &&
           limit.rlim_cur == hunt->mark;
}

static void catch_if_member(int pid, void *context)
{
    struct hunt *hunt = context;
    if (pid <= 1 || (unsigned)pid >= PIDS || pid == hunt->self || pid == hunt->head ||
        is_caught(hunt, pid) || !belongs(hunt, pid))
        return;
    /* Asked again while held, so that a pid reused since the first look is left alone. */
    struct covey__proc proc = covey__proc_open(pid);
    if (belongs(hunt, pid)) {
        covey__proc_signal(&proc, SIGSTOP);
        hunt->caught[pid / 8] |= (unsigned char)(1u << pid % 8);
        hunt->found_more = true;
    }
    covey__proc_close(&proc);
}

static void kill_if_caught(int pid, void *context)
{
    if (is_caught(context, pid))
        kill(pid, SIGKILL);
}

/* The start time that /proc shows for a process born at a monotonic time. */
static uint64_t tick_at(int64_t moment)
{
    struct timespec boot;
    int64_t ago = covey__now() - moment;
    clock_gettime(CLOCK_BOOTTIME, &boot);
    int64_t then = COVEY_SECONDS((int64_t)boot.tv_sec) + boot.tv_nsec - ago - COVEY_MS(1);
    return then <= 0 ? 0 : (uint64_t)(then / (COVEY_SECONDS(1) / sysconf(_SC_CLK_TCK)));
}

void covey__family_kill(const struct covey__proc *head, uint64_t mark, int64_t since)
{
    struct hunt hunt = {.mark = mark, .since_tick = tick_at(since), .self = getpid()};
    bool spare_head = head->pid == hunt.self;
    if (!spare_head)
        covey__proc_signal(head, SIGSTOP);
    if (covey__proc_alive(head))
        hunt.head = head->pid;

    void *bits = mmap(NULL, PIDS / 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bits != MAP_FAILED) {
        hunt.caught = bits;
        int passes = 0;
        do {
            hunt.found_more = false;
            covey__each_number("/proc", catch_if_member, &hunt);
        } while (hunt.found_more && ++passes < MOST_PASSES);
        if (passes > 0)
            covey__each_number("/proc", kill_if_caught, &hunt);
        munmap(bits, PIDS / 8);
    }
    if (!spare_head)
        covey__proc_signal(head, SIGKILL);
}
