// The header's macros and callbacks, from C++17.
#include <covey.h>

#include <cstdio>

int main()
{
    covey_main();
    auto square = [](covey_task *task, const void *arg, size_t) {
        int result = *static_cast<const int *>(arg) * *static_cast<const int *>(arg);
        return covey_return(task, &result, sizeof result);
    };
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.time_limit_ns = COVEY_SECONDS(60);
    covey_submit_options each = COVEY_SUBMIT_OPTIONS_INIT;
    covey_pool *pool;
    covey_future *future;
    const void *result;
    int seven = 7;
    if (covey_pool_new(&pool, &options) != COVEY_OK ||
        covey_submit_with(pool, square, &seven, sizeof seven, &each, COVEY_FOREVER, &future) !=
            COVEY_OK ||
        covey_future_result(future, COVEY_FOREVER, &result, nullptr) != COVEY_OK)
        return 1;
    std::printf("covey %s: %d\n", covey_version(), *static_cast<const int *>(result));
    covey_future_free(future);
    covey_pool_free(pool);
}
