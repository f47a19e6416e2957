/*
 * The functions that a pool has been given, each described once for workers in other processes.
 *
 * The host may unload a library and load another at its address. So an address names a function
 * only at the submit, and from then on a job holds the function's entry.
 */
#ifndef COVEY_BACKEND_FUNCTIONS_H
#define COVEY_BACKEND_FUNCTIONS_H

#include "linux/symbol.h"

#include <stdatomic.h>

#define COVEY__FUNCTION_BUCKETS 64

/* Once it is in a bucket, all is constant but `unloads` and `extra`. */
struct covey__function {
    struct covey__function *next;
    covey__code *code;
    _Atomic uint64_t unloads; /* covey__library_unloads() when `code` was last seen to mean it */
    struct covey__symbol *symbol; /* allocated with covey__symbol_size() bytes */
    uint64_t key;                 /* the back end's own name for it */
    unsigned char extra[];        /* the back end's, and zero at first */
};

/* Entries are only ever added, so it needs no lock. Start the buckets zeroed. */
struct covey__functions {
    size_t extra_size;
    /* Gives a new entry its key. */
    int (*name)(struct covey__functions *functions, struct covey__function *function);
    _Atomic(struct covey__function *) buckets[COVEY__FUNCTION_BUCKETS];
};

/* The entry for what is at `code` now; NULL for NULL. It lasts as long as the table. */
int covey__function_find(struct covey__functions *functions, covey__code *code,
                         struct covey__function **found);

void covey__functions_close(struct covey__functions *functions);

#endif
