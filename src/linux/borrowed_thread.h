/* What it takes for a thread of the program to run a task as one of the library's threads would. */
#ifndef COVEY_LINUX_BORROWED_THREAD_H
#define COVEY_LINUX_BORROWED_THREAD_H

#include <signal.h>
#include <stddef.h>
#include <stdint.h>

/* The stack of a thread that is started with no size given, or SIZE_MAX if that is unknown. */
size_t covey__default_stack_size(void);

/* The bytes of stack below the caller: 0 if that is unknown, as on a coroutine's stack. */
size_t covey__stack_left(void);

/* The first 64 signals of a set, as bits that another thread can read atomically. */
uint64_t covey__signal_bits(const sigset_t *set);

/* Has the calling thread take whatever signals are pending for the process, but for these. */
void covey__take_signals_except(uint64_t bits);

#endif
