/* What the C++ tests share: the C tests' runner and gates, and the cases for both kinds of pool. */
#ifndef COVEY_TEST_SUPPORT_HPP
#define COVEY_TEST_SUPPORT_HPP

#include <covey.hpp>

#include <algorithm>
#include <numeric>
#include <sstream>

#define _Noreturn [[noreturn]]
extern "C" {
#include "support/test.h"
}

using namespace std::chrono_literals;

/* Runs the statement, which must throw an Exception, and gives a copy of that. */
#define thrown(Exception, statement) catch_as<Exception>([&] { statement; }, __FILE__, __LINE__)

template <class Exception>
Exception catch_as(const std::function<void()> &statement, const char *file, int line)
{
    try {
        statement();
    } catch (const Exception &exception) {
        return exception;
    }
    requirement_failed("it throws", file, line);
}

inline int square(int number)
{
    if (number < 0)
        throw std::domain_error("negative: " + std::to_string(number));
    return number * number;
}

inline void pass(gate at)
{
    gate_pass(at);
}

/* The numbers from 0 on, for ever. It throws on the way to `fails_at`. */
struct naturals {
    struct iterator {
        int operator*() const
        {
            return value;
        }
        void operator++()
        {
            if (++value == fails_at)
                throw std::length_error("the input has failed");
        }
        bool operator!=(std::nullptr_t) const
        {
            return true;
        }
        int value;
        int fails_at;
    };

    iterator begin() const
    {
        return {0, fails_at};
    }
    std::nullptr_t end() const
    {
        return nullptr;
    }
    int fails_at;
};

/* The pool has one worker. */
template <class Pool> void check_waiting_and_cancelling(Pool &pool)
{
    gate at = gate_new();
    covey::future<void> running = pool.submit(pass, at);
    covey::future<int> queued = pool.submit(square, 3);
    gate_await(at, 1);
    require(queued.wait_for(0s) == std::future_status::timeout);
    require(queued.wait_until(std::chrono::system_clock::now() + 1ms) ==
            std::future_status::timeout);
    require(!pool.wait_for(1ms) && !running.cancel() && queued.cancel());
    require(thrown(covey::error, queued.get()).status() == COVEY_ECANCELLED);
    require(!queued.valid());
    require(thrown(std::future_error, queued.get()).code() == std::future_errc::no_state);
    gate_open(at);
    require(running.wait_for(std::chrono::hours::max()) == std::future_status::ready);
    require(!running.stop());

    at = gate_new();
    running = pool.submit(
        [](gate started) {
            require(covey::this_task::worker() == 0);
            gate_arrive(started);
            eventually(covey::this_task::stopping());
        },
        at);
    gate_await(at, 1);
    require(running.stop());
    require(thrown(covey::error, running.get()).status() == COVEY_ESTOPPED);
    require(covey::this_task::worker() == -1 && !covey::this_task::stopping());

    queued = pool.submit(square, 4);
    pool.shutdown();
    require(queued.get() == 16);
    require(thrown(covey::error, pool.submit(square, 1)).status() == COVEY_ECLOSED);
}

template <class Pool> void check_maps(Pool &pool)
{
    std::vector<int> numbers(3000);
    std::iota(numbers.begin(), numbers.end(), 0);
    auto squares = pool.map(square, numbers);
    std::vector<int> got(squares.begin(), squares.end());
    std::vector<int> wanted;
    std::transform(numbers.begin(), numbers.end(), std::back_inserter(wanted), square);
    require(got == wanted);

    numbers = {2, -1, 3};
    auto partial = pool.map(square, numbers);
    auto position = partial.begin();
    require(*position == 4);
    assert_contains(thrown(std::domain_error, ++position).what(), "negative: -1");
    require(*partial.begin() == 9);

    std::vector<int> outcomes(3);
    for (auto &[index, result] : pool.map_completed(square, numbers)) {
        try {
            outcomes[index] = result.get();
        } catch (const std::domain_error &) {
            outcomes[index] = -1;
        }
    }
    require((outcomes == std::vector{4, -1, 9}));

    int count = 0;
    auto read_until = [&](int end, int fails_at) {
        count = 0;
        for (int each : pool.map(square, naturals{fails_at})) {
            require(each == square(count));
            if (++count == end)
                break;
        }
    };
    read_until(10, -1);
    thrown(std::length_error, read_until(10, 5));
    require(count == 5);
    auto cut_short = pool.map(square, naturals{1});
    thrown(std::length_error, ++cut_short.begin());
    require(cut_short.begin() == cut_short.end());

    std::string joined;
    for (auto &word : pool.map([](const std::string &text) { return text + "!"; },
                               std::vector<std::string>{"a", std::string(300, 'b')}))
        joined += word;
    require(joined == "a!" + std::string(300, 'b') + "!");
}

template <class Pool> void check_dependents(Pool &pool)
{
    gate at = gate_new();
    covey::future<void> opened = pool.submit(pass, at);
    covey::shared_future<std::string> name = pool.submit([] { return std::string("sum"); });
    std::vector<covey::future<int>> parts;
    for (int i = 1; i <= 3; i++)
        parts.push_back(pool.submit(square, i));
    covey::future<std::string> line = pool.submit_after(
        [](const std::string &label, char sign, const std::vector<int> &all) {
            return label + sign + std::to_string(all[0] * 100 + all[1] * 10 + all[2]);
        },
        name, std::move(opened), '=', std::move(parts));
    require(line.wait_for(1ms) == std::future_status::timeout);
    gate_open(at);
    require(line.get() == "sum=149" && name.get() == "sum");

    covey::future<int> chain = pool.submit(square, -2);
    for (int i = 0; i < 3; i++)
        chain = pool.submit_after(square, std::move(chain));
    pool.shutdown(); // ThreadSanitizer cannot see that a worker may free an exception last
    assert_contains(thrown(std::domain_error, chain.get()).what(), "negative: -2");
}

inline long fibonacci(int n)
{
    if (n < 2)
        return n;
    auto [a, b] = covey::join([=] { return fibonacci(n - 1); }, [=] { return fibonacci(n - 2); });
    return a + b;
}

/* Gives a floating-point sum, which depends on the order of its terms. */
template <class Pool> double check_loops(Pool &pool)
{
    std::vector<int> numbers(1000);
    std::iota(numbers.begin(), numbers.end(), 0);
    auto square_in_place = [](int &number) { number = square(number); };
    pool.for_each(numbers, square_in_place);
    for (size_t i = 0; i < numbers.size(); i++)
        require(numbers[i] == square(int(i)));
    require(pool.reduce(numbers, 0L, [](int number) { return number; }) == 332833500);

    numbers.assign(1000, 1);
    numbers[700] = -7;
    assert_contains(thrown(std::domain_error, pool.for_each(numbers, square_in_place)).what(),
                    "negative: -7");
    require(pool.submit(fibonacci, 15).get() == 610);

    auto reciprocal = [](int i) { return 1.0 / (i + 1); };
    require(pool.reduce(0, 0.0, reciprocal) == 0 && pool.reduce(-1, 0.0, reciprocal) == 0);
    return pool.reduce(10000, 0.0, reciprocal);
}

#endif
