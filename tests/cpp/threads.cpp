/* covey::thread_pool. */
#include "support.hpp"

#include <csignal>
#include <list>

namespace
{

/* A move-only object that counts how many of its kind exist, those moved from too. */
struct counted {
    explicit counted(int number) : value(std::make_unique<int>(number))
    {
        alive++;
    }
    counted(counted &&other) noexcept : value(std::move(other.value))
    {
        alive++;
    }
    ~counted()
    {
        alive--;
    }

    std::unique_ptr<int> value;
    static inline std::atomic<int> alive{0};
};

/* It is no std::exception. */
struct mishap {
    std::shared_ptr<int> detail;
};

int open_box(const counted &box)
{
    return *box.value;
}

std::atomic<int> started_workers;
std::atomic<int> ended_workers;

} // namespace

TEST(threads_wait_and_cancel)
{
    covey::thread_pool pool(1);
    check_waiting_and_cancelling(pool);
}

TEST(threads_map)
{
    covey::thread_pool pool(2);
    check_maps(pool);
}

TEST(threads_wait_for_other_futures)
{
    covey::thread_pool pool(2);
    check_dependents(pool);
}

TEST(threads_take_any_callable_and_result)
{
    covey::thread_pool pool(2);
    int local = 1;
    int &same = pool.submit([](int &number) -> int & { return ++number; }, std::ref(local)).get();
    require(&same == &local && local == 2);

    auto moved = pool.submit([box = counted(7)]() mutable { return std::move(box); });
    require(*moved.get().value == 7);
    require(pool.submit(&std::string::size, std::string("four")).get() == 4);

    struct alignas(64) wide {
        int numbers[100];
    };
    wide given{};
    given.numbers[99] = 5;
    auto is_whole = [](const wide &copy) {
        return reinterpret_cast<uintptr_t>(&copy) % 64 == 0 && copy.numbers[99] == 5;
    };
    require(pool.submit(is_whole, given).get());
    pool.shutdown();
    require(counted::alive == 0);
}

TEST(an_exception_arrives_as_itself)
{
    covey::thread_pool pool(1);
    auto detail = std::make_shared<int>(0);
    auto from_copied = [&] { throw mishap{detail}; };
    auto from_attached = [box = counted(1), &detail]() -> int { throw mishap{detail}; };
    require(thrown(mishap, pool.submit(from_copied).get()).detail == detail);
    require(thrown(mishap, pool.submit(std::move(from_attached)).get()).detail == detail);

    covey::shared_future<void> failed = pool.submit(from_copied);
    covey::future<int> dependent = pool.submit_after(square, failed, 2);
    pool.submit(from_copied); // nobody asks for this one
    pool.shutdown();
    require(thrown(mishap, dependent.get()).detail == detail);
    require(thrown(mishap, failed.get()).detail == detail);
    failed = {};
    require(detail.use_count() == 1);
    require(pool.stats().failed == 5);
}

TEST(a_closure_is_destroyed_once_however_its_task_ends)
{
    covey::thread_pool pool(1);
    covey::future<int> ran = pool.submit(open_box, counted(1));
    ran.wait();
    require(counted::alive == 0);

    gate at = gate_new();
    covey::future<counted> stopped = pool.submit([at] { return gate_pass(at), counted(2); });
    gate_await(at, 1);
    covey::future<int> cancelled = pool.submit(open_box, counted(3));
    require(counted::alive == 1 && cancelled.cancel() && counted::alive == 0);

    pool.submit(open_box, counted(4));
    covey::future<int> given_up = pool.submit(open_box, counted(5));
    require(stopped.stop());
    assert_status(covey_pool_shutdown(pool.native_handle(), COVEY_SHUTDOWN_CANCEL, 0),
                  COVEY_ETIMEDOUT);
    require(counted::alive == 0);
    thrown(covey::error, pool.submit(open_box, counted(6)));
    gate_open(at);
    pool.shutdown();
    require(thrown(covey::error, stopped.get()).status() == COVEY_ESTOPPED);
    require(counted::alive == 0);
}

TEST(cancels_race_with_starts)
{
    covey::thread_pool pool(2);
    for (int i = 0; i < 2000; i++) {
        covey::future<int> future = pool.submit(open_box, counted(i));
        if (i % 3 != 0 && !future.cancel())
            require(future.get() == i);
    }
    pool.shutdown();
    require(counted::alive == 0);
}

TEST(a_map_leaves_a_containers_items_in_place_and_copies_others)
{
    covey::thread_pool pool(2);
    std::list<counted> boxes;
    boxes.emplace_back(1);
    require(*pool.map([](counted &box) { return &box; }, boxes).begin() == &boxes.front());

    struct words {
        std::istream_iterator<std::string> begin()
        {
            return {text};
        }
        std::istream_iterator<std::string> end()
        {
            return {};
        }
        static size_t size()
        {
            return 6;
        }
        std::istringstream text{"each of these overwrites the last"};
    };
    std::string joined;
    auto same = [](const std::string &each) -> const std::string & { return each; };
    for (std::string &word : pool.map(same, words()))
        joined += word;
    require(joined == "eachoftheseoverwritesthelast");
}

TEST(a_dropped_map_waits_for_the_tasks_that_run_and_cancels_the_rest)
{
    covey::thread_pool pool(1);
    gate at = gate_new();
    int finished = 0;
    auto hold = [&](int) {
        gate_pass(at);
        sleep_ns(A_MOMENT);
        finished++;
    };
    {
        auto dropped = pool.map_completed(hold, naturals{-1});
        gate_await(at, 1);
        gate_open(at);
    }
    require(finished == gate_arrivals(at));

    pool.resize(0);
    covey_pool_report before = pool.stats();
    (void)pool.map_completed(hold, naturals{-1});
    require(pool.stats().cancelled > before.cancelled && pool.stats().queued == 0);
}

TEST(threads_have_options)
{
    covey::pool_options options;
    options.workers = 2;
    options.init = [] { started_workers++; };
    options.fini = []() noexcept { ended_workers++; };
    {
        covey::thread_pool pool(options);
        covey::task_options limited;
        limited.time_limit = 1ms;
        auto slow = pool.submit(limited, [] { eventually(covey::this_task::stopping()); });
        require(thrown(covey::error, slow.get()).status() == COVEY_EOVERTIME);
        limited.retries = 1;
        assert_contains(thrown(covey::error, pool.submit(limited, square, 1)).what(), "retries");
        eventually(started_workers == 2);
    }
    require(ended_workers == 2);

    options.init = [] { throw std::runtime_error("no licence"); };
    covey::thread_pool broken(options);
    assert_contains(thrown(covey::error, broken.submit(square, 1).get()).what(), "no licence");
    require(thrown(covey::error, covey::thread_pool(SIZE_MAX / 2)).status() == COVEY_ETOOBIG);
}

TEST(threads_loop_and_reduce)
{
    covey::thread_pool one(1);
    covey::thread_pool three(3);
    require(check_loops(one) == check_loops(three));

    auto letter = [](int i) { return std::string(1, char('a' + i % 26)); };
    std::string wanted;
    for (int i = 0; i < 300; i++)
        wanted += letter(i);
    require(three.reduce(300, std::string(), letter) == wanted);
}

TEST(no_exception_unwinds_through_a_loop)
{
    covey::thread_pool pool(2);
    sigset_t before, after;
    pthread_sigmask(SIG_BLOCK, nullptr, &before);
    for (int i = 0; i < 100; i++) // in some of these, the caller runs the range
        thrown(mishap, pool.for_each(2, [](int) { throw mishap(); }));
    pthread_sigmask(SIG_BLOCK, nullptr, &after);
    require(sigismember(&before, SIGINT) == sigismember(&after, SIGINT));

    auto in_caller_only = [](int, int) -> int {
        return covey::this_task::worker() < 0 ? throw mishap() : 0;
    };
    thrown(mishap, (void)pool.reduce(10, 0, square, in_caller_only));
    pool.shutdown();
}

/* The cancellation is never let through, since AddressSanitizer cannot follow its unwinding. */
TEST(a_loop_postpones_the_cancellation_of_its_caller)
{
    covey::thread_pool pool(1);
    pthread_cancel(pthread_self());
    int sum = pool.reduce(3, 0, square, [](int a, int b) { return pthread_testcancel(), a + b; });
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    require(sum == 5 && state == PTHREAD_CANCEL_ENABLE);
}

TEST(a_join_throws_the_first_exception_and_its_task_may_go_on)
{
    auto attempt = [] {
        auto fail = [] { throw mishap(); };
        thrown(mishap, covey::join(fail, [] { return square(-1); }));
        thrown(mishap, covey::join([] { return counted(1); }, fail));
        return covey::join([] {}, [] { return counted(2); }).second;
    };
    require(*attempt().value == 2);
    covey::thread_pool pool(2);
    require(*pool.submit(attempt).get().value == 2);
    pool.shutdown();
    require(counted::alive == 0);
}
