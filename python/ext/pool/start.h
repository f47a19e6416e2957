/* Starting a core's workers. The engine says when; the Python subclass says how. */
#ifndef COVEY_EXT_POOL_START_H
#define COVEY_EXT_POOL_START_H

#include "ext/pool/core.h"

/*
 * Enters a pool that is running, after starting its first workers if it is new: pickling depends on
 * what they have. Gives -1 with an exception set.
 */
int core_enter_started(struct core *core);

/*
 * Starts a worker for each task that has none. The tasks have been accepted, so a failure is the
 * engine's to deal with, and only an interruption gives -1. The core must be entered.
 */
int core_grow(struct core *core);

/* The same for a thread pool, when a job may have lost its thread or got ready without a submit. */
int core_regrow(struct core *core);

/* Has every missing worker started, though it may have no task. The core must be entered. */
int core_fill(struct core *core);

/* Starts one process, if the engine wants any. As above, only an interruption gives -1. */
int core_start_process(struct core *core);

#endif
