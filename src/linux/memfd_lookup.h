/* Finding a memory file again: by a number that may have been reused, or in another process. */
#ifndef COVEY_LINUX_MEMFD_LOOKUP_H
#define COVEY_LINUX_MEMFD_LOOKUP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Whether `fd` is a memory file of at least COVEY__PAGE bytes with that inode number. */
bool covey__memfd_has_inode(int fd, uint64_t inode);

/*
 * Opens the memory file that process `pid` has as `fd`. Returns a descriptor or a status, which is
 * COVEY_ENOTFOUND, with no message, if that is no longer the file with `inode`.
 */
int covey__memfd_open_from(pid_t pid, int fd, uint64_t inode);

/* A number that tells a file from an earlier one with the same `inode`. */
uint64_t covey__memfd_new_id(uint64_t inode);

#endif
