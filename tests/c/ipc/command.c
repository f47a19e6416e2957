/* Commands, started directly and in pools. */
#include "helpers.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define COMMAND(...) ((covey_command){.size = sizeof(covey_command), __VA_ARGS__})
#define SHELL(script) WORDS("sh", "-c", script)

static covey_future *start(covey_command command)
{
    covey_future *future;
    assert_ok(covey_command_start(&command, &future));
    return future;
}

static covey_future *submit_command(covey_pool *pool, covey_command command)
{
    void *arg;
    size_t size;
    assert_ok(covey_command_pack(&command, &arg, &size));
    covey_future *future = submit(pool, covey_command_task, arg, size);
    free(arg);
    return future;
}

static covey_process_report ended(covey_future *future)
{
    report_of(future);
    return process_report(future);
}

static void assert_prints(covey_future *future, const char *output)
{
    assert_string_equal(ended(future).output, output);
    assert_succeeds(future);
}

static void assert_not_started(covey_command command, int status, const char *cause)
{
    covey_future *future;
    assert_refused(covey_command_start(&command, &future), status, cause);
    assert_null(future);
}

TEST(command_words_reach_the_program_untouched)
{
    assert_prints(start(COMMAND(.argv = WORDS("printf", "[%s]", "$HOME; *", "", "%n"))),
                  "[$HOME; *][][%n]");
}

TEST(command_has_its_environment_folder_and_input)
{
    setenv("COVEY_TEST_WORD", "host", 1);
    assert_prints(start(COMMAND(.argv = SHELL("echo $COVEY_TEST_WORD"))), "host\n");
    assert_prints(start(COMMAND(.argv = WORDS("env"), .env = WORDS("A=1", "B="))), "A=1\nB=\n");
    assert_prints(start(COMMAND(.argv = WORDS("pwd"), .cwd = "/proc")), "/proc\n");
    assert_prints(start(COMMAND(.argv = WORDS("cat"))), "");

    void *input = numbered_new(5, 5 * MIB);
    covey_future *future =
        start(COMMAND(.argv = WORDS("tee", "/dev/stderr"), .input = input, .input_size = 5 * MIB));
    assert_prints(start(COMMAND(.argv = WORDS("true"), .input = input, .input_size = 5 * MIB)), "");
    free(input);
    covey_process_report report = ended(future);
    assert_int_equal(number_of(report.output, report.output_size), 5);
    assert_int_equal(number_of(report.error_output, report.error_output_size), 5);
    assert_succeeds(future);
}

TEST(command_failure_keeps_its_output_and_quotes_its_errors)
{
    covey_command command = COMMAND(.argv = SHELL("echo out; echo no good >&2; exit 4"));
    covey_future *future = start(command);
    assert_string_equal(ended(future).output, "out\n");
    assert_string_equal(covey_future_message(future), "\"sh\" exited with code 4: no good");
    assert_ends(future, COVEY_EFAILED, "");

    command.unchecked = 1;
    future = start(command);
    assert_int_equal(ended(future).status, COVEY_EFAILED);
    assert_int_equal(ended(future).exit_code, 4);
    assert_succeeds(future);
}

TEST(command_that_cannot_run_says_why)
{
    assert_not_started(COMMAND(.argv = WORDS("no-such-program")), COVEY_ENOTFOUND,
                       "cannot run \"no-such-program\": No such file");
    assert_not_started(COMMAND(.argv = WORDS("true"), .env = WORDS("PATH=/no/such:/proc")),
                       COVEY_ENOTFOUND, "cannot run");
    assert_not_started(COMMAND(.argv = WORDS("true"), .cwd = "/no/such"), COVEY_ENOTFOUND,
                       "folder \"/no/such\"");
    assert_not_started(COMMAND(.argv = WORDS("/proc")), COVEY_ESYSTEM, "Permission denied");

    char script[] = "./script-XXXXXX";
    int fd = mkstemp(script);
    require(write(fd, "exit 0\n", 7) == 7 && fchmod(fd, 0700) == 0 && close(fd) == 0);
    int status = covey_command_start(&COMMAND(.argv = WORDS(script)), NULL);
    unlink(script);
    assert_refused(status, COVEY_ESYSTEM, "Exec format error");
}

TEST(command_output_stops_at_its_limit)
{
    assert_prints(start(COMMAND(.argv = WORDS("echo", "four"), .max_output = 5)), "four\n");
    for (uint64_t limit = 4; limit <= MIB; limit *= 512) {
        covey_future *future = start(COMMAND(.argv = WORDS("yes"), .max_output = limit));
        assert_int_equal(ended(future).output_size, limit);
        assert_int_equal(ended(future).truncated, 1);
        assert_int_equal(report_of(future).code, COVEY_ETOOBIG);
        assert_ends(future, COVEY_EFAILED, "wrote more than its limit");
    }
}

TEST(command_time_limit_ends_its_children)
{
    covey_command command = COMMAND(.argv = SHELL("(setsid sleep 600 & echo $!); sleep 600"));
    pid_t orphan = 0;
    for (command.time_limit_ns = COVEY_MS(100); orphan == 0; command.time_limit_ns *= 2) {
        covey_future *future = start(command);
        orphan = (pid_t)strtol(ended(future).output, NULL, 10);
        assert_ends(future, COVEY_EOVERTIME, "time limit");
    }
    require_reaped(orphan);
}

TEST(command_waits_for_output_that_comes_after_its_exit)
{
    covey_future *future = start(COMMAND(.argv = SHELL("(sleep 0.2; echo late) & echo early")));
    assert_int_equal(ended(future).killed, 0);
    assert_int_equal(ended(future).truncated, 0);
    assert_prints(future, "early\nlate\n");

    future = start(COMMAND(.argv = SHELL("(sleep 0.2; echo why >&2) >/dev/null & exit 3")));
    assert_ends(future, COVEY_EFAILED, "exited with code 3: why");
}

TEST(command_ends_with_its_output_and_counts_the_daemons_that_it_kills)
{
    covey_future *future = start(
        COMMAND(.argv = SHELL(
                    "(sleep 0.2; echo late; exec sleep 600 >&- 2>&-) & sleep 600 >&- 2>&- &")));
    assert_int_equal(ended(future).killed, 2);
    assert_int_equal(ended(future).truncated, 0);
    assert_prints(future, "late\n");
}

TEST(command_whose_output_stays_open_fails_and_names_the_program)
{
    covey_future *failing = start(COMMAND(.argv = SHELL("sleep 600 & exit 3")));
    covey_future *future = start(COMMAND(.argv = SHELL("sleep 600 & echo $!")));
    covey_process_report report = ended(future);
    assert_int_equal(process_state((pid_t)strtol(report.output, NULL, 10)), 0);
    assert_int_equal(report.exit_code, 0);
    assert_int_equal(report.killed, 1);
    assert_int_equal(report.truncated, 1);
    assert_ends(future, COVEY_EOVERTIME, "open past the wait for late output, so \"sleep\"");
    assert_int_equal(report_of(failing).code, 3);
    assert_ends(failing, COVEY_EFAILED, "its output stayed open");
}

TEST(command_waits_for_late_output_only_within_its_time_limit)
{
    covey_command command = COMMAND(.argv = SHELL("sleep 600 &"), .time_limit_ns = COVEY_MS(100));
    covey_future *future = start(command);
    while (!ended(future).truncated) {
        assert_ends(future, COVEY_EOVERTIME, "ran past");
        command.time_limit_ns *= 2;
        future = start(command);
    }
    assert_ends(future, COVEY_EOVERTIME, "open past its time limit");
}

TEST(command_that_waits_for_late_output_takes_a_signal_and_a_stop)
{
    covey_future *future = start(COMMAND(.argv = SHELL("sleep 600 &")));
    eventually(process_state(process_report(future).pid) == 0);
    assert_ok(covey_process_signal(future, SIGUSR1));
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
}

TEST(command_inherits_no_descriptor_and_no_signal_state)
{
    int leaky = open("/dev/null", O_RDONLY);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGPIPE, SIG_IGN);
    assert_prints(start(COMMAND(.argv = WORDS("ls", "/proc/self/fd"))), "0\n1\n2\n3\n");
    assert_ends(start(COMMAND(.argv = SHELL("kill -TERM $$"))), COVEY_ECRASHED, "SIGTERM");
    assert_ends(start(COMMAND(.argv = SHELL("kill -PIPE $$"))), COVEY_ECRASHED, "SIGPIPE");
    close(leaky);
}

static int run_without_stdio(UNUSED void *context)
{
    for (int fd = 0; fd <= 2; fd++)
        close(fd);
    covey_future *future;
    require(covey_command_start(&COMMAND(.argv = WORDS("cat"), .input = "hi", .input_size = 2),
                                &future) == COVEY_OK);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_OK);
    return strcmp(process_report(future).output, "hi") != 0;
}

TEST(command_runs_from_a_host_without_standard_files)
{
    assert_int_equal(join(fork_to(run_without_stdio, NULL)), 0);
}

TEST(command_can_write_to_the_hosts_output)
{
    int ends[2];
    int saved = dup(STDOUT_FILENO);
    require(pipe(ends) == 0 && dup2(ends[1], STDOUT_FILENO) >= 0);
    covey_future *future = start(COMMAND(.argv = WORDS("echo", "hi"), .inherit_output = 1));
    report_of(future);
    covey_future *late =
        start(COMMAND(.argv = SHELL("(sleep 0.2; echo late) & sleep 600 >/dev/null 2>&1 &"),
                      .inherit_output = 1));
    dup2(saved, STDOUT_FILENO);
    assert_int_equal(ended(late).killed, 1);
    assert_prints(late, "");
    assert_prints(future, "");
    char text[16] = "";
    assert_int_equal(read(ends[0], text, sizeof text), 8);
    assert_string_equal(text, "hi\nlate\n");
    close(saved);
    close(ends[0]);
    close(ends[1]);
}

TEST(command_peak_memory_is_its_own_and_not_the_hosts)
{
    char *volatile ballast = malloc(100 * MIB);
    require(ballast);
    memset(ballast, 1, 100 * MIB);
    covey_future *small = start(COMMAND(.argv = WORDS("true")));
    covey_future *large =
        start(COMMAND(.argv = WORDS("dd", "if=/dev/zero", "of=/dev/null", "bs=40M", "count=1")));
    assert_in_range(ended(small).peak_resident, 1, 20 * MIB);
    assert_in_range(ended(large).peak_resident, 40 * MIB, 60 * MIB);
    assert_true(ended(large).cpu_ns > 0);
    assert_succeeds(small);
    assert_succeeds(large);
    free(ballast);
}

POOL_TEST(command_runs_in_a_pool, LOCAL)
{
    covey_pool *pool = new_pool(2);
    assert_prints(
        submit_command(pool, COMMAND(.argv = SHELL("echo $A; pwd; cat"), .env = WORDS("A=1"),
                                     .cwd = "/proc", .input = "in", .input_size = 2)),
        "1\n/proc\nin");
    assert_prints(submit_command(pool, COMMAND(.argv = WORDS("env"), .env = WORDS(NULL))), "");

    covey_command failing = COMMAND(.argv = SHELL("echo out; echo bad >&2; exit 4"));
    covey_future *future = submit_command(pool, failing);
    assert_int_equal(report_of(future).code, 4);
    assert_ends(future, COVEY_EFAILED, "exited with code 4: bad");
    failing.unchecked = 1;
    future = submit_command(pool, failing);
    assert_int_equal(ended(future).exit_code, 4);
    assert_prints(future, "out\n");

    future = submit_command(pool, COMMAND(.argv = WORDS("no-such-program")));
    assert_int_equal(report_of(future).code, COVEY_ENOTFOUND);
    assert_ends(future, COVEY_EFAILED, "no-such-program");
    future = submit_command(pool, COMMAND(.argv = WORDS("sleep", "600"), .time_limit_ns = 1));
    assert_int_equal(report_of(future).code, COVEY_EOVERTIME);
    assert_ends(future, COVEY_EFAILED, "time limit");
    covey_pool_free(pool);
}

POOL_TEST(command_in_a_pool_can_be_stopped, LOCAL)
{
    covey_pool *pool = new_pool(1);
    int ends[2];
    require(pipe(ends) == 0);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), ends[1]);
    covey_future *future = submit_command(
        pool, COMMAND(.argv = WORDS("sh", "-c", "sleep 600 & echo $! >$0; wait", path)));
    char text[16] = "";
    require(read(ends[0], text, sizeof text - 1) > 0);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "");
    eventually(process_ended((pid_t)strtol(text, NULL, 10)));
    covey_pool_free(pool);
    close(ends[0]);
    close(ends[1]);
}

POOL_TEST(command_task_refuses_an_argument_cut_short, SHARES_MEMORY)
{
    covey_pool *pool = new_pool(1);
    void *arg;
    size_t size;
    assert_ok(covey_command_pack(&COMMAND(.argv = WORDS("true", "x"), .cwd = "/"), &arg, &size));
    for (size_t cut = 0; cut < size; cut++)
        assert_ends(submit(pool, covey_command_task, arg, cut), COVEY_EFAILED, "was not made by");
    free(arg);
    covey_pool_free(pool);
}

TEST(command_refuses_bad_arguments)
{
    const char *const *argv = WORDS("true");
    assert_refused(covey_command_start(NULL, NULL), COVEY_EINVAL, "is NULL");
    assert_refused(covey_command_pack(NULL, NULL, NULL), COVEY_EINVAL, "is NULL");
    assert_not_started((covey_command){.argv = argv}, COVEY_EINVAL, "_INIT");
    assert_not_started(COMMAND(.argv = NULL), COVEY_EINVAL, "names no program");
    assert_not_started(COMMAND(.argv = WORDS("")), COVEY_EINVAL, "names no program");
    assert_not_started(COMMAND(.argv = argv, .env = WORDS("A")), COVEY_EINVAL, "NAME=value");
    assert_not_started(COMMAND(.argv = argv, .input_size = 1), COVEY_EINVAL, "an input");
    assert_not_started(COMMAND(.argv = argv, .time_limit_ns = -1), COVEY_EINVAL, "negative");
    assert_not_started(COMMAND(.argv = argv, .unchecked = 2), COVEY_EINVAL, "0 or 1");
    assert_not_started(COMMAND(.argv = argv, .inherit_output = 1, .max_output = 1), COVEY_ENOTSUP,
                       "max_output");
    assert_not_started(COMMAND(.argv = argv, .reserved = &argv), COVEY_ENOTSUP, "reserved");
}
