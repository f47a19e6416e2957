/* Checks that nothing is left behind: no process, thread or descriptor. */
#ifndef COVEY_TEST_LEFTOVERS_H
#define COVEY_TEST_LEFTOVERS_H

#include <stdbool.h>
#include <sys/types.h>

struct holdings {
    int descriptors;
    int threads;
};

int count_descriptors(void);
int count_threads(void);

/* The letter that /proc shows for a process, such as 'S', 'T' or 'Z'; 0 if there is none. */
char process_state(pid_t pid);

/* Whether a process has ended, reaped or not. */
bool process_ended(pid_t pid);

/* Counts what this process holds, and makes it the parent of its orphaned descendants. */
struct holdings take_holdings(void);

/* Waits until it holds no more than `before` and has no live descendant, or else aborts. */
void await_holdings(struct holdings before);

#endif
