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

enum covey__item_kind {
    COVEY__ITEM_BYTES,   /* the data itself */
    COVEY__ITEM_POINTER, /* a struct covey__item with the data; only in a worker thread */
    COVEY__ITEM_SNAPSHOT /* a struct covey__snapshot_locator */
};

struct covey__item {
    const void *data;
    size_t size;
};

/* The result of one of the tasks that it depends on, in the form in which that has travelled. */
enum covey__item_kind covey__task_packed_input(const covey_task *task, size_t index,
                                               struct covey__item *item);

/*
 * Fails the task with `size` bytes of any kind for the caller to fill in. They become the `data` of
 * covey__future_outcome(). If there is no room it gives NULL, and fails the task with COVEY_ENOMEM
 * and a message.
 */
void *covey__task_fail_buffer(covey_task *task, int code, size_t size);

/* The code with which the task has been failed, or 0. */
int covey__task_code(const covey_task *task);

#endif
