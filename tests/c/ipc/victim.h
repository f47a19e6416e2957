/* Children that are killed at a chosen kill point, or just after a chosen store. */
#ifndef COVEY_TEST_IPC_VICTIM_H
#define COVEY_TEST_IPC_VICTIM_H

#include "helpers.h"

/* Where a victim dies: at the `nth` point, from 1, whose name starts with `point`. */
struct doom {
    const char *point; /* or NULL for none */
    long nth;
    int signal; /* what it raises at a point */
};

#define AT(point, nth) ((struct doom){(point), (nth), SIGKILL})

/* Dooms the calling process, and those that it forks. */
void arm(struct doom doom);

pid_t fork_victim(struct doom doom, covey_process_fn *fn, void *context);

/* Runs `fn` in a victim, and returns whether that was killed before `fn` returned 0. */
bool dies(struct doom doom, covey_process_fn *fn, void *context);

/*
 * The same, but steps through the victim and kills it after the `nth` instruction that changes the
 * file behind `locator`. Between two of those, a death leaves the same state.
 */
bool dies_after_store(covey_locator locator, long nth, covey_process_fn *fn, void *context);

/* Whether some victim has died at that point. */
bool somebody_died_at(const char *point);
void forget_deaths(void);

/* Skips the case where instructions cannot be stepped, or would mostly be a sanitizer's. */
void need_single_steps(void);

#endif
