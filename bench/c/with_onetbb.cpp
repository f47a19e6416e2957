/* oneTBB: task_arena::enqueue from outside, and its own algorithms for loops and recursion. */
#include "bench.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

namespace
{

tbb::task_arena *outside; // all of its threads are workers
tbb::task_arena *joined;  // the caller is one of its threads

struct latch {
    std::atomic<uint32_t> left;
    std::mutex lock;
    std::condition_variable opened;
    bool open = false;
};

void open_pool(int workers)
{
    new tbb::global_control(tbb::global_control::max_allowed_parallelism, size_t(workers) + 1);
    outside = new tbb::task_arena(workers, 0);
    joined = new tbb::task_arena(workers, 1);
}

uint64_t run_all(uint32_t first, uint32_t count, uint32_t steps)
{
    auto *answers = static_cast<uint32_t *>(room_for(count * sizeof(uint32_t)));
    latch done;
    done.left = count;
    for (uint32_t i = 0; i < count; i++) {
        outside->enqueue([=, &done] {
            answers[i] = do_work({first + i, steps});
            if (--done.left == 0) {
                std::lock_guard<std::mutex> guard(done.lock);
                done.open = true;
                done.opened.notify_one();
            }
        });
    }
    std::unique_lock<std::mutex> guard(done.lock);
    done.opened.wait(guard, [&] { return done.open; });
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += answers[i];
    return sum;
}

uint64_t fibonacci_here(int n)
{
    if (n < 2)
        return uint64_t(n);
    uint64_t larger = 0;
    tbb::task_group group;
    group.run([&] { larger = fibonacci_here(n - 1); });
    uint64_t smaller = fibonacci_here(n - 2);
    group.wait();
    return larger + smaller;
}

void loop(loop_body *body, const double *in, double *out, size_t count)
{
    joined->execute([=] {
        tbb::parallel_for(tbb::blocked_range<size_t>(0, count), [=](const auto &range) {
            body(in + range.begin(), out + range.begin(), range.size());
        });
    });
}

contender describe()
{
    contender self{};
    self.name = "oneTBB";
    self.open = open_pool;
    self.burst = [](uint32_t count, uint32_t steps) { return run_all(0, count, steps); };
    self.call = [](work one) { return uint32_t(run_all(one.seed, 1, one.steps)); };
    self.burst_from_any_thread = self.burst;
    self.loop = loop;
    self.fibonacci = [](int n) { return joined->execute([=] { return fibonacci_here(n); }); };
    return self;
}

} // namespace

const contender onetbb = describe();
