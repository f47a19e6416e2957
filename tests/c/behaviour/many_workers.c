/*
 * Pools with far more workers than tasks, where the owner looks only at the workers that have one.
 */
#include "support/test.h"

#define WORKERS 12

POOL_TEST(few_tasks_on_many_workers_all_end_in_any_order, ANY_POOL)
{
    covey_pool *pool = new_pool(WORKERS);
    for (int held = 1; held <= WORKERS; held += 2) {
        struct gate gates[WORKERS];
        covey_future *futures[WORKERS];
        for (int i = 0; i < held; i++)
            futures[i] = start_at(pool, task_pass, gates[i] = gate_new());
        for (int i = held - 1; i >= 0; i--) {
            gate_open(gates[i]);
            assert_succeeds(futures[i]);
        }
        for (int64_t i = 0; i < 50; i++)
            assert_int_equal(take_number(submit_number(pool, task_square, i)), i * i);
    }
    covey_pool_free(pool);
}
