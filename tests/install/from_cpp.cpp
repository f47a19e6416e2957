// <covey.hpp> as it is installed, on both kinds of pool.
#include <covey.hpp>

#include <cstdio>

int main()
{
    covey_main();
    auto square = [](int number) { return number * number; };
    int result = covey::process_pool(1).submit(square, 7).get();
    std::printf("covey %s: %d\n", covey_version(), result);
    return covey::thread_pool(1).submit(square, 7).get() == result ? 0 : 1;
}
