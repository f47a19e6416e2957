/*
 * What a core tells its pool's throttle, which keeps tasks from starting while results pile up
 * behind slow callbacks: see backend/process/owner/throttle.h.
 */
#ifndef COVEY_EXT_POOL_THROTTLE_H
#define COVEY_EXT_POOL_THROTTLE_H

#include "ext/pool/task.h"

/* Adds 1 or -1 to the tasks and maps that have callbacks and have not been received. */
void throttle_expect(struct core *core, int change);

/* Counts a task as one of those, until it lets go of its job. Called under the lock. */
void throttle_expect_task(struct task *task);

/* Counts `size` bytes of results, until throttle_take(). `throttled_kib` is the task's or map's. */
void throttle_add(struct core *core, _Atomic uint32_t *throttled_kib, size_t size);

/* The same, for a task that is being received. */
void throttle_add_task(struct task *task);

/* This thread is about to run the callback of a task or map. */
void throttle_take(struct core *core, _Atomic uint32_t *throttled_kib);

/* The service thread has received all that had ended. */
void throttle_caught_up(struct core *core);

/* This thread is about to wait for a watcher or a monitor. */
void throttle_note_wait(struct core *core);

#endif
