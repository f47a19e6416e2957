/* Memory after a burst: what is idle goes back to the system, and what is in use stays intact. */
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE ((size_t)1 << 20)
#define BURST 96

/* A sanitizer holds on to freed memory. */
#ifndef SANITIZED

static size_t resident_bytes(void)
{
    char text[128];
    FILE *file = fopen("/proc/self/statm", "re");
    require(file && fgets(text, sizeof text, file));
    fclose(file);
    char *second_field;
    strtoul(text, &second_field, 10);
    return strtoul(second_field, NULL, 10) * (size_t)getpagesize();
}

POOL_TEST(the_memory_of_cancelled_tasks_goes_back_around_those_that_wait, LOCAL)
{
    static char bytes[SIZE];
    covey_future *futures[BURST];
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    size_t before = resident_bytes();
    for (size_t i = 0; i < BURST; i++) {
        fill_pattern(bytes, SIZE - i, i);
        futures[i] = submit(pool, task_echo, bytes, SIZE - i);
    }
    assert_true(resident_bytes() > before + BURST * SIZE / 2);
    for (size_t i = 0; i < BURST; i++) {
        if (i % 8 != 0) {
            assert_ok(covey_future_cancel(futures[i]));
            covey_future_free(futures[i]);
        }
    }
    if (backend->traits & ISOLATES)
        eventually(resident_bytes() < before + BURST * SIZE / 2);

    gate_open(busy);
    for (size_t i = 0; i < BURST; i += 8) {
        fill_pattern(bytes, SIZE - i, i);
        assert_gives(futures[i], bytes, SIZE - i);
    }
    eventually(resident_bytes() < before + BURST * SIZE / 8);
    covey_pool_free(pool);
}

static void return_burst_memory(bool after_pool)
{
    enum {
        FUTURES = 300000
    };
    static covey_future *futures[FUTURES];
    memset(futures, 0, sizeof futures);
    covey_pool *pool = new_pool(1);
    size_t before = resident_bytes();
    for (int i = 0; i < FUTURES; i++)
        futures[i] = submit_number(pool, task_square, i);
    void *on_top = malloc(SIZE / 16);
    assert_ok(covey_future_result(futures[FUTURES - 1], PATIENCE, NULL, NULL));
    size_t peak = resident_bytes() - before;
    assert_true(on_top && peak > (size_t)FUTURES * 100);
    if (after_pool)
        covey_pool_free(pool);
    for (int i = 0; i < FUTURES; i++)
        covey_future_free(futures[i]);
    eventually(resident_bytes() < before + peak / 5);
    free(on_top);
    covey_pool_free(after_pool ? NULL : pool);
}

POOL_TEST(the_memory_of_a_burst_of_futures_goes_back, LOCAL)
{
    return_burst_memory(false);
}

POOL_TEST(so_does_that_of_a_burst_that_outlives_its_pool, LOCAL)
{
    return_burst_memory(true);
}

#endif
