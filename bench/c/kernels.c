/* The work itself, kept apart so that no contender's copy is optimised differently. */
#include "bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

void check_failed(const char *condition)
{
    fprintf(stderr, "bench: this does not hold: %s\n", condition);
    exit(EXIT_FAILURE);
}

int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void *room_for(size_t size)
{
    static _Thread_local void *room;
    static _Thread_local size_t room_size;
    if (size > room_size) {
        free(room);
        CHECK((room = malloc(room_size = size)) != NULL);
    }
    return room;
}

uint32_t do_work(struct work work)
{
    uint32_t value = work.seed + 1;
    for (uint32_t i = 0; i < work.steps; i++)
        value = (value ^ value >> 15) * 2246822519U + 1;
    return value;
}

void transform(const double *in, double *out, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = sin(in[i]) * sqrt(in[i]);
}

void take_roots(const double *in, double *out, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = sqrt(in[i]);
}

uint64_t deflated_size(struct text text)
{
    uLongf size = compressBound(text.size);
    unsigned char *buffer = malloc(size);
    CHECK(buffer && compress(buffer, &size, text.data, text.size) == Z_OK);
    free(buffer);
    return size;
}

static void open_nothing(int workers)
{
    (void)workers;
}

/* A copy each way, between buffers that are already warm. */
static void copy_twice(const void *data, size_t size, void (*check)(const void *, size_t))
{
    static char *there;
    static char *back;
    if (!there)
        CHECK((there = malloc(size)) && (back = malloc(size)));
    memcpy(there, data, size);
    __asm__ volatile("" : : "r"(there) : "memory");
    memcpy(back, there, size);
    check(back, size);
}

static void loop_serially(loop_body *body, const double *in, double *out, size_t count)
{
    body(in, out, count);
}

static uint64_t deflate_serially(const struct text *texts, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += deflated_size(texts[i]);
    return sum;
}

const struct contender serial = {.name = "serial",
                                 .open = open_nothing,
                                 .echo = copy_twice,
                                 .loop = loop_serially,
                                 .deflate = deflate_serially};

int64_t cpu_ns_of(const pid_t *pids, int count)
{
    int64_t sum = 0;
    for (int i = 0; i < count; i++) {
        clockid_t clock = 0;
        CHECK(clock_getcpuclockid(pids[i], &clock) == 0);
        sum += read_clock(clock);
    }
    return sum;
}

void scale_pixels(float *pixels, size_t count, float factor)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        pixels[i] *= factor;
}
