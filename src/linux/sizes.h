/* Refusing sizes that this machine could never hold. */
#ifndef COVEY_LINUX_SIZES_H
#define COVEY_LINUX_SIZES_H

#include "base/error.h"

/* Refuses a size that this machine could never hold. `what` reads like "an argument". */
int covey__check_size(size_t size, const char *what);

/* The same, and refuses NULL data that claims a size. */
int covey__check_bytes(const void *data, size_t size, const char *what);

/* Refuses an array that is NULL or longer than the address space, unless it is empty. */
int covey__check_array(const void *items, size_t count, size_t item_size, const char *what);

#endif
