/* Finding a range of memory by an address in it: see address_index.h. */
#include "base/address_index.h"

#include <search.h>

static bool is_before(const struct covey__address_range *one,
                      const struct covey__address_range *other)
{
    return one->start < other->start && other->start - one->start >= one->size;
}

/* Ranges that overlap are equal. */
static int compare(const void *one, const void *other)
{
    return is_before(other, one) - is_before(one, other);
}

bool covey__address_index_add(struct covey__address_index *index,
                              struct covey__address_range *range)
{
    return tsearch(range, &index->root, compare) != NULL;
}

void covey__address_index_remove(struct covey__address_index *index,
                                 const struct covey__address_range *range)
{
    tdelete(range, &index->root, compare);
}

struct covey__address_range *covey__address_index_find(const struct covey__address_index *index,
                                                       uintptr_t address, size_t size)
{
    struct covey__address_range first_byte = {address, 1};
    struct covey__address_range *const *node = tfind(&first_byte, &index->root, compare);
    if (!node || size > (*node)->size - (address - (*node)->start))
        return NULL;
    return *node;
}
