/*
 * A short pause that lets tiny tasks gather into a batch.
 *
 * A worker that claims each task as soon as it is submitted keeps taking the queue's cache lines
 * from the submitter, which slows both. So a worker that has emptied the queue after several tiny
 * tasks in a row waits a few microseconds before it looks again. A lone task never waits for this.
 */
#ifndef COVEY_BACKEND_BATCHING_H
#define COVEY_BACKEND_BATCHING_H

#include "linux/sync.h"

#define COVEY__TINY_TASK_NS 1000
#define COVEY__TINY_STREAK 4
#define COVEY__BATCHING_DELAY_NS 4000

/* One worker's own. Zero it when the worker finds no task. */
struct covey__batching {
    unsigned tiny_tasks; /* in a row */
};

static inline void covey__batching_note(struct covey__batching *batching, int64_t run_ns)
{
    batching->tiny_tasks = run_ns < COVEY__TINY_TASK_NS ? batching->tiny_tasks + 1 : 0;
}

static inline bool covey__batching_is_due(const struct covey__batching *batching)
{
    return batching->tiny_tasks >= COVEY__TINY_STREAK;
}

static inline void covey__batching_delay(struct covey__batching *batching)
{
    *batching = (struct covey__batching){0};
    struct covey__spin spin = {0};
    if (!covey__spin(&spin))
        return;
    for (int64_t until = spin.last + COVEY__BATCHING_DELAY_NS;
         spin.last < until && covey__spin(&spin);)
        continue;
}

#endif
