/*
 * Part of <covey.hpp>: how a call runs on a thread.
 *
 * A closure that can be copied as bytes is itself the task's argument, and such a result is the
 * task's result, so a small task allocates nothing. Anything else lives in one attachment, which
 * the future owns.
 */
#ifndef COVEY_CPP_THREADS_HPP
#define COVEY_CPP_THREADS_HPP

#include <covey/cpp/inputs.hpp>
#include <covey/cpp/map.hpp>
#include <covey/cpp/task.hpp>

#include <unordered_map>

namespace covey::detail
{

template <std::size_t Index, class T> struct bound_argument {
    T value;
};

/* A callable with its arguments. Unlike a std::tuple, it is trivially copyable if they all are. */
template <class Indices, class F, class... Args> struct bound_call;
template <std::size_t... Index, class F, class... Args>
struct bound_call<std::index_sequence<Index...>, F, Args...> : bound_argument<Index, Args>... {
    template <class Given, class... GivenArgs>
    bound_call(std::in_place_t, Given &&given, GivenArgs &&...args)
        : bound_argument<Index, Args>{std::forward<GivenArgs>(args)}...,
          callable(std::forward<Given>(given))
    {
    }

    decltype(auto) operator()()
    {
        return std::invoke(std::move(callable), std::move(bound_argument<Index, Args>::value)...);
    }

    F callable;
};

/* Calls F with the results of the futures among its arguments. */
template <class F> struct with_results {
    template <class... Args> result_after<F, Args...> operator()(Args &&...args)
    {
        return std::apply(std::move(callable), std::tuple_cat(input<Args>::take(args)...));
    }

    F callable;
};

/* In a handler: hands the exception to the future. `attached` is its attachment, if it has one. */
inline int fail_with_exception(covey_task *task, attachment *attached) noexcept
{
    if (!attached) {
        attached = new (std::nothrow) attachment;
        if (attached && covey_task_attach(task, attached) != COVEY_OK)
            delete std::exchange(attached, nullptr);
    }
    if (attached)
        attached->exception = std::current_exception();
    return fail_with_text(task);
}

/* Makes the call and hands its outcome to the future. Gives what the task is to return. */
template <class T, class Call>
int run_on_thread(covey_task *task, attached_result<T> *attached, Call &&call) noexcept
{
    task_scope scope(task);
    try {
        if constexpr (std::is_void_v<T>) {
            call();
            return 0;
        } else if constexpr (!is_attached<T>) {
            stored<T> result = call();
            return covey_return(task, std::addressof(result), size_of<stored<T>>);
        } else if (attached) {
            attached->value.emplace(call());
            return 0;
        } else {
            auto made = std::make_unique<attached_result<T>>();
            made->value.emplace(call());
            check(covey_task_attach(task, made.get()));
            static_cast<void>(made.release());
            return 0;
        }
    } catch (...) {
        return fail_with_exception(task, attached);
    }
}

template <class T, class Closure>
int run_copied_closure(covey_task *task, const void *argument, std::size_t) noexcept
{
    return run_on_thread<T>(task, nullptr, load<Closure>(argument));
}

template <class T, class Closure> struct attached_closure : attached_result<T> {
    /* The closure is gone before the future ends. If it never runs, it goes with the attachment. */
    static int run(covey_task *task, const void *argument, std::size_t) noexcept
    {
        auto *self = static_cast<attached_closure *>(load<void *>(argument));
        int returned = run_on_thread<T>(task, self, *self->closure);
        self->closure.reset();
        return returned;
    }

    std::optional<Closure> closure;
};

/* An input iterator may overwrite its item as it moves on, even in a range that has a size. */
template <class Range> constexpr bool is_container()
{
    if constexpr (has<iterator_category, iterator_of<Range>>)
        return std::is_base_of_v<std::forward_iterator_tag,
                                 iterator_category<iterator_of<Range>>> &&
               std::is_lvalue_reference_v<reference_of<Range>> && has<size_call, Range>;
    else
        return false;
}

/*
 * A container's items stay where they are. Those of any other range may not last, so each is
 * copied: into its task's argument if it can be, and otherwise into `copies_`.
 */
template <class F, class Range> class thread_map final : public map_source
{
    static constexpr bool in_place = is_container<Range>();
    using item =
        std::conditional_t<in_place, std::remove_reference_t<reference_of<Range>>, item_of<Range>>;
    static constexpr bool in_argument = !in_place && is_bytewise<item>;

    struct argument {
        const F *callable;
        std::conditional_t<in_argument, item, item *> value;
    };

  public:
    /* A reference might be to an item's copy, which is gone before the result is read. */
    using result =
        by_value<std::invoke_result_t<const F &, std::conditional_t<in_place, item &, item>>>;

    thread_map(covey_pool *pool, const covey_map_options &options, F callable, Range &&range)
        : callable_(std::move(callable)), cursor_(std::forward<Range>(range))
    {
        start(pool, run, options);
    }

    ~thread_map() override
    {
        covey_map_cancel(map_.get());
        while (covey_map_next(map_.get(), COVEY_FOREVER, nullptr, nullptr) == COVEY_OK)
            continue;
    }

  private:
    static int run(covey_task *task, const void *bytes, std::size_t) noexcept
    {
        auto given = load<argument>(bytes);
        return run_on_thread<result>(task, nullptr, [&]() -> result {
            if constexpr (in_place)
                return std::invoke(*given.callable, *given.value);
            else if constexpr (in_argument)
                return std::invoke(*given.callable, std::move(given.value));
            else
                return std::invoke(*given.callable, std::move(*given.value));
        });
    }

    bool read(const void *&bytes, std::size_t &size) override
    {
        if (!cursor_.advance())
            return false;
        if constexpr (in_place)
            next_.emplace(argument{&callable_, std::addressof(cursor_.item())});
        else if constexpr (in_argument)
            next_.emplace(argument{&callable_, cursor_.item()});
        else
            next_.emplace(
                argument{&callable_,
                         std::addressof(copies_.emplace(count_++, cursor_.item()).first->second)});
        bytes = &*next_;
        size = sizeof(argument);
        return true;
    }

    void item_ended([[maybe_unused]] std::size_t index) noexcept override
    {
        if constexpr (!in_place && !in_argument)
            copies_.erase(index);
    }

    const F callable_;
    cursor<Range> cursor_;
    std::optional<argument> next_;
    std::size_t count_ = 0;
    std::conditional_t<in_place || in_argument, std::monostate,
                       std::unordered_map<std::size_t, item>>
        copies_;
};

/* What basic_pool does differently for threads. */
struct on_threads {
    static constexpr int kind = COVEY_THREADS;

    template <class F, class... Args>
    static auto submit(covey_pool *pool, const covey_submit_options *options, F &&f, Args &&...args)
    {
        using T = result_for<std::invoke_result_t<std::decay_t<F>, std::decay_t<Args>...>>;
        using closure_type =
            bound_call<std::index_sequence_for<Args...>, std::decay_t<F>, std::decay_t<Args>...>;
        covey_future *made;
        if constexpr (is_bytewise<closure_type>) {
            closure_type closure(std::in_place, std::forward<F>(f), std::forward<Args>(args)...);
            made = submit_bytes(pool, run_copied_closure<T, closure_type>, &closure, sizeof closure,
                                options);
        } else {
            auto owned = std::make_unique<attached_closure<T, closure_type>>();
            owned->closure.emplace(std::in_place, std::forward<F>(f), std::forward<Args>(args)...);
            covey_submit_options owning = options ? *options : no_submit_options;
            owning.attachment = owned.get();
            void *address = owned.get();
            made = submit_bytes(pool, attached_closure<T, closure_type>::run, &address,
                                sizeof address, &owning);
            static_cast<void>(owned.release());
        }
        return future_access::make<T>(made, nullptr);
    }

    template <class F, class... Args>
    static auto submit_after(covey_pool *pool, const covey_submit_options *options, F &&f,
                             Args &&...args)
    {
        return submit(pool, options, with_results<std::decay_t<F>>{std::forward<F>(f)},
                      std::forward<Args>(args)...);
    }

    template <class F, class Range>
    static auto map(covey_pool *pool, const covey_map_options &options, F f, Range &&range)
    {
        using source = thread_map<F, Range>;
        return started_map<typename source::result>{
            std::make_unique<source>(pool, options, std::move(f), std::forward<Range>(range)),
            nullptr};
    }
};

} // namespace covey::detail

#endif
