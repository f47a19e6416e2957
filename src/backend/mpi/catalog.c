/* Entries by a number, in the C library's search tree. */
#include "backend/mpi/catalog.h"

#include <search.h>
#include <stddef.h>

static int compare(const void *one, const void *other)
{
    uint64_t left = *(const uint64_t *)one;
    uint64_t right = *(const uint64_t *)other;
    return (left > right) - (left < right);
}

void *covey__catalog_find(struct covey__catalog *catalog, uint64_t key)
{
    if (!catalog->latest || *catalog->latest != key) {
        uint64_t **node = tfind(&key, &catalog->tree, compare);
        catalog->latest = node ? *node : NULL;
    }
    return catalog->latest;
}

bool covey__catalog_add(struct covey__catalog *catalog, void *entry)
{
    return tsearch(entry, &catalog->tree, compare) != NULL;
}

void covey__catalog_remove(struct covey__catalog *catalog, void *entry)
{
    tdelete(entry, &catalog->tree, compare);
    catalog->latest = NULL;
}

void covey__catalog_close(struct covey__catalog *catalog, void (*free_entry)(void *entry))
{
    tdestroy(catalog->tree, free_entry);
    *catalog = (struct covey__catalog){0};
}
