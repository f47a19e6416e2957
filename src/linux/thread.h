/*
 * The library's own threads, and telling a forked child from the process that made a handle.
 * signals.md and fork.md explain the two.
 */
#ifndef COVEY_LINUX_THREAD_H
#define COVEY_LINUX_THREAD_H

#include "base/error.h"
#include "embed/system.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Blocks every asynchronous signal in the calling thread, and gives the mask that it had. */
void covey__block_signals(sigset_t *before);

/*
 * Starts a thread that blocks every asynchronous signal, so that the host's handlers run on the
 * host's threads. A `stack_size` of 0 is the system's.
 */
int covey__thread_start(pthread_t *thread, void *(*run)(void *), void *context, size_t stack_size);

/* Room for the longest name of a thread, and its terminator. */
#define COVEY__NAME_SIZE 16

/* Names a thread "PREFIX-SUFFIX", shortening the prefix to fit. */
void covey__thread_name(pthread_t thread, const char *prefix, const char *suffix);

/* Names the calling thread "PREFIX-INDEX". */
void covey__worker_name(const char *prefix, int index);

/* The number by which the kernel, and tools such as top, know the calling thread. */
pid_t covey__thread_id(void);

/* A small number that differs between threads, for spreading them over queues and counters. */
unsigned covey__thread_number(void);

/* Starts counting forks. Whatever makes a handle calls this and then stores covey__fork_depth. */
int covey__count_forks(void);

/* Refuses a handle, described like "the pool", that is NULL or was made before a fork. */
#define covey__check_handle(handle, what)                                                          \
    (!(handle) ? covey__error(COVEY_EINVAL, what " is NULL")                                       \
     : (handle)->fork_depth != covey__fork_depth                                                   \
         ? covey__error(COVEY_EFORKED,                                                             \
                        what " belongs to the process that this one was forked from")              \
         : COVEY_OK)

#endif
