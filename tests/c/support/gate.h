/*
 * Gates: meeting points for a test and its tasks. A gate counts arrivals, and is shut until it is
 * opened. It is a plain value, so as a task's argument it works in any process of this machine.
 */
#ifndef COVEY_TEST_GATE_H
#define COVEY_TEST_GATE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct gate {
    int32_t owner; /* the process that holds the gates' memory as descriptor `fd` */
    int32_t fd;
    int32_t index;
};

/* Needs no freeing. */
struct gate gate_new(void);

/* Counts an arrival and notes the caller's pid. Returns how many came before. */
int gate_arrive(struct gate gate);

/* Arrives, then waits until the gate is open. */
void gate_pass(struct gate gate);

void gate_open(struct gate gate);
bool gate_is_open(struct gate gate);

/* Waits until there have been `count` arrivals. Aborts when patience runs out. */
void gate_await(struct gate gate, int count);

int gate_arrivals(struct gate gate);

/* The process that arrived last. Aborts if none has, so the pid is always safe to signal. */
pid_t gate_pid(struct gate gate);

/* For the runner: makes the memory that all gates live in, once. */
void gates_init(void);

#endif
