/*
 * What must not compile. Each line with a comment must be refused by a static_assert with those
 * words. A compiler reports a refused type only once, so no two lines use the same.
 */
#include <covey.hpp>

#include <map>

struct with_pointer {
    int size;
    char name[40];
    const long *data;
};

struct with_required_member {
    struct id {
        explicit id(int);
    } key;
    const char *name;
};

struct with_nested_view {
    struct {
        int line;
        std::u16string_view text;
    } inner;
};

struct with_reference {
    int &counter;
};

struct with_string {
    std::string name;
};

struct with_state {
    void operator()() const;
    int state;
};

void refused(covey::process_pool &pool, covey::thread_pool &threads, int number,
             std::vector<short> &all)
{
    auto take = [](auto &&) {};
    pool.submit([&] { return number; });                      // without captures
    pool.submit([number] { return number; });                 // without captures
    pool.submit(with_state{});                                // without captures
    pool.submit(std::function<void()>());                     // without captures
    (void)pool.map([number](short) { return number; }, all);  // without captures
    pool.submit(take, &number);                               // address leads nowhere
    pool.submit(take, "text");                                // address leads nowhere
    pool.submit(take, std::string_view());                    // address leads nowhere
    pool.submit(take, std::ref(number));                      // address leads nowhere
    pool.submit(take, all.begin());                           // address leads nowhere
    pool.submit(take, [&] { return number; });                // address leads nowhere
    pool.submit(take, std::vector<std::optional<float *>>()); // address leads nowhere
    pool.submit(take, with_pointer{});                        // address leads nowhere
    pool.submit(take, std::vector<with_required_member>());   // address leads nowhere
    pool.submit(take, with_nested_view{});                    // address leads nowhere
    pool.submit(take, with_reference{number});                // address leads nowhere
    pool.submit([] { return L"text"; });                      // address leads nowhere
    pool.submit([] { return std::error_code(); });            // address leads nowhere
    pool.submit(take, with_string{});                         // specialize covey::codec
    pool.submit([] { return std::map<int, int>(); });         // specialize covey::codec
    pool.for_each(3, [&](int i) { number += i; });            // without captures
    covey::future<int> input = threads.submit([] { return 1; });
    threads.submit_after(take, input); // one reader
    auto half = [](int i) { return i / 2.0; };
    (void)threads.reduce(3, 0, half); // identity such as 0.0
}
