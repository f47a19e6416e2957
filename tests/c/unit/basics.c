#include "support/test.h"

TEST(a_gate_counts_arrivals)
{
    struct gate gate = gate_new();
    assert_int_equal(gate_arrive(gate), 0);
    assert_int_equal(gate_arrivals(gate), 1);
}
