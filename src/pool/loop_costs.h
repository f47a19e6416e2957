/* What an item has lately cost in the loops of each function, so that a short loop is known as one.
 */
#ifndef COVEY_POOL_LOOP_COSTS_H
#define COVEY_POOL_LOOP_COSTS_H

#include "linux/sync.h"

#include <covey.h>

#include <stdalign.h>

#define COVEY__LOOP_COSTS 64

/* Anybody reads and writes these, in no order: a wrong cost makes one loop slower, and no more. */
struct covey__loop_costs {
    alignas(COVEY__LINE) _Atomic uint64_t entries[COVEY__LOOP_COSTS];
};

/* How long so many items should take, or COVEY_FOREVER if that is not known. */
int64_t covey__loop_expected_ns(struct covey__loop_costs *costs, covey_range_fn *fn, size_t count);

/* The cost rises at once and falls by steps, so that one cheap loop among dear ones misleads
 * nobody. */
void covey__loop_record(struct covey__loop_costs *costs, covey_range_fn *fn, size_t count,
                        int64_t ns);

#endif
