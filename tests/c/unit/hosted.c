/* A pool whose workers the host starts: when it wants one, and starts that go wrong. */
#include "embed.h"

#include "support/test.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static covey_pool *pool;
static struct covey__backend *hosted;

static void make_pool(int workers)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = workers;
    assert_ok(covey__pool_new(&pool, &options, covey__hosted_processes_new, NULL));
    hosted = covey__pool_backend(pool);
}

static struct covey__worker_params reserve(void)
{
    struct covey__worker_params params;
    assert_ok(covey__host_reserve(hosted, &params));
    return params;
}

/* It passes `before`, attaches, and takes each task's argument for a gate to pass. */
static pid_t fork_worker(struct covey__worker_params params, const struct gate *before)
{
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid > 0)
        return pid;
    if (before)
        gate_pass(*before);
    struct covey__worker *worker;
    int status = covey__worker_attach(&worker, &params);
    if (status != COVEY_OK)
        _exit(-status);
    covey__worker_ready(worker, NULL);
    for (covey_task *task; (status = covey__worker_next(worker, true, &task)) != COVEY_EEND;) {
        if (status == COVEY_OK)
            covey__worker_finish(
                worker, task_pass(task, covey__task_data(task).arg, covey__task_data(task).size));
    }
    _exit(0);
}

static pid_t start_worker(void)
{
    struct covey__worker_params params = reserve();
    pid_t pid = fork_worker(params, NULL);
    covey__host_adopt(hosted, params.index, pid, -1);
    return pid;
}

static covey_future *submit_gate(struct gate gate)
{
    return submit(pool, task_pass, &gate, sizeof gate);
}

static void expect_start(void)
{
    int index;
    assert_int_equal(covey__host_wait(hosted, &index), COVEY__HOST_START);
}

static void expect_exit(void)
{
    int index;
    assert_int_equal(covey__host_wait(hosted, &index), COVEY__HOST_EXITED);
    covey__host_reaped(hosted, index, &(struct covey__exit){0});
}

static void finish(int workers)
{
    covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, 0);
    for (int i = 0; i < workers; i++)
        expect_exit();
    int index;
    assert_int_equal(covey__host_wait(hosted, &index), COVEY__HOST_FINISHED);
    covey_pool_free(pool);
    while (wait(NULL) > 0)
        continue;
}

static void *await_start(void *gate)
{
    int index;
    require(covey__host_wait(hosted, &index) == COVEY__HOST_START);
    gate_arrive(*(struct gate *)gate);
    return NULL;
}

TEST(a_new_slot_is_wanted_only_for_more_jobs_than_workers)
{
    make_pool(3);
    assert_false(covey__host_wants_worker(hosted));
    start_worker();
    assert_ok(covey__host_supervise(hosted));
    struct gate gate = gate_new();
    struct gate wanted = gate_new();
    pthread_t thread = start_thread(await_start, &wanted);
    covey_future *first = submit_gate(gate);
    sleep_ns(A_MOMENT);
    assert_int_equal(gate_arrivals(wanted), 0);
    covey_future *second = submit_gate(gate);
    pthread_join(thread, NULL);
    start_worker();
    assert_false(covey__host_wants_worker(hosted));
    gate_await(gate, 2);
    gate_open(gate);
    assert_succeeds(first);
    assert_succeeds(second);
    finish(2);
}

TEST(a_used_slot_is_wanted_again_without_any_job)
{
    make_pool(2);
    pid_t pid = start_worker();
    assert_ok(covey__host_supervise(hosted));
    kill(pid, SIGKILL);
    expect_exit();
    expect_start();
    start_worker();
    assert_false(covey__host_wants_worker(hosted));
    finish(1);
}

TEST(a_failed_start_pauses_its_slot_and_an_interrupted_one_does_not)
{
    make_pool(1);
    covey__host_start_failed(hosted, reserve().index, NULL);
    assert_false(covey__host_wants_worker(hosted));
    int index = reserve().index;
    int64_t failed_at = now_ns();
    covey__host_start_failed(hosted, index, "it was refused");
    struct covey__worker_params params;
    eventually(covey__host_reserve(hosted, &params) == COVEY_OK);
    assert_true(now_ns() - failed_at >= COVEY_MS(50));
    covey__host_start_failed(hosted, index, "it was refused");
    expect_start();
    assert_true(now_ns() - failed_at >= COVEY_MS(100));
    finish(0);
}

TEST(a_pool_with_work_and_no_worker_breaks_after_ten_seconds)
{
    make_pool(1);
    assert_ok(covey__host_supervise(hosted));
    covey_future *future = submit_gate(gate_new());
    int64_t began = now_ns();
    for (int index; covey__host_wait(hosted, &index) == COVEY__HOST_START;)
        covey__host_start_failed(hosted, reserve().index, "it was refused");
    assert_true(now_ns() - began >= COVEY_SECONDS(10));
    assert_ends(future, COVEY_EBROKEN, "it has no worker, and it was refused");
    finish(0);
}

TEST(a_worker_that_comes_after_its_slot_was_given_up_is_refused)
{
    make_pool(1);
    struct gate gate = gate_new();
    struct covey__worker_params params = reserve();
    pid_t late = fork_worker(params, &gate);
    covey__host_start_failed(hosted, params.index, NULL);
    start_worker();
    gate_open(gate);
    int status;
    assert_int_equal(waitpid(late, &status, 0), late);
    assert_int_equal(WEXITSTATUS(status), -COVEY_ECLOSED);
    assert_succeeds(submit_gate(gate));
    finish(1);
}

TEST(a_worker_that_came_before_its_slot_was_given_up_is_killed)
{
    make_pool(1);
    struct gate gate = gate_new();
    struct covey__worker_params params = reserve();
    pid_t lost = fork_worker(params, NULL);
    covey_future *future = submit_gate(gate);
    gate_await(gate, 1);
    covey__host_start_failed(hosted, params.index, NULL);
    assert_int_equal(process_state(lost), 0);
    assert_ends(future, COVEY_ECRASHED, "SIGKILL");
    start_worker();
    gate_open(gate);
    assert_succeeds(submit_gate(gate));
    finish(1);
}

TEST(a_shutdown_before_the_supervisor_ends_every_future_and_worker)
{
    make_pool(2);
    struct gate gate = gate_new();
    start_worker();
    struct covey__worker_params late = reserve();
    covey_future *running = submit_gate(gate);
    covey_future *queued = submit_gate(gate);
    gate_await(gate, 1);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    assert_ends(running, COVEY_EBROKEN, "before it had started");
    assert_ends(queued, COVEY_EBROKEN, "before it had started");
    assert_status(covey__host_supervise(hosted), COVEY_ECLOSED);
    covey__host_adopt(hosted, late.index, fork_worker(late, &gate), -1);
    finish(2);
}

TEST(a_sentinel_that_is_readable_early_is_no_death)
{
    make_pool(1);
    int ends[2];
    struct covey__worker_params params = reserve();
    pid_t pid = fork_worker(params, NULL);
    assert_int_equal(pipe(ends), 0);
    covey__host_adopt(hosted, params.index, pid, ends[0]);
    assert_ok(covey__host_supervise(hosted));
    close(ends[1]);
    struct gate gate = gate_new();
    covey_future *future = submit_gate(gate);
    gate_open(gate);
    assert_ok(covey_future_result(future, COVEY_FOREVER, NULL, NULL));
    covey_future_free(future);
    finish(1);
    assert_int_equal(close(ends[0]), 0);
}
