/* Task functions that many tests use. A "number" is an int64_t. */
#ifndef COVEY_TEST_TASKS_H
#define COVEY_TEST_TASKS_H

#include "support/gate.h"

#include <covey.h>

#define UNUSED __attribute__((unused))

/* Starts the definition of a covey_fn, whose parameters are `task`, `arg` and `size`. */
#define TASK(name) int name(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size)

covey_fn task_nothing;
covey_fn task_echo;   /* returns its argument */
covey_fn task_square; /* number to number */
covey_fn task_pid;    /* returns its process id as a number */
covey_fn task_fail;   /* fails with its number as the code, and "failed with NUMBER" */
covey_fn task_raise;  /* dies of the signal that its number names */
covey_fn task_exit;   /* calls exit() with its number */

/* These take a gate. */
covey_fn task_arrive;        /* arrives and returns */
covey_fn task_pass;          /* arrives and returns once it is open */
covey_fn task_until_stopped; /* arrives and returns once covey_task_stopping() says so */

/* Opens one of the test plugins and gives its task. */
covey_fn *load_task(const char *path, void **library);

/* For writing tasks. */
int64_t number_in(const void *arg);
struct gate gate_in(const void *arg);
int return_number(covey_task *task, int64_t number);
_Noreturn void die_of(int signal);

/* Bytes that depend on the seed and on their position, so that any misplaced part shows. */
void fill_pattern(void *data, size_t size, uint64_t seed);
bool has_pattern(const void *data, size_t size, uint64_t seed);

#endif
