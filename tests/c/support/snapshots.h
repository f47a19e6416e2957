/* The memory that this process's snapshots take. */
#ifndef COVEY_TEST_SNAPSHOTS_H
#define COVEY_TEST_SNAPSHOTS_H

#include <stddef.h>

/* The bytes that the store has pages for, or 0 if there is no store. */
size_t snapshot_bytes(void);

#endif
