/*
 * Large data as people move it by hand: forked workers, memory that all of them map, and
 * semaphores. Nothing here survives a worker's death.
 */
#include "bench.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_WORKERS 1024

/* An echo of `size` bytes or, if that is zero, one part of the image to scale. */
struct order {
    size_t size;
    float factor;
    sem_t done;
};

/* Order number n, and its bytes, are at place n modulo `window`. */
static struct board {
    sem_t posted;
    atomic_size_t claimed;
    size_t window;
    struct order orders[LARGEST_WINDOW];
    _Alignas(64) unsigned char arguments[LARGEST_WINDOW][LARGEST_TRIP];
    unsigned char results[LARGEST_WINDOW][LARGEST_TRIP];
} * board;

static float *image;
static pid_t pids[MOST_WORKERS];
static int pool_size;

static void *map_shared(size_t size)
{
    int fd = memfd_create("bench", MFD_CLOEXEC);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(memory != MAP_FAILED && close(fd) == 0);
    return memory;
}

static _Noreturn void serve(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {
        CHECK(sem_wait(&board->posted) == 0);
        size_t place = atomic_fetch_add(&board->claimed, 1) % board->window;
        struct order *order = &board->orders[place];
        size_t part = IMAGE_PIXELS / board->window;
        if (order->size > 0)
            memcpy(board->results[place], board->arguments[place], order->size);
        else
            scale_pixels(image + place * part, part, order->factor);
        CHECK(sem_post(&order->done) == 0);
    }
}

static void open_pool(int workers)
{
    CHECK(workers <= MOST_WORKERS);
    board = map_shared(sizeof *board);
    image = map_shared(IMAGE_PIXELS * sizeof *image);
    CHECK(sem_init(&board->posted, true, 0) == 0);
    for (size_t i = 0; i < LARGEST_WINDOW; i++)
        CHECK(sem_init(&board->orders[i].done, true, 0) == 0);
    for (pool_size = 0; pool_size < workers; pool_size++) {
        CHECK((pids[pool_size] = fork()) >= 0);
        if (pids[pool_size] == 0)
            serve();
    }
}

static void close_pool(void)
{
    for (int i = 0; i < pool_size; i++) {
        kill(pids[i], SIGKILL);
        waitpid(pids[i], NULL, 0);
    }
}

static void begin_orders(size_t window)
{
    board->window = window;
    atomic_store(&board->claimed, 0);
}

static void begin_trips(size_t window, size_t size)
{
    CHECK(size <= LARGEST_TRIP);
    begin_orders(window);
}

static void send_bytes(size_t place, const void *data, size_t size)
{
    memcpy(board->arguments[place], data, size);
    board->orders[place].size = size;
    CHECK(sem_post(&board->posted) == 0);
}

/* The caller gets a copy of its own, as from a future. */
static void receive_copy(size_t place, echo_check *check)
{
    size_t size = board->orders[place].size;
    CHECK(sem_wait(&board->orders[place].done) == 0);
    check(memcpy(room_for(size), board->results[place], size), size);
}

static void receive_in_place(size_t place, echo_check *check)
{
    CHECK(sem_wait(&board->orders[place].done) == 0);
    check(board->results[place], board->orders[place].size);
}

static float *new_image(void)
{
    return image;
}

static void scale_image(float factor)
{
    begin_orders(16);
    for (size_t i = 0; i < board->window; i++) {
        board->orders[i].size = 0;
        board->orders[i].factor = factor;
        CHECK(sem_post(&board->posted) == 0);
    }
    for (size_t i = 0; i < board->window; i++)
        CHECK(sem_wait(&board->orders[i].done) == 0);
}

static int64_t workers_cpu_ns(void)
{
    return cpu_ns_of(pids, pool_size);
}

#define EITHER_WAY                                                                                 \
    .open = open_pool, .close = close_pool, .begin_trips = begin_trips, .send = send_bytes,        \
    .outside_cpu_ns = workers_cpu_ns

const struct contender shared_memory = {.name = "shared memory",
                                        .receive = receive_copy,
                                        .new_image = new_image,
                                        .scale_image = scale_image,
                                        EITHER_WAY};
const struct contender shared_memory_in_place = {
    .name = "shared memory, read in place", .receive = receive_in_place, EITHER_WAY};
