/*
 * One measurement of one contender, in a process of its own so that no other's threads disturb it.
 *
 *     bench                  lists the rows and their contenders, one pair a line
 *     bench ROW CONTENDER    prints the figure, and the CPU seconds spent for each wall second
 *
 * Pools have as many workers as the environment's WORKERS says, or two. Round trips of many
 * bytes have as many in flight as its WINDOW says, or four.
 */
#include "bench.h"

#include <covey.h>

#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define BURST 100000
#define SUBMITTERS 8
#define CORPUS_FILES 2000

static const struct contender *pool;
static int workers;

static struct {
    int64_t wall;
    int64_t cpu;
} watch;

static int64_t now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

static int64_t outside_cpu(void)
{
    return pool->outside_cpu_ns ? pool->outside_cpu_ns() : 0;
}

/* Asking for the workers' time takes milliseconds, which must not count. */
static void start_watch(void)
{
    watch.cpu = outside_cpu();
    watch.cpu += read_clock(CLOCK_PROCESS_CPUTIME_ID);
    watch.wall = now();
}

/* Returns the seconds since the start. */
static double stop_watch(void)
{
    watch.wall = now() - watch.wall;
    int64_t own = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    watch.cpu = own + outside_cpu() - watch.cpu;
    return (double)watch.wall / 1e9;
}

/* Runs `step` once to warm up, then for about a quarter of a second. Gives the seconds for each. */
static double time_of(void (*step)(void))
{
    step();
    start_watch();
    int steps = 0;
    do {
        step();
        steps++;
    } while (now() - watch.wall < COVEY_MS(250));
    return stop_watch() / steps;
}

static uint64_t sum_of_no_ops(uint32_t count)
{
    return (uint64_t)count * (count + 1) / 2;
}

static void burst_of_no_ops(void)
{
    CHECK(pool->burst(BURST, 0) == sum_of_no_ops(BURST));
}

static double no_op_rate(void)
{
    return BURST / time_of(burst_of_no_ops);
}

static void map_of_no_ops(void)
{
    CHECK(pool->map(BURST) == sum_of_no_ops(BURST));
}

static double map_rate(void)
{
    return BURST / time_of(map_of_no_ops);
}

static void some_calls(void)
{
    for (uint32_t i = 0; i < 100; i++)
        CHECK(pool->call((struct work){i, 0}) == i + 1);
}

static double round_trip(void)
{
    return time_of(some_calls) / 100 * 1e6;
}

static double busy_round_trip(void)
{
    pid_t hogs[CPU_SETSIZE];
    cpu_set_t cpus;
    CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
    int count = CPU_COUNT(&cpus);
    pid_t parent = getpid();
    for (int i = 0; i < count; i++) {
        CHECK((hogs[i] = fork()) >= 0);
        if (hogs[i] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            while (getppid() == parent)
                do_work((struct work){0, UINT32_MAX / 16});
            _exit(0);
        }
    }
    usleep(50000);
    round_trip();
    double microseconds = round_trip();
    for (int i = 0; i < count; i++) {
        kill(hogs[i], SIGKILL);
        waitpid(hogs[i], NULL, 0);
    }
    return microseconds;
}

static double efficiency(void)
{
    const uint32_t count = 30000;
    const uint32_t probe = 20000000;
    int64_t started = now();
    CHECK(do_work((struct work){1, probe}) != 0);
    uint32_t steps = (uint32_t)((int64_t)probe * 10000 / (now() - started));

    uint64_t expected = 0;
    started = now();
    for (uint32_t i = 0; i < count; i++)
        expected += do_work((struct work){i, steps});
    double serial_seconds = (double)(now() - started) / 1e9;
    pool->burst(count, steps / 4);
    start_watch();
    CHECK(pool->burst(count, steps) == expected);
    return 100 * serial_seconds / workers / stop_watch();
}

static struct {
    unsigned char *bytes;
    size_t size;
} message;

static void check_echo_whole(const void *data, size_t size)
{
    CHECK(size == message.size && memcmp(data, message.bytes, size) == 0);
}

/* Comparing every byte would cost as much as the copies that are being timed. */
static void check_echo_in_places(const void *data, size_t size)
{
    CHECK(size == message.size);
    for (size_t i = 0; i < size; i += MIB)
        CHECK(((const unsigned char *)data)[i] == message.bytes[i]);
}

static void echo_once(void)
{
    for (size_t i = 0; i < message.size; i += MIB)
        message.bytes[i]++;
    pool->echo(message.bytes, message.size, check_echo_in_places);
}

static void make_message(size_t size)
{
    CHECK((message.bytes = malloc(message.size = size)) != NULL);
    for (size_t i = 0; i < size; i++)
        message.bytes[i] = (unsigned char)(i * 31 >> 4);
}

static double echo_rate(void)
{
    make_message(64 * MIB);
    for (int i = 0; i < 4; i++)
        pool->echo(message.bytes, message.size, check_echo_whole);
    return 2 * (double)message.size / time_of(echo_once) / 1e9;
}

static size_t window;

static void trips_checked_by(echo_check *check, size_t count)
{
    const size_t places = window;
    CHECK(places >= 1 && places <= LARGEST_WINDOW);
    if (pool->begin_trips)
        pool->begin_trips(places, message.size);
    for (size_t i = 0; i < count + places; i++) {
        if (i >= places)
            pool->receive(i % places, check);
        if (i < count)
            pool->send(i % places, message.bytes, message.size);
    }
}

#define TRIPS 1024

static void some_trips(void)
{
    trips_checked_by(check_echo_in_places, TRIPS);
}

static double trip_rate(size_t size)
{
    const char *chosen = getenv("WINDOW");
    window = chosen ? strtoul(chosen, NULL, 10) : 4;
    make_message(size);
    trips_checked_by(check_echo_whole, 2 * window);
    return TRIPS / time_of(some_trips);
}

static double small_trip_rate(void)
{
    return trip_rate(MIB / 16);
}

static double large_trip_rate(void)
{
    return trip_rate(LARGEST_TRIP);
}

/* The largest window comes first, so that a contender's memory for it serves them all. */
static double slowest_window_rate(void)
{
    make_message(MIB / 16);
    double slowest = 0;
    for (window = LARGEST_WINDOW; window >= 2; window--) {
        trips_checked_by(check_echo_whole, 2 * window);
        int64_t started = now();
        for (int i = 0; i < 4; i++)
            some_trips();
        double rate = 4e9 * TRIPS / (double)(now() - started);
        slowest = slowest == 0 || rate < slowest ? rate : slowest;
    }
    return slowest;
}

/* The CPU time of all processes for one pass, after a pass in which the workers map the image. */
static double scaling_cpu_time(void)
{
    float *pixels = pool->new_image();
    for (size_t i = 0; i < IMAGE_PIXELS; i++)
        pixels[i] = (float)(i % 1000);
    const int passes = 4;
    pool->scale_image(3);
    start_watch();
    for (int i = 0; i < passes; i++)
        pool->scale_image(2);
    stop_watch();
    for (size_t i = 0; i < IMAGE_PIXELS; i++)
        CHECK(pixels[i] == (float)(i % 1000 * 3 << passes));
    return (double)watch.cpu / passes / 1e6;
}

static double mebibytes_at(const char *path, const char *field)
{
    FILE *file = fopen(path, "re");
    CHECK(file != NULL);
    double kibibytes = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtod(line + strlen(field), NULL);
    }
    fclose(file);
    return kibibytes / 1024;
}

/*
 * The caller's private memory, and all the machine's shared memory, since a pool may hold some that
 * nobody maps. No worker in these rows allocates any of its own.
 */
static double mebibytes_in_use(void)
{
    return mebibytes_at("/proc/self/status", "RssAnon:") + mebibytes_at("/proc/meminfo", "Shmem:");
}

static struct {
    atomic_bool is_over;
    double mebibytes;
} peak;

static void *watch_memory(void *unused)
{
    for (; !atomic_load(&peak.is_over); usleep(2000)) {
        double mebibytes = mebibytes_in_use();
        peak.mebibytes = mebibytes > peak.mebibytes ? mebibytes : peak.mebibytes;
    }
    return unused;
}

/* It has a run of its own, since the thread that watches would disturb a timing. */
static double peak_memory_of(double (*measure)(void))
{
    double before = peak.mebibytes = mebibytes_in_use();
    pthread_t watcher;
    CHECK(pthread_create(&watcher, NULL, watch_memory, NULL) == 0);
    measure();
    atomic_store(&peak.is_over, true);
    pthread_join(watcher, NULL);
    return peak.mebibytes - before;
}

static double small_trips_memory(void)
{
    return peak_memory_of(small_trip_rate);
}

static double large_trips_memory(void)
{
    return peak_memory_of(large_trip_rate);
}

static double scaling_memory(void)
{
    return peak_memory_of(scaling_cpu_time);
}

#define ITEMS 1000000
static double items[ITEMS];
static double transformed[ITEMS];

static struct {
    loop_body *body;
    size_t count;
} loop;

/* Every step covers ITEMS items, so that reading the clock adds nothing to a short loop. */
static void some_loops(void)
{
    for (size_t done = 0; done < ITEMS; done += loop.count)
        pool->loop(loop.body, items, transformed, loop.count);
}

static double seconds_for_loop(loop_body *body, size_t count)
{
    static double expected[ITEMS];
    for (size_t i = 0; i < count; i++)
        items[i] = (double)(i % 1000);
    body(items, expected, count);
    loop.body = body;
    loop.count = count;
    double seconds = time_of(some_loops);
    for (size_t i = 0; i < count; i++)
        CHECK(transformed[i] == expected[i]);
    return seconds * (double)count / ITEMS;
}

static double loop_time(void)
{
    return seconds_for_loop(transform, ITEMS) * 1e3;
}

static double short_loop_time(void)
{
    return seconds_for_loop(take_roots, 1000) * 1e6;
}

static double fibonacci_time(void)
{
    CHECK(pool->fibonacci(22) == 17711);
    start_watch();
    CHECK(pool->fibonacci(30) == 832040);
    return stop_watch() * 1e3;
}

static uint64_t burst_in_order(uint32_t count)
{
    return pool->burst(count, 0);
}

/* The time for a task among a million pending, over that among a hundred thousand. */
static double growth_of(uint64_t (*burst)(uint32_t count))
{
    double seconds[2];
    for (int large = 0; large < 2; large++) {
        uint32_t count = large ? 10 * BURST : BURST;
        burst(count);
        start_watch();
        for (uint32_t done = 0; done < 20 * BURST; done += count)
            CHECK(burst(count) == sum_of_no_ops(count));
        seconds[large] = stop_watch();
    }
    return seconds[1] / seconds[0];
}

static double growth(void)
{
    return growth_of(burst_in_order);
}

static double growth_as_completed(void)
{
    return growth_of(pool->burst_as_completed);
}

static void *submit_share(void *unused)
{
    for (int i = 0; i < 10; i++)
        CHECK(pool->burst_from_any_thread(BURST / SUBMITTERS, 0) ==
              sum_of_no_ops(BURST / SUBMITTERS));
    return unused;
}

static void submit_from_many(void)
{
    pthread_t threads[SUBMITTERS];
    for (int i = 0; i < SUBMITTERS; i++)
        CHECK(pthread_create(&threads[i], NULL, submit_share, NULL) == 0);
    for (int i = 0; i < SUBMITTERS; i++)
        pthread_join(threads[i], NULL);
}

static double many_submitters_rate(void)
{
    return 10 * BURST / time_of(submit_from_many);
}

static double idle_cpu(void)
{
    burst_of_no_ops();
    usleep(200000);
    start_watch();
    usleep(500000);
    stop_watch();
    return 100 * (double)watch.cpu / (double)watch.wall;
}

static double footprint(void)
{
    return pool->bytes_per_future();
}

static double leftover(void)
{
    return pool->bytes_after_burst() / (double)MIB;
}

static struct {
    struct text texts[CORPUS_FILES];
    size_t count;
} corpus;

static int add_text(const char *path, const struct stat *status, int type, struct FTW *where)
{
    (void)where;
    int fd = type == FTW_F && status->st_size > 0 ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return 0;
    unsigned char *data = malloc((size_t)status->st_size);
    CHECK(data && read(fd, data, (size_t)status->st_size) == status->st_size);
    close(fd);
    corpus.texts[corpus.count++] = (struct text){data, (size_t)status->st_size};
    return corpus.count == CORPUS_FILES;
}

static double deflate_time(void)
{
    CHECK(nftw("/usr/include", add_text, 16, FTW_PHYS) >= 0 && corpus.count > 0);
    uint64_t expected = serial.deflate(corpus.texts, corpus.count);
    start_watch();
    CHECK(pool->deflate(corpus.texts, corpus.count) == expected);
    return stop_watch() * 1e3;
}

struct row {
    const char *name;
    double (*measure)(void);
    int workers;  /* or 0 for the usual number */
    size_t needs; /* the offset of a call that a contender must have */
};

#define NEEDS(call) offsetof(struct contender, call)

static const struct row rows[] = {
    {"no-ops", no_op_rate, 0, NEEDS(burst)},
    {"map", map_rate, 0, NEEDS(map)},
    {"round-trip", round_trip, 0, NEEDS(call)},
    {"busy", busy_round_trip, 0, NEEDS(call)},
    {"efficiency", efficiency, 0, NEEDS(burst)},
    {"echo", echo_rate, 0, NEEDS(echo)},
    {"64k", small_trip_rate, 0, NEEDS(send)},
    {"64k-memory", small_trips_memory, 0, NEEDS(send)},
    {"windows", slowest_window_rate, 0, NEEDS(send)},
    {"1m", large_trip_rate, 0, NEEDS(send)},
    {"1m-memory", large_trips_memory, 0, NEEDS(send)},
    {"image", scaling_cpu_time, 0, NEEDS(scale_image)},
    {"image-memory", scaling_memory, 0, NEEDS(scale_image)},
    {"for", loop_time, 0, NEEDS(loop)},
    {"short-for", short_loop_time, 0, NEEDS(loop)},
    {"fib", fibonacci_time, 0, NEEDS(fibonacci)},
    {"zlib", deflate_time, 0, NEEDS(deflate)},
    {"submitters", many_submitters_rate, 0, NEEDS(burst_from_any_thread)},
    {"workers", no_op_rate, 64, NEEDS(burst)},
    {"growth", growth, 0, NEEDS(burst_as_completed)},
    {"growth-set", growth_as_completed, 0, NEEDS(burst_as_completed)},
    {"idle", idle_cpu, 0, NEEDS(burst)},
    {"footprint", footprint, 0, NEEDS(bytes_per_future)},
    {"leftover", leftover, 0, NEEDS(bytes_after_burst)},
};

static bool takes_part(const struct contender *contender, const struct row *row)
{
    void (*call)(void);
    memcpy(&call, (const char *)contender + row->needs, sizeof call);
    return call != NULL;
}

static void measure(const struct row *row)
{
    const char *chosen = getenv("WORKERS");
    workers = row->workers ? row->workers : chosen ? (int)strtol(chosen, NULL, 10) : 2;
    CHECK(workers > 0);
    pool->open(workers);
    double figure = row->measure();
    printf("%.9g %.4f\n", figure, watch.wall ? (double)watch.cpu / (double)watch.wall : 0);
    if (pool->close)
        pool->close();
}

int main(int argc, char **argv)
{
    covey_main();
    const struct contender *all[] = {&covey_processes,
                                     &covey_with_buffer,
                                     &covey_threads,
                                     &covey_hpp_processes,
                                     &covey_hpp_threads,
                                     &libuv,
                                     &glib,
                                     &onetbb,
                                     &openmp,
                                     &pipes,
                                     &shared_memory,
                                     &shared_memory_in_place,
                                     &serial};
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        for (size_t i = 0; i < sizeof all / sizeof(const struct contender *); i++) {
            pool = all[i];
            if (!takes_part(pool, row))
                continue;
            if (argc == 1)
                printf("%s\t%s\n", row->name, pool->name);
            if (argc == 3 && strcmp(argv[1], row->name) == 0 && strcmp(argv[2], pool->name) == 0) {
                measure(row);
                return EXIT_SUCCESS;
            }
        }
    }
    if (argc > 1)
        fprintf(stderr, "bench: run it without arguments to see its rows and contenders\n");
    return argc == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
