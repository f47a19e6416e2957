/* What it takes for a thread of the program to run a task as one of the library's threads would. */
#include "linux/borrowed_thread.h"

#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>

size_t covey__default_stack_size(void)
{
    size_t size = SIZE_MAX;
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) == 0) {
        pthread_attr_getstacksize(&attributes, &size);
        pthread_attr_destroy(&attributes);
    }
    return size;
}

struct stack {
    uintptr_t lowest;
    size_t size;
};

/*
 * Of the main thread's stack, musl reports only the part that has been used, and glibc nothing if
 * /proc does not list it. That stack ends with the program's path, and may grow to its limit. No
 * other stack lies within 8 MiB of that end.
 */
static struct stack with_room_to_grow(struct stack reported)
{
    const rlim_t sure_room = 8 << 20;
    struct rlimit limit;
    uintptr_t path = getauxval(AT_EXECFN);
    if (path == 0 || getrlimit(RLIMIT_STACK, &limit) != 0 || limit.rlim_cur <= PATH_MAX)
        return reported;
    size_t size = (limit.rlim_cur < sure_room ? limit.rlim_cur : sure_room) - PATH_MAX;
    bool is_main = path - (uintptr_t)__builtin_frame_address(0) < size;
    return is_main && size > reported.size ? (struct stack){path - size, size} : reported;
}

static struct stack own_stack(void)
{
    pthread_attr_t attributes;
    void *lowest = NULL;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    return with_room_to_grow((struct stack){(uintptr_t)lowest, size});
}

/* For the main thread the C library reads a file to answer, so each thread asks once. */
size_t covey__stack_left(void)
{
    static _Thread_local struct stack stack;
    static _Thread_local bool has_asked;
    if (!has_asked)
        stack = own_stack();
    has_asked = true;
    size_t left = (uintptr_t)__builtin_frame_address(0) - stack.lowest;
    return left < stack.size ? left : 0;
}

/* A sigset_t starts with the kernel's own mask. */
uint64_t covey__signal_bits(const sigset_t *set)
{
    uint64_t bits;
    memcpy(&bits, set, sizeof bits);
    return bits;
}

void covey__take_signals_except(uint64_t bits)
{
    sigset_t wanted;
    sigset_t before;
    sigemptyset(&wanted);
    bits = ~bits;
    memcpy(&wanted, &bits, sizeof bits);
    pthread_sigmask(SIG_UNBLOCK, &wanted, &before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
