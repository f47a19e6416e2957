/* Entries by a number: the functions and shared data that a rank knows of. It has no lock. */
#ifndef COVEY_BACKEND_MPI_CATALOG_H
#define COVEY_BACKEND_MPI_CATALOG_H

#include <stdbool.h>
#include <stdint.h>

/* Start it zeroed. An entry is any struct that starts with its key, a uint64_t. */
struct covey__catalog {
    void *tree;
    uint64_t *latest; /* found; most tasks are like the one before */
};

/* Gives NULL if there is none. */
void *covey__catalog_find(struct covey__catalog *catalog, uint64_t key);

/* Returns false if memory is short. */
bool covey__catalog_add(struct covey__catalog *catalog, void *entry);

void covey__catalog_remove(struct covey__catalog *catalog, void *entry);
void covey__catalog_close(struct covey__catalog *catalog, void (*free_entry)(void *entry));

#endif
