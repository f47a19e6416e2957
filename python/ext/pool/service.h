/* The work that a core does when no caller is waiting for it. */
#ifndef COVEY_EXT_POOL_SERVICE_H
#define COVEY_EXT_POOL_SERVICE_H

#include "ext/pool/core.h"

/*
 * Receives every job that has ended, and closes the maps that the pool will take no more from.
 * Gives -1 with an exception set. The core must be entered.
 */
int core_receive(struct core *core);

/* Whether every task and map has been received in full. */
bool core_is_empty(struct core *core);

/* The loops of a process pool's service thread, and of a thread pool's worker. */
void run_service(struct core *core);
int run_worker_thread(struct core *core, PyObject *arguments);

#endif
