/* Lists the registered cases, and runs the chosen ones under cmocka. */
#include "support/test.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#define EXIT_SKIPPED 77

const struct backend *backend;

static struct test_case *cases;
static struct test_case **last_link = &cases;

struct tally {
    int chosen;
    int passed;
    int failed;
};

struct run {
    const struct test_case *test;
    bool passed;
};

/* cmocka's handlers for these jump to the case's own stack, which is wrong in any other thread. */
static const int fault_signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
static struct sigaction handlers_before_cmocka[COUNT(fault_signals)];

/* The sanitizers look for these two. */
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}

const char *__tsan_default_options(void)
{
    return "allocator_may_return_null=1:halt_on_error=1:die_after_fork=0:atexit_sleep_ms=0";
}

void register_case(struct test_case *test)
{
    *last_link = test;
    last_link = &test->next;
}

void requirement_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s (last error: %s)\n", file, line, condition,
            covey_last_error());
    abort();
}

int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return COVEY_SECONDS(now.tv_sec) + now.tv_nsec;
}

void sleep_ns(int64_t duration)
{
    struct timespec left = {duration / COVEY_SECONDS(1), duration % COVEY_SECONDS(1)};
    while (nanosleep(&left, &left) != 0)
        continue;
}

static void run_body(void **state)
{
    struct run *run = *state;
    for (size_t i = 0; i < COUNT(fault_signals); i++)
        sigaction(fault_signals[i], &handlers_before_cmocka[i], NULL);
    struct holdings before = take_holdings();
    run->test->run();
    /* Another library's transport opens descriptors and starts threads as it sees fit. */
    if (!backend || backend->traits & LOCAL)
        await_holdings(before);
    run->passed = true;
}

static bool is_chosen(const char *name, char **patterns)
{
    for (; *patterns; patterns++) {
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    }
    return false;
}

/* Prints or runs one case on `backend`. */
static void visit(const struct test_case *test, char **arguments, struct tally *tally)
{
    char name[256];
    snprintf(name, sizeof name, "%s%s%s", backend ? backend->name : "", backend ? "/" : "",
             test->name);
    if (strcmp(arguments[0], "--list") == 0) {
        puts(name);
        tally->chosen++;
        tally->passed++;
    } else if (is_chosen(name, arguments)) {
        struct run run = {test, false};
        const struct CMUnitTest one[] = {{name, run_body, NULL, NULL, &run}};
        gates_init();
        tally->chosen++;
        tally->failed += cmocka_run_group_tests_name(name, one, NULL, NULL) != 0;
        tally->passed += run.passed;
    }
}

int run_cases(int argc, char **argv, const struct backend *backends, size_t count)
{
    if (argc < 2) {
        fprintf(stderr, "usage: %s --list | CASE...\n", argv[0]);
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for (size_t i = 0; i < COUNT(fault_signals); i++)
        sigaction(fault_signals[i], NULL, &handlers_before_cmocka[i]);

    struct tally tally = {0};
    for (const struct test_case *test = cases; test; test = test->next) {
        backend = NULL;
        if (!test->needs)
            visit(test, argv + 1, &tally);
        for (size_t i = 0; test->needs && i < count; i++) {
            backend = &backends[i];
            if ((test->needs & ~(backend->traits | ANY_POOL)) == 0)
                visit(test, argv + 1, &tally);
        }
    }
    if (!tally.chosen)
        fprintf(stderr, "%s: no such case\n", argv[0]);
    if (tally.failed || !tally.chosen)
        return EXIT_FAILURE;
    return tally.passed ? EXIT_SUCCESS : EXIT_SKIPPED;
}
