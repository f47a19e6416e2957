/* An array that lies in a covey_buffer, so that a worker process can use it in place. */
#ifndef COVEY_BACKEND_BUFFER_ARRAY_H
#define COVEY_BACKEND_BUFFER_ARRAY_H

#include "backend/task.h"
#include "snapshot/view.h"

/* How a job names it. All is zero for an array that lies in no buffer. */
struct covey__buffer_array {
    struct covey__snapshot_locator buffer;
    uint64_t offset;
};

/* `snapshot` is from covey__snapshot_containing(), and may be NULL. */
struct covey__buffer_array covey__buffer_array_at(const struct covey__snapshot *snapshot,
                                                  const void *address);

/* What a task has mapped for a loop's input and output. It starts zeroed. */
struct covey__array_views {
    struct covey__snapshot_view *views[2];
};

/*
 * Gives the array's address in this process, or fails the task and gives NULL. As on threads, a
 * task sees a buffer at one address, however many of its arrays and options name that.
 */
void *covey__buffer_array_map(const struct covey__buffer_array *array, covey_task *task,
                              struct covey__array_views *mapped);

void covey__array_views_close(struct covey__array_views *mapped);

#endif
