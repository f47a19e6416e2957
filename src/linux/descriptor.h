/* Descriptors: owning them, wake-up counters, small files, and listing the open ones. */
#ifndef COVEY_LINUX_DESCRIPTOR_H
#define COVEY_LINUX_DESCRIPTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Takes the return value of a call that opens a descriptor, and moves it off 0, 1 and 2: in a host
 * that has closed those, its printing would land there. Returns -1 with errno set on failure.
 */
int covey__own_fd(int fd);

/* Closes `*fd` unless it is negative, and sets it to -1. */
void covey__close(int *fd);

/* A descriptor that is readable between a raise and a clear. Returns it or a status. */
int covey__flag_new(void);
void covey__flag_raise(int fd);
void covey__flag_clear(int fd);

/* Reads the start of a file as a string. Returns false, with errno set, if it cannot. */
bool covey__read_text(const char *path, char *text, size_t size);

/* Calls `visit` for each entry of a folder that is named by a number. Allocates nothing. */
int covey__each_number(const char *folder, void (*visit)(int number, void *context), void *context);

/* Calls `visit` for each descriptor that is open in this process. */
int covey__each_fd(void (*visit)(int fd, void *context), void *context);

/* Opens the same file again, with a description of its own. Gives -1 and errno, as open() does. */
int covey__reopen(int fd);

/*
 * Locks on a range of a file, which last as long as the description. `type` is F_RDLCK, F_WRLCK or
 * F_UNLCK. Both give -1 and errno, as fcntl() does. The second otherwise gives the whole length of
 * a lock that another description has in the range, or 0 if there is none.
 */
int covey__range_lock(int fd, uint64_t offset, uint64_t length, short type);
int64_t covey__range_lock_length(int fd, uint64_t offset, uint64_t length);

#endif
