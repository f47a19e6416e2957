/* The memory that this process's snapshots take. */
#include "support/snapshots.h"

#include "support/test.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

size_t snapshot_bytes(void)
{
    return snapshot_bytes_of(getpid());
}

size_t snapshot_bytes_of(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)pid);
    DIR *folder = opendir(path);
    require(folder);
    size_t bytes = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char name[64] = "";
        struct stat status;
        if (readlinkat(dirfd(folder), entry->d_name, name, sizeof name - 1) > 0 &&
            strstr(name, "covey-snapshots") &&
            fstatat(dirfd(folder), entry->d_name, &status, 0) == 0)
            bytes = (size_t)status.st_blocks * 512;
    }
    closedir(folder);
    return bytes;
}
