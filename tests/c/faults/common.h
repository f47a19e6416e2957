/* What the tests of faults share. */
#ifndef COVEY_TEST_FAULTS_COMMON_H
#define COVEY_TEST_FAULTS_COMMON_H

#include "support/test.h"

#include <stdatomic.h>
#include <sys/resource.h>

/* Whether the back end under test is the one on which the kernel refuses pidfd_open(). */
bool lacks_pidfds(void);

/*
 * The ledger: zeroed memory that a test shares with the workers of the pools that it makes later.
 * In a process that has none, ledger() gives NULL.
 */
void *ledger_new(size_t size);
void *ledger(void);
void ledger_free(void);

/* The value of COVEY_TEST_SEED, or else a new one. It is printed. */
uint64_t choose_seed(void);

uint64_t random_bits(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t bound);

/* A pool for any thread or process, where cmocka's assertions cannot be used. */
covey_pool *require_pool(int workers);

/* Runs a task with a number to its end, from any thread, and gives its status. */
int status_of(covey_pool *pool, covey_fn *fn, int64_t number);

/* Waits until the place has a worker. */
pid_t worker_pid(covey_pool *pool, int index);
pid_t server_pid(covey_pool *pool);

/* Signals one process, and never a group. */
void signal_process(pid_t pid, int signal);

/* Sleeps until it is killed. */
_Noreturn void hang(void);

/* Sets a soft limit of a process, or of this one for 0, and returns what it was. */
rlim_t set_limit(pid_t pid, int resource, rlim_t most);

/* The number after a label in a file of /proc, such as "RssAnon:" in "status"; or 0. */
int64_t proc_number(pid_t pid, const char *file, const char *label);

#endif
