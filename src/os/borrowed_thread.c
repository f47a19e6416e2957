/* What it takes for a thread of the program to run a task as one of the library's threads would. */
#include "os/borrowed_thread.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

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

/* For the main thread the C library reads a file to answer, so each thread asks once. */
size_t covey__stack_left(void)
{
    static _Thread_local struct {
        bool has_asked;
        void *lowest;
        size_t size;
    } stack;
    pthread_attr_t attributes;
    if (!stack.has_asked && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &stack.lowest, &stack.size);
        pthread_attr_destroy(&attributes);
    }
    stack.has_asked = true;
    size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack.lowest;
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
