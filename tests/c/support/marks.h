/* Huge payloads of which only a few marks are written, so that a test's own copy costs nothing. */
#ifndef COVEY_TEST_MARKS_H
#define COVEY_TEST_MARKS_H

#include <covey.h>

/* Skips the case unless this machine can hold so many copies. */
void skip_without_memory_for(unsigned copies, uint64_t size);

/* Runs a task whose argument and result both have `size` bytes, and checks both. */
void exchange_marks(covey_pool *pool, size_t size);

#endif
