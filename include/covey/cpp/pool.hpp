/* Part of <covey.hpp>: the pools. */
#ifndef COVEY_CPP_POOL_HPP
#define COVEY_CPP_POOL_HPP

#include <covey/cpp/loops.hpp>
#include <covey/cpp/options.hpp>

namespace covey
{

/**
 * What thread_pool and process_pool both do. A pool can be moved, and any thread may use it. Its
 * destructor waits for the tasks that have been submitted.
 */
template <class Workers> class basic_pool
{
  public:
    /** With no number, there is a worker for each CPU that the process may use. */
    explicit basic_pool(std::size_t workers = 0) : basic_pool(with_workers(workers))
    {
    }

    explicit basic_pool(const pool_options &options)
        : pool_(detail::new_pool(Workers::kind, options))
    {
    }

    /**
     * Has a worker call `f(args...)`, and gives a future for the result. As with std::async, `f`
     * and `args` are copied or moved now, and passed as rvalues. It blocks only while a pool with a
     * bound is full. If it throws, nothing runs.
     */
    template <class F, class... Args> auto submit(F &&f, Args &&...args)
    {
        return Workers::submit(pool_.get(), nullptr, std::forward<F>(f),
                               std::forward<Args>(args)...);
    }

    template <class F, class... Args> auto submit(task_options options, F &&f, Args &&...args)
    {
        covey_submit_options converted = detail::to_c(options);
        return Workers::submit(pool_.get(), &converted, std::forward<F>(f),
                               std::forward<Args>(args)...);
    }

    /**
     * As submit(), once the futures among `args` have succeeded. `f` gets the result in the place
     * of a future, a vector of results for a vector of futures, and nothing for those of void. If
     * one fails, `f` never runs, and its future fails in the same way. No worker waits meanwhile.
     */
    template <class F, class... Args> auto submit_after(F &&f, Args &&...args)
    {
        return submit_after(task_options(), std::forward<F>(f), std::forward<Args>(args)...);
    }

    template <class F, class... Args> auto submit_after(task_options options, F &&f, Args &&...args)
    {
        constexpr bool copies_a_future =
            ((std::is_reference_v<Args> && detail::has_unique_futures<std::decay_t<Args>>) || ...);
        static_assert(!copies_a_future,
                      "covey: a future has one reader: pass it to submit_after() with std::move(), "
                      "or share() it");
        detail::input_list inputs;
        (detail::input<std::decay_t<Args>>::list(args, inputs), ...);
        covey_submit_options converted = detail::to_c(options);
        converted.after = inputs.data();
        converted.after_count = inputs.size();
        if constexpr (!copies_a_future)
            return Workers::submit_after(pool_.get(), &converted, std::forward<F>(f),
                                         std::forward<Args>(args)...);
    }

    /**
     * Runs `f(item)` for each item of a range, and gives a map_range of the results in order. It
     * reads the range as results are taken, so that may be endless. The pool cannot be a temporary,
     * which would be gone before the first result was read.
     */
    template <class F, class Range> [[nodiscard]] auto map(F f, Range &&items) &
    {
        return map(map_options(), std::move(f), std::forward<Range>(items));
    }

    template <class F, class Range>
    [[nodiscard]] auto map(const map_options &options, F f, Range &&items) &
    {
        return results(
            start_map(options, COVEY_IN_ORDER, std::move(f), std::forward<Range>(items)));
    }

    /** The same, with a completed<T> for each item as it ends, so a failure ends no loop. */
    template <class F, class Range> [[nodiscard]] auto map_completed(F f, Range &&items) &
    {
        return map_completed(map_options(), std::move(f), std::forward<Range>(items));
    }

    template <class F, class Range>
    [[nodiscard]] auto map_completed(const map_options &options, F f, Range &&items) &
    {
        return outcomes(
            start_map(options, COVEY_AS_COMPLETED, std::move(f), std::forward<Range>(items)));
    }

    /**
     * Calls `f(item)` for each index below a count, or each element of a random-access range, and
     * blocks meanwhile. The first exception ends the loop, and is thrown once no call runs.
     */
    template <class Items, class F> void for_each(Items &&items, F f)
    {
        for_each(task_options(), items, std::move(f));
    }

    template <class Items, class F> void for_each(task_options options, Items &&items, F f)
    {
        detail::cancellation_postponed postponed;
        detail::for_each(Workers(), pool_.get(), detail::to_c(options), items, f);
    }

    /**
     * As for_each(), and folds each `f(item)` into a T with `combine`, which must be associative.
     * The order depends only on the count, so a floating-point sum is the same on every pool.
     */
    template <class Items, class T, class F, class Combine = std::plus<>>
    [[nodiscard]] T reduce(Items &&items, T identity, F f, Combine combine = Combine())
    {
        return reduce(task_options(), items, std::move(identity), std::move(f), std::move(combine));
    }

    template <class Items, class T, class F, class Combine = std::plus<>>
    [[nodiscard]] T reduce(task_options options, Items &&items, T identity, F f,
                           Combine combine = Combine())
    {
        detail::cancellation_postponed postponed;
        return detail::reduce(Workers(), pool_.get(), detail::to_c(options), items,
                              std::move(identity), f, combine);
    }

    /** Waits until no task is queued or running, and leaves the pool open. */
    void wait()
    {
        detail::check(covey_pool_wait(pool_.get(), COVEY_FOREVER));
    }

    /** The same for a while. Returns whether the pool has become idle. */
    template <class Rep, class Period> bool wait_for(std::chrono::duration<Rep, Period> timeout)
    {
        return detail::succeeded(covey_pool_wait(pool_.get(), detail::to_ns(timeout)),
                                 COVEY_ETIMEDOUT);
    }

    /** Refuses further tasks, gives up what `how` says, and waits for the workers to leave. */
    void shutdown(covey_shutdown how = COVEY_SHUTDOWN_DRAIN)
    {
        detail::check(covey_pool_shutdown(pool_.get(), how, COVEY_FOREVER));
    }

    /** Changes the number of workers. Zero pauses the pool. */
    void resize(std::size_t workers)
    {
        detail::check(covey_pool_resize(pool_.get(), with_workers(workers).workers));
    }

    /** The number of workers, and of tasks in each state. */
    covey_pool_report stats() const
    {
        covey_pool_report report = COVEY_POOL_REPORT_INIT;
        detail::check(covey_pool_stats(pool_.get(), &report));
        return report;
    }

    /** The C pool, which this one owns. */
    covey_pool *native_handle() const noexcept
    {
        return pool_.get();
    }

  private:
    static pool_options with_workers(std::size_t workers)
    {
        pool_options options;
        options.workers = static_cast<int>(workers);
        if (static_cast<std::size_t>(options.workers) != workers)
            throw error(COVEY_ETOOBIG, std::to_string(workers) + " workers are too many");
        return options;
    }

    template <class F, class Range>
    auto start_map(const map_options &options, covey_order order, F f, Range &&items)
    {
        covey_submit_options each = detail::to_c(options.each);
        covey_map_options converted = COVEY_MAP_OPTIONS_INIT;
        converted.order = order;
        converted.read_ahead = options.read_ahead;
        converted.submit = &each;
        return Workers::map(pool_.get(), converted, std::move(f), std::forward<Range>(items));
    }

    template <class T> static auto results(detail::started_map<T> map) noexcept
    {
        return map_range<T>(std::move(map));
    }

    template <class T> static auto outcomes(detail::started_map<T> map) noexcept
    {
        return map_range<T, completed<T>>(std::move(map));
    }

    detail::handle<covey_pool, covey_pool_free> pool_;
};

/**
 * Workers are threads. It takes any callable and any result, move-only ones too, and an exception
 * arrives as itself. A task's callable and arguments are destroyed before its future ends or, if it
 * never starts, by the thread that ends it.
 */
class thread_pool : public basic_pool<detail::on_threads>
{
  public:
    using basic_pool::basic_pool;
};

/**
 * Workers are processes, so a task may crash, leak or be killed. Start `main` with covey_main(). It
 * takes functions and callables without captures, whose arguments and results have a codec. An
 * exception arrives as the nearest standard type, with its text.
 */
class process_pool : public basic_pool<detail::on_processes>
{
  public:
    using basic_pool::basic_pool;
};

} // namespace covey

#endif
