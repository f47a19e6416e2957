/*
 * What a test file includes: cmocka, the way to define a case, and the back end under test.
 *
 * cmocka's assertions belong to the thread that runs the case. Tasks, callbacks, other threads and
 * other processes use require(). After each case the runner checks that no process, thread or
 * descriptor is left.
 */
#ifndef COVEY_TEST_H
#define COVEY_TEST_H

#include "support/gate.h"
#include "support/host.h"
#include "support/leftovers.h"
#include "support/tasks.h"

#include <covey.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

/* How long to wait for something that must happen, on a machine that may be heavily loaded. */
#define PATIENCE COVEY_SECONDS(40)

/* How long to watch for something that must not happen. */
#define A_MOMENT COVEY_MS(20)

/* What glibc 2.28 lacks. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#define gettid() ((pid_t)syscall(SYS_gettid))

/* What covey reports of exit(code) in a process that may be `forked`: musl does not pass it on. */
#ifdef __GLIBC__
#define REPORTED_EXIT(code, forked) (code)
#else
#define REPORTED_EXIT(code, forked) ((forked) ? 255 : (code))
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#endif

/* What a back end can do, and what a case needs of one. */
enum trait {
    ANY_POOL = 1 << 0,      /* every back end has this one */
    ISOLATES = 1 << 1,      /* workers are processes, which can crash and be killed */
    SHARES_MEMORY = 1 << 2, /* workers are threads of this process */
    LOCAL = 1 << 3,         /* covey_pool_new() makes it, with exactly the workers asked for */
    FORKS = 1 << 4,         /* workers are copies of this process */
    EXECS = 1 << 5          /* workers are fresh runs of this program */
};

struct backend {
    const char *name;
    unsigned traits;
    /* Makes a pool with these options, whose `kind` and `start` are left at their defaults. */
    int (*pool_new)(covey_pool **pool, const covey_pool_options *options);
};

/* Threads, processes by fork and processes by exec. */
extern const struct backend local_backends[3];

/* The back end of the running case; NULL in a TEST(). */
extern const struct backend *backend;

struct test_case {
    const char *name;
    unsigned needs;
    void (*run)(void);
    struct test_case *next;
};

void register_case(struct test_case *test);

/* Defines a case that runs as "BACKEND/name" on each back end that has all the traits `needs`. */
#define POOL_TEST(name, needs)                                                                     \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static struct test_case test = {#name, (needs), (name), NULL};                             \
        register_case(&test);                                                                      \
    }                                                                                              \
    static void name(void)

/* Defines a case that runs once, with no back end. */
#define TEST(name) POOL_TEST(name, 0)

/*
 * The body of main(). "--list" prints the cases; other arguments are names of cases to run, or
 * shell patterns. Returns 0, 1 if one failed, or 77 if all were skipped.
 */
int run_cases(int argc, char **argv, const struct backend *backends, size_t count);

/* An assertion for any thread or process: it says what failed and aborts. */
#define require(condition)                                                                         \
    ((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
_Noreturn void requirement_failed(const char *condition, const char *file, int line);

/* Polls, in any thread, for a change that no event announces. Aborts when patience runs out. */
#define eventually(condition)                                                                      \
    for (int64_t started_ = now_ns(); !(condition); sleep_ns(COVEY_MS(1)))                         \
    (now_ns() - started_ < PATIENCE ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))

int64_t now_ns(void);
void sleep_ns(int64_t duration);

/* Assertions on a call's status, which show covey_last_error() when they fail. */
#define assert_status(call, status) check_status((call), (status), #call, __FILE__, __LINE__)
#define assert_ok(call) assert_status(call, COVEY_OK)
#define assert_contains(text, part) check_contains((text), (part), __FILE__, __LINE__)
#define assert_refused(call, status, cause)                                                        \
    (assert_status(call, status), assert_contains(covey_last_error(), cause))

/* These wait for a future and free it: its status, and a part of its message or its result. */
#define assert_ends(future, status, cause)                                                         \
    check_end((future), (status), (cause), __FILE__, __LINE__)
#define assert_succeeds(future) assert_ends(future, COVEY_OK, "")
#define assert_gives(future, data, size) check_result((future), (data), (size), __FILE__, __LINE__)
#define take_number(future) checked_number((future), __FILE__, __LINE__)

void check_status(int status, int wanted, const char *call, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
void check_end(covey_future *future, int wanted, const char *cause, const char *file, int line);
void check_result(covey_future *future, const void *data, size_t size, const char *file, int line);
int64_t checked_number(covey_future *future, const char *file, int line);

/* The calls below assert that they succeed. */

/* Pools on the back end under test. Without the trait LOCAL, one may have more workers. */
covey_pool *new_pool(int workers);
covey_pool *new_pool_with(const covey_pool_options *options);
covey_pool *new_pool_with_init(int workers, covey_init_fn *init, const void *arg, size_t size);

covey_future *submit(covey_pool *pool, covey_fn *fn, const void *arg, size_t size);
covey_future *submit_with(covey_pool *pool, covey_fn *fn, const void *arg, size_t size,
                          const covey_submit_options *options);
covey_future *submit_number(covey_pool *pool, covey_fn *fn, int64_t number);

/* Submits `fn` with a gate as its argument, and waits until it has arrived there. */
covey_future *start_at(covey_pool *pool, covey_fn *fn, struct gate gate);

/* Holds every worker in a task until the gate that it returns is opened. */
struct gate occupy(covey_pool *pool);

covey_pool_report stats_of(covey_pool *pool);

/* Waits for the future to end, and keeps it. */
covey_future_report report_of(covey_future *future);

#endif
