/* Where a task died or overran, its limit on memory, and its grace before a kill. */
#include "support/test.h"

#include <covey/ipc.h>

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

/* A frame of its own, under its own name, whatever the optimizer does. */
#if defined(__clang__)
#define FRAME __attribute__((noinline, optnone, no_sanitize("address", "undefined"))) static
#else
#define FRAME __attribute__((noipa, optimize("O0"), no_sanitize("address", "undefined"))) static
#endif

#ifdef __GLIBC__
#define assert_calls(text, caller) assert_contains(text, caller)
#else
#define assert_calls(text, caller) ((void)0) /* musl has no unwinder */
#endif

enum fault {
    STRAY_WRITE,
    NULL_CALL,
    OVERFLOW,
    CORRUPT_HEAP,
    CORRUPT_STACK
};

static int *volatile nowhere;
static void (*volatile nothing)(void);
static volatile bool forever = true;

FRAME void write_to_nowhere(void)
{
    *nowhere = 1;
}

FRAME void call_nothing(void)
{
    nothing();
}

FRAME int recurse(int depth) // NOLINT(misc-no-recursion): it is to overflow its stack
{
    volatile char room[256] = {0};
    return forever ? recurse(depth + 1) + room[0] : 0;
}

/* The abort comes from inside free(), with the heap in ruins. */
FRAME void corrupt_the_heap(void)
{
    char *volatile block = malloc(4000);
    char *volatile next = malloc(4000);
    for (volatile size_t i = 0; i < 4100; i++)
        block[i] = (char)0xff;
    free(next);
    free(block);
    abort();
}

FRAME void corrupt_the_stack(void)
{
    void *volatile *frame = __builtin_frame_address(0);
    frame[0] = frame[1] = (void *)0x10;
    *nowhere = 1;
}

FRAME TASK(commit_fault)
{
    prctl(PR_SET_DUMPABLE, 0);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    int64_t fault = number_in(arg);
    if (fault == STRAY_WRITE)
        write_to_nowhere();
    else if (fault == NULL_CALL)
        call_nothing();
    else if (fault == OVERFLOW)
        recurse(0);
    else if (fault == CORRUPT_HEAP)
        corrupt_the_heap();
    else
        corrupt_the_stack();
    return 0;
}

/* Valid until the next call. */
static const char *backtrace_of(covey_future *future, int status, const char *cause)
{
    static char text[32768];
    report_of(future);
    snprintf(text, sizeof text, "%s", covey_future_backtrace(future));
    assert_ends(future, status, cause);
    return text;
}

static const char *crash(covey_pool *pool, enum fault fault)
{
#ifdef SANITIZED
    const char *cause = ""; /* the sanitizer has the last word */
#else
    const char *cause = fault == CORRUPT_HEAP ? "was killed by SIG" : "SIGSEGV";
#endif
    return backtrace_of(submit_number(pool, commit_fault, fault), COVEY_ECRASHED, cause);
}

POOL_TEST(a_crash_shows_its_frames_with_their_static_functions, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    const char *text = crash(pool, STRAY_WRITE);
    assert_contains(text, "#0 write_to_nowhere (/");
    assert_contains(text, "+0x");
    assert_calls(text, "\n#1 commit_fault (/");
    assert_null(strstr(text, " main "));

    text = crash(pool, NULL_CALL);
    assert_contains(text, "#0 ?? (0x0)\n");
    assert_calls(text, "\n#1 call_nothing (");
    assert_calls(text, "\n#2 commit_fault (");
    covey_pool_free(pool);
}

#ifndef SANITIZED

POOL_TEST(an_overflow_or_a_corrupt_heap_or_stack_still_shows_where, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    const char *text = crash(pool, OVERFLOW);
    assert_contains(text, "#0 recurse (");
    assert_calls(text, " times\n");
    assert_contains(crash(pool, CORRUPT_STACK), "#0 corrupt_the_stack (");
    assert_calls(crash(pool, CORRUPT_HEAP), " corrupt_the_heap (");
    covey_pool_free(pool);
}

#endif

FRAME TASK(crash_once)
{
    if (gate_arrive(gate_in(arg)) == 0)
        commit_fault(task, &(int64_t){STRAY_WRITE}, sizeof(int64_t));
    if (gate_is_open(gate_in(arg)))
        raise(SIGKILL);
    return 0;
}

POOL_TEST(only_the_last_attempts_crash_has_a_backtrace, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 1;
    for (int dies_again = 0; dies_again < 2; dies_again++) {
        struct gate gate = gate_new();
        if (dies_again)
            gate_open(gate);
        covey_future *future = submit_with(pool, crash_once, &gate, sizeof gate, &options);
        assert_string_equal(backtrace_of(future, dies_again ? COVEY_ECRASHED : COVEY_OK, ""), "");
    }
    covey_pool_free(pool);
}

POOL_TEST(other_outcomes_have_an_empty_backtrace, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    assert_string_equal(covey_future_backtrace(NULL), "");
    assert_string_equal(backtrace_of(submit_number(pool, task_square, 3), COVEY_OK, ""), "");
    assert_string_equal(backtrace_of(submit_number(pool, task_fail, 3), COVEY_EFAILED, ""), "");
    covey_future *future = start_at(pool, task_until_stopped, gate_new());
    assert_string_equal(covey_future_backtrace(future), "");
    assert_ok(covey_future_stop(future));
    assert_string_equal(backtrace_of(future, COVEY_ESTOPPED, ""), "");
    covey_pool_free(pool);
}

FRAME void spin_for_ever(void)
{
    while (forever) {
#ifdef SANITIZED
        sleep_ns(1); /* ThreadSanitizer holds a signal back until a call that it knows */
#endif
    }
}

FRAME TASK(hang_on)
{
    sigset_t all;
    sigfillset(&all);
    if (number_in(arg))
        sigprocmask(SIG_BLOCK, &all, NULL);
    spin_for_ever();
    return 0;
}

/* On a loaded machine a worker may not get to run in the time that it has for its stack. */
POOL_TEST(a_task_past_its_time_limit_shows_where_it_was, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = COVEY_MS(100);
    int64_t blocks = 0;
    eventually(strstr(backtrace_of(submit_with(pool, hang_on, &blocks, sizeof blocks, &options),
                                   COVEY_EOVERTIME, "time limit"),
                      " spin_for_ever ("));
    blocks = 1;
    assert_ends(submit_with(pool, hang_on, &blocks, sizeof blocks, &options), COVEY_EOVERTIME, "");
    covey_pool_free(pool);
}

/* It takes a number of MiB, and keeps them until its gate is open. */
struct growth {
    struct gate gate;
    size_t mib;
};

FRAME TASK(grow)
{
    const struct growth *growth = arg;
    size_t shared_size;
    const volatile char *shared = covey_task_shared(task, &shared_size);
    for (size_t i = 0; i < shared_size; i += 1024)
        (void)shared[i];
    gate_arrive(growth->gate);
    char *volatile memory = memset(malloc(growth->mib * MIB + 1), 1, growth->mib * MIB);
    gate_pass(growth->gate);
    free(memory);
    return 0;
}

POOL_TEST(a_task_past_its_memory_limit_is_killed_and_never_retried, ISOLATES)
{
    covey_pool_options pool_options = COVEY_POOL_OPTIONS_INIT;
    pool_options.workers = 1;
    pool_options.memory_limit = 64 * MIB;
    covey_pool *pool = new_pool_with(&pool_options);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = 3;
    struct growth growth = {gate_new(), 100};
    covey_future *future = submit_with(pool, grow, &growth, sizeof growth, &options);
    covey_future_report report = report_of(future);
    assert_int_equal(report.code, COVEY_ENOMEM);
    assert_int_equal(report.signal, SIGKILL);
    assert_int_equal(report.attempts, 1);
    assert_ends(future, COVEY_EFAILED, "memory limit of 64 MiB");
    assert_int_equal(stats_of(pool).failed, 1);
    assert_int_equal(stats_of(pool).submitted, 1);

    options.memory_limit = UINT64_MAX;
    growth.gate = gate_new();
    future = submit_with(pool, grow, &growth, sizeof growth, &options);
    gate_await(growth.gate, 2);
    assert_status(covey_future_result(future, 3 * A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(growth.gate);
    assert_succeeds(future);
    covey_pool_free(pool);
}

#ifndef SANITIZED /* their shadow memory is private */

POOL_TEST(shared_data_and_the_owners_pages_count_for_no_memory_limit, ISOLATES)
{
    char *volatile owners = memset(malloc(64 * MIB), 1, 64 * MIB);
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.memory_limit = 32 * MIB;
    assert_ok(covey_shared_new(&options.shared, pool, owners, 64 * MIB));
    struct growth growth = {gate_new(), 4};
    covey_future *future = submit_with(pool, grow, &growth, sizeof growth, &options);
    gate_await(growth.gate, 2);
    assert_status(covey_future_result(future, 3 * A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(growth.gate);
    assert_succeeds(future);
    growth = (struct growth){gate_new(), 40};
    assert_ends(submit_with(pool, grow, &growth, sizeof growth, &options), COVEY_EFAILED,
                "memory limit of 32 MiB");
    covey_shared_free(options.shared);
    covey_pool_free(pool);
    free(owners);
}

#endif

/* It arrives at its gate, and passes it after SIGTERM. */
static TASK(clean_up_on_sigterm)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    gate_arrive(gate_in(arg));
    require(sigwait(&signals, &(int){0}) == 0 && covey_task_stopping(task));
    gate_pass(gate_in(arg));
    return 0;
}

static covey_pool *pool_with_grace(int64_t grace_ns)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.grace_ns = grace_ns;
    return new_pool_with(&options);
}

POOL_TEST(a_stopped_task_may_clean_up_in_its_grace, ISOLATES)
{
    covey_pool *pool = pool_with_grace(10 * PATIENCE);
    for (int by_shutdown = 0; by_shutdown < 2; by_shutdown++) {
        struct gate gate = gate_new();
        covey_future *future = start_at(pool, clean_up_on_sigterm, gate);
        if (by_shutdown)
            covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, 0);
        else
            assert_ok(covey_future_stop(future));
        gate_await(gate, 2);
        assert_status(covey_future_result(future, A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
        gate_open(gate);
        assert_ends(future, COVEY_ESTOPPED, "");
    }
    covey_pool_free(pool);
}

POOL_TEST(a_task_that_outstays_its_grace_is_killed_and_none_has_one_by_default, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = COVEY_MS(50);
    options.grace_ns = COVEY_MS(200);
    int64_t blocks = 1;
    covey_future *future = submit_with(pool, hang_on, &blocks, sizeof blocks, &options);
    assert_true(report_of(future).run_ns >= options.time_limit_ns + options.grace_ns);
    assert_ends(future, COVEY_EOVERTIME, "time limit");

    struct gate gate = gate_new();
    future = start_at(pool, clean_up_on_sigterm, gate);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    assert_int_equal(gate_arrivals(gate), 1);
    covey_pool_free(pool);
}

/* The worker itself dies of SIGTERM at once. */
static TASK(leave_it_to_a_child)
{
    if (fork() == 0) {
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGTERM);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        gate_arrive(gate_in(arg));
        sigwait(&signals, &(int){0});
        gate_pass(gate_in(arg));
        _exit(0);
    }
    for (;;)
        pause();
}

POOL_TEST(a_tasks_programs_have_its_grace_even_if_its_worker_needs_none, ISOLATES)
{
    covey_pool *pool = pool_with_grace(10 * PATIENCE);
    struct gate gate = gate_new();
    covey_future *future = start_at(pool, leave_it_to_a_child, gate);
    assert_ok(covey_future_stop(future));
    gate_await(gate, 2);
    assert_status(covey_future_result(future, 3 * A_MOMENT, NULL, NULL), COVEY_ETIMEDOUT);
    gate_open(gate);
    assert_ends(future, COVEY_ESTOPPED, "");

    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.grace_ns = COVEY_MS(100);
    gate = gate_new();
    future = submit_with(pool, leave_it_to_a_child, &gate, sizeof gate, &options);
    gate_await(gate, 1);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    eventually(process_ended(gate_pid(gate)));
    covey_pool_free(pool);
}

POOL_TEST(a_command_has_its_tasks_grace, ISOLATES | LOCAL)
{
    enter_scratch_folder();
    covey_pool *pool = pool_with_grace(10 * PATIENCE);
    covey_command command = COVEY_COMMAND_INIT;
    command.argv = (const char *const[]){
        "sh", "-c", "trap 'sleep 0.1; : >done; exit' TERM; : >ready; while :; do sleep 1; done",
        NULL};
    void *packed;
    size_t size;
    assert_ok(covey_command_pack(&command, &packed, &size));
    covey_future *future = submit(pool, covey_command_task, packed, size);
    free(packed);
    eventually(access("ready", F_OK) == 0);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    assert_int_equal(access("done", F_OK), 0);
    covey_pool_free(pool);
}

POOL_TEST(threads_refuse_a_memory_limit_and_a_grace, SHARES_MEMORY)
{
    covey_pool *pool;
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.memory_limit = MIB;
    assert_refused(backend->pool_new(&pool, &options), COVEY_ENOTSUP, "memory_limit");
    options.memory_limit = 0;
    options.grace_ns = 1;
    assert_refused(backend->pool_new(&pool, &options), COVEY_ENOTSUP, "grace_ns");
    options.grace_ns = -1;
    assert_refused(backend->pool_new(&pool, &options), COVEY_EINVAL, "negative");

    pool = new_pool(1);
    covey_submit_options wrong[3] = {COVEY_SUBMIT_OPTIONS_INIT, COVEY_SUBMIT_OPTIONS_INIT,
                                     COVEY_SUBMIT_OPTIONS_INIT};
    wrong[0].memory_limit = MIB;
    wrong[1].grace_ns = 1;
    wrong[2].grace_ns = -1;
    const char *causes[] = {"memory_limit", "grace_ns", "negative"};
    for (size_t i = 0; i < COUNT(wrong); i++)
        assert_refused(covey_submit_with(pool, task_nothing, NULL, 0, &wrong[i], 0, NULL),
                       i < 2 ? COVEY_ENOTSUP : COVEY_EINVAL, causes[i]);
    covey_pool_free(pool);
}
