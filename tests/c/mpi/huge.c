/* Payloads that are longer than MPI can count. */
#include "ranks.h"
#include "support/marks.h"

#define PAST_2_GIB ((UINT64_C(1) << 31) + 4099)

POOL_TEST(an_argument_and_a_result_may_be_past_2_gib, ISOLATES)
{
    skip_without_memory_for(6, PAST_2_GIB);
    covey_pool *pool = new_remote_pool();
    exchange_marks(pool, (size_t)PAST_2_GIB);
    covey_pool_free(pool);
}
