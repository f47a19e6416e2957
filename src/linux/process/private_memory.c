/* A process's private memory: see private_memory.h. */
#include "linux/process/private_memory.h"

#include "base/clock.h"
#include "linux/descriptor.h"
#include "linux/proc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A page also becomes private when the other process lets go of it, which no counter here shows. */
#define MEASUREMENT_LIFETIME COVEY_SECONDS(1)

static uint64_t page_size(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

/* Inherited pages are among them, so this is an upper bound. */
static uint64_t anonymous_bytes(pid_t pid)
{
    char path[64];
    char text[256];
    snprintf(path, sizeof path, "/proc/%d/statm", (int)pid);
    if (!covey__read_text(path, text, sizeof text))
        return 0;
    char *at = text + strcspn(text, " ");
    uint64_t resident = strtoull(at, &at, 10);
    uint64_t of_files = strtoull(at, &at, 10);
    return resident > of_files ? (resident - of_files) * page_size() : 0;
}

static bool read_field(const char *line, const char *name, uint64_t *bytes)
{
    size_t length = strlen(name);
    if (strncmp(line, name, length) != 0)
        return false;
    *bytes = strtoull(line + length, NULL, 10) * 1024;
    return true;
}

/*
 * The kernel also calls a page of shared memory private while only one process maps it. The totals
 * in smaps_rollup cannot tell those apart, but the figures of each mapping can.
 */
uint64_t covey__private_memory(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/smaps", (int)pid);
    FILE *file = fopen(path, "re");
    if (!file) /* as for a process that has changed its user */
        return anonymous_bytes(pid);
    uint64_t total = 0;
    uint64_t clean = 0;
    uint64_t dirty = 0;
    uint64_t anonymous = 0;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (!read_field(line, "Private_Clean:", &clean) &&
            !read_field(line, "Private_Dirty:", &dirty) &&
            read_field(line, "Anonymous:", &anonymous))
            total += anonymous < clean + dirty ? anonymous : clean + dirty;
    }
    fclose(file);
    return total;
}

/* New pages show in the anonymous total. An inherited page that is written shows as a fault. */
static uint64_t upper_bound(const struct covey__memory_gauge *gauge, uint64_t anonymous,
                            uint64_t faults)
{
    uint64_t added = anonymous > gauge->anonymous_bytes ? anonymous - gauge->anonymous_bytes : 0;
    return gauge->private_bytes + added + (faults - gauge->faults) * page_size();
}

bool covey__private_memory_exceeds(struct covey__memory_gauge *gauge, pid_t pid, uint64_t limit)
{
    uint64_t anonymous = anonymous_bytes(pid);
    struct covey__proc_stat stat;
    if (anonymous <= limit || !covey__proc_stat(pid, &stat))
        return false;
    if (!covey__passed(gauge->expires) && upper_bound(gauge, anonymous, stat.faults) <= limit)
        return false;
    *gauge = (struct covey__memory_gauge){.expires = covey__deadline(MEASUREMENT_LIFETIME),
                                          .private_bytes = covey__private_memory(pid),
                                          .anonymous_bytes = anonymous,
                                          .faults = stat.faults};
    return gauge->private_bytes > limit;
}
