/* The memory that this process's snapshots take. */
#ifndef COVEY_TEST_SNAPSHOTS_H
#define COVEY_TEST_SNAPSHOTS_H

#include <stddef.h>
#include <sys/types.h>

/* The bytes that the store has pages for, or 0 if there is no store. */
size_t snapshot_bytes(void);

/* The same for another process. */
size_t snapshot_bytes_of(pid_t pid);

#endif
