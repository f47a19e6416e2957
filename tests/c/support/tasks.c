/* Task functions that many tests use. */
#include "support/test.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int64_t number_in(const void *arg)
{
    return *(const int64_t *)arg;
}

struct gate gate_in(const void *arg)
{
    return *(const struct gate *)arg;
}

int return_number(covey_task *task, int64_t number)
{
    return covey_return(task, &number, sizeof number);
}

/* Neither a sanitizer's handler nor the system's crash reporter gets to see it. */
void die_of(int signal_number)
{
    prctl(PR_SET_DUMPABLE, 0);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
    abort();
}

TASK(task_nothing)
{
    return 0;
}

TASK(task_echo)
{
    return covey_return(task, arg, size);
}

TASK(task_square)
{
    return return_number(task, number_in(arg) * number_in(arg));
}

TASK(task_pid)
{
    return return_number(task, getpid());
}

TASK(task_fail)
{
    return covey_fail(task, (int)number_in(arg), "failed with %" PRId64, number_in(arg));
}

TASK(task_raise)
{
    die_of((int)number_in(arg));
}

TASK(task_exit)
{
    exit((int)number_in(arg));
}

TASK(task_arrive)
{
    gate_arrive(gate_in(arg));
    return 0;
}

TASK(task_pass)
{
    gate_pass(gate_in(arg));
    return 0;
}

TASK(task_until_stopped)
{
    gate_arrive(gate_in(arg));
    eventually(covey_task_stopping(task));
    return 0;
}

covey_fn *load_task(const char *path, void **library)
{
    *library = dlopen(path, RTLD_NOW);
    assert_non_null(*library);
    void *symbol = dlsym(*library, "plugin_task");
    covey_fn *fn;
    memcpy(&fn, &symbol, sizeof fn);
    return fn;
}

static uint64_t pattern_word(size_t offset, uint64_t seed)
{
    return (offset + 1) * UINT64_C(0x9e3779b97f4a7c15) + seed * UINT64_C(0xd1b54a32d192ed03);
}

void fill_pattern(void *data, size_t size, uint64_t seed)
{
    size_t at = 0;
    for (; size - at >= sizeof(uint64_t); at += sizeof(uint64_t))
        memcpy((char *)data + at, &(uint64_t){pattern_word(at, seed)}, sizeof(uint64_t));
    if (at < size)
        memcpy((char *)data + at, &(uint64_t){pattern_word(at, seed)}, size - at);
}

bool has_pattern(const void *data, size_t size, uint64_t seed)
{
    size_t at = 0;
    for (uint64_t word; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, (const char *)data + at, sizeof word);
        if (word != pattern_word(at, seed))
            return false;
    }
    return at == size ||
           memcmp((const char *)data + at, &(uint64_t){pattern_word(at, seed)}, size - at) == 0;
}
