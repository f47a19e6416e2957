/* Counts what this process holds, from /proc. */
#include "support/test.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    require(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

int count_descriptors(void)
{
    return count_entries("/proc/self/fd") - 1;
}

int count_threads(void)
{
    return count_entries("/proc/self/task");
}

char process_state(pid_t pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    const char *name_end = strrchr(text, ')');
    if (!name_end)
        return 0;
    return name_end[2];
}

bool process_ended(pid_t pid)
{
    char state = process_state(pid);
    return state == 0 || state == 'Z' || state == 'X';
}

static bool has_live_children(void)
{
    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
        continue;
    return reaped == 0;
}

#ifdef SANITIZED
static void *do_nothing(void *nothing)
{
    return nothing;
}
#endif

struct holdings take_holdings(void)
{
#ifdef SANITIZED
    /* ThreadSanitizer starts a thread of its own along with the program's first. */
    pthread_t thread;
    require(pthread_create(&thread, NULL, do_nothing, NULL) == 0);
    pthread_join(thread, NULL);
#endif
    /* Where this is refused, as by gVisor and qemu, only children count and no orphans. */
    require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 || errno == EINVAL);
    return (struct holdings){count_descriptors(), count_threads()};
}

void await_holdings(struct holdings before)
{
    eventually(count_threads() <= before.threads);
    eventually(count_descriptors() <= before.descriptors);
    eventually(!has_live_children());
}
