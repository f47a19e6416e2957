/* Memory after a burst: what is idle goes back to the system, and what is in use stays intact. */
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>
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

#endif
