/* The pool that people write by hand: forked workers, one pipe to them and one back. */
#include "bench.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Enough tasks in flight to keep the workers busy, and few enough that no pipe fills. */
#define WINDOW 1024
#define MOST_WORKERS 1024

static int tasks[2];
static int answers[2];
static pid_t pids[MOST_WORKERS];
static int pool_size;

static _Noreturn void serve(void)
{
    close(tasks[1]);
    for (struct work work; read(tasks[0], &work, sizeof work) == sizeof work;) {
        uint32_t answer = do_work(work);
        CHECK(write(answers[1], &answer, sizeof answer) == sizeof answer);
    }
    _exit(0);
}

static void open_pool(int workers)
{
    CHECK(workers <= MOST_WORKERS && pipe(tasks) == 0 && pipe(answers) == 0);
    for (pool_size = 0; pool_size < workers; pool_size++) {
        CHECK((pids[pool_size] = fork()) >= 0);
        if (pids[pool_size] == 0)
            serve();
    }
}

static void close_pool(void)
{
    close(tasks[1]);
    for (int i = 0; i < pool_size; i++)
        waitpid(pids[i], NULL, 0);
}

static uint64_t run_all(uint32_t first, uint32_t count, uint32_t steps)
{
    uint64_t sum = 0;
    for (uint32_t sent = 0, received = 0; received < count;) {
        for (; sent < count && sent - received < WINDOW; sent++)
            CHECK(write(tasks[1], &(struct work){first + sent, steps}, sizeof(struct work)) > 0);
        uint32_t ready[WINDOW];
        ssize_t size = read(answers[0], ready, sizeof ready);
        CHECK(size > 0);
        for (size_t i = 0; i < (size_t)size / sizeof *ready; i++, received++)
            sum += ready[i];
    }
    return sum;
}

static uint64_t burst(uint32_t count, uint32_t steps)
{
    return run_all(0, count, steps);
}

static uint32_t call(struct work work)
{
    return (uint32_t)run_all(work.seed, 1, work.steps);
}

static int64_t workers_cpu_ns(void)
{
    return cpu_ns_of(pids, pool_size);
}

const struct contender pipes = {.name = "fork and pipes",
                                .open = open_pool,
                                .close = close_pool,
                                .burst = burst,
                                .call = call,
                                .outside_cpu_ns = workers_cpu_ns};
