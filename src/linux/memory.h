/* Shared memory files: anonymous, so that nothing is left behind whoever is killed. */
#ifndef COVEY_LINUX_MEMORY_H
#define COVEY_LINUX_MEMORY_H

#include "base/copy.h"
#include "embed/system.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A multiple of every page size that Linux uses, for offsets into shared files. */
#define COVEY__PAGE ((size_t)65536)

/* calloc() for a type whose fields are aligned to cache lines. */
void *covey__new_aligned(size_t count, size_t size);

/* Zeroed memory that costs nothing until it is written, or NULL. Free it with covey__unmap(). */
void *covey__new_sparse(size_t size);

/*
 * The machine's RAM or a cgroup's limit, whichever is less, in bytes. It is never more than a
 * quarter of the address space.
 */
size_t covey__usable_memory(bool with_swap);

/* Whether `fd` is a memory file whose name starts with the short text `start`. */
bool covey__memfd_is_named(int fd, const char *start);

/* A file whose name starts so is mapped in every fork, and stays open there so that it can grow. */
#define COVEY__HERITABLE "covey-heritable:"
bool covey__memfd_is_heritable(int fd);

/* RLIMIT_FSIZE, which bounds these files too; or UINT64_MAX. */
uint64_t covey__file_size_limit(void);

/* RLIMIT_AS, or UINT64_MAX. */
uint64_t covey__address_space_limit(void);

/* Lengthens the file to at least `size` bytes. Past RLIMIT_FSIZE it fails without SIGXFSZ. */
int covey__memfd_grow(int fd, uint64_t size);

/* The file's length, or 0 if that cannot be read. */
uint64_t covey__memfd_size(int fd);

/* Gives a range of the file its pages now, so that a lack of them is a status and not a fault
 * later. */
int covey__memfd_commit(int fd, uint64_t offset, uint64_t size);

/* Returns a range's pages to the system. gVisor keeps them, and their contents. */
void covey__memfd_discard(int fd, uint64_t offset, uint64_t size);

enum covey__mapping {
    COVEY__READ_ONLY = 0,
    COVEY__WRITABLE = 1,
    COVEY__INHERITED = 2 /* otherwise a forked child has no such mapping */
};

/* Maps part of a file, with flags from enum covey__mapping. */
int covey__map(void **address, int fd, uint64_t offset, size_t size, int flags);

/*
 * Makes a file and maps it writable. The first `touched` bytes get their pages now. The caller
 * closes `*fd` even after a failure.
 */
int covey__map_new(const char *name, size_t size, size_t touched, int *fd, void **address);

/* Does nothing for NULL. */
void covey__unmap(void *address, size_t size);

#endif
