/* Repeats a piece of work with each of its allocations and system calls refused in turn. */
#ifndef COVEY_TEST_FAULTS_SWEEP_H
#define COVEY_TEST_FAULTS_SWEEP_H

#include <stdbool.h>

/* Whether a call succeeded. If it did not, it must have said what it could not do. */
bool worked(int status);

/*
 * Runs `work` once for each use of each call, with that use refused, and with `lasting` all later
 * ones too. The call named `spared`, if any, is never refused. No run may leave anything behind.
 * Returns how many met a refusal.
 */
int refuse_each_in_turn(void (*work)(void), bool lasting, const char *spared);

#endif
