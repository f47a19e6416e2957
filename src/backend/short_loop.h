/* A short loop: one that a back end runs without jobs, with its caller as one of the workers. */
#ifndef COVEY_BACKEND_SHORT_LOOP_H
#define COVEY_BACKEND_SHORT_LOOP_H

#include "base/error.h"

#include <covey.h>

#include <stdatomic.h>
#include <stdbool.h>

/* What to run. */
struct covey__loop_work {
    covey_range_fn *fn;
    size_t count;
    const char *in;
    size_t in_size; /* of one item */
    char *out;
    size_t out_size;
    covey_shared *shared;
};

/* The first failure among the ranges. Whoever swaps `status` from COVEY_OK writes `why`. */
struct covey__loop_failure {
    atomic_int status;
    char why[512];
};

#define COVEY__RANGE_GAVE_RESULT "the body of a covey_for() must not set a result"

/* Returns whether this failure is the first. */
bool covey__loop_fail(struct covey__loop_failure *failure, int status, const char *why);

/* Items from `first` to before `end`. */
struct covey__items {
    size_t first;
    size_t end;
};

#endif
