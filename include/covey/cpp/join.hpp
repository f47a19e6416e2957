/* Part of <covey.hpp>: fork and join. */
#ifndef COVEY_CPP_JOIN_HPP
#define COVEY_CPP_JOIN_HPP

#include <covey/cpp/task.hpp>

namespace covey
{
namespace detail
{

/* One side of a join. It lives on the joiner's stack, whichever thread runs it. */
template <class F> class joined_call
{
  public:
    using result = result_for<std::invoke_result_t<F>>;

    explicit joined_call(F &&callable) noexcept : callable_(std::forward<F>(callable))
    {
    }

    void call()
    {
        if constexpr (std::is_void_v<result>)
            std::invoke(std::forward<F>(callable_));
        else
            value_.emplace(std::invoke(std::forward<F>(callable_)));
    }

    static int run(covey_task *task, void *argument) noexcept
    {
        auto &self = *static_cast<joined_call *>(argument);
        task_scope scope(task);
        try {
            self.call();
            return 0;
        } catch (...) {
            self.exception_ = std::current_exception();
            return 1;
        }
    }

    void rethrow_exception() const
    {
        if (exception_)
            std::rethrow_exception(exception_);
    }

    stored<result> take()
    {
        if constexpr (std::is_void_v<result>)
            return {};
        else
            return std::move(*value_);
    }

  private:
    F &&callable_;
    std::optional<stored<result>> value_;
    std::exception_ptr exception_;
};

} // namespace detail

/**
 * Calls `a()` and `b()`, in parallel if a worker thread is free, and gives a pair of their results,
 * with std::monostate for void. It allocates nothing, so recursion may go down to tiny calls.
 * Outside a task, and in a worker process, it calls them in turn.
 *
 * Neither runs after it has returned or thrown. If `a` throws, `b` is skipped unless it has
 * started. It throws the exception of `a`, or else that of `b`; or covey::error if the task has
 * been stopped or is past its time limit.
 */
template <class A, class B> auto join(A &&a, B &&b)
{
    detail::joined_call<A> first(std::forward<A>(a));
    detail::joined_call<B> second(std::forward<B>(b));
    covey_task *task = detail::current_task;
    if (!task) {
        first.call();
        second.call();
    } else if (int status = covey_join(task, first.run, &first, second.run, &second)) {
        first.rethrow_exception();
        second.rethrow_exception();
        throw error(status, covey_strerror(status));
    }
    return std::pair<decltype(first.take()), decltype(second.take())>(first.take(), second.take());
}

} // namespace covey

#endif
