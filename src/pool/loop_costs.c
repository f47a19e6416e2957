/* The costs of loops. An entry has a hash of the function, and below it picoseconds for an item. */
#include "pool/loop_costs.h"

static uint32_t hash_of(covey_range_fn *fn)
{
    return (uint32_t)((uintptr_t)fn * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static _Atomic uint64_t *entry_of(struct covey__loop_costs *costs, covey_range_fn *fn)
{
    return &costs->entries[hash_of(fn) / (UINT32_MAX / COVEY__LOOP_COSTS + 1)];
}

/* 0 if it is not known. */
static uint32_t item_cost(struct covey__loop_costs *costs, covey_range_fn *fn)
{
    uint64_t entry = atomic_load_explicit(entry_of(costs, fn), memory_order_relaxed);
    return entry >> 32 == hash_of(fn) ? (uint32_t)entry : 0;
}

int64_t covey__loop_expected_ns(struct covey__loop_costs *costs, covey_range_fn *fn, size_t count)
{
    uint32_t cost = item_cost(costs, fn);
    return cost > 0 && count <= UINT32_MAX ? (int64_t)((uint64_t)cost * count / 1000)
                                           : COVEY_FOREVER;
}

void covey__loop_record(struct covey__loop_costs *costs, covey_range_fn *fn, size_t count,
                        int64_t ns)
{
    uint64_t cost = (uint64_t)ns * 1000 / count + 1;
    uint32_t least = item_cost(costs, fn) / 2;
    cost = cost > UINT32_MAX ? UINT32_MAX : cost > least ? cost : least;
    atomic_store_explicit(entry_of(costs, fn), (uint64_t)hash_of(fn) << 32 | cost,
                          memory_order_relaxed);
}
