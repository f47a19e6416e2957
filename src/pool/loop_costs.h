/* The recent cost of an item in each function's loops, by which covey_for() spots a short loop. */
#ifndef COVEY_POOL_LOOP_COSTS_H
#define COVEY_POOL_LOOP_COSTS_H

#include "linux/sync.h"

#include <covey.h>

#include <stdalign.h>

#define COVEY__LOOP_COSTS 64

/* Any thread reads and writes these without a lock. A wrong cost only makes one loop slower. */
struct covey__loop_costs {
    alignas(COVEY__LINE) _Atomic uint64_t entries[COVEY__LOOP_COSTS];
};

/* How long so many items should take, or COVEY_FOREVER if that is not known. */
int64_t covey__loop_expected_ns(struct covey__loop_costs *costs, covey_range_fn *fn, size_t count);

/*
 * Records a loop's time. The estimate rises at once but falls gradually, so that one quick loop
 * does not make the next slow one pass for short.
 */
void covey__loop_record(struct covey__loop_costs *costs, covey_range_fn *fn, size_t count,
                        int64_t ns);

#endif
