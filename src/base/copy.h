/* Copying a task's argument or result, and laying such bytes out. */
#ifndef COVEY_BASE_COPY_H
#define COVEY_BASE_COPY_H

#include <stdint.h>
#include <string.h>

/*
 * memcpy(), but with no call for a word or two, and either pointer may be NULL for no bytes. libc
 * moves so few with a masked vector store, which stalls the load that follows.
 */
static inline void covey__copy(void *restrict to, const void *restrict from, size_t size)
{
    unsigned char *target = to;
    const unsigned char *source = from;
    if (size >= 8 && size <= 16) {
        memcpy(target, source, 8);
        memcpy(target + size - 8, source + size - 8, 8);
    } else if (size >= 4 && size < 8) {
        memcpy(target, source, 4);
        memcpy(target + size - 4, source + size - 4, 4);
    } else if (size > 0) {
        memcpy(target, source, size);
    }
}

static inline size_t covey__round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

#endif
