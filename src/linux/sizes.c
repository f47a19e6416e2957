/* Checking the sizes that callers give: see sizes.h. */
#include "linux/sizes.h"

#include "linux/memory.h"

/* Any machine holds this much, so smaller sizes need no system call. */
#define ALWAYS_FITS ((size_t)16 << 20)

int covey__check_size(size_t size, const char *what)
{
    if (size <= ALWAYS_FITS || size <= covey__usable_memory(true))
        return COVEY_OK;
    return covey__error(COVEY_ETOOBIG,
                        "%s of %zu bytes is more than this machine's memory, or a cgroup's (%zu)",
                        what, size, covey__usable_memory(true));
}

int covey__check_bytes(const void *data, size_t size, const char *what)
{
    if (!data && size > 0)
        return covey__error(COVEY_EINVAL, "%s of %zu bytes is NULL", what, size);
    return covey__check_size(size, what);
}

int covey__check_array(const void *items, size_t count, size_t item_size, const char *what)
{
    if (count == 0 || item_size == 0)
        return COVEY_OK;
    if (!items)
        return covey__error(COVEY_EINVAL, "%s is NULL", what);
    if (count > PTRDIFF_MAX / item_size)
        return covey__error(COVEY_ETOOBIG, "%s cannot have %zu items of %zu bytes", what, count,
                            item_size);
    return covey__check_size(item_size, "an item");
}
