/*
 * Waiting in the engine so that other threads run, and Ctrl-C still works.
 *
 * Python runs signal handlers only in the main thread, and only while that has the GIL. The engine
 * sleeps through signals. So the main thread waits in short steps, and runs handlers between them.
 * Queues and dicts need no steps: their waits call back before each sleep (ipc/ipc.c).
 */
#ifndef COVEY_EXT_WAIT_H
#define COVEY_EXT_WAIT_H

#include "ext/module.h"

/* A blocking call of the engine. It must not use Python. */
typedef int wait_fn(void *context, int64_t timeout_ns);

/*
 * Calls `wait` once without the GIL, for at most the time-out, and gives its status. After
 * COVEY_ETIMEDOUT it runs signal handlers, and gives COVEY__EINTERRUPTED if one has raised. Any
 * other status is kept, so what the call has acquired is never lost.
 *
 * With no time to wait it only polls: it keeps the GIL, and runs no handler.
 */
int wait_step(wait_fn *wait, void *context, int64_t timeout_ns);

/*
 * One such step of covey__source_wait(). With a NULL `wait` it only lets other threads and signal
 * handlers run. Gives -1 with an exception set.
 */
int host_wait(struct covey__source *source, const struct covey__wait *wait, bool exclusive);

/* Reads a time-out in seconds, or None. As in threading, a negative one or NaN means no wait. */
int read_deadline(PyObject *timeout, int64_t *deadline);

#endif
