/* The limits that control groups, of version 1 or 2, put on a process. */
#include "linux/cgroup.h"

#include "linux/descriptor.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_LIMIT UINT64_MAX

struct controller {
    const char *name;
    uint64_t (*limit_of)(const char *folder); /* of one group, whatever its ancestors have */
};

static uint64_t smaller(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

static bool lists(const char *list, const char *name)
{
    for (; *list; list += strspn(list, ",")) {
        size_t length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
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
static uint64_t cpu_quota_of(const char *folder)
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
        return NO_LIMIT;
    return (uint64_t)((quota - 1) / period + 1);
}

/* "max" in version 2 is no limit. Version 1 has a huge number for that. */
static uint64_t memory_limit_of(const char *folder)
{
    char text[64];
    bool is_set = read_setting(folder, "memory.max", text, sizeof text) ||
                  read_setting(folder, "memory.limit_in_bytes", text, sizeof text);
    long long limit = is_set ? strtoll(text, NULL, 10) : 0;
    return limit > 0 ? (uint64_t)limit : NO_LIMIT;
}

/* Walks from `group` up to the top of a mount that shows the hierarchy from `root` down. */
static uint64_t limit_under(const struct controller *controller, const char *mount,
                            const char *root, const char *group)
{
    size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] != '/' && group[hidden] != '\0'))
        return NO_LIMIT;
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s", mount, group + hidden) >= (int)sizeof folder)
        return NO_LIMIT;
    uint64_t limit = controller->limit_of(folder);
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        limit = smaller(limit, controller->limit_of(folder));
    }
    return limit;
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

static uint64_t limit_of_group(const struct controller *controller, const char *mountinfo_file,
                               bool unified, const char *group)
{
    FILE *mounts = fopen(mountinfo_file, "re");
    if (!mounts)
        return NO_LIMIT;
    uint64_t limit = NO_LIMIT;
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
                    : strcmp(type, "cgroup") == 0 && lists(options, controller->name))
            limit = smaller(limit, limit_under(controller, unescape(mount), unescape(root), group));
    }
    free(line);
    fclose(mounts);
    return limit;
}

static uint64_t tightest_limit(const struct controller *controller, const char *cgroup_file,
                               const char *mountinfo_file)
{
    FILE *groups = fopen(cgroup_file, "re");
    if (!groups)
        return NO_LIMIT;
    uint64_t limit = NO_LIMIT;
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, groups) > 0) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists(controllers, controller->name)))
            limit =
                smaller(limit, limit_of_group(controller, mountinfo_file, !*controllers, group));
    }
    free(line);
    fclose(groups);
    return limit;
}

int covey__cgroup_cpus(const char *cgroup_file, const char *mountinfo_file)
{
    static const struct controller cpu = {"cpu", cpu_quota_of};
    return (int)smaller(tightest_limit(&cpu, cgroup_file, mountinfo_file), INT_MAX);
}

uint64_t covey__cgroup_memory(const char *cgroup_file, const char *mountinfo_file)
{
    static const struct controller memory = {"memory", memory_limit_of};
    return tightest_limit(&memory, cgroup_file, mountinfo_file);
}
