/* libuv's thread pool, with its requests in one array that is allocated once. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

struct request {
    uv_work_t work;
    union {
        struct work work;
        const struct text *text;
    } in;
    uint64_t answer;
};

static uint64_t sum;

static void open_pool(int workers)
{
    char size[16];
    snprintf(size, sizeof size, "%d", workers);
    setenv("UV_THREADPOOL_SIZE", size, 1);
}

static void run_work(uv_work_t *work)
{
    struct request *request = (struct request *)work;
    request->answer = do_work(request->in.work);
}

static void run_deflate(uv_work_t *work)
{
    struct request *request = (struct request *)work;
    request->answer = deflated_size(*request->in.text);
}

static void add_answer(uv_work_t *work, int status)
{
    CHECK(status == 0);
    sum += ((struct request *)work)->answer;
}

static void submit(struct request *request, uv_work_cb run)
{
    CHECK(uv_queue_work(uv_default_loop(), &request->work, run, add_answer) == 0);
}

static uint64_t sum_of_all(void)
{
    sum = 0;
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return sum;
}

static uint64_t burst(uint32_t count, uint32_t steps)
{
    struct request *requests = room_for(count * sizeof *requests);
    for (uint32_t i = 0; i < count; i++) {
        requests[i].in.work = (struct work){i, steps};
        submit(&requests[i], run_work);
    }
    return sum_of_all();
}

static uint32_t call(struct work work)
{
    struct request request = {.in.work = work};
    submit(&request, run_work);
    return (uint32_t)sum_of_all();
}

static uint64_t deflate_all(const struct text *texts, size_t count)
{
    struct request *requests = room_for(count * sizeof *requests);
    for (size_t i = 0; i < count; i++) {
        requests[i].in.text = &texts[i];
        submit(&requests[i], run_deflate);
    }
    return sum_of_all();
}

static uint64_t map(uint32_t count)
{
    return burst(count, 0);
}

const struct contender libuv = {.name = "libuv",
                                .open = open_pool,
                                .burst = burst,
                                .map = map,
                                .call = call,
                                .deflate = deflate_all};
