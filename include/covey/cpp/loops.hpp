/*
 * Part of <covey.hpp>: loops and reductions.
 *
 * A loop's `Items` is a count, whose items are the indices below it, or a range. Threads reach a
 * range's items through its iterator. Processes get copies of the part of an array that they work
 * on.
 */
#ifndef COVEY_CPP_LOOPS_HPP
#define COVEY_CPP_LOOPS_HPP

#include <covey/cpp/processes.hpp>
#include <covey/cpp/threads.hpp>

#include <deque>
#include <mutex>

namespace covey::detail
{

template <class Items> std::size_t count_of(Items &items)
{
    if constexpr (std::is_integral_v<Items>)
        return items > 0 ? static_cast<std::size_t>(items) : 0;
    else
        return static_cast<std::size_t>(end_of(items) - begin_of(items));
}

/* Calls `f` on the items from `first` on. */
template <class Items, class F>
void visit(Items &items, std::size_t first, std::size_t count, const F &f)
{
    if constexpr (std::is_integral_v<Items>) {
        for (std::size_t i = first; i < first + count; i++)
            std::invoke(f, static_cast<std::remove_const_t<Items>>(i));
    } else {
        static_assert(!std::is_same_v<Items, std::vector<bool>>,
                      "covey: the items of a vector<bool> share bytes, so threads cannot write "
                      "them: pass it as const");
        auto position = begin_of(items) + static_cast<std::ptrdiff_t>(first);
        for (; count > 0; count--, ++position)
            std::invoke(f, *position);
    }
}

/* Gives what folds an item into `partial`. */
template <class T, class F, class Combine>
auto folder(T &partial, const F &f, const Combine &combine)
{
    return [&](auto &&item) {
        using term = std::invoke_result_t<const F &, decltype(item)>;
        static_assert(!std::is_integral_v<T> ||
                          !std::is_floating_point_v<std::invoke_result_t<const Combine &, T, term>>,
                      "covey: this reduction would cut each step to an integer: give it an "
                      "identity such as 0.0");
        partial = std::invoke(combine, std::move(partial),
                              std::invoke(f, std::forward<decltype(item)>(item)));
    };
}

/* Has `update` change a copy of the T at `bytes`, which need not be aligned for it. */
template <class T, class Update> void update_bytes(void *bytes, const Update &update)
{
    T value = load<T>(bytes);
    update(value);
    std::memcpy(bytes, std::addressof(value), sizeof value);
}

/* A loop's first exception in this process, or the future of a range that failed in another. */
class loop_failure
{
  public:
    loop_failure() = default;
    loop_failure(const loop_failure &) = delete;
    loop_failure &operator=(const loop_failure &) = delete;
    ~loop_failure()
    {
        covey_future_free(range);
    }

    /* In a handler. */
    void keep_exception() noexcept
    {
        std::lock_guard<std::mutex> guard(lock_);
        if (!exception_)
            exception_ = std::current_exception();
    }

    /* Takes what the loop's call has returned. */
    void check(int status) const
    {
        if (exception_)
            std::rethrow_exception(exception_);
        if (status != COVEY_OK && range)
            throw_failure(range, status);
        detail::check(status);
    }

    covey_future *range = nullptr;

  private:
    std::mutex lock_; // guards `exception_` while the loop runs
    std::exception_ptr exception_;
};

/* A loop's context on threads. `body` takes a range's start, count and partial result. */
template <class Body, class Merge = std::nullptr_t> struct thread_loop {
    static int run(covey_task *task, std::size_t first, std::size_t count, const void *,
                   void *partial) noexcept
    {
        auto &self = *static_cast<thread_loop *>(covey_task_loop_context(task));
        task_scope scope(task);
        try {
            self.body(first, count, partial);
            return 0;
        } catch (...) {
            self.failure.keep_exception();
            return fail_with_text(task);
        }
    }

    Body body;
    Merge merge;
    loop_failure &failure;
};

/* A covey_combine_fn. It always runs in the caller, so it may follow the context's pointers. */
template <class Loop> void merge_partials(void *context, void *left, const void *right) noexcept
{
    auto &loop = *static_cast<Loop *>(context);
    try {
        loop.merge(left, right);
    } catch (...) {
        loop.failure.keep_exception();
    }
}

template <class Loop>
covey_for_options loop_options(Loop &loop, const covey_submit_options &each) noexcept
{
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.submit = &each;
    options.context = &loop;
    options.context_size = sizeof loop;
    options.failure = &loop.failure.range;
    return options;
}

template <class T, class Combine> auto bytewise_merge(const Combine &combine)
{
    return [&](void *left, const void *right) {
        update_bytes<T>(left, [&](T &value) {
            value = std::invoke(combine, std::move(value), load<T>(right));
        });
    };
}

template <class Items, class F>
void for_each(on_threads, covey_pool *pool, const covey_submit_options &each, Items &items,
              const F &f)
{
    auto body = [&](std::size_t first, std::size_t count, void *) {
        detail::visit(items, first, count, f);
    };
    loop_failure failure;
    thread_loop<decltype(body)> loop{body, nullptr, failure};
    covey_for_options options = loop_options(loop, each);
    failure.check(covey_for(pool, loop.run, count_of(items), nullptr, 0, nullptr, 0, &options));
}

/* `result` holds the bytes of the identity on entry. */
template <class Partial, class Body, class Merge>
void reduce_on_threads(covey_pool *pool, const covey_submit_options &each, std::size_t count,
                       Partial &result, Body body, Merge merge)
{
    loop_failure failure;
    thread_loop<Body, Merge> loop{body, merge, failure};
    covey_for_options options = loop_options(loop, each);
    failure.check(covey_reduce(pool, loop.run, merge_partials<decltype(loop)>, count, nullptr, 0,
                               std::addressof(result), size_of<Partial>, &options));
}

template <class Items, class T, class F, class Combine>
T reduce(on_threads, covey_pool *pool, const covey_submit_options &each, Items &items, T identity,
         const F &f, const Combine &combine)
{
    if constexpr (is_bytewise<T>) {
        auto body = [&](std::size_t first, std::size_t count, void *partial) {
            update_bytes<T>(partial, [&](T &value) {
                detail::visit(items, first, count, folder(value, f, combine));
            });
        };
        reduce_on_threads(pool, each, count_of(items), identity, body, bytewise_merge<T>(combine));
        return identity;
    } else {
        /* The engine copies partial results as bytes, so each is a pointer; null at first. */
        std::mutex lock;
        std::deque<T> partials; // guarded by the lock, apart from its elements
        auto body = [&](std::size_t first, std::size_t count, void *bytes) {
            T value = identity;
            detail::visit(items, first, count, folder(value, f, combine));
            std::lock_guard<std::mutex> guard(lock);
            *static_cast<T **>(bytes) = std::addressof(partials.emplace_back(std::move(value)));
        };
        auto merge = [&](void *left_bytes, const void *right_bytes) {
            T *&left = *static_cast<T **>(left_bytes);
            T *right = load<T *>(right_bytes);
            if (left)
                *left = std::invoke(combine, std::move(*left), std::move(*right));
            else
                left = right;
        };
        T *result = nullptr;
        reduce_on_threads(pool, each, count_of(items), result, body, merge);
        return std::move(result ? *result : identity);
    }
}

#pragma GCC visibility push(hidden) // see functions.hpp

/* The items of an array that a worker process has a copy of. */
template <class Item> struct array_part {
    Item *begin() const noexcept
    {
        return items;
    }
    Item *items;
};

/* How the items of a loop reach a process: a count needs no bytes. */
template <class Items, bool = std::is_integral_v<Items>> struct sent_items {
    static constexpr std::size_t item_size = 0;
    static constexpr bool may_change = false;

    static void *data(Items &) noexcept
    {
        return nullptr;
    }

    template <bool, class F>
    static void visit(const void *, std::size_t first, std::size_t count, const F &f)
    {
        Items any_count{};
        detail::visit(any_count, first, count, f);
    }
};

template <class Items> struct sent_items<Items, false> {
    using item = item_of<Items>;
    static_assert(has<data_call, Items> && travels_as_bytes<item> &&
                      alignof(item) <= alignof(std::max_align_t),
                  "covey: a loop on processes takes a count or an array of trivially copyable "
                  "items, of which each worker gets a part: use map() for other ranges");
    static constexpr std::size_t item_size = sizeof(item);
    static constexpr bool may_change =
        !std::is_const_v<std::remove_reference_t<reference_of<Items>>>;

    static void *data(Items &items)
    {
        return const_cast<item *>(std::data(items));
    }

    template <bool Writable, class F>
    static void visit(const void *part, std::size_t, std::size_t count, const F &f)
    {
        array_part<std::conditional_t<Writable, item, const item>> items{
            static_cast<item *>(const_cast<void *>(part))};
        detail::visit(items, 0, count, f);
    }
};

/* A loop's context on processes. Workers get a copy, and use only the callables. */
template <class F, class Combine, class Merge> struct process_loop {
    static const process_loop &of(covey_task *task) noexcept
    {
        return *static_cast<const process_loop *>(covey_task_loop_context(task));
    }

    portable_callable<F> f;
    portable_callable<Combine> combine;
    Merge merge;
    loop_failure &failure;
};

template <class Loop, class Items>
int for_each_entry(covey_task *task, std::size_t first, std::size_t count, const void *in,
                   void *out) noexcept
{
    task_scope scope(task);
    try {
        constexpr bool may_change = sent_items<Items>::may_change;
        sent_items<Items>::template visit<may_change>(may_change ? out : in, first, count,
                                                      Loop::of(task).f.get());
        return 0;
    } catch (...) {
        return fail_with_text(task);
    }
}

template <class Loop, class Items, class T>
int reduce_entry(covey_task *task, std::size_t first, std::size_t count, const void *in,
                 void *partial) noexcept
{
    task_scope scope(task);
    try {
        auto f = Loop::of(task).f.get();
        auto combine = Loop::of(task).combine.get();
        update_bytes<T>(partial, [&](T &value) {
            sent_items<Items>::template visit<false>(in, first, count, folder(value, f, combine));
        });
        return 0;
    } catch (...) {
        return fail_with_text(task);
    }
}

template <class Items, class F>
void for_each(on_processes, covey_pool *pool, const covey_submit_options &each, Items &items,
              const F &f)
{
    using sent = sent_items<Items>;
    loop_failure failure;
    process_loop<F, std::monostate, std::nullptr_t> loop{
        portable_callable<F>::of(f), {}, nullptr, failure};
    covey_for_options options = loop_options(loop, each);
    failure.check(covey_for(pool, for_each_entry<decltype(loop), Items>, count_of(items),
                            sent::data(items), sent::item_size,
                            sent::may_change ? sent::data(items) : nullptr,
                            sent::may_change ? sent::item_size : 0, &options));
}

template <class Items, class T, class F, class Combine>
T reduce(on_processes, covey_pool *pool, const covey_submit_options &each, Items &items, T identity,
         const F &f, const Combine &combine)
{
    static_assert(
        travels_as_bytes<T> || std::is_same_v<T, bool>,
        "covey: a reduction on processes needs a trivially copyable result: use map() for others");
    using sent = sent_items<Items>;
    auto merge = bytewise_merge<T>(combine);
    loop_failure failure;
    using loop_type = process_loop<F, Combine, decltype(merge)>;
    loop_type loop{portable_callable<F>::of(f), portable_callable<Combine>::of(combine), merge,
                   failure};
    covey_for_options options = loop_options(loop, each);
    failure.check(covey_reduce(pool, reduce_entry<loop_type, Items, T>, merge_partials<loop_type>,
                               count_of(items), sent::data(items), sent::item_size,
                               std::addressof(identity), sizeof identity, &options));
    return identity;
}

#pragma GCC visibility pop

} // namespace covey::detail

#endif
