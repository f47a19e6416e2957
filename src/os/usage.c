/* The CPU time and memory of a process's descendants, from /proc. */
#include "os/usage.h"

#include "os/descriptor.h"
#include "os/proc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct search {
    struct covey__usage *usage;
    pid_t root;
    uint64_t root_born;
};

static int64_t reaped_ns(const struct covey__proc_stat *stat)
{
    return (int64_t)stat->reaped_ticks * (COVEY_SECONDS(1) / sysconf(_SC_CLK_TCK));
}

static bool descends(const struct search *search, struct covey__proc_stat stat)
{
    while (stat.parent != search->root) {
        if (stat.born < search->root_born || !covey__proc_stat(stat.parent, &stat))
            return false;
    }
    return true;
}

/* A line of /proc/PID/status, such as "VmRSS: 12 kB", in bytes. */
static uint64_t bytes_in(const char *status, const char *name)
{
    const char *line = strstr(status, name);
    return line ? strtoull(line + strlen(name), NULL, 10) * 1024 : 0;
}

static void count_if_descendant(int pid, void *context)
{
    const struct search *search = context;
    struct covey__usage *usage = search->usage;
    struct covey__proc_stat stat;
    if (!covey__proc_stat(pid, &stat) || !descends(search, stat))
        return;
    usage->cpu_ns += covey__proc_cpu_ns(pid) + reaped_ns(&stat);
    char path[32];
    char status[4096];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (!covey__read_text(path, status, sizeof status))
        return;
    usage->resident += bytes_in(status, "\nVmRSS:");
    uint64_t peak = bytes_in(status, "\nVmHWM:");
    if (peak > usage->peak_resident)
        usage->peak_resident = peak;
}

void covey__add_descendants_usage(struct covey__usage *usage, pid_t root)
{
    struct covey__proc_stat stat;
    if (!covey__proc_stat(root, &stat))
        return;
    usage->cpu_ns += reaped_ns(&stat);
    covey__each_number("/proc", count_if_descendant, &(struct search){usage, root, stat.born});
}
