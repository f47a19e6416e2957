/* Things that a test does to its own process. Each aborts if the system refuses. */
#ifndef COVEY_TEST_HOST_H
#define COVEY_TEST_HOST_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

pthread_t start_thread(void *(*run)(void *), void *context);

/* Runs `body` in a forked child and requires that it gets that far. */
void run_in_child(void (*body)(void *), void *context);

bool is_readable(int fd, int64_t timeout_ns);

/* Moves into a new, empty folder, which is removed when the process exits. */
void enter_scratch_folder(void);

/* Makes `to` a new file with the bytes of `from`. */
void copy_file(const char *from, const char *to);

/* Narrows the calling thread's CPU affinity to one CPU. */
void use_one_cpu(void);

#endif
