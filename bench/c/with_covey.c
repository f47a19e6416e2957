/* covey, through its public calls and with its default options. */
#include "bench.h"

#include <covey.h>

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static covey_pool *pool;
static int pool_size;
static covey_buffer *buffer; /* for the image or for round trips */

static void open_kind(int kind, int workers)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.kind = kind;
    options.workers = pool_size = workers;
    CHECK(covey_pool_new(&pool, &options) == COVEY_OK);
}

static void open_processes(int workers)
{
    open_kind(COVEY_PROCESSES, workers);
}

static void open_threads(int workers)
{
    open_kind(COVEY_THREADS, workers);
}

static void close_pool(void)
{
    covey_pool_free(pool);
    covey_buffer_free(buffer);
}

static covey_future *submit(covey_fn *fn, const void *arg, size_t size)
{
    covey_future *future;
    CHECK(covey_submit(pool, fn, arg, size, &future) == COVEY_OK);
    return future;
}

static uint64_t take(covey_future *future)
{
    const void *data;
    CHECK(covey_future_result(future, COVEY_FOREVER, &data, NULL) == COVEY_OK);
    uint64_t answer = *(const uint64_t *)data;
    covey_future_free(future);
    return answer;
}

static int give(covey_task *task, uint64_t answer)
{
    return covey_return(task, &answer, sizeof answer);
}

static int work_task(covey_task *task, const void *arg, size_t size)
{
    (void)size;
    return give(task, do_work(*(const struct work *)arg));
}

static covey_future *submit_work(struct work work)
{
    return submit(work_task, &work, sizeof work);
}

static uint64_t burst(uint32_t count, uint32_t steps)
{
    covey_future **futures = room_for(count * sizeof(covey_future *));
    for (uint32_t i = 0; i < count; i++)
        futures[i] = submit_work((struct work){i, steps});
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += take(futures[i]);
    return sum;
}

static uint64_t burst_as_completed(uint32_t count)
{
    covey_set *set;
    CHECK(covey_set_new(&set) == COVEY_OK);
    for (uint32_t i = 0; i < count; i++) {
        covey_future *future = submit_work((struct work){i, 0});
        CHECK(covey_set_add(set, future, NULL) == COVEY_OK);
        covey_future_free(future);
    }
    uint64_t sum = 0;
    for (covey_future *future; covey_set_next(set, COVEY_FOREVER, &future, NULL) == COVEY_OK;)
        sum += take(future);
    covey_set_free(set);
    return sum;
}

static uint64_t map(uint32_t count)
{
    struct work *items = room_for(count * sizeof *items);
    for (uint32_t i = 0; i < count; i++)
        items[i] = (struct work){i, 0};
    covey_map *all;
    CHECK(covey_map_array(&all, pool, work_task, items, count, sizeof *items, NULL) == COVEY_OK);
    uint64_t sum = 0;
    for (covey_future *future; covey_map_next(all, COVEY_FOREVER, &future, NULL) == COVEY_OK;)
        sum += take(future);
    covey_map_free(all);
    return sum;
}

static uint32_t call(struct work work)
{
    return (uint32_t)take(submit_work(work));
}

static covey_future *trips[LARGEST_WINDOW];

static void send_bytes(size_t place, const void *data, size_t size)
{
    trips[place] = submit(covey_return, data, size);
}

static void receive_bytes(size_t place, echo_check *check)
{
    const void *data;
    size_t size;
    CHECK(covey_future_result(trips[place], COVEY_FOREVER, &data, &size) == COVEY_OK);
    check(data, size);
    covey_future_free(trips[place]);
}

static void echo(const void *data, size_t size, echo_check *check)
{
    send_bytes(0, data, size);
    receive_bytes(0, check);
}

/* The buffer has an argument and a result for each place, as in the hand-written pool. */
struct trip {
    size_t place;
    size_t size;
};

static char *argument_in(void *memory, struct trip trip)
{
    return (char *)memory + 2 * trip.place * trip.size;
}

static int echo_in_buffer(covey_task *task, const void *arg, size_t size)
{
    const struct trip *trip = arg;
    char *argument = argument_in(covey_task_buffer(task, NULL), *trip);
    memcpy(argument + trip->size, argument, trip->size);
    return covey_return(task, arg, size);
}

static void make_buffer(size_t window, size_t size)
{
    CHECK(buffer || covey_buffer_new(&buffer, 2 * window * size) == COVEY_OK);
}

static void send_in_buffer(size_t place, const void *data, size_t size)
{
    struct trip trip = {place, size};
    memcpy(argument_in(covey_buffer_data(buffer, NULL), trip), data, size);
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.buffer = buffer;
    CHECK(covey_submit_with(pool, echo_in_buffer, &trip, sizeof trip, &options, COVEY_FOREVER,
                            &trips[place]) == COVEY_OK);
}

static void receive_in_buffer(size_t place, echo_check *check)
{
    const void *data;
    CHECK(covey_future_result(trips[place], COVEY_FOREVER, &data, NULL) == COVEY_OK);
    const struct trip *trip = data;
    check(argument_in(covey_buffer_data(buffer, NULL), *trip) + trip->size, trip->size);
    covey_future_free(trips[place]);
}

static float *new_image(void)
{
    CHECK(covey_buffer_new(&buffer, IMAGE_PIXELS * sizeof(float)) == COVEY_OK);
    return covey_buffer_data(buffer, NULL);
}

static int scale_range(covey_task *task, size_t first, size_t count, const void *in, void *out)
{
    (void)first;
    (void)in;
    scale_pixels(out, count, *(const float *)covey_task_shared(task, NULL));
    return 0;
}

static void scale_image(float factor)
{
    covey_submit_options each = COVEY_SUBMIT_OPTIONS_INIT;
    CHECK(covey_shared_new(&each.shared, pool, &factor, sizeof factor) == COVEY_OK);
    covey_for_options options = COVEY_FOR_OPTIONS_INIT;
    options.submit = &each;
    float *pixels = covey_buffer_data(buffer, NULL);
    CHECK(covey_for(pool, scale_range, IMAGE_PIXELS, pixels, sizeof *pixels, pixels, sizeof *pixels,
                    &options) == COVEY_OK);
    covey_shared_free(each.shared);
}

static int transform_range(covey_task *task, size_t first, size_t count, const void *in, void *out)
{
    (void)task;
    (void)first;
    transform(in, out, count);
    return 0;
}

static int roots_range(covey_task *task, size_t first, size_t count, const void *in, void *out)
{
    (void)task;
    (void)first;
    take_roots(in, out, count);
    return 0;
}

static void loop(loop_body *body, const double *in, double *out, size_t count)
{
    covey_range_fn *range = body == transform ? transform_range : roots_range;
    CHECK(covey_for(pool, range, count, in, sizeof *in, out, sizeof *out, NULL) == COVEY_OK);
}

/* As in its peers, one of the two calls is a new task and the other runs in this one. */
static int fibonacci_task(covey_task *task, const void *arg, size_t size);

static uint64_t fibonacci_here(int n)
{
    if (n < 2)
        return (uint64_t)n;
    covey_future *future = submit(fibonacci_task, &(int){n - 1}, sizeof n);
    uint64_t smaller = fibonacci_here(n - 2);
    return take(future) + smaller;
}

static int fibonacci_task(covey_task *task, const void *arg, size_t size)
{
    (void)size;
    return give(task, fibonacci_here(*(const int *)arg));
}

static uint64_t fibonacci(int n)
{
    return take(submit(fibonacci_task, &n, sizeof n));
}

static int deflate_task(covey_task *task, const void *arg, size_t size)
{
    return give(task, deflated_size((struct text){arg, size}));
}

static uint64_t deflate_all(const struct text *texts, size_t count)
{
    covey_future **futures = room_for(count * sizeof(covey_future *));
    for (size_t i = 0; i < count; i++)
        futures[i] = submit(deflate_task, texts[i].data, texts[i].size);
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += take(futures[i]);
    return sum;
}

static covey_worker_report report_on(int index)
{
    covey_worker_report report = COVEY_WORKER_REPORT_INIT;
    CHECK(covey_worker_stats(pool, index, &report) == COVEY_OK);
    return report;
}

static int64_t workers_cpu_ns(void)
{
    int64_t sum = 0;
    for (int i = 0; i < pool_size; i++)
        sum += report_on(i).cpu_ns;
    return sum;
}

static double own_private_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    CHECK(status != NULL);
    double kilobytes = 0;
    for (char line[256]; fgets(line, sizeof line, status);) {
        if (strncmp(line, "RssAnon:", 8) == 0)
            kilobytes = strtod(line + 8, NULL);
    }
    fclose(status);
    return kilobytes * 1024;
}

/* The pool's shared memory is in files with no name, whose pages count whoever maps them. */
static double shared_bytes(void)
{
    DIR *fds = opendir("/proc/self/fd");
    CHECK(fds != NULL);
    double bytes = 0;
    for (const struct dirent *entry; (entry = readdir(fds));) {
        struct stat file;
        if (fstatat(dirfd(fds), entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode) &&
            file.st_nlink == 0)
            bytes += (double)file.st_blocks * 512;
    }
    closedir(fds);
    return bytes;
}

static double bytes_in_use(void)
{
    double bytes = own_private_bytes() + shared_bytes();
    for (int i = 0; i < pool_size; i++)
        bytes += (double)report_on(i).memory;
    return bytes;
}

static int block(covey_task *task, const void *arg, size_t size)
{
    (void)arg;
    (void)size;
    while (!covey_task_stopping(task))
        usleep(1000);
    return 0;
}

static double bytes_per_future(void)
{
    const uint32_t count = 1000000;
    for (int i = 0; i < pool_size; i++)
        CHECK(covey_submit(pool, block, NULL, 0, NULL) == COVEY_OK);
    double before = bytes_in_use();
    for (uint32_t i = 0; i < count; i++)
        covey_future_free(submit_work((struct work){i, 0}));
    double bytes = (bytes_in_use() - before) / count;
    CHECK(covey_pool_shutdown(pool, COVEY_SHUTDOWN_STOP, COVEY_FOREVER) == COVEY_OK);
    return bytes;
}

static double bytes_after_burst(void)
{
    enum {
        COUNT = 64,
        SIZE = 16 << 20
    };
    char *data = memset(room_for(SIZE), 1, SIZE);
    double before = bytes_in_use();
    covey_future *futures[COUNT];
    for (int i = 0; i < COUNT; i++)
        futures[i] = submit(covey_return, data, SIZE);
    for (int i = 0; i < COUNT; i++)
        CHECK(take(futures[i]) == 0x0101010101010101);
    sleep(4);
    return bytes_in_use() - before;
}

#define EITHER_KIND                                                                                \
    .close = close_pool, .burst = burst, .burst_as_completed = burst_as_completed, .call = call,   \
    .burst_from_any_thread = burst, .bytes_per_future = bytes_per_future,                          \
    .bytes_after_burst = bytes_after_burst, .echo = echo, .loop = loop, .deflate = deflate_all

const struct contender covey_processes = {.name = "covey processes",
                                          .open = open_processes,
                                          .outside_cpu_ns = workers_cpu_ns,
                                          .map = map,
                                          .send = send_bytes,
                                          .receive = receive_bytes,
                                          .new_image = new_image,
                                          .scale_image = scale_image,
                                          EITHER_KIND};
const struct contender covey_with_buffer = {.name = "covey processes, in a buffer",
                                            .open = open_processes,
                                            .close = close_pool,
                                            .outside_cpu_ns = workers_cpu_ns,
                                            .begin_trips = make_buffer,
                                            .send = send_in_buffer,
                                            .receive = receive_in_buffer};
const struct contender covey_threads = {
    .name = "covey threads", .open = open_threads, .fibonacci = fibonacci, EITHER_KIND};
