/* A pool that has nothing to do does nothing. */
#include "faults/common.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Longer than any period that the engine keeps. */
#define QUIET COVEY_SECONDS(1.2)

/* How often the process's threads, but for the caller, have left a CPU; or -1 if one is on it. */
static int64_t switches_of(pid_t pid)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*", pid);
    glob_t threads;
    require(glob(pattern, 0, NULL, &threads) == 0);
    int64_t sum = 0;
    for (size_t i = 0; i < threads.gl_pathc && sum >= 0; i++) {
        pid_t thread = (pid_t)strtol(basename(threads.gl_pathv[i]), NULL, 10);
        if (thread == gettid())
            continue;
        sum += proc_number(thread, "status", "\nvoluntary_ctxt_switches:") +
               proc_number(thread, "status", "nonvoluntary_ctxt_switches:");
        if (process_state(thread) == 'R')
            sum = -1;
    }
    globfree(&threads);
    return sum;
}

static bool stay_asleep(const pid_t *pids, size_t count)
{
    int64_t before[4];
    for (size_t i = 0; i < count; i++)
        before[i] = switches_of(pids[i]);
    for (int64_t until = now_ns() + QUIET; now_ns() < until;) {
        sleep_ns(COVEY_MS(100));
        for (size_t i = 0; i < count; i++) {
            if (before[i] < 0 || switches_of(pids[i]) != before[i])
                return false;
        }
    }
    return true;
}

static void note_done(UNUSED covey_future *future, void *gate)
{
    gate_arrive(*(struct gate *)gate);
}

POOL_TEST(an_idle_pool_never_wakes, LOCAL)
{
#ifdef SANITIZED
    skip(); /* a sanitizer may have a thread that keeps time */
#endif
    static char large[1 << 20];
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    options.time_limit_ns = COVEY_MS(300);
    covey_pool *pool = new_pool_with(&options);
    struct gate done = gate_new();
    covey_future *future = submit(pool, task_echo, large, sizeof large);
    assert_ok(covey_future_on_done(future, note_done, &done));
    covey_future_free(future);
    gate_await(done, 1);
    static const int64_t tiny_items[20000];
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, task_square, tiny_items, COUNT(tiny_items),
                              sizeof(int64_t), NULL));
    while (covey_map_next(map, PATIENCE, NULL, NULL) == COVEY_OK)
        continue;
    covey_map_free(map);

    pid_t pids[4] = {getpid()};
    size_t count = 1;
    for (int i = 0; backend->traits & ISOLATES && i < options.workers; i++)
        pids[count++] = worker_pid(pool, i);
    /* Without a pidfd, the server has to ask after its owner. */
    if (backend->traits & ISOLATES && !lacks_pidfds())
        pids[count++] = server_pid(pool);
    eventually(stay_asleep(pids, count));
    covey_pool_free(pool);
}

static int64_t cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return COVEY_SECONDS(used.tv_sec) + used.tv_nsec;
}

/* A thread that spins makes no switch to count, and load can only lower its CPU time. */
POOL_TEST(a_queued_task_with_a_tiny_limit_does_not_make_the_owner_spin, EXECS)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.time_limit_ns = 1;
    covey_future *future = submit_with(pool, task_until_stopped, &busy, sizeof busy, &options);
    int64_t began = now_ns();
    int64_t used = cpu_ns();
    sleep_ns(COVEY_MS(300));
    assert_in_range(cpu_ns() - used, 0, (now_ns() - began) / 4);
    gate_open(busy);
    assert_ends(future, COVEY_EOVERTIME, "");
    covey_pool_free(pool);
}
