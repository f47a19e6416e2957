/*
 * Part of <covey.hpp>: the arguments of submit_after(), among which futures stand for their
 * results.
 *
 * input<Argument> says what becomes of one argument. `passed` is a tuple of what the callable gets
 * for it, which is nothing for a future<void>. `list` adds its futures to those that the task waits
 * for. A thread then calls `take`. For a process, the owner calls `send` and the worker `receive`.
 */
#ifndef COVEY_CPP_INPUTS_HPP
#define COVEY_CPP_INPUTS_HPP

#include <covey/cpp/future.hpp>

namespace covey::detail
{

using input_list = std::vector<covey_future *>;

/* A worker process's place in its task's argument, and among its inputs. */
struct input_reader {
    reader argument;
    covey_task *task;
    std::size_t next_input = 0;
};

template <class Argument> struct input {
    using passed = std::tuple<Argument &&>;

    static void list(const Argument &, input_list &) noexcept
    {
    }

    static passed take(Argument &argument) noexcept
    {
        return passed(std::move(argument));
    }

    static auto send(writer &out, const Argument &argument)
    {
        out.write(argument);
    }

    static std::tuple<Argument> receive(input_reader &in)
    {
        return std::tuple<Argument>(in.argument.read<Argument>());
    }
};

template <class T, class Passed>
using tuple_unless_void = std::conditional_t<std::is_void_v<T>, std::tuple<>, std::tuple<Passed>>;

template <class Future, class T> struct future_input {
    using passed = tuple_unless_void<T, decltype(std::declval<Future &>().get())>;

    static void list(const Future &future, input_list &futures)
    {
        futures.push_back(future.native_handle());
    }

    static passed take([[maybe_unused]] Future &future)
    {
        if constexpr (std::is_void_v<T>)
            return {};
        else
            return passed(future.get());
    }

    /* The engine carries the result's bytes, and those of a thread's object would be of no use. */
    static void send(writer &, [[maybe_unused]] const Future &future)
    {
        if constexpr (!std::is_void_v<T> && !std::is_same_v<T, bool>) {
            if (!travels_as_bytes<stored<T>> && future.valid() &&
                !future_access::is_from_process(future))
                throw error(COVEY_ENOTSUP,
                            "a process can wait for a thread's result only if that "
                            "is a plain value: get() it, and pass it as an argument");
        }
    }

    static tuple_unless_void<T, T> receive(input_reader &in)
    {
        std::size_t size;
        [[maybe_unused]] const void *data = covey_task_input(in.task, in.next_input++, &size);
        if constexpr (std::is_void_v<T>)
            return {};
        else
            return std::tuple<T>(decode<T>(data, size));
    }
};

template <class Future, class T> struct futures_input {
    using results = std::vector<stored<T>>;
    using passed = tuple_unless_void<T, results>;

    static void list(const std::vector<Future> &all, input_list &futures)
    {
        for (const Future &future : all)
            input<Future>::list(future, futures);
    }

    static passed take(std::vector<Future> &all)
    {
        return gather(all.size(), [&](std::size_t i) { return input<Future>::take(all[i]); });
    }

    static void send(writer &out, const std::vector<Future> &all)
    {
        out.write(all.size());
        for (const Future &future : all)
            input<Future>::send(out, future);
    }

    static passed receive(input_reader &in)
    {
        return gather(in.argument.read<std::size_t>(),
                      [&](std::size_t) { return input<Future>::receive(in); });
    }

    template <class Get> static passed gather(std::size_t count, const Get &get)
    {
        passed all;
        for (std::size_t i = 0; i < count; i++) {
            if constexpr (std::is_void_v<T>)
                get(i);
            else
                std::get<0>(all).push_back(std::get<0>(get(i)));
        }
        return all;
    }
};

template <class T> struct input<future<T>> : future_input<future<T>, T> {
};
template <class T> struct input<shared_future<T>> : future_input<shared_future<T>, T> {
};
template <class T> struct input<std::vector<future<T>>> : futures_input<future<T>, T> {
};
template <class T>
struct input<std::vector<shared_future<T>>> : futures_input<shared_future<T>, T> {
};

/* Whether an argument has futures that only one reader may have. */
template <class Argument> inline constexpr bool has_unique_futures = false;
template <class T> inline constexpr bool has_unique_futures<future<T>> = true;
template <class T> inline constexpr bool has_unique_futures<std::vector<future<T>>> = true;

/* Leaves the futures of an argument that has been submitted without a task, on any kind of pool. */
template <class Argument> void consume([[maybe_unused]] Argument &argument) noexcept
{
    if constexpr (has_unique_futures<Argument>)
        argument = Argument();
}

template <class F, class... Args>
using result_after = result_for<decltype(std::apply(
    std::declval<F>(), std::tuple_cat(std::declval<typename input<Args>::passed>()...)))>;

} // namespace covey::detail

#endif
