/*
 * A worker that takes tiny tasks as fast as they are submitted pulls cache lines from under the
 * submitter with each one, which slows both. So at the end of a run of them it hangs back for a few
 * microseconds, and lets a batch build up. A lone task never waits for this.
 */
#ifndef COVEY_BACKEND_PACE_H
#define COVEY_BACKEND_PACE_H

#include "os/sync.h"

#define COVEY__TINY_TASK_NS 1000
#define COVEY__TINY_RUN 4
#define COVEY__HANG_BACK_NS 4000

/* One worker's own. Zero it when the worker finds no task. */
struct covey__pace {
    unsigned tiny_tasks; /* in a row */
};

static inline void covey__pace_note(struct covey__pace *pace, int64_t run_ns)
{
    pace->tiny_tasks = run_ns < COVEY__TINY_TASK_NS ? pace->tiny_tasks + 1 : 0;
}

static inline bool covey__pace_is_hasty(const struct covey__pace *pace)
{
    return pace->tiny_tasks >= COVEY__TINY_RUN;
}

static inline void covey__pace_hang_back(struct covey__pace *pace)
{
    *pace = (struct covey__pace){0};
    struct covey__spin spin = {0};
    if (!covey__spin(&spin))
        return;
    for (int64_t until = spin.last + COVEY__HANG_BACK_NS; spin.last < until && covey__spin(&spin);)
        continue;
}

#endif
