/* The functions that a pool has been given, each described once in the arena. */
#ifndef COVEY_PROCESS_FUNCTIONS_H
#define COVEY_PROCESS_FUNCTIONS_H

#include "os/symbol.h"
#include "process/arena.h"

#define COVEY__FUNCTION_BUCKETS 64

/* Constant once it is in a bucket. */
struct covey__function {
    struct covey__function *next;
    covey__code *code;
    uint64_t place;
    void *pin;
};

/* Entries are only ever added, so it needs no lock. Start it zeroed. */
struct covey__functions {
    _Atomic(struct covey__function *) buckets[COVEY__FUNCTION_BUCKETS];
};

static inline size_t covey__function_bucket(covey__code *code)
{
    return (uintptr_t)code / 16 % COVEY__FUNCTION_BUCKETS;
}

/* The place of a function's description, or 0 if it has none yet. */
static inline uint64_t covey__function_place(struct covey__functions *functions, covey__code *code)
{
    const struct covey__function *known =
        atomic_load(&functions->buckets[covey__function_bucket(code)]);
    while (known && known->code != code)
        known = known->next;
    return known ? known->place : 0;
}

/* Gives a function a place, unless it has one or is NULL. */
int covey__function_add(struct covey__functions *functions, struct covey__arena *arena,
                        covey__code *code);

void covey__functions_close(struct covey__functions *functions);

#endif
