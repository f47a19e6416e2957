/* What the tests of processes, pipes, queues and dicts share. */
#ifndef COVEY_TEST_IPC_HELPERS_H
#define COVEY_TEST_IPC_HELPERS_H

#include "support/test.h"

#include <covey/ipc.h>

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* A seed from COVEY_TEST_SEED or the clock, which it prints. */
uint64_t choose_seed(void);

/* The next random number below `bound`. */
uint64_t draw(uint64_t *state, uint64_t bound);

/* Mostly small, at times up to `most`. */
size_t draw_size(uint64_t *state, size_t most);

/* A message of at least 8 bytes that holds its number and proves itself whole. Free it. */
void *numbered_new(uint64_t number, size_t size);

/* Requires a whole message, and gives its number. */
uint64_t number_of(const void *data, size_t size);

int put_numbered(covey_queue *queue, uint64_t number, size_t size, int64_t timeout_ns);

/* The number of the next item, or a status. */
int64_t get_numbered(covey_queue *queue, int64_t timeout_ns);

int set_numbered(covey_dict *dict, uint64_t key, uint64_t number, size_t size);

/* The number of a key's value, or a status. */
int64_t numbered_at(covey_dict *dict, uint64_t key);

/* Zeroed memory that forked children share. It lasts as long as the test. */
void *shared_new(size_t size);

/* The bytes that have pages in the file behind a locator of this process. */
size_t bytes_held(covey_locator locator);

covey_queue *new_queue(size_t capacity);
covey_dict *new_dict(void);
covey_future *start_process(covey_process_fn *fn, void *context);
covey_future *start_keeping(covey_process_fn *fn, void *context, int fd);
covey_process_report process_report(covey_future *future);

/* A plain fork that runs `fn` and exits with what it returns. */
pid_t fork_to(covey_process_fn *fn, void *context);

/* Reaps such a child, and gives its exit code or minus its signal. */
int join(pid_t pid);

void kill_and_join(pid_t pid);

/* Requires that an orphan has been reaped; where no process may adopt it, that it ends. */
void require_reaped(pid_t orphan);

/* Waits until a process has slept for so long without waking up. One that polls never has. */
void await_asleep(pid_t pid, int64_t duration);

/* Processes. The first takes a pointer to a gate, at which it arrives and then sleeps for ever. */
covey_process_fn arrive_and_stay;
covey_process_fn exit_with; /* takes the code in the place of a pointer */

#endif
