/*
 * Part of <covey.hpp>: how a call runs in a worker process.
 *
 * Each signature has an entry: a C task that decodes the arguments, makes the call and encodes the
 * result. The engine finds the entry in the worker.
 */
#ifndef COVEY_CPP_PROCESSES_HPP
#define COVEY_CPP_PROCESSES_HPP

#include <covey/cpp/functions.hpp>
#include <covey/cpp/inputs.hpp>
#include <covey/cpp/map.hpp>
#include <covey/cpp/task.hpp>

namespace covey::detail
{

#pragma GCC visibility push(hidden) // see functions.hpp

/* Refuses what cannot be sent, in the call that asks for it: see the top of codec.hpp. */
template <class F, class... Values> auto require_sendable()
{
    static_assert(std::is_class_v<decltype(portable_callable<F>::of(std::declval<F>()))>);
    static_assert(
        std::is_void_v<decltype(std::declval<writer>().write(std::declval<stored<Values>>()...))>);
}

template <class T> stored<T> decode_result(const void *data, std::size_t size)
{
    if constexpr (std::is_void_v<T>)
        return {};
    else
        return decode<T>(data, size);
}

/* Calls `f` with the tuple that `read_arguments` gives. Gives what the task is to return. */
template <class T, class GetCallable, class ReadArguments>
int run_in_process(covey_task *task, const GetCallable &get_callable,
                   const ReadArguments &read_arguments) noexcept
{
    struct no_room {
    };
    task_scope scope(task);
    try {
        auto callable = get_callable();
        auto arguments = read_arguments();
        if constexpr (std::is_void_v<T>) {
            std::apply(std::move(callable), std::move(arguments));
            return 0;
        } else {
            const T &result = std::apply(std::move(callable), std::move(arguments));
            message bytes([&](writer &out) { out.write(result); },
                          [&](std::size_t size) {
                              void *room = covey_return_buffer(task, size);
                              return room ? room : throw no_room();
                          });
            return bytes.is_small() ? covey_return(task, bytes.data(), bytes.size()) : 0;
        }
    } catch (const no_room &) {
        return 0; // the task has failed, and says why
    } catch (...) {
        return fail_with_text(task);
    }
}

template <class T, class F, class... Args>
int call_entry(covey_task *task, const void *argument, std::size_t size) noexcept
{
    reader in(argument, size);
    return run_in_process<T>(
        task, [&] { return portable_callable<F>::read(in); },
        [&] {
            std::tuple<Args...> arguments{in.read<Args>()...};
            reader::require(in.left() == 0);
            return arguments;
        });
}

template <class T, class F, class... Args>
int dependent_entry(covey_task *task, const void *argument, std::size_t size) noexcept
{
    input_reader in{reader(argument, size), task};
    return run_in_process<T>(
        task, [&] { return portable_callable<F>::read(in.argument); },
        [&] {
            /* A call's arguments would be read in any order, and those in braces are not. */
            std::tuple<decltype(input<Args>::receive(in))...> parts{input<Args>::receive(in)...};
            reader::require(in.argument.left() == 0);
            return std::apply([](auto &...part) { return std::tuple_cat(std::move(part)...); },
                              parts);
        });
}

/* An item is its task's whole argument, so a function pointer travels as the map's shared data. */
template <class T, class F, class Item>
int item_entry(covey_task *task, const void *argument, std::size_t size) noexcept
{
    return run_in_process<T>(
        task,
        [&] {
            std::size_t shared_size = 0;
            const void *shared =
                std::is_pointer_v<F> ? covey_task_shared(task, &shared_size) : nullptr;
            reader in(shared, shared_size);
            return portable_callable<F>::read(in);
        },
        [&] { return std::tuple<Item>(decode<Item>(argument, size)); });
}

/* Room for a large argument until the engine has copied it. */
class scratch
{
  public:
    void *operator()(std::size_t size)
    {
        bytes_.reset(new char[size]);
        return bytes_.get();
    }

  private:
    std::unique_ptr<char[]> bytes_;
};

template <class T, class F, class WriteArguments>
future<T> submit_to_process(covey_pool *pool, const covey_submit_options *options, covey_fn *entry,
                            const F &f, const WriteArguments &write_arguments)
{
    auto callable = portable_callable<F>::of(f);
    auto fill = [&](writer &out) {
        callable.write(out);
        write_arguments(out);
    };
    scratch room;
    message bytes(fill, std::ref(room));
    return future_access::make<T>(submit_bytes(pool, entry, bytes.data(), bytes.size(), options),
                                  decode_result<T>);
}

template <class T, class F, class Range> class process_map final : public map_source
{
    using item = item_of<Range>;

  public:
    process_map(covey_pool *pool, covey_map_options options, const F &f, Range &&range)
        : cursor_(std::forward<Range>(range))
    {
        auto callable = portable_callable<F>::of(f);
        covey_submit_options each = *options.submit;
        options.submit = &each;
        if constexpr (std::is_pointer_v<F>)
            check(
                covey_shared_new(&each.shared, pool, &callable.location, sizeof callable.location));
        handle<covey_shared, covey_shared_free> shared(each.shared);

        /* The engine sends the tiny items of an array many at a time. */
        if constexpr (travels_as_bytes<item> && has<data_call, Range> && has<size_call, Range>) {
            const item *items = std::data(cursor_.range());
            covey_map *made;
            check(covey_map_array(&made, pool, item_entry<T, F, item>, items,
                                  static_cast<std::size_t>(std::size(cursor_.range())),
                                  sizeof(item), &options));
            map_.reset(made);
        } else {
            start(pool, item_entry<T, F, item>, options);
        }
    }

  private:
    bool read(const void *&argument, std::size_t &size) override
    {
        if (!cursor_.advance())
            return false;
        const item &value = cursor_.item();
        next_.emplace([&](writer &out) { out.write(value); }, std::ref(room_));
        argument = next_->data();
        size = next_->size();
        return true;
    }

    cursor<Range> cursor_;
    scratch room_;
    std::optional<message> next_;
};

#pragma GCC visibility pop

/* What basic_pool does differently for processes. */
struct on_processes {
    static constexpr int kind = COVEY_PROCESSES;

    template <class F, class... Args>
    [[gnu::visibility("hidden")]] static auto
    submit(covey_pool *pool, const covey_submit_options *options, F &&f, Args &&...args)
    {
        using callable = std::decay_t<F>;
        using T = by_value<std::invoke_result_t<callable, std::decay_t<Args>...>>;
        require_sendable<callable, T>();
        return submit_to_process<T, callable>(
            pool, options, call_entry<T, callable, std::decay_t<Args>...>, f,
            [&](writer &out) { out.write<std::decay_t<Args>...>(args...); });
    }

    template <class F, class... Args>
    [[gnu::visibility("hidden")]] static auto
    submit_after(covey_pool *pool, const covey_submit_options *options, F &&f, Args &&...args)
    {
        using callable = std::decay_t<F>;
        using T = by_value<result_after<callable, std::decay_t<Args>...>>;
        require_sendable<callable, T>();
        auto made = submit_to_process<T, callable>(
            pool, options, dependent_entry<T, callable, std::decay_t<Args>...>, f,
            [&]([[maybe_unused]] writer &out) {
                (input<std::decay_t<Args>>::send(out, args), ...);
            });
        (consume(args), ...);
        return made;
    }

    template <class F, class Range>
    [[gnu::visibility("hidden")]] static auto
    map(covey_pool *pool, const covey_map_options &options, F f, Range &&range)
    {
        using T = by_value<std::invoke_result_t<F, item_of<Range>>>;
        require_sendable<F, T, item_of<Range>>();
        return started_map<T>{std::make_unique<process_map<T, F, Range>>(
                                  pool, options, f, std::forward<Range>(range)),
                              decode_result<T>};
    }
};

} // namespace covey::detail

#endif
