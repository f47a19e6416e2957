/* What the tests of faults share. */
#include "faults/common.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Holds the path by which a fresh run of the program opens the ledger. */
#define LEDGER_VARIABLE "COVEY_TEST_LEDGER"

static void *mapped;
static size_t mapped_size;
static int ledger_fd = -1;

static void map_ledger(int fd)
{
    mapped_size = (size_t)lseek(fd, 0, SEEK_END);
    mapped = mmap(NULL, mapped_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(mapped != MAP_FAILED);
}

__attribute__((constructor)) static void inherit_ledger(void)
{
    const char *path = getenv(LEDGER_VARIABLE);
    if (path) {
        int fd = open(path, O_RDWR | O_CLOEXEC);
        require(fd >= 0);
        map_ledger(fd);
        close(fd);
    }
}

void *ledger_new(size_t size)
{
    ledger_fd = memfd_create("test-ledger", MFD_CLOEXEC);
    require(ftruncate(ledger_fd, (off_t)size) == 0);
    map_ledger(ledger_fd);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), ledger_fd);
    setenv(LEDGER_VARIABLE, path, 1);
    return mapped;
}

void *ledger(void)
{
    return mapped;
}

void ledger_free(void)
{
    unsetenv(LEDGER_VARIABLE);
    munmap(mapped, mapped_size);
    mapped = NULL;
    close(ledger_fd);
}

uint64_t choose_seed(void)
{
    const char *given = getenv("COVEY_TEST_SEED");
    uint64_t seed = given ? strtoull(given, NULL, 10) : (uint64_t)now_ns();
    printf("COVEY_TEST_SEED=%" PRIu64 "\n", seed);
    return seed;
}

uint64_t random_bits(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 32) * UINT64_C(0xd1b54a32d192ed03);
    return bits ^ bits >> 32;
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return random_bits(state) % bound;
}

covey_pool *require_pool(int workers)
{
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = workers;
    covey_pool *pool = NULL;
    require(backend->pool_new(&pool, &options) == COVEY_OK);
    return pool;
}

int status_of(covey_pool *pool, covey_fn *fn, int64_t number)
{
    covey_future *future = NULL;
    int status = covey_submit(pool, fn, &number, sizeof number, &future);
    if (status == COVEY_OK)
        status = covey_future_result(future, PATIENCE, NULL, NULL);
    covey_future_free(future);
    return status;
}

pid_t worker_pid(covey_pool *pool, int index)
{
    covey_worker_report report = COVEY_WORKER_REPORT_INIT;
    eventually(covey_worker_stats(pool, index, &report) == COVEY_OK && report.pid != 0);
    return report.pid;
}

pid_t server_pid(covey_pool *pool)
{
    pid_t server = 0;
    eventually((server = (pid_t)proc_number(worker_pid(pool, 0), "status", "PPid:")) != 0);
    require(proc_number(server, "status", "PPid:") == getpid());
    return server;
}

void signal_process(pid_t pid, int signal)
{
    require(pid > 1);
    kill(pid, signal);
}

void hang(void)
{
    for (;;)
        pause();
}

rlim_t set_limit(pid_t pid, int resource, rlim_t most)
{
    struct rlimit old;
    require(prlimit(pid, (unsigned)resource, NULL, &old) == 0);
    require(prlimit(pid, (unsigned)resource, &(struct rlimit){most, old.rlim_max}, NULL) == 0);
    return old.rlim_cur;
}

int64_t proc_number(pid_t pid, const char *file, const char *label)
{
    char text[4096];
    snprintf(text, sizeof text, "/proc/%d/%s", pid, file);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}
