/* Finds which of many ranges of memory has an address. It has no lock, and starts zeroed. */
#ifndef COVEY_BASE_ADDRESS_INDEX_H
#define COVEY_BASE_ADDRESS_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Its user embeds it, and keeps it constant while it is in an index. No two there overlap. */
struct covey__address_range {
    uintptr_t start;
    size_t size; /* a range of no bytes is found at its start */
};

struct covey__address_index {
    void *root; /* of a tree from tsearch(), and NULL while that is empty */
};

/* Returns false if there is no memory. */
bool covey__address_index_add(struct covey__address_index *index,
                              struct covey__address_range *range);

void covey__address_index_remove(struct covey__address_index *index,
                                 const struct covey__address_range *range);

/* The range that has all of `size` bytes from `address` on, or NULL. */
struct covey__address_range *covey__address_index_find(const struct covey__address_index *index,
                                                       uintptr_t address, size_t size);

#endif
