/*
 * Writing and comparing many megabytes. One core cannot use the memory's bandwidth, and workers
 * wait meanwhile, so a second thread takes part for as long as the call lasts.
 */
#ifndef COVEY_SNAPSHOT_BULK_H
#define COVEY_SNAPSHOT_BULK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Writes `data`, or zeros if that is NULL, to a memory file. A lack of memory is a status. Unless
 * it is NULL, `mapped` is a writable, shared mapping of the same range, from covey__pages_map().
 */
int covey__bulk_write(int fd, uint64_t offset, void *mapped, const void *data, size_t size);

bool covey__bulk_equal(const void *one, const void *other, size_t size);

#endif
