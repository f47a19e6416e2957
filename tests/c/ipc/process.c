/* Processes: their outcomes, their figures, and how they treat their host. */
#include "helpers.h"

#include "linux/proc.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static int crash(UNUSED void *context)
{
    die_of(SIGSEGV);
}

static void check_outcomes(void)
{
    assert_succeeds(start_process(exit_with, (void *)0));
    assert_ends(start_process(exit_with, (void *)256), COVEY_EFAILED, "exited with code 255");

    covey_future *future = start_process(exit_with, (void *)3);
    covey_future_report report = report_of(future);
    assert_int_equal(report.code, 3);
    assert_int_equal(report.exit_code, 3);
    assert_int_equal(report.pid, process_report(future).pid);
    assert_ends(future, COVEY_EFAILED, "exited with code 3");

    future = start_process(crash, NULL);
    assert_int_equal(report_of(future).signal, SIGSEGV);
    assert_int_equal(process_report(future).exit_code, -1);
    assert_ends(future, COVEY_ECRASHED, "SIGSEGV");
}

TEST(process_outcome_names_its_cause)
{
    check_outcomes();
}

TEST(process_outcome_is_known_when_the_host_ignores_sigchld)
{
    signal(SIGCHLD, SIG_IGN);
    check_outcomes();
    signal(SIGCHLD, SIG_DFL);
}

static void *reap_everything(void *done)
{
    while (!atomic_load((atomic_bool *)done)) {
        if (waitpid(-1, NULL, 0) < 0)
            sleep_ns(COVEY_MS(0.05));
    }
    return NULL;
}

TEST(process_outcome_is_known_when_the_host_reaps_everything)
{
    atomic_bool done = false;
    pthread_t reaper;
    require(pthread_create(&reaper, NULL, reap_everything, &done) == 0);
    check_outcomes();
    atomic_store(&done, true);
    pthread_join(reaper, NULL);
}

TEST(process_can_be_joined_asked_and_terminated)
{
    struct gate gate = gate_new();
    covey_future *future = start_process(arrive_and_stay, &gate);
    gate_await(gate, 1);
    assert_status(covey_future_result(future, COVEY_MS(10), NULL, NULL), COVEY_ETIMEDOUT);
    assert_int_equal(covey_future_state(future), COVEY_RUNNING);
    assert_status(covey_future_cancel(future), COVEY_ETOOLATE);
    assert_int_equal(process_report(future).pid, gate_pid(gate));
    assert_int_equal(process_report(future).alive, 1);

    assert_ok(covey_process_signal(future, SIGTERM));
    assert_int_equal(report_of(future).signal, SIGTERM);
    assert_int_equal(process_report(future).alive, 0);
    assert_status(covey_process_signal(future, SIGTERM), COVEY_ETOOLATE);
    assert_status(covey_future_stop(future), COVEY_ETOOLATE);
    assert_int_equal(process_state(gate_pid(gate)), 0);
    covey_future_free(future);
}

TEST(process_stop_agrees_with_the_outcome_in_a_race)
{
    for (int i = 0; i < 40; i++) {
        covey_future *future = start_process(exit_with, (void *)0);
        sleep_ns(COVEY_MS(0.05) * i);
        bool stopped = covey_future_stop(future) == COVEY_OK;
        assert_ends(future, stopped ? COVEY_ESTOPPED : COVEY_OK, "");
    }
}

static int leave_a_daemon(void *gate)
{
    if (fork() == 0) {
        setsid();
        if (fork() == 0)
            arrive_and_stay(gate);
        _exit(0);
    }
    gate_await(gate_in(gate), 1);
    eventually(gate_is_open(gate_in(gate)));
    return 0;
}

TEST(process_takes_its_descendants_with_it)
{
    for (int stop = 0; stop <= 1; stop++) {
        struct gate gate = gate_new();
        covey_future *future = start_process(leave_a_daemon, &gate);
        gate_await(gate, 1);
        if (stop)
            assert_ok(covey_future_stop(future));
        else
            gate_open(gate);
        assert_ends(future, stop ? COVEY_ESTOPPED : COVEY_OK, "");
        require_reaped(gate_pid(gate));
    }
}

static int own_a_process(void *gate)
{
    covey_future_free(start_process(leave_a_daemon, gate));
    /* This fork outlives the owner for a while, and holds its descriptors open. */
    if (fork() == 0) {
        gate_pass(((struct gate *)gate)[1]);
        _exit(0);
    }
    for (;;)
        pause();
}

TEST(process_dies_with_its_owner)
{
    struct gate gates[] = {gate_new(), gate_new()};
    pid_t owner = fork_to(own_a_process, gates);
    gate_await(gates[0], 1);
    gate_await(gates[1], 1);
    kill_and_join(owner);
    eventually(process_ended(gate_pid(gates[0])));
    gate_open(gates[1]);
}

TEST(process_is_held_to_its_time_limit)
{
    struct gate gate = gate_new();
    covey_process_options options = COVEY_PROCESS_OPTIONS_INIT;
    options.time_limit_ns = COVEY_MS(50);
    covey_future *future;
    assert_ok(covey_process_start(arrive_and_stay, &gate, &options, &future));
    assert_true(report_of(future).run_ns >= COVEY_MS(50));
    assert_ends(future, COVEY_EOVERTIME, "time limit of 0.05 s");
}

static int burn_and_stay(void *gate)
{
    static char *volatile memory;
    memory = malloc(40 * MIB);
    require(memory);
    memset(memory, 1, 40 * MIB);
    eventually(covey__proc_cpu_ns(getpid()) > COVEY_MS(20));
    return arrive_and_stay(gate);
}

static int burn_in_a_child(void *gate)
{
    return join(fork_to(burn_and_stay, gate));
}

TEST(process_figures_include_its_children)
{
    struct gate gate = gate_new();
    covey_future *future = start_process(burn_in_a_child, &gate);
    gate_await(gate, 1);
    covey_process_report running = process_report(future);
    assert_true(running.resident > 40 * MIB && running.peak_resident > 40 * MIB);
    assert_true(running.cpu_ns > COVEY_MS(20));
    assert_ok(covey_future_stop(future));
    report_of(future);
    covey_process_report ended = process_report(future);
    assert_true(ended.resident == 0 && ended.peak_resident > 40 * MIB);
    assert_true(ended.cpu_ns > COVEY_MS(20));
    covey_future_free(future);
}

static bool has_pidfds(void)
{
    struct covey__proc self = covey__proc_open(getpid());
    bool has = self.fd >= 0;
    covey__proc_close(&self);
    return has;
}

/* The filter stays on for the rest of this test's process. */
TEST(process_needs_no_pidfd)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) != 0)
        skip();
    assert_false(has_pidfds());
    process_outcome_names_its_cause();
    process_outcome_is_known_when_the_host_ignores_sigchld();
    process_takes_its_descendants_with_it();
    process_dies_with_its_owner();
}

TEST(process_and_monitor_never_wake_while_idle)
{
    struct gate gate = gate_new();
    covey_future *future = start_process(arrive_and_stay, &gate);
    gate_await(gate, 1);
    struct covey__proc_stat stat;
    assert_true(covey__proc_stat(gate_pid(gate), &stat));
    await_asleep(stat.parent, has_pidfds() ? COVEY_MS(300) : COVEY__PROC_POLL_NS / 2);
    assert_ok(covey_future_stop(future));
    assert_ends(future, COVEY_ESTOPPED, "was stopped");
}

static pid_t host;

static void never_in_a_child(void)
{
    require(getpid() == host);
}

static void handler_of_the_host(UNUSED int signal)
{
    abort();
}

static int look_around(void *context)
{
    const int *fds = context;
    require(write(fds[0], "child", 5) == 5);
    require(write(fds[1], "x", 1) < 0 && errno == EBADF);
    require(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
    exit(0);
}

TEST(process_sheds_what_is_the_hosts)
{
    host = getpid();
    atexit(never_in_a_child);
    signal(SIGUSR1, handler_of_the_host);
    FILE *kept = tmpfile();
    FILE *other = tmpfile();
    fputs(" host", kept);
    int fds[] = {fileno(kept), fileno(other)};
    covey_future *future = start_keeping(look_around, fds, fds[0]);
    assert_int_equal(report_of(future).exit_code, REPORTED_EXIT(0, true));
    assert_ends(future, REPORTED_EXIT(COVEY_OK, true) ? COVEY_EFAILED : COVEY_OK, "");
    char text[32] = "";
    rewind(kept);
    assert_non_null(fgets(text, sizeof text, kept));
    assert_string_equal(text, "child host");
    fclose(kept);
    fclose(other);
}

POOL_TEST(process_and_task_share_a_set, LOCAL)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    covey_future *futures[] = {start_at(pool, task_pass, gate), start_process(exit_with, NULL)};
    assert_refused(covey_process_signal(futures[0], SIGTERM), COVEY_ENOTSUP, "not that of");
    covey_set *set;
    assert_ok(covey_set_new(&set));
    for (intptr_t i = 0; i < 2; i++)
        assert_ok(covey_set_add(set, futures[i], (void *)i));
    for (intptr_t i = 1; i >= 0; i--) {
        void *tag;
        assert_ok(covey_set_next(set, PATIENCE, NULL, &tag));
        assert_ptr_equal(tag, (void *)i);
        gate_open(gate);
    }
    assert_refused(covey_process_info(futures[0], NULL), COVEY_ENOTSUP, "no report");
    assert_succeeds(futures[0]);
    assert_succeeds(futures[1]);
    covey_set_free(set);
    covey_pool_free(pool);
}

TEST(process_start_fails_cleanly_at_any_shortage_of_descriptors)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    covey_command command = COVEY_COMMAND_INIT;
    command.argv = (const char *const[]){"true", NULL};
    covey_future *future = NULL;
    for (rlim_t most = 3; !future; most++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, limit.rlim_max});
        int status = covey_command_start(&command, &future);
        setrlimit(RLIMIT_NOFILE, &limit);
        if (!future)
            assert_refused(status, COVEY_ESYSTEM, strerror(EMFILE));
    }
    assert_succeeds(future);
}

TEST(process_refuses_bad_arguments)
{
    covey_process_options options = COVEY_PROCESS_OPTIONS_INIT;
    assert_refused(covey_process_start(NULL, NULL, NULL, NULL), COVEY_EINVAL, "function");
    options.time_limit_ns = -1;
    assert_refused(covey_process_start(exit_with, NULL, &options, NULL), COVEY_EINVAL, "negative");
    options.time_limit_ns = 0;
    options.keep_fds = (const int[]){900};
    options.keep_fd_count = 1;
    assert_refused(covey_process_start(exit_with, NULL, &options, NULL), COVEY_EINVAL, "not open");
    assert_refused(covey_process_signal(NULL, SIGTERM), COVEY_EINVAL, "is NULL");
    assert_refused(covey_process_signal(NULL, 0), COVEY_EINVAL, "not a signal");
    assert_refused(covey_process_info(NULL, NULL), COVEY_EINVAL, "is NULL");
}
