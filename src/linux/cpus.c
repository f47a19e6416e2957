/* How many CPUs this process may use. */
#include "linux/cpus.h"

#include "linux/descriptor.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Linux's largest NR_CPUS. */
#define MOST_CPUS 8192

static int smaller(int one, int other)
{
    return one < other ? one : other;
}

static bool lists_cpu(const char *list)
{
    for (; *list; list += strspn(list, ",")) {
        size_t length = strcspn(list, ",");
        if (length == 3 && strncmp(list, "cpu", 3) == 0)
            return true;
        list += length;
    }
    return false;
}

static bool read_setting(const char *folder, const char *name, char *text, size_t size)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           covey__read_text(path, text, size);
}

/* "max" in version 2 and -1 in version 1 both read as no quota. */
static int quota_of(const char *folder)
{
    char text[64];
    char *rest = text;
    long long quota = 0;
    long long period = 0;
    if (read_setting(folder, "cpu.max", text, sizeof text)) {
        quota = strtoll(text, &rest, 10);
        period = strtoll(rest, NULL, 10);
    } else if (read_setting(folder, "cpu.cfs_quota_us", text, sizeof text)) {
        quota = strtoll(text, NULL, 10);
        if (read_setting(folder, "cpu.cfs_period_us", text, sizeof text))
            period = strtoll(text, NULL, 10);
    }
    if (quota <= 0 || period <= 0 || quota / period >= INT_MAX)
        return INT_MAX;
    return (int)((quota - 1) / period + 1);
}

/* Walks from `group` up to the top of a mount that shows the hierarchy from `root` down. */
static int quota_under(const char *mount, const char *root, const char *group)
{
    size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] != '/' && group[hidden] != '\0'))
        return INT_MAX;
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s", mount, group + hidden) >= (int)sizeof folder)
        return INT_MAX;
    int cpus = quota_of(folder);
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        cpus = smaller(cpus, quota_of(folder));
    }
    return cpus;
}

/* mountinfo writes a space, tab, newline or backslash in a path as three octal digits. */
static const char *unescape(char *path)
{
    char *to = path;
    for (const char *from = path; *from; to++) {
        if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return path;
}

/* Returns the field after skipping `skip` of them, and moves `*line` past it. */
static char *field(char **line, int skip)
{
    while (skip-- > 0)
        strsep(line, " \n");
    return strsep(line, " \n");
}

static int quota_of_group(const char *mountinfo_file, bool unified, const char *group)
{
    FILE *mounts = fopen(mountinfo_file, "re");
    if (!mounts)
        return INT_MAX;
    int cpus = INT_MAX;
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, mounts) > 0) {
        char *tail = strstr(line, " - ");
        char *head = line;
        const char *type = field(&tail, 2);
        const char *options = field(&tail, 1);
        char *root = field(&head, 3);
        char *mount = field(&head, 0);
        if (!options || !mount)
            continue;
        if (unified ? strcmp(type, "cgroup2") == 0
                    : strcmp(type, "cgroup") == 0 && lists_cpu(options))
            cpus = smaller(cpus, quota_under(unescape(mount), unescape(root), group));
    }
    free(line);
    fclose(mounts);
    return cpus;
}

int covey__cgroup_cpus(const char *cgroup_file, const char *mountinfo_file)
{
    FILE *groups = fopen(cgroup_file, "re");
    if (!groups)
        return INT_MAX;
    int cpus = INT_MAX;
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, groups) > 0) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists_cpu(controllers)))
            cpus = smaller(cpus, quota_of_group(mountinfo_file, !*controllers, group));
    }
    free(line);
    fclose(groups);
    return cpus;
}

int covey__usable_cpus(void)
{
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 1;
    return smaller(CPU_COUNT_S(sizeof allowed, allowed),
                   covey__cgroup_cpus("/proc/self/cgroup", "/proc/self/mountinfo"));
}
