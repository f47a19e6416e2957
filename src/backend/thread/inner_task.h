/* The covey_task of a range or of a stolen call, neither of which has a job. */
#ifndef COVEY_BACKEND_THREAD_INNER_TASK_H
#define COVEY_BACKEND_THREAD_INNER_TASK_H

#include "backend/thread/threads.h"

struct covey__inner_task {
    covey_task task;
    void *buffer;      /* its payload, or NULL. Its maker frees it. */
    covey_task *outer; /* what the thread was running before */
};

/*
 * Makes it the calling thread's task, with all that `model` was given but this worker's context.
 * The model may be running in another thread.
 */
void covey__inner_task_enter(struct covey__inner_task *inner, const covey_task *model,
                             const struct covey__thread_worker *worker);

static inline void covey__inner_task_leave(const struct covey__inner_task *inner)
{
    covey__this_thread()->task = inner->outer;
}

#endif
