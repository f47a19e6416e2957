/* The functions and shared data that a station has been sent. */
#include "mpi/station.h"

#include "os/error.h"
#include "os/symbol.h"

#include <stdlib.h>

struct function {
    uint64_t key;
    covey__code *code; /* NULL until its library has been loaded */
    uint64_t symbol[]; /* as much of a struct covey__symbol as travels */
};

struct share {
    uint64_t key;
    covey_shared *shared;
};

static void free_share(void *entry)
{
    struct share *share = entry;
    if (share)
        covey_shared_free(share->shared);
    free(share);
}

static void keep_function(struct covey__depot *depot, struct covey__wire *wire,
                          const struct covey__note *note, uint64_t key)
{
    struct function *function =
        covey__wire_new(wire->comm, 1, sizeof *function + (size_t)note->payload_size);
    function->key = key;
    covey__wire_take(wire, note, function->symbol);
    if (!covey__catalog_add(&depot->functions, function))
        covey__wire_out_of_memory(wire->comm);
}

static void keep_share(struct covey__depot *depot, struct covey__wire *wire,
                       const struct covey__note *note, uint64_t key, covey_pool *pool)
{
    struct share *share = covey__wire_new(wire->comm, 1, sizeof *share);
    share->key = key;
    size_t size = (size_t)note->payload_size;
    void *data = covey__buffer_new(NULL, size);
    covey__wire_take(wire, note, data);
    if (!data || covey_shared_new(&share->shared, pool, data, size) != COVEY_OK ||
        !covey__catalog_add(&depot->shared, share))
        free_share(share);
    covey__buffer_free(data);
}

void covey__depot_obey(struct covey__depot *depot, struct covey__wire *wire,
                       const struct covey__note *note, covey_pool *pool)
{
    uint64_t key = *(const uint64_t *)covey__note_body(note);
    if (note->kind == COVEY__FUNCTION) {
        keep_function(depot, wire, note, key);
    } else if (note->kind == COVEY__SHARE) {
        keep_share(depot, wire, note, key, pool);
    } else {
        struct share *share = covey__catalog_find(&depot->shared, key);
        if (share)
            covey__catalog_remove(&depot->shared, share);
        free_share(share);
    }
}

int covey__depot_find(struct covey__depot *depot, const struct covey__assignment *assignment,
                      covey_fn **fn, covey_shared **shared)
{
    if (assignment->shared != 0) {
        const struct share *share = covey__catalog_find(&depot->shared, assignment->shared);
        if (!share)
            return covey__error(COVEY_ENOMEM, "there is no memory for the task's shared data");
        *shared = share->shared;
    }
    struct function *function = covey__catalog_find(&depot->functions, assignment->function);
    int status = function->code
                     ? COVEY_OK
                     : covey__symbol_find((const void *)function->symbol, &function->code);
    *fn = (covey_fn *)function->code;
    return status;
}

void covey__depot_close(struct covey__depot *depot)
{
    covey__catalog_close(&depot->functions, free);
    covey__catalog_close(&depot->shared, free_share);
}
