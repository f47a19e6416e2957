/* What the rows of the benchmark ask of each contender. */
#ifndef BENCH_H
#define BENCH_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A task: `steps` rounds of arithmetic on `seed`. With no steps it is a no-op with an answer. */
struct work {
    uint32_t seed;
    uint32_t steps;
};

uint32_t do_work(struct work work);

/*
 * Loop bodies, the same code for every contender: of some tens of nanoseconds an item, and of two.
 */
typedef void loop_body(const double *in, double *out, size_t count);
loop_body transform, take_roots;

/* One file of the real workload, in memory. */
struct text {
    const unsigned char *data;
    size_t size;
};

/* The size of a text after zlib has compressed it. */
uint64_t deflated_size(struct text text);

/* The image of 256 MiB, and what is done to it. */
#define IMAGE_PIXELS ((size_t)64 << 20)
void scale_pixels(float *pixels, size_t count, float factor);

/* The most round trips that are in flight at once, and the most bytes in one. */
#define LARGEST_WINDOW 64
#define LARGEST_TRIP ((size_t)1 << 20)

typedef void echo_check(const void *data, size_t size);

/* A pool of one kind. A row leaves out the contenders that lack what it calls. */
struct contender {
    const char *name;
    void (*open)(int workers);
    void (*close)(void);

    /* Submits tasks seeded 0 to count - 1, one call each; then sums their answers as they come. */
    uint64_t (*burst)(uint32_t count, uint32_t steps);
    /* The same, where several threads may call it at once. */
    uint64_t (*burst_from_any_thread)(uint32_t count, uint32_t steps);
    /* The same, where completion order costs extra. */
    uint64_t (*burst_as_completed)(uint32_t count);
    /* The same no-ops, in whatever way is quickest for the items of an array. */
    uint64_t (*map)(uint32_t count);
    /* Submits one task and waits for its answer. */
    uint32_t (*call)(struct work work);

    /* Sends bytes to a task and back, and shows them to `check`. */
    void (*echo)(const void *data, size_t size, echo_check *check);
    /* The same with a window of them in flight, whose places are used in turn from 0. */
    void (*begin_trips)(size_t window, size_t size); /* optional */
    void (*send)(size_t place, const void *data, size_t size);
    void (*receive)(size_t place, echo_check *check);
    /* Makes the one image, and scales all of it in place. */
    float *(*new_image)(void);
    void (*scale_image)(float factor);
    void (*loop)(loop_body *body, const double *in, double *out, size_t count);
    /* With one task for each call. */
    uint64_t (*fibonacci)(int n);
    /* The sum of deflated_size(), with one task for each text. */
    uint64_t (*deflate)(const struct text *texts, size_t count);

    /* Resident memory: for each of a million pending no-ops, and left after a 1 GiB burst. */
    double (*bytes_per_future)(void);
    double (*bytes_after_burst)(void);

    /* The CPU time of workers that are other processes. */
    int64_t (*outside_cpu_ns)(void);
};

extern const struct contender covey_hpp_processes, covey_hpp_threads, covey_processes,
    covey_with_buffer, covey_threads, libuv, glib, onetbb, openmp, pipes, shared_memory,
    shared_memory_in_place, serial;

int64_t read_clock(clockid_t clock);
int64_t cpu_ns_of(const pid_t *pids, int count);

/*
 * The calling thread's scratch memory. It is reused, so a contender's own records cost it little.
 */
void *room_for(size_t size);

/* Ends the benchmark, naming the condition, unless that holds. */
#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition))
__attribute__((noreturn)) void check_failed(const char *condition);

#ifdef __cplusplus
}
#endif

#endif
