/* Part of <covey.hpp>: typed futures. */
#ifndef COVEY_CPP_FUTURE_HPP
#define COVEY_CPP_FUTURE_HPP

#include <covey/cpp/codec.hpp>
#include <covey/cpp/exceptions.hpp>

#include <chrono>
#include <future>
#include <mutex>

namespace covey
{

template <class T> class future;
template <class T> class shared_future;

namespace detail
{

using future_handle = handle<covey_future, covey_future_free>;

/* Rounds up, and saturates. */
template <class Rep, class Period> int64_t to_ns(std::chrono::duration<Rep, Period> duration)
{
    long double ns = std::chrono::duration<long double, std::nano>(duration).count();
    if (ns <= 0)
        return 0;
    return ns < 0x1p62L ? std::chrono::ceil<std::chrono::nanoseconds>(duration).count()
                        : COVEY_FOREVER;
}

template <class T> using by_value = std::remove_cv_t<std::remove_reference_t<T>>;

/* The type of a future for a call that returns T. Only an lvalue reference stays one. */
template <class T>
using result_for = std::conditional_t<std::is_lvalue_reference_v<T>, T, by_value<T>>;

/* A result as an object. */
template <class T>
using stored =
    std::conditional_t<std::is_void_v<T>, std::monostate,
                       std::conditional_t<std::is_reference_v<T>,
                                          std::reference_wrapper<std::remove_reference_t<T>>, T>>;

/* A thread returns a result as bytes if it can, which needs no allocation, and else attaches it. */
template <class T> inline constexpr bool is_attached = !is_bytewise<stored<T>>;

template <class T> struct attached_result : attachment {
    std::optional<stored<T>> value;
};

/* What reads a process's result. A thread's future has none. */
template <class T> using decoder = stored<T> (*)(const void *data, std::size_t size);

/* What both kinds of future do through their handle. */
template <class Future> class future_calls
{
  public:
    /** Whether it has a task. On one that has none, the other calls throw std::future_error. */
    bool valid() const noexcept
    {
        return static_cast<const Future &>(*this).native_handle() != nullptr;
    }

    /** Waits for the task to end. A worker thread runs an unstarted task of its pool itself. */
    void wait() const
    {
        wait_ns(COVEY_FOREVER);
    }

    /** The same for a while. It gives `ready` or `timeout`. */
    template <class Rep, class Period>
    std::future_status wait_for(std::chrono::duration<Rep, Period> timeout) const
    {
        return wait_ns(to_ns(timeout));
    }

    template <class Clock, class Duration>
    std::future_status wait_until(std::chrono::time_point<Clock, Duration> deadline) const
    {
        using seconds = std::chrono::duration<long double>; // a far deadline cannot overflow these
        for (;;) {
            auto left =
                seconds(deadline.time_since_epoch()) - seconds(Clock::now().time_since_epoch());
            std::future_status status = wait_for(left);
            if (status == std::future_status::ready || left.count() <= 0)
                return status;
        }
    }

    /** Cancels a task that has not started. True if and only if it never ran and never will. */
    bool cancel() const
    {
        return succeeded(covey_future_cancel(checked_handle()), COVEY_ETOOLATE);
    }

    /**
     * Cancels the task or, if it has started, kills its process or sets this_task::stopping(). Does
     * not wait. False if the task ends, or has ended, in some other way.
     */
    bool stop() const
    {
        return succeeded(covey_future_stop(checked_handle()), COVEY_ETOOLATE);
    }

  protected:
    covey_future *checked_handle() const
    {
        if (!valid())
            throw std::future_error(std::future_errc::no_state);
        return static_cast<const Future &>(*this).native_handle();
    }

  private:
    std::future_status wait_ns(int64_t timeout_ns) const
    {
        int status = covey_future_result(checked_handle(), timeout_ns, nullptr, nullptr);
        if (status == COVEY_EFORKED)
            throw_last_error(status);
        return status == COVEY_ETIMEDOUT ? std::future_status::timeout : std::future_status::ready;
    }
};

/* Waits for a result and moves it out, or throws the task's failure. */
template <class T> stored<T> take_result(covey_future *future, decoder<T> decode)
{
    const void *data;
    std::size_t size;
    int status = covey_future_result(future, COVEY_FOREVER, &data, &size);
    if (status != COVEY_OK)
        throw_failure(future, status);
    if (decode)
        return decode(data, size);
    if constexpr (std::is_void_v<T>)
        return {};
    else if constexpr (is_attached<T>)
        return std::move(
            *static_cast<attached_result<T> *>(covey_future_attachment(future))->value);
    else
        return load<stored<T>>(data);
}

inline constexpr covey_submit_options no_submit_options = COVEY_SUBMIT_OPTIONS_INIT;

/* Options are checked for each task, so a task that has none goes without. */
inline covey_future *submit_bytes(covey_pool *pool, covey_fn *fn, const void *argument,
                                  std::size_t size, const covey_submit_options *options)
{
    covey_future *future;
    check(options ? covey_submit_with(pool, fn, argument, size, options, COVEY_FOREVER, &future)
                  : covey_submit(pool, fn, argument, size, &future));
    return future;
}

/* Gives the rest of this header access to the private members of futures. */
struct future_access {
    template <class T> static future<T> make(covey_future *handle, decoder<T> decode) noexcept
    {
        future<T> made;
        made.handle_.reset(handle);
        made.decode_ = decode;
        return made;
    }

    template <class T> static bool is_from_process(const future<T> &future) noexcept
    {
        return future.decode_ != nullptr;
    }

    template <class T> static bool is_from_process(const shared_future<T> &future) noexcept
    {
        return future.state_ && is_from_process(future.state_->source);
    }
};

} // namespace detail

/**
 * The outcome of one task, as std::future has it. It may outlive its pool. Its destructor neither
 * waits nor cancels.
 */
template <class T> class future : public detail::future_calls<future<T>>
{
  public:
    /**
     * Waits, and gives the result or throws: the task's exception, or covey::error if it ended in
     * some other way. The future is then no longer valid().
     */
    T get()
    {
        this->checked_handle();
        detail::future_handle handle = std::move(handle_);
        if constexpr (std::is_void_v<T>)
            detail::take_result<T>(handle.get(), decode_);
        else
            return detail::take_result<T>(handle.get(), decode_);
    }

    /** Moves the task to a future that can be copied. */
    shared_future<T> share()
    {
        return shared_future<T>(std::move(*this));
    }

    /** The C future, which this one owns; or null. */
    covey_future *native_handle() const noexcept
    {
        return handle_.get();
    }

  private:
    friend detail::future_access;
    friend shared_future<T>;

    detail::future_handle handle_;
    detail::decoder<T> decode_ = nullptr;
};

/** A future that can be copied, and read by many threads and by many tasks that wait for it. */
template <class T> class shared_future : public detail::future_calls<shared_future<T>>
{
  public:
    shared_future() = default;

    shared_future(future<T> &&source) : state_(std::make_shared<state>())
    {
        state_->source = std::move(source);
    }

    /** As future::get(), any number of times. The result lasts as long as any copy does. */
    std::conditional_t<std::is_void_v<T>, void, std::add_lvalue_reference_t<const T>> get() const
    {
        this->wait();
        std::lock_guard<std::mutex> guard(state_->lock);
        if (!state_->value)
            state_->value.emplace(detail::take_result<T>(native_handle(), state_->source.decode_));
        if constexpr (!std::is_void_v<T>)
            return *state_->value;
    }

    covey_future *native_handle() const noexcept
    {
        return state_ ? state_->source.native_handle() : nullptr;
    }

  private:
    friend detail::future_access;

    struct state {
        future<T> source;
        std::mutex lock; // guards `value` until it is set
        std::optional<detail::stored<T>> value;
    };

    std::shared_ptr<state> state_;
};

} // namespace covey

#endif
