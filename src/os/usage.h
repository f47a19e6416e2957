/* The CPU time and memory of a process's descendants, from /proc. */
#ifndef COVEY_OS_USAGE_H
#define COVEY_OS_USAGE_H

#include <stdint.h>
#include <sys/types.h>

struct covey__usage {
    int64_t cpu_ns;         /* of the living and of those that have been reaped */
    uint64_t resident;      /* bytes, of the living together */
    uint64_t peak_resident; /* of the largest among the living */
};

/* Counts everything that descends from `root`, but not `root` itself. */
void covey__add_descendants_usage(struct covey__usage *usage, pid_t root);

#endif
