/* What /proc says of a process's descendants: their use of the machine, names and output. */
#include "linux/process/descendants.h"

#include "linux/descriptor.h"
#include "linux/proc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef void visit_fn(pid_t pid, const struct covey__proc_stat *stat, void *context);

struct descendant_search {
    pid_t root;
    uint64_t root_born;
    visit_fn *visit;
    void *context;
};

static bool descends(const struct descendant_search *search, struct covey__proc_stat stat)
{
    while (stat.parent != search->root) {
        if (stat.born < search->root_born || !covey__proc_stat(stat.parent, &stat))
            return false;
    }
    return true;
}

static void visit_if_descendant(int pid, void *context)
{
    const struct descendant_search *search = context;
    struct covey__proc_stat stat;
    /* A parent that ends during the first try has left an orphan, with a new parent. */
    for (int tries = 0; tries < 2 && covey__proc_stat(pid, &stat); tries++) {
        if (stat.born < search->root_born)
            return;
        if (descends(search, stat)) {
            search->visit(pid, &stat, search->context);
            return;
        }
    }
}

static void each_descendant(pid_t root, visit_fn *visit, void *context)
{
    struct covey__proc_stat stat;
    if (covey__proc_stat(root, &stat))
        covey__each_number("/proc", visit_if_descendant,
                           &(struct descendant_search){root, stat.born, visit, context});
}

static int64_t reaped_ns(const struct covey__proc_stat *stat)
{
    return (int64_t)stat->reaped_ticks * (COVEY_SECONDS(1) / sysconf(_SC_CLK_TCK));
}

/* A line of /proc/PID/status, such as "VmRSS: 12 kB", in bytes. */
static uint64_t bytes_in(const char *status, const char *name)
{
    const char *line = strstr(status, name);
    return line ? strtoull(line + strlen(name), NULL, 10) * 1024 : 0;
}

static void add_usage(pid_t pid, const struct covey__proc_stat *stat, void *context)
{
    struct covey__usage *usage = context;
    usage->cpu_ns += covey__proc_cpu_ns(pid) + reaped_ns(stat);
    char path[32];
    char status[4096];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (!covey__read_text(path, status, sizeof status))
        return;
    uint64_t resident = bytes_in(status, "\nVmRSS:");
    uint64_t peak = bytes_in(status, "\nVmHWM:");
    usage->resident += resident;
    if (peak < resident) /* gVisor has no such line */
        peak = resident;
    if (peak > usage->peak_resident)
        usage->peak_resident = peak;
}

void covey__add_descendants_usage(struct covey__usage *usage, pid_t root)
{
    struct covey__proc_stat stat;
    if (!covey__proc_stat(root, &stat))
        return;
    usage->cpu_ns += reaped_ns(&stat);
    each_descendant(root, add_usage, usage);
}

struct living_count {
    struct covey__descendants found;
    pid_t except;
    uint64_t latest_born;
};

/* A process that exits gives up its memory before it closes its files. */
static bool has_memory(pid_t pid)
{
    char path[32];
    char pages[2];
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    return covey__read_text(path, pages, sizeof pages) && pages[0] > '0';
}

static void count_if_alive(pid_t pid, const struct covey__proc_stat *stat, void *context)
{
    struct living_count *living = context;
    if (pid == living->except || (stat->threads <= 1 && !has_memory(pid)))
        return;
    living->found.count++;
    char path[32];
    char *name = living->found.name;
    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    if (stat->born >= living->latest_born &&
        covey__read_text(path, name, sizeof living->found.name)) {
        name[strcspn(name, "\n")] = '\0';
        living->latest_born = stat->born;
    }
}

struct covey__descendants covey__living_descendants(pid_t except)
{
    struct living_count living = {.except = except};
    each_descendant(getpid(), count_if_alive, &living);
    return living.found;
}

struct covey__file_id covey__output_file(int fd)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || (S_ISCHR(file.st_mode) && !isatty(fd)))
        return (struct covey__file_id){0};
    return (struct covey__file_id){file.st_dev, file.st_ino};
}

struct writer_search {
    const struct covey__file_id *files;
    bool found;
};

static void look_for_files(pid_t pid, const struct covey__proc_stat *unused, void *context)
{
    (void)unused;
    struct writer_search *search = context;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        char path[32];
        struct stat file;
        snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
        if (stat(path, &file) != 0)
            continue;
        for (int i = 0; i < 2; i++)
            search->found |=
                file.st_dev == search->files[i].device && file.st_ino == search->files[i].inode;
    }
}

bool covey__descendant_writes_to(const struct covey__file_id files[2])
{
    struct writer_search search = {.files = files};
    each_descendant(getpid(), look_for_files, &search);
    return search.found;
}
