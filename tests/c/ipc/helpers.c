/* What the tests of processes, pipes, queues and dicts share. */
#include "helpers.h"

#include "linux/descriptor.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

uint64_t choose_seed(void)
{
    const char *given = getenv("COVEY_TEST_SEED");
    uint64_t seed = given ? strtoull(given, NULL, 10) : (uint64_t)now_ns();
    printf("COVEY_TEST_SEED=%llu\n", (unsigned long long)seed);
    return seed;
}

uint64_t draw(uint64_t *state, uint64_t bound)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (*state >> 24) % bound;
}

size_t draw_size(uint64_t *state, size_t most)
{
    return sizeof(uint64_t) + (size_t)draw(state, draw(state, 8) == 0 ? most : 200);
}

void *numbered_new(uint64_t number, size_t size)
{
    char *data = malloc(size);
    require(data && size >= sizeof number);
    memcpy(data, &number, sizeof number);
    fill_pattern(data + sizeof number, size - sizeof number, number + size);
    return data;
}

uint64_t number_of(const void *data, size_t size)
{
    uint64_t number;
    require(data && size >= sizeof number);
    memcpy(&number, data, sizeof number);
    require(has_pattern((const char *)data + sizeof number, size - sizeof number, number + size));
    return number;
}

int put_numbered(covey_queue *queue, uint64_t number, size_t size, int64_t timeout_ns)
{
    void *data = numbered_new(number, size);
    int status = covey_queue_put(queue, data, size, timeout_ns);
    free(data);
    return status;
}

static int64_t take_numbered(int status, void *data, size_t size)
{
    int64_t number = status == COVEY_OK ? (int64_t)number_of(data, size) : status;
    require(status == COVEY_OK ? ((char *)data)[size] == '\0' : !data && size == 0);
    free(data);
    return number;
}

int64_t get_numbered(covey_queue *queue, int64_t timeout_ns)
{
    void *data;
    size_t size;
    int status = covey_queue_get(queue, timeout_ns, &data, &size);
    return take_numbered(status, data, size);
}

int set_numbered(covey_dict *dict, uint64_t key, uint64_t number, size_t size)
{
    void *data = numbered_new(number, size);
    int status = covey_dict_set(dict, &key, sizeof key, data, size);
    free(data);
    return status;
}

int64_t numbered_at(covey_dict *dict, uint64_t key)
{
    void *data;
    size_t size;
    int status = covey_dict_get(dict, &key, sizeof key, &data, &size);
    return take_numbered(status, data, size);
}

void *shared_new(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED);
    return memory;
}

size_t bytes_held(covey_locator locator)
{
    struct stat status;
    require(fstat(locator.fd, &status) == 0);
    return (size_t)status.st_blocks * 512;
}

covey_queue *new_queue(size_t capacity)
{
    covey_queue *queue;
    assert_ok(covey_queue_new(&queue, capacity));
    return queue;
}

covey_dict *new_dict(void)
{
    covey_dict *dict;
    assert_ok(covey_dict_new(&dict));
    return dict;
}

covey_future *start_keeping(covey_process_fn *fn, void *context, int fd)
{
    covey_process_options options = COVEY_PROCESS_OPTIONS_INIT;
    options.keep_fds = &fd;
    options.keep_fd_count = fd >= 0;
    covey_future *future;
    require(covey_process_start(fn, context, &options, &future) == COVEY_OK);
    return future;
}

covey_future *start_process(covey_process_fn *fn, void *context)
{
    return start_keeping(fn, context, -1);
}

covey_process_report process_report(covey_future *future)
{
    covey_process_report report = COVEY_PROCESS_REPORT_INIT;
    require(covey_process_info(future, &report) == COVEY_OK);
    return report;
}

pid_t fork_to(covey_process_fn *fn, void *context)
{
    pid_t pid = fork();
    require(pid >= 0);
    if (pid == 0)
        _exit(fn(context));
    return pid;
}

int join(pid_t pid)
{
    int status;
    require(waitpid(pid, &status, 0) == pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void kill_and_join(pid_t pid)
{
    require(pid > 1 && kill(pid, SIGKILL) == 0);
    require(join(pid) == -SIGKILL);
}

void require_reaped(pid_t orphan)
{
    int adopts = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &adopts); /* the runner has asked for it */
    if (adopts)
        require(process_state(orphan) == 0);
    eventually(process_ended(orphan));
}

static long sleeps_of(pid_t pid)
{
    char path[32];
    char text[4096];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    require(covey__read_text(path, text, sizeof text));
    const char *line = strstr(text, "\nvoluntary_ctxt_switches:");
    return line ? strtol(strchr(line, ':') + 1, NULL, 10) : 0; /* gVisor does not count */
}

static bool stays_asleep(pid_t pid, int64_t duration)
{
    long before = sleeps_of(pid);
    sleep_ns(duration);
    return process_state(pid) == 'S' && sleeps_of(pid) == before;
}

void await_asleep(pid_t pid, int64_t duration)
{
    eventually(stays_asleep(pid, duration));
}

int arrive_and_stay(void *context)
{
    gate_arrive(gate_in(context));
    for (;;)
        pause();
}

int exit_with(void *context)
{
    return (int)(intptr_t)context;
}
