/*
 * A process's private memory: the resident anonymous pages that no other process maps. That leaves
 * out files, shared memory, and the pages that it still shares with the process that forked it.
 */
#ifndef COVEY_LINUX_PROCESS_PRIVATE_MEMORY_H
#define COVEY_LINUX_PROCESS_PRIVATE_MEMORY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* In bytes, or 0 if the process is gone. It walks the page tables, which takes milliseconds. */
uint64_t covey__private_memory(pid_t pid);

/* The last exact measurement of one process. Start it as zero; one thread uses it at a time. */
struct covey__memory_gauge {
    int64_t expires;
    uint64_t private_bytes;
    uint64_t anonymous_bytes;
    uint64_t faults;
};

/*
 * Whether covey__private_memory() is above `limit`; if so, the gauge holds the figure. Most calls
 * take microseconds: it measures only when the kernel's counters leave the answer open.
 */
bool covey__private_memory_exceeds(struct covey__memory_gauge *gauge, pid_t pid, uint64_t limit);

#endif
