/* Gates live in one memfd, which other processes reach through /proc/PID/fd. */
#include "support/test.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MOST_GATES 4095

struct gate_state {
    atomic_int tickets;
    atomic_int arrivals; /* counted after `pid` is stored */
    atomic_int open;
    atomic_int pid;
};

struct gate_table {
    struct gate_state gates[MOST_GATES];
    atomic_int used;
};

static struct gate home;
static struct gate_table *_Atomic mapped;

/* Threads that race here each get a mapping of the same memory, which is harmless. */
static struct gate_table *table_of(struct gate gate)
{
    if (!mapped) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", gate.owner, gate.fd);
        int fd = open(path, O_RDWR | O_CLOEXEC);
        require(fd >= 0);
        struct gate_table *table =
            mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        require(table != MAP_FAILED);
        close(fd);
        struct gate_table *none = NULL;
        atomic_compare_exchange_strong(&mapped, &none, table);
    }
    return mapped;
}

static struct gate_state *state_of(struct gate gate)
{
    return &table_of(gate)->gates[gate.index];
}

static void count_up(atomic_int *word)
{
    atomic_fetch_add(word, 1);
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void await_count(atomic_int *word, int count, int64_t patience)
{
    int64_t deadline = now_ns() + patience;
    for (int seen; (seen = *word) < count;) {
        bool gate_reached_in_time = now_ns() < deadline;
        require(gate_reached_in_time);
        syscall(SYS_futex, word, FUTEX_WAIT, seen, &(struct timespec){.tv_sec = 1}, NULL, 0);
    }
}

void gates_init(void)
{
    if (home.owner)
        return;
    home = (struct gate){getpid(), memfd_create("test-gates", MFD_CLOEXEC), 0};
    require(ftruncate(home.fd, sizeof(struct gate_table)) == 0);
}

struct gate gate_new(void)
{
    struct gate gate = home;
    gate.index = atomic_fetch_add(&table_of(home)->used, 1);
    require(gate.index < MOST_GATES);
    return gate;
}

int gate_arrive(struct gate gate)
{
    struct gate_state *state = state_of(gate);
    int before = atomic_fetch_add(&state->tickets, 1);
    state->pid = getpid();
    count_up(&state->arrivals);
    return before;
}

/* It outwaits the test, so that the test is the one to report what did not happen. */
void gate_pass(struct gate gate)
{
    gate_arrive(gate);
    await_count(&state_of(gate)->open, 1, 2 * PATIENCE);
}

void gate_open(struct gate gate)
{
    count_up(&state_of(gate)->open);
}

bool gate_is_open(struct gate gate)
{
    return state_of(gate)->open > 0;
}

void gate_await(struct gate gate, int count)
{
    await_count(&state_of(gate)->arrivals, count, PATIENCE);
}

int gate_arrivals(struct gate gate)
{
    return state_of(gate)->arrivals;
}

pid_t gate_pid(struct gate gate)
{
    pid_t pid = state_of(gate)->pid;
    require(pid > 1);
    return pid;
}
