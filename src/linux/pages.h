/* What Linux can do with, and tell about, the pages of a mapped memory file. */
#ifndef COVEY_LINUX_PAGES_H
#define COVEY_LINUX_PAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COVEY__HUGE_PAGE ((size_t)2 << 20)

/* mmap() of a file, at an address that suits huge pages if it is large enough for one. */
int covey__pages_map(void **address, size_t size, int protection, int flags, int fd,
                     uint64_t offset);

/*
 * These give a range of a shared mapping its pages, so that storing to it cannot fail, or return
 * false. The first is for whole, aligned huge pages, and overwrites the last byte of each.
 */
bool covey__pages_make_huge(void *address, size_t size, int fd, uint64_t offset);
bool covey__pages_populate(void *address, size_t size);

/* Advice, which the system is free to refuse. */
void covey__pages_map_ahead(void *address, size_t size);
void covey__pages_prefer_huge(void *address, size_t size);
void covey__pages_keep_from_forks(void *address, size_t size);

/* The page faults of all this process's threads so far, or 0 if the system does not count them. */
uint64_t covey__page_faults(void);

/* Whether a private mapping of a file has any page of its own. True if that cannot be told. */
bool covey__pages_are_dirty(const void *address, size_t size);

/* Has a private mapping show its file again. Returns false if it could not. */
bool covey__pages_revert(void *address, size_t size);

#endif
