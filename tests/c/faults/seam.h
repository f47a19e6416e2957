/* Stand-ins for the library's allocations and system calls, which refuse when they are told to. */
#ifndef COVEY_TEST_FAULTS_SEAM_H
#define COVEY_TEST_FAULTS_SEAM_H

#include <stdbool.h>

struct call {
    const char *name;
    int error;
    bool can_last; /* whether the cause may stay, as a lack of memory may and a signal may not */
    const struct call *next;
};

extern const struct call *refusable_calls;

/*
 * In this process alone, lets `passes` uses of the call through and refuses the next. With
 * `lasting` it refuses all later ones too.
 */
void start_refusing(const struct call *call, int passes, bool lasting);

/* Returns whether anything was refused. */
bool stop_refusing(void);

/* Blocks and mappings that were made while refusing, and have not been given back. */
int count_leaks(void);

#endif
