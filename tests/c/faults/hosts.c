/* Hosts that die, leave, fork, reap and get signals while they have a pool open. */
#include "faults/common.h"
#include "linux/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The processes of a pool at work, each of which has arrived at its gate. */
enum member {
    CHILD,
    ORPHAN,
    BUSY_WORKER,
    IDLE_WORKER,
    MEMBERS
};

struct household {
    struct gate gates[MEMBERS];
    struct gate ready;
};

static struct household household_new(void)
{
    struct household household = {.ready = gate_new()};
    for (int i = 0; i < MEMBERS; i++)
        household.gates[i] = gate_new();
    return household;
}

static _Noreturn void linger(struct gate gate)
{
    gate_arrive(gate);
    hang();
}

static TASK(start_programs)
{
    const struct household *household = arg;
    if (fork() == 0) {
        if (fork() == 0) {
            if (fork() == 0)
                linger(household->gates[ORPHAN]);
            _exit(0);
        }
        wait(NULL);
        linger(household->gates[CHILD]);
    }
    linger(household->gates[BUSY_WORKER]);
}

/* Sets a pool of two to work, and gives the future of the task that hangs. */
static covey_future *settle(covey_pool *pool, const struct household *household)
{
    covey_future *future;
    require(covey_submit(pool, start_programs, household, sizeof *household, &future) == COVEY_OK);
    gate_await(household->gates[BUSY_WORKER], 1);
    require(covey_submit(pool, task_arrive, &household->gates[IDLE_WORKER], sizeof(struct gate),
                         NULL) == COVEY_OK);
    for (int i = 0; i < MEMBERS; i++)
        gate_await(household->gates[i], 1);
    return future;
}

static void await_the_end_of(const struct household *household)
{
    for (int i = 0; i < MEMBERS; i++)
        eventually(process_ended(gate_pid(household->gates[i])));
}

/*
 * Forks an owner that leads a process group, has a pool at work and a fork of its own that keeps
 * the pool's descriptors open, and then comes to its `end`. All the pool's processes must go.
 */
static void outlive_an_owner(void (*end)(void))
{
    struct household household = household_new();
    struct gate keeper = gate_new();
    pid_t owner = fork();
    if (owner == 0) {
        require(setpgid(0, 0) == 0);
        settle(require_pool(2), &household);
        if (fork() == 0) {
            signal(SIGINT, SIG_IGN);
            gate_pass(keeper);
            _exit(0);
        }
        gate_pass(household.ready);
        end();
        hang();
    }
    gate_await(household.ready, 1);
    gate_await(keeper, 1);
    pid_t server = (pid_t)proc_number(gate_pid(household.gates[IDLE_WORKER]), "status", "PPid:");
    assert_false(process_ended(server));
    gate_open(household.ready);
    await_the_end_of(&household);
    eventually(process_ended(server));
    gate_open(keeper);
    assert_int_equal(waitpid(owner, NULL, 0), owner);
}

static void get_killed(void)
{
    raise(SIGKILL);
}

static void leave(void)
{
#ifdef SANITIZED
    _exit(0); /* the open pool would be reported as a leak */
#else
    exit(0);
#endif
}

/* What a terminal does. The caller leads a group of its own. */
static void press_ctrl_c(void)
{
    require(getpgrp() == getpid());
    killpg(getpid(), SIGINT);
}

static void die_of_ctrl_c(void)
{
    signal(SIGINT, SIG_DFL);
    press_ctrl_c();
}

POOL_TEST(nothing_outlives_an_owner_that_is_killed, ISOLATES)
{
    outlive_an_owner(get_killed);
}

POOL_TEST(nothing_outlives_an_owner_that_exits_with_its_pool_open, ISOLATES)
{
    outlive_an_owner(leave);
}

POOL_TEST(nothing_outlives_an_owner_that_dies_of_ctrl_c, ISOLATES)
{
    outlive_an_owner(die_of_ctrl_c);
}

POOL_TEST(nothing_outlives_an_owner_that_becomes_another_program, ISOLATES)
{
    struct household household = household_new();
    pid_t owner = fork();
    if (owner == 0) {
        settle(require_pool(2), &household);
        gate_arrive(household.ready);
        execlp("sleep", "sleep", "100", NULL);
        abort();
    }
    gate_await(household.ready, 1);
    await_the_end_of(&household);
    assert_false(process_ended(owner));
    signal_process(owner, SIGKILL);
}

POOL_TEST(the_servers_death_breaks_the_pool_and_leaves_nothing, ISOLATES)
{
    struct household household = household_new();
    covey_pool *pool = new_pool(2);
    covey_future *future = settle(pool, &household);
    signal_process(server_pid(pool), SIGKILL);
    assert_ends(future, COVEY_EBROKEN, "fork server was killed by SIGKILL");
    assert_refused(covey_submit(pool, task_nothing, NULL, 0, NULL), COVEY_EBROKEN, "fork server");
    await_the_end_of(&household);
    covey_pool_free(pool);
}

static int drop_privileges(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                           UNUSED void **context)
{
    return setuid(65534);
}

/* The kernel forgets the signal for a parent's death when a process changes its user. */
POOL_TEST(workers_that_have_changed_their_user_still_die_with_the_server, FORKS)
{
    if (geteuid() != 0)
        skip();
    struct gate gate = gate_new();
    covey_pool *pool = new_pool_with_init(1, drop_privileges, NULL, 0);
    /* A worker as young as its task would be taken for one of that task's programs. */
    sleep_ns(2 * A_MOMENT);
    covey_future *future = start_at(pool, task_pass, gate);
    signal_process(server_pid(pool), SIGKILL);
    assert_ends(future, COVEY_EBROKEN, "fork server");
    eventually(process_ended(gate_pid(gate)));
    covey_pool_free(pool);
}

/* Results, crashes, stops and time limits, each of which must come out as in any other host. */
static void use(covey_pool *pool)
{
    for (int i = 0; i < 200; i++)
        require(status_of(pool, task_square, i) == COVEY_OK);
    struct gate gate = gate_new();
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    covey_future *future;
    require(covey_submit(pool, task_until_stopped, &gate, sizeof gate, &future) == COVEY_OK);
    gate_await(gate, 1);
    int64_t began = now_ns();
    require(covey_future_result(future, A_MOMENT, NULL, NULL) == COVEY_ETIMEDOUT);
    require(now_ns() - began >= A_MOMENT);
    require(covey_future_stop(future) == COVEY_OK);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_ESTOPPED);
    covey_future_free(future);

    options.time_limit_ns = COVEY_MS(2);
    require(covey_submit_with(pool, task_until_stopped, &gate, sizeof gate, &options, COVEY_FOREVER,
                              &future) == COVEY_OK);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_EOVERTIME);
    covey_future_free(future);
    if (!(backend->traits & ISOLATES))
        return;

    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    require(covey_submit(pool, task_exit, &(int64_t){42}, sizeof(int64_t), &future) == COVEY_OK);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_ECRASHED);
    require(covey_future_info(future, &report) == COVEY_OK && report.exit_code == 42);
    covey_future_free(future);
}

static void make_use_and_free(void)
{
    covey_pool *pool = require_pool(2);
    use(pool);
    covey_pool_free(pool);
}

POOL_TEST(a_host_may_ignore_sigchld, ISOLATES)
{
    signal(SIGCHLD, SIG_IGN);
    make_use_and_free();
    signal(SIGCHLD, SIG_DFL);
}

/* Something that another thread of the host does again and again while pools are used. */
struct habit {
    void (*act)(pthread_t user);
    pthread_t user;
    atomic_bool over;
};

static void *indulge(void *context)
{
    struct habit *habit = context;
    while (!habit->over) {
        habit->act(habit->user);
        sleep_ns(COVEY_MS(0.1));
    }
    return NULL;
}

static void use_pools_beside(void (*act)(pthread_t user))
{
    struct habit habit = {act, pthread_self(), false};
    pthread_t thread = start_thread(indulge, &habit);
    for (int i = 0; i < 3; i++)
        make_use_and_free();
    habit.over = true;
    pthread_join(thread, NULL);
}

static void reap_anything(UNUSED pthread_t user)
{
    waitpid(-1, NULL, __WALL);
}

POOL_TEST(a_host_may_reap_every_child, ISOLATES)
{
    use_pools_beside(reap_anything);
}

static void do_nothing(UNUSED int signal)
{
}

static void interrupt(pthread_t user)
{
    pthread_kill(user, SIGUSR1);
}

POOL_TEST(signals_may_interrupt_any_call, LOCAL)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    use_pools_beside(interrupt);
}

static void fork_briefly(UNUSED pthread_t user)
{
    pid_t child = fork();
    if (child == 0)
        raise(SIGKILL);
    require(waitpid(child, NULL, 0) == child);
}

POOL_TEST(a_host_may_fork_at_any_moment, EXECS)
{
    use_pools_beside(fork_briefly);
}

POOL_TEST(a_fork_that_keeps_the_pools_descriptors_holds_nothing_up, ISOLATES)
{
    struct gate keeper = gate_new();
    covey_pool *pool = new_pool(2);
    pid_t server = server_pid(pool);
    if (fork() == 0) {
        gate_pass(keeper);
        _exit(0);
    }
    use(pool);
    covey_pool_free(pool);
    assert_int_equal(process_state(server), 0);
    gate_open(keeper);
}

static void survive_ctrl_c(UNUSED void *nothing)
{
    require(setpgid(0, 0) == 0);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    struct gate gate = gate_new();
    covey_pool *pool = require_pool(2);
    covey_future *future;
    require(covey_submit(pool, task_pass, &gate, sizeof gate, &future) == COVEY_OK);
    gate_await(gate, 1);
    press_ctrl_c();
    gate_open(gate);
    require(covey_future_result(future, PATIENCE, NULL, NULL) == COVEY_OK);
    covey_pool_report report = COVEY_POOL_REPORT_INIT;
    require(covey_pool_stats(pool, &report) == COVEY_OK && report.restarts == 0);
    use(pool);
    covey_pool_free(pool);
}

POOL_TEST(a_ctrl_c_that_the_host_handles_costs_no_task, LOCAL)
{
    run_in_child(survive_ctrl_c, NULL);
}

static void *make_pool(UNUSED void *nothing)
{
    return require_pool(2);
}

POOL_TEST(a_pool_outlives_the_thread_that_made_it, LOCAL)
{
    void *pool;
    pthread_join(start_thread(make_pool, NULL), &pool);
    use(pool);
    covey_pool_free(pool);
}

static void work_without_standard_files(UNUSED void *nothing)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    covey_pool *pool = require_pool(2);
    use(pool);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        require(fcntl(fd, F_GETFD) < 0 && errno == EBADF);
    covey_pool_free(pool);
}

POOL_TEST(a_host_may_have_closed_its_standard_files, LOCAL)
{
    run_in_child(work_without_standard_files, NULL);
}

/* The mounts change only in a namespace of the child's own. */
static bool cover_with_tmpfs(const char *folder, unsigned long flags)
{
    return (unshare(CLONE_NEWNS) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0) &&
           mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("none", folder, "tmpfs", flags, NULL) == 0;
}

static void work_without_dev_shm(void *entered)
{
    if (!cover_with_tmpfs("/dev/shm", MS_RDONLY))
        return;
    gate_arrive(*(struct gate *)entered);
    require(open("/dev/shm/covey", O_CREAT | O_WRONLY, 0600) < 0 && errno == EROFS);
    make_use_and_free();
}

POOL_TEST(dev_shm_may_be_read_only, FORKS)
{
    struct gate entered = gate_new();
    run_in_child(work_without_dev_shm, &entered);
    if (gate_arrivals(entered) == 0)
        skip();
}

static void write_without_a_true_page_map(void *entered)
{
    char written = 1;
    if (!cover_with_tmpfs("/proc", 0))
        return;
    require(covey__pages_are_dirty(&written, 1));
    if (mkdir("/proc/self", 0700) == 0 && symlink("/dev/zero", "/proc/self/pagemap") == 0) {
        gate_arrive(*(struct gate *)entered);
        require(covey__pages_are_dirty(&written, 1));
    }
    _exit(0); /* a sanitizer's check at the exit would need /proc */
}

TEST(a_page_map_that_is_missing_or_blank_hides_no_write)
{
    struct gate entered = gate_new();
    run_in_child(write_without_a_true_page_map, &entered);
    if (gate_arrivals(entered) == 0)
        skip();
}
