/* What /proc says of a process's descendants: their use of the machine, names and output. */
#ifndef COVEY_LINUX_PROCESS_DESCENDANTS_H
#define COVEY_LINUX_PROCESS_DESCENDANTS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct covey__usage {
    int64_t cpu_ns;         /* of the living and of those that have been reaped */
    uint64_t resident;      /* bytes, of the living together */
    uint64_t peak_resident; /* of the largest among the living */
};

/* Counts everything that descends from `root`, but not `root` itself. */
void covey__add_descendants_usage(struct covey__usage *usage, pid_t root);

/* The caller's descendants that are alive. */
struct covey__descendants {
    uint64_t count;
    char name[16]; /* of the latest to start */
};

/* Leaves the process `except` out. */
struct covey__descendants covey__living_descendants(pid_t except);

/* A file, by what stat() says. Zeroed, it is none. */
struct covey__file_id {
    uint64_t device;
    uint64_t inode;
};

/* The file behind `fd`, or none if it is closed or keeps nothing, as /dev/null does. */
struct covey__file_id covey__output_file(int fd);

/* Whether a descendant of the caller has one of the files as its standard output or error. */
bool covey__descendant_writes_to(const struct covey__file_id files[2]);

#endif
