/*
 * A worker thread that waits for a dependent runs what that needs, as it runs any task that it
 * waits for. The walk goes through the dependents of every pool, and keeps its path on the heap.
 */
#include "pool/graph/dependent.h"

#include "pool/state.h"

#include <stdlib.h>

struct step {
    struct covey__job *job; /* a reference */
    uint32_t next_input;
};

struct walk {
    uint64_t number;
    struct step *path;
    size_t length;
    size_t room;
};

/* Takes the reference to a dependent, unless this walk has been there or memory is short. */
static bool enter(struct walk *walk, struct covey__job *job)
{
    struct covey__dependent *dependent = covey__job_dependent(job);
    covey__lock(&dependent->lock);
    bool is_new = dependent->walk != walk->number;
    dependent->walk = walk->number;
    covey__unlock(&dependent->lock);
    if (is_new && walk->length == walk->room) {
        struct step *path = realloc(walk->path, (2 * walk->room + 16) * sizeof *path);
        if (!path)
            return false;
        walk->path = path;
        walk->room = 2 * walk->room + 16;
    }
    if (is_new)
        walk->path[walk->length++] = (struct step){job, 0};
    return is_new;
}

/* A reference to the next input of a dependent that still waits, or NULL. */
static covey_future *next_input(struct step *step)
{
    struct covey__dependent *dependent = covey__job_dependent(step->job);
    covey__lock(&dependent->lock);
    covey_future *input = dependent->is_waiting && step->next_input < dependent->count
                              ? covey_future_ref(dependent->inputs[step->next_input++].future)
                              : NULL;
    covey__unlock(&dependent->lock);
    return input;
}

/* Takes the reference. With `descend`, a dependent is only added to the path. */
static void visit(struct walk *walk, covey_future *future, bool descend)
{
    struct covey__source *source = covey__future_source(future);
    struct covey__job *job =
        source && source->ops == &covey__pool_source_ops ? covey__job_of(future) : NULL;
    if (job && descend && job->has_inputs) {
        if (enter(walk, job))
            future = NULL;
    } else if (job) {
        covey__pool_run_if_released(COVEY__CONTAINER(source, covey_pool, source), job);
    }
    if (source)
        covey__source_release(source);
    covey_future_free(future);
}

bool covey__dependent_run_here(struct covey__job *job)
{
    static _Atomic uint64_t walks;
    struct walk walk = {.number = atomic_fetch_add(&walks, 1) + 1};
    visit(&walk, covey_future_ref(&job->future), true);
    while (walk.length > 0) {
        covey_future *input = next_input(&walk.path[walk.length - 1]);
        if (input)
            visit(&walk, input, true);
        else
            visit(&walk, &walk.path[--walk.length].job->future, false);
    }
    free(walk.path);
    return !covey__dependent_was_waiting(job, false);
}
