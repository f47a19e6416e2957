/* covey::process_pool, with workers from a fork and from a fresh run. */
#include "support.hpp"

#include <csignal>
#include <cstdlib>
#include <dlfcn.h>

namespace
{

covey::process_pool new_processes(int workers, covey::pool_options options = {})
{
    options.workers = workers;
    options.start = backend->traits & FORKS ? COVEY_START_FORK : COVEY_START_EXEC;
    return covey::process_pool(options);
}

struct point {
    double x;
    char label[12];
    std::optional<int> weight;
    const int fixed;
};

/* It has no default constructor. */
struct person {
    explicit person(std::string given) : name(std::move(given))
    {
    }
    std::string name;
};

/* It writes a count of its choice, and is read as a vector. */
struct liar {
    size_t count;
};

template <class T> T echo(T value)
{
    return value;
}

struct custom_error : std::out_of_range {
    using std::out_of_range::out_of_range;
};

void fail_in_way(int way)
{
    switch (way) {
    case 0:
        throw custom_error("100%s of it");
    case 1:
        throw std::system_error(EACCES, std::system_category(), "open");
    case 2:
        throw std::filesystem::filesystem_error("copy", "from here", "to there",
                                                std::make_error_code(std::errc::file_exists));
    case 3:
        throw std::bad_alloc();
    case 4:
        throw std::bad_optional_access();
    case 5:
        throw std::ios_base::failure("read");
    case 6:
        throw std::future_error(std::future_errc::broken_promise);
    case 7:
        throw std::runtime_error("");
    default:
        throw way;
    }
}

/* What fail_in_way() throws, here or through a pool, must be an Exception with the same text. */
template <class Exception> Exception check_exception(covey::process_pool &pool, int way)
{
    std::string text = thrown(Exception, fail_in_way(way)).what();
    try {
        pool.submit(fail_in_way, way).get();
    } catch (const Exception &exception) {
        require(exception.what() == text);
        return exception;
    }
    abort();
}

int initialized;

} // namespace

template <> struct covey::codec<person> {
    static void write(writer &out, const person &value)
    {
        out.write(value.name);
    }
    static person read(reader &in)
    {
        return person(in.read<std::string>());
    }
};

template <> struct covey::codec<liar> {
    static void write(writer &out, const liar &value)
    {
        out.write(value.count, 1, 2);
    }
    static liar read(reader &in)
    {
        return {in.read<std::vector<int>>().size()};
    }
};

POOL_TEST(processes_wait_and_cancel, ISOLATES)
{
    auto pool = new_processes(1);
    check_waiting_and_cancelling(pool);
}

POOL_TEST(processes_map, ISOLATES)
{
    auto pool = new_processes(2);
    check_maps(pool);
}

POOL_TEST(processes_wait_for_other_futures, ISOLATES)
{
    covey::thread_pool threads(1);
    auto pool = new_processes(2);
    require(pool.submit_after(square, threads.submit(square, 2)).get() == 16);
    require(
        threads.submit_after(echo<std::string>, pool.submit(echo<std::string>, std::string("a")))
            .get() == "a");
    auto object = threads.submit(echo<std::string>, std::string("a"));
    require(
        thrown(covey::error, pool.submit_after(echo<std::string>, std::move(object))).status() ==
        COVEY_ENOTSUP);
    check_dependents(pool);
}

POOL_TEST(processes_loop_and_reduce, ISOLATES)
{
    auto pool = new_processes(2);
    covey::thread_pool threads(1);
    require(check_loops(pool) == threads.reduce(10000, 0.0, [](int i) { return 1.0 / (i + 1); }));
    auto crash = thrown(covey::error, pool.for_each(1, [](int) { abort(); }));
    require(crash.status() == COVEY_ECRASHED && crash.signal() == SIGABRT);
}

POOL_TEST(values_travel_both_ways, ISOLATES)
{
    auto pool = new_processes(1);
    using nested = std::tuple<std::vector<std::optional<std::string>>, std::vector<bool>,
                              std::pair<std::u16string, std::vector<std::tuple<>>>,
                              std::array<std::vector<double>, 2>, std::filesystem::path>;
    nested value{
        {std::string("a\0b", 3), std::nullopt, ""}, {true, false}, {u"wide", {{}, {}}}, {}, "a/b"};
    for (size_t size : {0UL, 15UL, 1UL << 18}) {
        std::get<3>(value)[1].assign(size, 0.5);
        require(pool.submit(echo<nested>, value).get() == value);
    }
    auto describe = [](const point &at, const std::vector<person> &people, std::string_view end) {
        return person(at.label + people.at(1).name + std::to_string(*at.weight + at.fixed) +
                      std::string(end));
    };
    std::vector people{person("Ada"), person("Bo")};
    require(pool.submit(describe, point{1, "for ", 2, 3}, people, std::string(".")).get().name ==
            "for Bo5.");
}

POOL_TEST(a_function_may_be_in_another_library, ISOLATES)
{
    auto pool = new_processes(1);
    auto in_libc = reinterpret_cast<int (*)(int)>(dlsym(RTLD_NEXT, "abs"));
    require(pool.submit(in_libc, -1).get() == 1);
    require(*pool.map(in_libc, std::vector{-2}).begin() == 2);
    assert_contains(thrown(covey::error, pool.submit(decltype(in_libc)(), -1)).what(), "null");

    void *library;
    auto loaded_later = reinterpret_cast<void (*)()>(load_task(PLUGIN, &library));
    assert_contains(thrown(std::runtime_error, pool.submit(loaded_later).get()).what(),
                    "lacks the library");
    dlclose(library);
}

POOL_TEST(standard_exceptions_keep_their_type_and_text, ISOLATES)
{
    auto pool = new_processes(1);
    check_exception<std::out_of_range>(pool, 0);
    require(check_exception<std::system_error>(pool, 1).code() ==
            std::error_code(EACCES, std::system_category()));
    auto of_files = check_exception<std::filesystem::filesystem_error>(pool, 2);
    require(of_files.path1() == "from here" && of_files.path2() == "to there");
    require(of_files.code() == std::errc::file_exists);
    check_exception<std::runtime_error>(pool, 7);
    check_exception<std::bad_alloc>(pool, 3);
    check_exception<std::bad_optional_access>(pool, 4);
    check_exception<std::ios_base::failure>(pool, 5);
    require(check_exception<std::future_error>(pool, 6).code() == std::future_errc::broken_promise);
    assert_contains(thrown(covey::error, pool.submit(fail_in_way, 8).get()).what(),
                    "not a std::exception");
    require(pool.stats().failed == 9 && pool.stats().restarts == 0);
}

POOL_TEST(a_crash_or_a_limit_throws_an_error, ISOLATES)
{
    covey::pool_options options;
    options.init = [] { initialized = 3; };
    auto pool = new_processes(1, options);
    auto crash = thrown(covey::error, pool.submit([] { abort(); }).get());
    require(crash.status() == COVEY_ECRASHED && crash.signal() == SIGABRT);
#ifndef SANITIZED
    assert_contains(crash.backtrace().c_str(), "covey::detail::call_entry<");
#endif
    require(thrown(covey::error, pool.submit([] { _exit(3); }).get()).exit_code() == 3);

    covey::task_options limited;
    limited.time_limit = 10ms;
    require(thrown(covey::error, pool.submit(limited, pass, gate_new()).get()).status() ==
            COVEY_EOVERTIME);
    require(pool.submit([] { return initialized; }).get() == 3);
}

POOL_TEST(the_owner_checks_what_a_worker_sends, FORKS)
{
    auto pool = new_processes(1);
    auto lie = [](size_t count) { return liar{count}; };
    require(pool.submit(lie, size_t{2}).get().count == 2);
    for (size_t count : {size_t{1}, size_t{3}, SIZE_MAX, SIZE_MAX / 4 + 3})
        assert_contains(thrown(covey::error, pool.submit(lie, count).get()).what(), "malformed");
}

TEST(a_reader_refuses_every_message_that_is_cut_short)
{
    using value = std::vector<std::optional<std::string>>;
    char bytes[64];
    covey::writer out(bytes, sizeof bytes);
    out.write(value{"one", std::nullopt, "three"});
    for (size_t size = 0; size < out.size(); size++) {
        std::vector<char> exact(bytes, bytes + size); // so that AddressSanitizer sees an overrun
        thrown(covey::error, covey::reader(exact.data(), size).read<value>());
    }
    require(covey::reader(bytes, out.size()).read<value>().at(2) == "three");
    thrown(covey::error, covey::reader("\2", 1).read<bool>());
    size_t endless = SIZE_MAX;
    thrown(covey::error, covey::reader(&endless, sizeof endless).read<std::vector<std::tuple<>>>());
}
