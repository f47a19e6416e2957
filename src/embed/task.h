/* What a host's worker reads of a running task, besides the covey_task_ calls of covey.h. */
#ifndef COVEY_EMBED_TASK_H
#define COVEY_EMBED_TASK_H

#include <covey.h>

/* A task's argument and shared data. They are valid until the task is finished. */
struct covey__task_data {
    const void *arg;
    size_t size;
    const void *shared;
    size_t shared_size;
    uint64_t shared_serial; /* the same for the same covey_shared, and 0 for none */
    size_t input_count;
};

struct covey__task_data covey__task_data(const covey_task *task);

/*
 * Fails the task with `size` bytes of any kind for the caller to fill in. They become the `data` of
 * covey__future_outcome(). If there is no room it gives NULL, and fails the task with COVEY_ENOMEM
 * and a message.
 */
void *covey__task_fail_buffer(covey_task *task, int code, size_t size);

/* The code with which the task has been failed, or 0. */
int covey__task_code(const covey_task *task);

#endif
