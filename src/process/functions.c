/* The functions that a pool has been given, each described once in the arena. */
#include "process/functions.h"

#include <stdlib.h>

static int describe(struct covey__function *function, struct covey__arena *arena)
{
    /* Too large for the stack of every thread that may submit. */
    struct covey__symbol *symbol = malloc(sizeof *symbol);
    if (!symbol)
        return covey__system_error(ENOMEM, "describe a function");
    int status = covey__symbol_of(symbol, function->code, &function->pin);
    if (status == COVEY_OK)
        status = covey__arena_keep(arena, symbol, covey__symbol_size(symbol), &function->place);
    free(symbol);
    return status;
}

/* Threads that race here each add an entry, and either will do. */
int covey__function_add(struct covey__functions *functions, struct covey__arena *arena,
                        covey__code *code)
{
    if (!code || covey__function_place(functions, code) != 0)
        return COVEY_OK;
    struct covey__function *function = calloc(1, sizeof *function);
    if (!function)
        return covey__system_error(ENOMEM, "describe a function");
    function->code = code;
    int status = describe(function, arena);
    if (status != COVEY_OK) {
        covey__symbol_unpin(function->pin);
        free(function);
        return status;
    }
    _Atomic(struct covey__function *) *bucket = &functions->buckets[covey__function_bucket(code)];
    function->next = atomic_load(bucket);
    while (!atomic_compare_exchange_weak(bucket, &function->next, function))
        continue;
    return COVEY_OK;
}

void covey__functions_close(struct covey__functions *functions)
{
    for (int i = 0; i < COVEY__FUNCTION_BUCKETS; i++) {
        for (struct covey__function *next, *function = atomic_load(&functions->buckets[i]);
             function; function = next) {
            next = function->next;
            covey__symbol_unpin(function->pin);
            free(function);
        }
    }
}
