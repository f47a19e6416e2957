/* covey through <covey.hpp>: the same tasks as in with_covey.c, as lambdas. */
#include "bench.h"

#include <covey.hpp>

namespace
{

template <class Pool> std::optional<Pool> pool;

constexpr auto task = [](work one) { return uint64_t(do_work(one)); };

template <class Pool> uint64_t burst(uint32_t count, uint32_t steps)
{
    using future = covey::future<uint64_t>;
    auto *futures = static_cast<future *>(room_for(count * sizeof(future)));
    for (uint32_t i = 0; i < count; i++)
        new (&futures[i]) future(pool<Pool>->submit(task, work{i, steps}));
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += futures[i].get();
        futures[i].~future();
    }
    return sum;
}

template <class Pool> contender describe(const char *name)
{
    contender self{};
    self.name = name;
    self.open = [](int workers) { pool<Pool>.emplace(size_t(workers)); };
    self.close = [] { pool<Pool>.reset(); };
    self.burst = burst<Pool>;
    return self;
}

} // namespace

const contender covey_hpp_threads = describe<covey::thread_pool>("covey.hpp threads");
const contender covey_hpp_processes = describe<covey::process_pool>("covey.hpp processes");
