/* The functions that a pool has been given, each described once for workers in other processes. */
#include "backend/functions.h"

#include "base/error.h"
#include "base/inlining.h"
#include "linux/tools.h"

#include <stdlib.h>
#include <string.h>

static void free_entry(struct covey__function *function)
{
    if (function)
        free(function->symbol);
    free(function);
}

static int describe(struct covey__function *function)
{
    /* Too large for the stack of every thread that may submit. */
    struct covey__symbol *whole = malloc(sizeof *whole);
    int status = whole ? covey__symbol_of(whole, function->code)
                       : covey__system_error(ENOMEM, "describe a function");
    if (status == COVEY_OK) {
        size_t size = covey__symbol_size(whole);
        function->symbol = malloc(size);
        if (function->symbol)
            memcpy(function->symbol, whole, size);
        else
            status = covey__system_error(ENOMEM, "describe a function");
    }
    free(whole);
    if (status == COVEY_OK && !covey__symbol_is_in_program(function->symbol))
        function->unloads = covey__library_unloads();
    return status;
}

static bool is_same(const struct covey__symbol *one, const struct covey__symbol *other)
{
    size_t size = covey__symbol_size(one);
    return size == covey__symbol_size(other) && memcmp(one, other, size) == 0;
}

/* Describes the function anew. Threads that race here each add an entry, and either will do. */
COVEY__OUT_OF_LINE static int look_up(struct covey__functions *functions,
                                      _Atomic(struct covey__function *) *bucket, covey__code *code,
                                      struct covey__function **found)
{
    struct covey__function *function = calloc(1, sizeof *function + functions->extra_size);
    if (!function)
        return covey__system_error(ENOMEM, "describe a function");
    function->code = code;
    int status = describe(function);
    if (status == COVEY_OK && *found && is_same((*found)->symbol, function->symbol)) {
        atomic_store(&(*found)->unloads, function->unloads);
    } else if (status == COVEY_OK && (status = functions->name(functions, function)) == COVEY_OK) {
        function->next = atomic_load(bucket);
        covey__note_release(bucket);
        while (!atomic_compare_exchange_weak(bucket, &function->next, function))
            continue;
        *found = function;
        return COVEY_OK;
    }
    free_entry(function);
    return status;
}

int covey__function_find(struct covey__functions *functions, covey__code *code,
                         struct covey__function **found)
{
    *found = NULL;
    if (!code)
        return COVEY_OK;
    _Atomic(struct covey__function *) *bucket =
        &functions->buckets[(uintptr_t)code / 16 % COVEY__FUNCTION_BUCKETS];
    struct covey__function *latest = atomic_load(bucket);
    covey__note_acquire(bucket);
    while (latest && latest->code != code)
        latest = latest->next;
    *found = latest;
    if (latest && (covey__symbol_is_in_program(latest->symbol) ||
                   atomic_load(&latest->unloads) == covey__library_unloads()))
        return COVEY_OK;
    return look_up(functions, bucket, code, found);
}

void covey__functions_close(struct covey__functions *functions)
{
    for (int i = 0; i < COVEY__FUNCTION_BUCKETS; i++) {
        for (struct covey__function *next, *function = atomic_load(&functions->buckets[i]);
             function; function = next) {
            next = function->next;
            free_entry(function);
        }
    }
}
