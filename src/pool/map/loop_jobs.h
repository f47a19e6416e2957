/* The jobs that run a loop's steps. */
#ifndef COVEY_POOL_MAP_LOOP_JOBS_H
#define COVEY_POOL_MAP_LOOP_JOBS_H

#include "backend/loop.h"

/* A call of covey_for() or covey_reduce(). */
struct covey__loop_call {
    covey_pool *pool;
    covey_submit_options options;
    size_t context_size;
    covey_future **failure; /* or NULL */
    struct covey__loop loop;
};

/*
 * Runs the steps that the loop has left, and any that its jobs leave, or records why not. There
 * were `steps` at first.
 */
void covey__loop_run_jobs(struct covey__loop_call *call, size_t steps);

#endif
