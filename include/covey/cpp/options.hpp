/* Part of <covey.hpp>: the options of pools, tasks and maps. Zero means the default. */
#ifndef COVEY_CPP_OPTIONS_HPP
#define COVEY_CPP_OPTIONS_HPP

#include <covey/cpp/processes.hpp>

namespace covey
{

/** As covey_pool_options, which describes each. A thread_pool refuses those for processes. */
struct pool_options {
    int workers = 0;
    std::chrono::nanoseconds time_limit{};
    std::chrono::nanoseconds idle_timeout{};
    std::uint64_t max_pending = 0;
    std::uint64_t max_pending_bytes = 0;
    std::string name{};

    /** Runs in each worker before its first task. If it throws, the pool breaks. */
    void (*init)() = nullptr;
    /** Runs in each worker that leaves in good order. */
    void (*fini)() noexcept = nullptr;

    /** For threads only. */
    std::size_t stack_size = 0;

    /** For processes only. */
    std::uint64_t memory_limit = 0;
    std::chrono::nanoseconds grace{};
    std::uint64_t max_tasks_per_worker = 0;
    std::uint64_t max_worker_memory = 0;
    covey_start start = COVEY_START_AUTO;
    covey_on_crash on_crash = COVEY_CRASH_ISOLATE;
    std::vector<int> keep_fds{};
};

/** As covey_submit_options, which describes each. */
struct task_options {
    std::chrono::nanoseconds time_limit{};
    covey_priority priority = COVEY_NORMAL;

    /** For processes only. */
    int retries = 0;
    std::uint64_t memory_limit = 0;
    std::chrono::nanoseconds grace{};
};

/** How to run a map. */
struct map_options {
    task_options each{};
    /** The most items that are submitted and not yet handed back. Default: 512 for each worker. */
    int read_ahead = 0;
};

namespace detail
{

inline covey_submit_options to_c(const task_options &options) noexcept
{
    covey_submit_options converted = no_submit_options;
    converted.time_limit_ns = options.time_limit.count();
    converted.priority = options.priority;
    converted.retries = options.retries;
    converted.memory_limit = options.memory_limit;
    converted.grace_ns = options.grace.count();
    return converted;
}

#pragma GCC visibility push(hidden) // see functions.hpp

using init_function = decltype(pool_options::init);
using fini_function = decltype(pool_options::fini);

/* The argument of start_worker(). Any offset will do for a thread. */
struct worker_functions {
    std::optional<portable_callable<init_function>> init;
    std::optional<portable_callable<fini_function>> fini;
};

template <class F> std::optional<portable_callable<F>> for_worker(F function, int kind)
{
    if (!function)
        return std::nullopt;
    if (kind == COVEY_THREADS)
        return portable_callable<F>{
            {0, reinterpret_cast<std::uintptr_t>(function) - origin_of_this_module()}};
    return portable_callable<F>::of(function);
}

inline int start_worker(covey_task *task, const void *argument, std::size_t,
                        void **context) noexcept
{
    task_scope scope(task);
    try {
        auto functions = load<worker_functions>(argument);
        if (functions.init)
            functions.init->get()();
        if (functions.fini)
            *context = reinterpret_cast<void *>(functions.fini->get());
        return 0;
    } catch (...) {
        return fail_with_text(task);
    }
}

inline void end_worker(void *context) noexcept
{
    if (context)
        reinterpret_cast<fini_function>(context)();
}

inline covey_pool *new_pool(int kind, const pool_options &options)
{
    covey_pool_options converted = COVEY_POOL_OPTIONS_INIT;
    converted.kind = kind;
    converted.workers = options.workers;
    converted.time_limit_ns = options.time_limit.count();
    converted.idle_timeout_ns = options.idle_timeout.count();
    converted.max_pending = options.max_pending;
    converted.max_pending_bytes = options.max_pending_bytes;
    converted.name = options.name.empty() ? nullptr : options.name.c_str();
    converted.stack_size = options.stack_size;
    converted.memory_limit = options.memory_limit;
    converted.grace_ns = options.grace.count();
    converted.max_tasks_per_worker = options.max_tasks_per_worker;
    converted.max_worker_memory = options.max_worker_memory;
    converted.start = options.start;
    converted.on_crash = options.on_crash;
    converted.keep_fds = options.keep_fds.data();
    converted.keep_fd_count = options.keep_fds.size();
    worker_functions functions{for_worker(options.init, kind), for_worker(options.fini, kind)};
    if (options.init || options.fini) {
        converted.init = start_worker;
        converted.fini = end_worker;
        converted.init_arg = &functions;
        converted.init_arg_size = sizeof functions;
    }
    covey_pool *pool;
    check(covey_pool_new(&pool, &converted));
    return pool;
}

#pragma GCC visibility pop

} // namespace detail
} // namespace covey

#endif
