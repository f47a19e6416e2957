/* Where a worker puts large results in its spill. */
#include "support/test.h"

#include "backend/process/worker/spill_usage.h"

#define RECORD 48
#define MOST_IN_FLIGHT 40

/*
 * Keeps up to `window` results of up to `longest` bytes in flight. Gives the bytes that it needs.
 */
static size_t peak_with(size_t window, size_t longest, bool varies)
{
    static uint16_t choices[5000][2];
    fill_pattern(choices, sizeof choices, window);
    struct covey__spill_usage usage = {0};
    struct covey__spill_part in_flight[MOST_IN_FLIGHT];
    size_t oldest = 0;
    size_t peak = 0;
    uint32_t head = UINT32_MAX - 1000 * RECORD;
    uint32_t consumed = head;
    for (size_t next = 0; next < COUNT(choices); next++) {
        while (next - oldest == window || (varies && oldest < next && choices[next][0]++ % 8 == 0))
            consumed = in_flight[oldest++ % window].head;
        covey__spill_usage_update(&usage, head, consumed);
        size_t size = varies ? 1 + choices[next][1] % longest : longest;
        size_t start = covey__spill_usage_find_room(&usage, size);
        for (size_t i = oldest; i < next; i++) {
            const struct covey__spill_part *other = &in_flight[i % window];
            assert_true(other->end <= start || other->start >= start + size);
            assert_true(other->end <= covey__spill_usage_end(&usage));
        }
        head += RECORD;
        in_flight[next % window] = (struct covey__spill_part){start, start + size, head};
        covey__spill_usage_add(&usage, in_flight[next % window]);
        peak = start + size > peak ? start + size : peak;
    }
    covey__spill_usage_update(&usage, head, head);
    assert_int_equal(covey__spill_usage_end(&usage), 0);
    return peak;
}

TEST(no_result_in_a_spill_overlaps_one_that_is_not_collected)
{
    for (size_t window = 1; window <= MOST_IN_FLIGHT; window++)
        peak_with(window, 1000, true);
}

TEST(a_few_results_in_flight_take_only_their_own_size_of_a_spill)
{
    for (size_t window = 1; window <= COVEY__MOST_SPILL_PARTS; window++)
        assert_int_equal(peak_with(window, 1000, false), window * 1000);
}
