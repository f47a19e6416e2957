/*
 * Loops and reductions, as every back end runs them.
 *
 * A loop is divided in steps. A step of covey_for() is one item. A step of covey_reduce() is a
 * block of items with a partial result of its own, so a reduction is a loop whose output is the
 * array of those. A range is the consecutive steps that a worker runs without a look around.
 */
#ifndef COVEY_BACKEND_LOOP_H
#define COVEY_BACKEND_LOOP_H

#include "base/error.h"
#include "linux/sync.h"

#include <stdalign.h>

/* The steps from `first` to before `end`. */
struct covey__steps {
    size_t first;
    size_t end;
};

/* What to run. It is constant while any step runs. */
struct covey__loop_work {
    covey_range_fn *fn;
    size_t items;
    size_t blocks;        /* of a reduction; 0 for covey_for() */
    size_t block_items;   /* in the shorter of those */
    size_t longer_blocks; /* the first so many have one item more */
    size_t longest;       /* the most steps in a range */
    size_t first_step;    /* the one whose data `in` and `out` point at */
    const char *in;
    size_t in_size; /* of an item */
    char *out;
    size_t out_size;      /* of a step */
    const void *identity; /* from which each block's partial result starts */
    void *context;
};

/* A loop in its caller's memory. */
struct covey__loop {
    /* These are constant. */
    struct covey__loop_work work;
    covey_shared *shared;
    int64_t time_limit_ns; /* for each range */
    int priority;
    bool is_nested; /* in a task of the same pool: it then goes on through a pause, as that does */

    atomic_int status; /* the first failure. Whoever swaps it from COVEY_OK writes `why`. */

    covey__mutex lock;         /* guards the next three */
    struct covey__steps *left; /* a stack of the steps that wait for a job */
    size_t left_count;
    size_t left_room;

    char why[512];
};

/* The first item of a step, or the number of items for the step after the last. */
static inline size_t covey__loop_item(const struct covey__loop_work *work, size_t step)
{
    if (work->blocks == 0)
        return step;
    return work->block_items * step + (step < work->longer_blocks ? step : work->longer_blocks);
}

/* Makes a later step the first, and leaves `out` as it is. */
void covey__loop_advance_input(struct covey__loop_work *work, size_t step);

/* The same work, with `in` and `out` moved on to a later step. */
struct covey__loop_work covey__loop_from(const struct covey__loop_work *work, size_t step);

/*
 * How long a range may be, for a worker that has run `done` steps in a row. Nothing is known of the
 * first steps, so ranges start at one and double. A cluster of slow items is then not taken whole.
 */
static inline size_t covey__range_limit(const struct covey__loop_work *work, size_t done)
{
    return done == 0 ? 1 : done < work->longest ? done : work->longest;
}

/* Runs a range. Returns zero, or else has failed the task and gives its code. */
int covey__loop_call(covey_task *task, const struct covey__loop_work *work,
                     struct covey__steps range);

/* Records a failure if it is the first, and says so. An empty `why` reads as the status's text. */
bool covey__loop_fail(struct covey__loop *loop, int status, const char *why);

/* Records COVEY_ESTOPPED or COVEY_EOVERTIME, of the task that the loop is in. */
void covey__loop_interrupt(struct covey__loop *loop, int status);

/* Leaves steps for a later job. If memory is short, the loop fails. */
void covey__loop_leave(struct covey__loop *loop, struct covey__steps steps);

/* Takes up to `most` of the steps that were left last. Returns false if there are none. */
bool covey__loop_take(struct covey__loop *loop, size_t most, struct covey__steps *steps);

#endif
